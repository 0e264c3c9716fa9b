"""Desktop behaviour that is specific to X11 and Linux."""

import json
from contextlib import closing

import pytest
from Xlib import X
from Xlib.ext.composite import RedirectAutomatic

from tests.support.desktop.scenario import CORNERS, TITLE, DesktopScenario
from tests.support.desktop.virtual_desktop import (
    RemoteError,
    VirtualDesktop,
    wait_until,
)
from tests.support.probe_helpers import GAMES_DIRECTORY


def start_client_with_program(x11, tmp_path, name, script, **env):
    """Start a client whose `PATH` has the shell `script` as program `name`."""
    (tmp_path / name).write_text(f"#!/bin/sh\n{script}\n")
    (tmp_path / name).chmod(0o700)
    return x11.start_client(PATH=f"{tmp_path}:{x11.desktop.env['PATH']}", **env)


def test_stale_pixels_of_a_covering_window_are_never_captured(x11, tmp_path):
    x11.attach_env(control="dry-run")
    x11.step_until(view="")
    resume_file = tmp_path / "resume"
    x11.game(f"import pathlib; resume_file = pathlib.Path({str(resume_file)!r})")
    x11.game.send_code("while not resume_file.exists(): time.sleep(0.01)")
    try:
        x11.show_other_window((200, 150), borderless=True)  # opened and closed between steps
        wait_until(lambda: x11.other_window("window.focused"))
        x11.other_window("hide_window()")
        for _ in range(30):
            x11.step()
            assert not x11.client("describe_frame()")["foreign"]
        assert x11.step()["view"] == "covered"
    finally:
        resume_file.touch()
        x11.game.receive_result()
    x11.step_until(view="")


def test_a_covered_game_is_captured_under_a_compositor(x11):
    with closing(x11.desktop.server.connect()) as display:
        display.screen().root.composite_redirect_subwindows(RedirectAutomatic)
        display.sync()
        x11.attach_env(control="dry-run")
        x11.show_other_window((80, 80), borderless=True)
        wait_until(
            lambda: (
                x11.step() and x11.client("get_target()._capture.last_backend.name") == "GetImage"
            )
        )
        assert x11.step()["readings"] == {"hud": 0.5}
        assert x11.client("describe_frame()") == {
            "size": [320, 180],
            "corners": CORNERS,
            "foreign": False,
        }


def test_input_is_refused_during_a_keyboard_grab(x11):
    x11.attach_env()
    x11.hold_right()
    with closing(x11.desktop.server.connect()) as display:
        display.screen().root.grab_keyboard(False, X.GrabModeAsync, X.GrabModeAsync, X.CurrentTime)
        assert x11.step("right")["gate"] == "not_focused"
    x11.hold_right()


def test_a_pointer_warp_to_the_centre_is_not_a_takeover(x11):
    x11.attach_env()
    x11.hold_right()
    x11.send_user_input(
        "mousemove", *(a + b for a, b in zip(x11.get_game_position(), (160, 90), strict=True))
    )
    assert [x11.step("right")["gate"] for _ in range(3)] == [""] * 3


def test_keys_are_released_when_a_fork_outlives_the_killed_client(x11):
    client = x11.start_client()
    x11.attach_env(client=client)
    wait_until(lambda: client("step('right')")["held"] and x11.game.held)
    client("import os; os.fork() or os._exit(len(sys.stdin.read()))")
    client.process.kill()
    wait_until(lambda: not x11.game.held, 5)
    client.stop()


@pytest.mark.parametrize(
    ("kind", "program", "script", "on", "off"),
    [
        ("fcitx", "fcitx5-remote", 'case "$1" in -c) s=1;; -o) s=2;; esac', "2", "1"),
        ("ibus", "ibus", "s=$2", "libpinyin", "xkb:us::eng"),
    ],
)
def test_an_input_method_is_switched_off_and_back_on(x11, tmp_path, kind, program, script, on, off):
    (state := tmp_path / "state").write_text(on)
    script += f'\nif [ "$s" ]; then printf $s >{state}; else cat {state}; fi'
    client = start_client_with_program(x11, tmp_path, program, script, XMODIFIERS=f"@im={kind}")
    x11.attach_env(client=client, control="dry-run")
    assert state.read_text() == on
    x11.attach_env(client=client)
    wait_until(lambda: client("step('right')")["sent"])
    assert state.read_text() == off
    client.stop()
    wait_until(lambda: state.read_text() == on)


