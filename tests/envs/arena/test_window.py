"""Arena's window on a private X display, with input from xdotool."""

import json
import os
import subprocess
import sys
import time
from contextlib import contextmanager
from dataclasses import asdict

import numpy as np
import pytest
from Xlib import X, display
from Xlib.protocol.event import ClientMessage

from playgym.envs.arena.game import KEYS, Arena, Renderer
from playgym.envs.arena.window import KeyEventQueue, main

SEED = 5
SIZE = (480, 270)
TITLE = "Arena 竞技场"
# X key codes, which are physical positions.
KEY_CODES = {
    "w": 25,
    "a": 38,
    "s": 39,
    "d": 40,
    "j": 44,
    "i": 31,
    "l": 46,
    "o": 32,
    "u": 30,
    "q": 24,
    "e": 26,
    "8": 17,
    "9": 18,
    "space": 65,
    "enter": 36,
    "escape": 9,
    "left": 113,
    "right": 114,
    "up": 111,
    "down": 116,
}


@contextmanager
def run_process(command, **options):
    with subprocess.Popen(command, **options) as process:
        try:
            yield process
        finally:
            process.terminate()


def wait_until(condition):
    deadline = time.monotonic() + 30
    while not (value := condition()):
        assert time.monotonic() < deadline, "condition not met within 30 s"
        time.sleep(0.02)
    return value


class GameWindow:
    def __init__(self, process, environment, state_file):
        self.process = process
        self.environment = environment
        self.state_file = state_file
        wait_until(lambda: state_file.exists() and self.read_states())
        self.connection = display.Display(environment["DISPLAY"])
        (self.window,) = self.connection.screen().root.query_tree().children
        self.run_xdotool("windowfocus", "--sync", self.window.id)

    def run_xdotool(self, *arguments):
        command = ["xdotool", *map(str, arguments)]
        return subprocess.check_output(command, env=self.environment, encoding="utf-8")

    def read_states(self):
        return [json.loads(line) for line in self.state_file.read_text().split("\n")[:-1]]

    def wait_for_state(self, condition):
        return wait_until(lambda: next(filter(condition, self.read_states()), None))

    def capture_image(self, width, height):
        pixels = self.window.get_image(0, 0, width, height, X.ZPixmap, 0xFFFFFFFF).data
        return np.frombuffer(pixels, np.uint8).reshape(height, width, 4)[..., 2::-1]

    def replay_keys(self):
        """Replay the logged keys in this process, checking each state, and return the game."""
        arena = Arena(SEED)
        for logged in self.read_states():
            arena.tick(set(logged.pop("keys")))
            assert json.loads(json.dumps(asdict(arena.state()))) == logged
        return arena


@pytest.fixture
def game(tmp_path):
    server = [
        "Xvfb",
        "-displayfd",
        "1",
        "-screen",
        "0",
        "800x600x24",
        "-nolisten",
        "tcp",
        "-noreset",
    ]
    with run_process(server, stdout=subprocess.PIPE, stderr=subprocess.DEVNULL, text=True) as xvfb:
        display_number = int(xvfb.stdout.readline())
        environment = {**os.environ, "DISPLAY": f":{display_number}", "SDL_VIDEODRIVER": "x11"}
        environment["LC_ALL"] = "C.UTF-8"
        state_file = tmp_path / "state.jsonl"
        command = [sys.executable, "-m", "playgym.envs.arena.window", "--size", "480x270"]
        command += ["--seed", str(SEED), "--title", TITLE, "--state-file", str(state_file)]
        with run_process(command, env=environment) as process:
            game = GameWindow(process, environment, state_file)
            yield game
            game.connection.close()


def test_window_receives_every_key_and_matches_replay(game):
    assert KEY_CODES.keys() == KEYS
    game.run_xdotool("keydown", "d")
    game.wait_for_state(lambda state: state["camera_x"] > 0)
    # Three taps within two frames. With a shorter delay, SDL treats them as X auto-repeat.
    game.run_xdotool("keyup", "d", "key", "--delay", "10", "j", "j", "j")
    game.wait_for_state(lambda state: state["last_move"] == "cross_cut")
    # A leading zero keeps xdotool from reading a one-digit code as that digit's key.
    game.run_xdotool("key", "--delay", "0", *(f"0{code}" for code in KEY_CODES.values()))
    game.wait_for_state(lambda state: "down" in state["keys"])
    assert {key for state in game.read_states() for key in state["keys"]} == KEYS
    assert game.replay_keys().screen == "pause"


def test_window_displays_rendered_frame_and_handles_resize(game):
    assert game.run_xdotool("getwindowname", game.window.id).strip() == TITLE
    game.run_xdotool("key", "Escape")
    game.wait_for_state(lambda state: state["screen"] == "pause")
    paused = game.replay_keys()

    def matches_renderer(size):
        static_rows = np.s_[: int(0.7 * size[1])]
        expected = Renderer(size).draw(paused)[static_rows]
        return np.array_equal(game.capture_image(*size)[static_rows], expected)

    wait_until(lambda: matches_renderer(SIZE))
    game.run_xdotool(
        "windowmove", game.window.id, 0, 0, "windowsize", "--sync", game.window.id, 640, 360
    )
    wait_until(lambda: matches_renderer((640, 360)))


def test_closing_window_exits_process(game):
    protocols, delete = map(game.connection.intern_atom, ("WM_PROTOCOLS", "WM_DELETE_WINDOW"))
    data = (32, [delete, X.CurrentTime, 0, 0, 0])
    game.window.send_event(ClientMessage(window=game.window, client_type=protocols, data=data))
    game.connection.flush()
    assert game.process.wait(30) == 0


def test_taps_inside_one_frame_are_all_delivered_in_order():
    keyboard = KeyEventQueue()
    for key, down in [("w", True), ("j", True), ("j", False), ("j", True), ("j", False)]:
        keyboard.add_event(key, down=down)
    assert [keyboard.poll_held_keys() for _ in range(5)] == [
        {"w", "j"},
        {"w"},
        {"w", "j"},
        {"w"},
        {"w"},
    ]


@pytest.mark.parametrize("size", ["wide", "640", "16x9", "640x-1"])
def test_invalid_size_is_a_usage_error(size, capsys):
    with pytest.raises(SystemExit, match="2"):
        main(["--size", size])
    assert repr(size) in capsys.readouterr().err


def test_an_unwritable_state_file_is_a_usage_error(tmp_path, capsys):
    with pytest.raises(SystemExit, match="2"):
        main(["--state-file", str(tmp_path / "absent" / "state.jsonl")])
    assert "absent" in capsys.readouterr().err


def test_missing_pygame_names_the_extra(monkeypatch, capsys):
    monkeypatch.setitem(sys.modules, "pygame", None)
    with pytest.raises(SystemExit, match="1"):
        main([])
    assert "[arena-window]" in capsys.readouterr().err
