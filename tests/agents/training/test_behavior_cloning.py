import json
import subprocess
import sys

import pytest

from playgym import replays
from playgym.agents.evaluation import evaluate
from playgym.agents.training import train
from tests.support.desktop.virtual_desktop import VirtualDesktop, wait_until


@pytest.mark.parametrize(("name", "title"), [("arena", "playgym record"), ("icey", "Arena")])
def test_behavior_cloning_reproduces_human_demonstrations(name, title, tmp_path):
    """Target "arena" records in playgym's window; "icey" observes an external Arena window."""

    def wait_for_active_window(title):
        wait_until(lambda: title in desktop.send_user_input("getactivewindow", "getwindowname"))

    def count_right_actions():
        episodes = replays.load(recording_directory) if recording_directory.exists() else ()
        return sum(e.format_action(action) == "right" for e in episodes for action in e.actions)

    with VirtualDesktop(tmp_path) as desktop:
        desktop.env.pop("SDL_VIDEODRIVER", None)
        if name == "icey":
            desktop.start_python(
                "-m", "playgym.envs.arena.window", "--size", "640x360", name="ICEY.exe"
            )
            wait_for_active_window(title)
        argv = [
            sys.executable,
            "-m",
            "playgym",
            "record",
            name,
            recording_directory := tmp_path / "demos",
        ]
        with subprocess.Popen(
            [*argv, "--json"], env=desktop.env, stdout=subprocess.PIPE
        ) as recorder_process:
            desktop.callback(recorder_process.kill)
            try:
                wait_for_active_window(title)
                desktop.send_user_input("keydown", "d")
                wait_until(lambda: count_right_actions() >= 12, 60)
            finally:
                recorder_process.send_signal(2)
            assert json.load(recorder_process.stdout)["episodes"] == 1

    bc_run = train(name, algorithm="bc", imitate=recording_directory, epochs=40)
    result = evaluate("arena", [bc_run, "right", "random"], episodes=2, max_steps=12, workers=1)
    bc_score, right_score, random_score = (
        policy_result.mean.value for policy_result in result.standings
    )
    assert bc_run.progress.agreement > 0.9
    assert bc_score > (right_score + random_score) / 2 > random_score
