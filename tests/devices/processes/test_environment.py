"""The environment variables that launched programs receive."""

import json
import os
import sys
import time

import pytest

from playgym.devices.desktop.launcher import start_directly
from playgym.devices.minecraft import node
from playgym.devices.minecraft.launch import LaunchCommand
from playgym.errors import ResetError
from tests.support.paths import ROOT
from tests.support.probe_helpers import GAMES_DIRECTORY, make_window_env, write_probe_profile

SECRET = "s3cr3t-value"
SECRET_NAMES = (
    *("PLAYGYM_API_KEY", "OPENAI_API_KEY", "DATABASE_URL", "SSH_AUTH_SOCK", "NODE_AUTH_TOKEN"),
    *("STEAM_PASSWORD", "ANDROID_KEYSTORE_PASSWORD", "PYTHONANYWHERE_API_TOKEN"),
)
OPENGL_GAME = """
import pygame
pygame.display.init()
pygame.display.set_mode((160, 120), pygame.OPENGL | pygame.DOUBLEBUF)
while True:
    pygame.event.pump()
    pygame.display.flip()
    pygame.time.wait(20)
"""


@pytest.fixture(autouse=True)
def export_secrets(monkeypatch):
    for name in SECRET_NAMES:
        monkeypatch.setenv(name, SECRET)
    monkeypatch.setenv("https_proxy", f"http://user:{SECRET}@127.0.0.1:9")


def write_profile(directory, command):
    path = directory / "game.toml"
    path.write_text(
        f"[launch]\ncommand = {json.dumps(command)}\nsize = [160, 120]\n"
        "[reset]\nwait_s = 0.2\n[actions]\nnoop = []"
    )
    return path


def find_secret_names(variables):
    return [name for name, value in variables.items() if SECRET in value]


@pytest.mark.parametrize("clock", ["lockstep", "realtime"])
def test_a_private_game_receives_allowed_variables_and_launch_env(tmp_path, monkeypatch, clock):
    monkeypatch.setenv("PYTHONPATH", str(tmp_path))
    with make_window_env(
        write_probe_profile(tmp_path, launch='env = { GAME_TOKEN = "abc" }'), clock=clock
    ) as env:
        env.reset()
        variables = json.loads((env.unwrapped.target.home / "environment.json").read_text())
    assert find_secret_names(variables) == []
    assert (variables["GAME_TOKEN"], variables["PYTHONPATH"]) == ("abc", str(tmp_path))


def test_a_launcher_script_finds_programs_in_the_games_directory(tmp_path, monkeypatch):
    monkeypatch.setenv("PATH", "/usr/bin:/bin")
    script = (
        f'command -v vectoroids > found; exec "{sys.executable}" "{GAMES_DIRECTORY}/probe.py" tick'
    )
    with make_window_env(write_profile(tmp_path, ["sh", "-c", script]), clock="realtime") as env:
        env.reset()
        assert (env.unwrapped.target.home / "found").read_text() == "/usr/games/vectoroids\n"


def test_the_shader_cache_is_written_to_the_private_home_directory(tmp_path, monkeypatch):
    monkeypatch.setenv("MESA_SHADER_CACHE_DIR", str(tmp_path / "cache"))
    (tmp_path / "game.py").write_text(OPENGL_GAME)
    with make_window_env(
        write_profile(tmp_path, ["{python}", "{profile}/game.py"]), clock="realtime"
    ) as env:
        env.reset()
        assert list(env.unwrapped.target.home.glob(".cache/mesa_shader_cache*"))
    assert not (tmp_path / "cache").exists()


def test_a_desktop_game_receives_the_session_variables_and_no_secrets(tmp_path, monkeypatch):
    session = {"DISPLAY": ":54321", "XDG_DATA_HOME": "/saves", "WINEPREFIX": "/prefix"}
    for name, value in session.items():
        monkeypatch.setenv(name, value)
    monkeypatch.setenv("PATH", "/usr/bin:/bin")
    output = tmp_path / "variables"
    script = f'env > "{output}.tmp"; mv "{output}.tmp" "{output}"'
    start_directly(["sh", "-c", script], tmp_path, None)
    deadline = time.monotonic() + 30
    while not output.exists() and time.monotonic() < deadline:
        time.sleep(0.01)
    variables = dict(line.split("=", 1) for line in output.read_text().splitlines() if "=" in line)
    assert find_secret_names(variables) == []
    assert {**session, "HOME": os.environ["HOME"]}.items() <= variables.items()
    assert "/usr/games" in variables["PATH"].split(":")


def test_minecraft_receives_no_secrets(tmp_path):
    lines = []
    assert LaunchCommand(tmp_path, ["env"], "login-token").run(lines.append) == 0
    assert [line.partition("=")[0] for line in lines if SECRET in line] == []
    assert f"HOME={os.environ['HOME']}" in lines


def test_the_node_sidecar_receives_no_secrets(tmp_path, monkeypatch):
    monkeypatch.setenv("PLAYGYM_NODE_PACKAGES", str(ROOT / ".venv/node"))
    (tmp_path / "script.js").write_text("console.log(JSON.stringify(process.env))")
    script = node.NodeScript(tmp_path / "script.js")
    try:
        variables = script.send_request({})
    finally:
        script.stop()
    assert find_secret_names(variables) == []
    assert variables["NODE_PATH"].endswith("node_modules")


@pytest.mark.parametrize("clock", ["lockstep", "realtime"])
def test_a_crash_message_does_not_quote_the_secrets_of_the_profile(tmp_path, clock):
    profile = write_probe_profile(tmp_path, launch='env = { STEAM_TOKEN = "swordfish3" }')
    launcher = '["sh", "-c", "echo rejected $STEAM_TOKEN; exit 1", "{py'
    profile.write_text(profile.read_text().replace('["{py', launcher))
    with make_window_env(profile, clock=clock) as env, pytest.raises(ResetError) as raised:
        env.reset()
    assert "rejected [redacted]" in str(raised.value)
