import json
import signal
import subprocess
from itertools import groupby

import numpy as np
import pytest

from playgym.agents import make_env
from playgym.envs.profile import load_profile
from playgym.replays import audit, load
from playgym.tools.demonstrations import ActionMatcher
from tests.support.desktop.virtual_desktop import VirtualDesktop, wait_until
from tests.support.doc_examples import find_example, parse_commands
from tests.support.probe_helpers import write_probe_profile


@pytest.fixture
def desktop(tmp_path):
    with VirtualDesktop(tmp_path) as desktop:
        desktop.env.pop("SDL_VIDEODRIVER", None)
        yield desktop


def start_record_command(desktop, game, directory):
    (line,) = [
        command
        for command in parse_commands(find_example("recording.md", "playgym record arena"))
        if game in command
    ]
    assert line[-1] == directory.name
    options = {"env": desktop.env, "cwd": directory.parent, "stdout": subprocess.PIPE}
    child = desktop.enter_context(subprocess.Popen([*line, "--json"], **options))
    desktop.callback(child.kill)
    return child


def wait_for_window(desktop, title):
    """Wait for a new window, and return a function that refocuses it."""
    wait_until(
        lambda: title.lower() in desktop.send_user_input("getactivewindow", "getwindowname").lower()
    )
    window = desktop.send_user_input("getactivewindow")
    return lambda: desktop.send_user_input("windowactivate", "--sync", window)


def open_other_window(desktop):
    desktop.start_python("-c", "import tkinter; t = tkinter.Tk(); t.title('Mail'); t.mainloop()")
    return wait_for_window(desktop, "Mail")


def load_action_names(directory):
    episodes = load(directory) if directory.exists() else ()
    return [
        [name for name, _ in groupby(map(episode.format_action, episode.actions))]
        for episode in episodes
    ]


def load_pressed_actions(directory):
    return [name for episode in load_action_names(directory) for name in episode if name != "noop"]


def test_viewer_demonstration_replays_deterministically(desktop, tmp_path):
    focus_mail = open_other_window(desktop)
    child = start_record_command(desktop, "arena", directory := tmp_path / "demos")
    focus_game = wait_for_window(desktop, "playgym record")
    desktop.send_user_input("keydown", "d", "keydown", "z")
    wait_until(lambda: load_pressed_actions(directory) == ["right"])
    desktop.send_user_input("keyup", "d", "keyup", "z", "key", "i")
    wait_until(lambda: load_pressed_actions(directory)[-1] == "heavy")
    focus_mail()
    desktop.send_user_input("sleep", "0.3", "type", "aaa")
    focus_game()
    desktop.send_user_input("sleep", "0.3", "key", "o")
    wait_until(lambda: load_pressed_actions(directory)[-1] == "dash")
    desktop.send_user_input("key", "alt+F4")
    assert json.load(child.stdout)["episodes"] == 1 and child.wait() == 0

    (episode,) = load(directory)
    assert load_pressed_actions(directory) == ["right", "heavy", "dash"] and episode.complete
    with make_env("arena") as env:
        env.reset(seed=episode.seed)
        last_observation = [env.step(action)[0] for action in episode.actions][-1]
    assert (last_observation["image"] == episode.observations[-1]["image"]).all()


def test_desktop_input_is_recorded_only_while_game_has_focus(desktop, tmp_path):
    focus_mail = open_other_window(desktop)
    desktop.start_python("-m", "playgym.envs.arena.window", "--size", "640x360", name="ICEY.exe")
    wait_for_window(desktop, "Arena")
    child = start_record_command(desktop, "icey", directory := tmp_path / "demos")
    desktop.send_user_input("keydown", "z")
    wait_until(
        lambda: desktop.send_user_input("key", "a", "sleep", "0.2") or load_action_names(directory)
    )
    desktop.send_user_input("keydown", "d")
    wait_until(lambda: load_pressed_actions(directory)[-1:] == ["right"])
    desktop.send_user_input("keyup", "d", "keyup", "z")
    focus_mail()
    wait_until(lambda: load(directory)[0].complete)
    desktop.send_user_input("type", "iii", "sleep", "0.3")
    child.send_signal(signal.SIGINT)
    assert json.load(child.stdout)["episodes"] == 1 and child.wait() == 0

    (episode,) = load(directory)
    assert set(load_pressed_actions(directory)) <= {"left", "right"} and episode.end == "focus_lost"
    assert {info["sent"] for info in episode.infos} <= {"", "a", "d"}
    assert {finding.check for finding in audit(directory).findings} <= {"overruns", "black_frames"}


def test_action_matcher_finds_nearest_action(tmp_path):
    actions = 'both = ["right", "x"]\nclick = { tap = "mouse_left" }'
    path = write_probe_profile(tmp_path, actions=actions, tables="[mouse]\ngrid = [4, 3]")
    find_action = ActionMatcher(load_profile(path)).find_nearest_action
    assert np.array_equal(find_action({"right", "x", "h"}, (150, 10), (0, 0)), [4, 3, 0])
    assert np.array_equal(find_action({"mouse_left"}, (50, 119), (0, 0)), [5, 1, 2])
    path = write_probe_profile(tmp_path, actions="turn = { move = [20, 0] }")
    find_action = ActionMatcher(load_profile(path)).find_nearest_action
    assert [find_action(set(), (0, 0), (x, 0)) for x in (3, 15)] == [0, 4]
