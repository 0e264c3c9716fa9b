"""The manual's examples that need a desktop, and the demo on Windows."""

import base64
import json
import re
import shlex
import subprocess
from pathlib import Path

import av
import pytest
from typer.testing import CliRunner

from playgym.cli import app
from playgym.envs.profile import load_profile
from tests.support.desktop.virtual_desktop import (
    TEST_DIRECTORY,
    TIMEOUT_S,
    WINE,
    VirtualDesktop,
    read_last_json_line,
    wait_until,
)
from tests.support.doc_examples import find_example, parse_commands


@pytest.fixture
def desktop(tmp_path, monkeypatch):
    with VirtualDesktop(tmp_path, size=(1920, 1080)) as desktop:
        monkeypatch.chdir(tmp_path)
        for name in ("DISPLAY", "XAUTHORITY"):
            monkeypatch.setenv(name, desktop.env[name])
        desktop.send_user_input("mousemove_relative", 5, 5)
        yield desktop


@pytest.fixture
def check_for_leaked_games():
    """Override the leak check: `VirtualDesktop` stops its own Xvfb."""


def run_commands(text):
    for _, _, _, *args in parse_commands(text):
        limits = ["--max-steps", "20", "--no-video"] * (args[0] == "play")
        result = CliRunner().invoke(app, args + limits, catch_exceptions=False)
        assert result.exit_code == 0, result.output
    return result.output


def test_the_first_run_on_a_desktop(desktop, capsys):
    Path("mygame.toml").write_text(profile := find_example("desktop.md", "# mygame.toml"))
    game = desktop.start_python(TEST_DIRECTORY / "input_logging_window.py", name="MyGame.exe")
    game("show_window(size=(1280, 720))")
    wait_until(lambda: game("window.focused"))
    run_commands(find_example("desktop.md", "playgym doctor mygame.toml"))
    assert {*game.presses} == {"d", "space"}
    exec(find_example("desktop.md", 'control="live") as env'), {})
    assert capsys.readouterr().out.strip() == "d"
    Path("pad.toml").write_text(
        profile.split("[actions]")[0] + find_example("desktop.md", 'pad_lb"]')
    )
    assert load_profile("pad.toml").uses_pad


def test_the_first_run_of_icey_on_arenas_window(desktop):
    window = shlex.split(find_example("arena-game.md", "--state-file").splitlines()[-1])
    (log := Path("state.jsonl")).touch()
    desktop.start_python(*window[1:], name="ICEY.exe")
    start_x = wait_until(lambda: read_last_json_line(log))["player"][0]
    run_commands(find_example("icey.md", "playgym doctor icey"))
    assert read_last_json_line(log)["player"][0] != start_x or read_last_json_line(log)["last_move"]
    assert re.search(r"\bhp\b.*\d", run_commands(find_example("icey.md", "--save-frame")))


def test_the_demo_runs_on_windows(tmp_path):
    (directory := tmp_path / "我的 games").mkdir()
    with VirtualDesktop(tmp_path, wine=True, window_manager=False) as desktop:
        command = [WINE, desktop.get_python_path("python.exe"), "-m", "playgym", "demo", "--json"]
        default_env = desktop.env | {"PYTHONUTF8": "0"}
        options = {"cwd": directory, "stdin": subprocess.DEVNULL, "timeout": 3 * TIMEOUT_S}
        process = subprocess.run(command, env=default_env, capture_output=True, **options)
    assert process.returncode == 0, process.stderr
    (episode,) = (result := json.loads(process.stdout))["episodes"]
    with av.open(directory / result["video"]) as video:
        frames = [f.to_ndarray(format="rgb24")[115, 64] for f in video.decode(video=0)]
    assert (episode["end"], len(frames)) == ("cleared", episode["steps"] + 1)
    assert frames[-1].tolist() == pytest.approx([8, 112, 84], abs=16)  # the banner
    report = (directory / result["report"]).read_text("utf-8")
    encoded_video = base64.b64encode((directory / result["video"]).read_bytes()).decode()
    assert report.replace("\n", "").count(encoded_video) == 1
    assert "no enemy in reach" in report