def test_an_input_method_that_stays_active_blocks_input(x11, tmp_path):
    client = start_client_with_program(
        x11, tmp_path, "fcitx5-remote", "echo 2", XMODIFIERS="@im=fcitx"
    )
    client("attach._READY_TIMEOUT_S = 0")
    x11.attach_env(client=client)
    wait_until(lambda: client("step('right')")["gate"] == "layout")
    assert x11.game.presses == []
    client("close()")


@pytest.mark.parametrize("start", ["steam", "direct"])
def test_steam_launches_the_game_or_supplies_its_directory(x11, tmp_path, start):
    x11.game("hide_window()")
    library, output_file = tmp_path / "游戏 库" / "steamapps", tmp_path / "asked"
    for path, text in {
        tmp_path / ".steam/steam/steamapps/libraryfolders.vdf": f'"path"\t\t"{library.parent}"',
        library / "appmanifest_553640.acf": '"AppState"\n{\n\t"installdir"\t\t"ICEY"\n}',
        library / "common/ICEY/run": f'#!/bin/sh\necho "$PWD" >{output_file}',
    }.items():
        path.parent.mkdir(parents=True, exist_ok=True)
        path.write_text(text)
        path.chmod(0o700)
    client = start_client_with_program(
        x11, tmp_path, "steam", f"echo $1 >{output_file}", HOME=str(tmp_path)
    )
    profile = x11.write_profile(f'title = "{TITLE}"\nsteam_id = 553640\ncommand = "{{steam}}/run"')
    client(f"make_env({profile!r}, control='dry-run', start={start!r})")
    client.send_code("reset()")
    output = wait_until(lambda: output_file.exists() and output_file.read_text().strip())
    assert output == ("steam://rungameid/553640" if start == "steam" else f"{library}/common/ICEY")
    x11.game(f"show_window({TITLE!r})")
    assert client.receive_result()["gate"] == "dry_run"
    client("close()")


def test_a_failed_anticheat_scan_blocks_input(x11, tmp_path):
    (tmp_path / "sitecustomize.py").write_text("import psutil; psutil.pids = lambda: [1]")
    client = x11.start_client(PYTHONPATH=f"{tmp_path}:{x11.desktop.env['PYTHONPATH']}")
    assert x11.attach_env(client=client)["gate"] == "scan_failed"
    assert client("step('right')")["sent"] == ""
    assert x11.other_window("window.focused")
    client("close()")


def test_the_gamepad_receives_buttons_and_axes_and_resets_on_takeover(x11, tmp_path):
    action = 'run = { hold = ["pad_a", "pad_up", "d"], axes = { left_x = -0.5, RT = 1 } }'
    profile, log = x11.write_profile(actions=action), tmp_path / "pad.jsonl"
    with pytest.raises(RemoteError, match=r"MissingDependencyError.*\.\[gamepad\]"):
        x11.attach_env(profile)
    client = x11.start_client(use_fakes=True, PAD_LOG=str(log))
    x11.attach_env(profile, client)
    assert wait_until(lambda: client("step('run')")["sent"]) == "d pad_a pad_up left_x rt"
    x11.send_user_input("key", "F12")
    wait_until(lambda: client("step('run')")["gate"] == "takeover")
    assert list(map(json.loads, log.read_text().splitlines())) == [
        {"buttons": 0x1001, "left": [-0.5, 0], "right": [0, 0], "lt": 0, "rt": 1},
        {"buttons": 0, "left": [0, 0], "right": [0, 0], "lt": 0, "rt": 0},
    ]
    client("close()")


def test_the_env_passes_gymnasiums_check(x11):
    x11.attach_env(control="dry-run")
    x11.client("import warnings; from gymnasium.utils.env_checker import check_env")
    x11.client("with warnings.catch_warnings(action='error'): check_env(env.unwrapped)")


def test_a_tk_game_runs_without_a_window_manager_until_the_display_closes(tmp_path):
    with VirtualDesktop(tmp_path, window_manager=False) as desktop:
        scenario = DesktopScenario(desktop)
        desktop.start_python(GAMES_DIRECTORY / "tk_probe.py")
        wait_until(lambda: desktop.send_user_input("search", "--onlyvisible", "--name", "^tk$"))
        desktop.send_user_input("mousemove", 900, 600)
        profile = tmp_path / "tk.toml"
        profile.write_text('[attach]\ntitle = "tk"\nsize = [160, 120]\n[actions]\nright = "right"')
        scenario.attach_env(str(profile))
        wait_until(
            lambda: scenario.step("right") and scenario.client("int(env.render()[60, 80, 0])")
        )
        desktop.server.process.stop()
        assert scenario.step_until("right", truncated=True)["end"] == "target_lost"
