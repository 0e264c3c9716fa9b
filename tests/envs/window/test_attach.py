"""Window matching, capture and input on a desktop, on X11 and under Wine."""

import json
import re

import psutil
import pytest

from playgym.devices.keys import KEY_CODES
from playgym.envs.info import NAN
from tests.support.desktop.scenario import CORNERS, TITLE
from tests.support.desktop.virtual_desktop import TEST_DIRECTORY, RemoteError, wait_until


def test_the_client_area_is_captured_exactly_and_read(scenario):
    scenario.attach_env(control="dry-run")
    info = scenario.step_until(view="")
    assert scenario.client("describe_frame()") == {
        "size": [320, 180],
        "corners": CORNERS,
        "foreign": False,
    }
    assert info["readings"] == {"hud": 0.5}


@pytest.mark.parametrize(
    "attach",
    ['title = "艾希\u3000\uff29cey [测试] "', "title = '艾希*'\nexecutable = 'D:\\x\\ICEY'"],
)
def test_titles_and_executable_names_are_normalized(x11, attach):
    x11.attach_env(x11.write_profile(attach), control="dry-run")
    assert x11.read_audit_log()[0]["title"] == TITLE


def test_a_partial_title_does_not_match_and_the_error_lists_open_windows(scenario):
    listing = re.escape(f"'{TITLE}' (icey, 320x180), 'Notes' (python")
    with pytest.raises(RemoteError, match=f"TargetNotFoundError.*{listing}"):
        scenario.attach_env(scenario.write_profile('title = "ICEY"'))


def test_an_ambiguous_title_is_rejected(x11):
    with pytest.raises(RemoteError, match=r"Add attach\.executable"):
        x11.attach_env(x11.write_profile('title = "*"'))


def test_focus_is_taken_once_and_restored_on_close(scenario):
    scenario.attach_env()
    scenario.hold_right()
    scenario.client("close()")
    wait_until(lambda: scenario.other_window("window.focused") and not scenario.game.held)
    assert scenario.other_window.presses == []


def test_input_is_sent_only_while_the_game_has_focus(scenario):
    scenario.attach_env()
    scenario.hold_right()
    scenario.other_window("window.focus()")
    assert scenario.step_until("right", gate="not_focused", held="", sent="")
    scenario.other_window.events.clear()
    scenario.client("reset()")
    assert scenario.step("click")["gate"] == "not_focused"
    assert scenario.other_window("window.focused")
    assert scenario.other_window.presses == []


def test_without_take_focus_input_starts_when_the_user_focuses_the_game(x11):
    x11.attach_env(take_focus=False)
    assert x11.step("right")["gate"] == "not_focused"
    x11.focus_window(x11.game, 250, 200)
    x11.hold_right()
    assert x11.other_window.presses == []


def test_every_key_is_delivered_without_triggering_a_takeover(scenario):
    # Lock keys would stay toggled, and Wine reserves F10, Alt and Print Screen for its menus.
    excluded = {"caps_lock", "num_lock", "scroll_lock", "f10", "alt", "right_alt", "print_screen"}
    names = [name for name in KEY_CODES if name not in excluded]
    scenario.attach_env(
        scenario.write_profile(actions="\n".join(f'key_{name} = "{name}"' for name in names))
    )
    scenario.step_until(gate="")
    assert [scenario.step(f"key_{name}")["sent"] for name in names] == names
    wait_until(lambda: len(scenario.game.presses) == len(names))
    received = dict(zip(names, scenario.game.presses, strict=True))
    assert len(set(received.values())) == len(names)
    expected = {"up": "up", "num_8": "[8]", "delete": "delete", "right_ctrl": "right ctrl"}
    assert expected.items() <= received.items()
    assert scenario.step()["gate"] == ""


def test_a_click_lands_on_its_pixel_after_a_move_and_a_resize(scenario):
    scenario.attach_env()
    scenario.game("window.size = 480, 270; window.position = 60, 300")
    wait_until(
        lambda: (
            scenario.client("reset()") and scenario.step() and is_frame_exact(scenario, [480, 270])
        )
    )
    scenario.step_until("click", gate="", held="mouse_left")
    assert wait_until(lambda: scenario.game.events)[0]["at"] == [60, 45]
    assert scenario.step_until(view="")["readings"] == {"hud": 0.5}


def is_frame_exact(scenario, size):
    return scenario.client("describe_frame()") == {
        "size": size,
        "corners": CORNERS,
        "foreign": False,
    }


def test_an_episode_keeps_its_size_and_a_wrong_shape_is_unreadable(x11):
    x11.attach_env(control="dry-run")
    x11.step_until(view="")
    x11.game("window.size = 400, 400")
    assert x11.step_until(view="wrong_shape")["readings"] == {"hud": NAN}
    x11.game("window.size = 480, 270")
    assert x11.step_until(view="")["readings"]["hud"] == pytest.approx(0.5, abs=0.02)
    assert x11.client("describe_frame()")["size"] == [320, 180]


def test_a_click_that_would_miss_the_game_is_refused(scenario):
    scenario.attach_env()
    scenario.step_until(gate="")
    info = scenario.step("click_here")  # the pointer is over the other window
    assert (info["gate"], info["sent"]) == ("pointer_outside", "")
    scenario.hold_right()
    assert scenario.other_window.presses == []


def test_a_covering_window_is_reported_and_never_captured(scenario):
    scenario.attach_env()
    scenario.hold_right()
    scenario.show_other_window((200, 150), always_on_top=True, borderless=True)

    def step_and_check_frame(**expected):
        scenario.game("window.focused or window.focus()")
        info = scenario.step("right")
        assert not scenario.client("describe_frame()")["foreign"]
        return expected.items() <= info.items() and info

    info = wait_until(lambda: step_and_check_frame(view="covered", gate="covered", held=""))
    assert (info["readings"], info["reward"]) == ({"hud": NAN}, 0)
    scenario.other_window("hide_window()")
    wait_until(lambda: step_and_check_frame(view="", reward=1))


def test_black_and_off_screen_are_reported(scenario):
    scenario.attach_env(control="dry-run")
    scenario.game("colour = (0, 0, 0)")
    assert scenario.step_until(view="black")["readings"] == {"hud": NAN}
    scenario.game("colour = (0, 0, 1); window.position = 1100, 400")
    scenario.step_until(view="off_screen")


def test_a_minimised_game_is_reported_then_lost_then_restored_by_reset(scenario):
    scenario.attach_env()
    scenario.game("window.minimize()")
    assert scenario.step_until(view="minimised")["readings"] == {"hud": NAN}
    scenario.client("attach._HIDDEN_TIMEOUT_S = 0")
    info = scenario.step()
    scenario.client("attach._HIDDEN_TIMEOUT_S = 30")
    assert info["truncated"]
    assert "minimised" in info["error"]
    scenario.client("reset()")
    scenario.step_until(view="", gate="")


def test_the_window_is_found_again_in_a_new_process(scenario):
    scenario.attach_env(scenario.write_profile(f'title = "{TITLE}"'))
    scenario.hold_right()
    successor = scenario.start_game()
    successor("None")
    scenario.other_window(f"window.title = {TITLE!r}")  # another program must not match
    scenario.game("hide_window()")
    successor(f"show_window({TITLE!r}, position=(150, 350))")
    assert not scenario.step_until(view="", gate="")["truncated"]
    assert is_frame_exact(scenario, [320, 180])
    scenario.step_until("right", held="d")
    wait_until(lambda: "d" in successor.held)
    successor.stop()
    scenario.client("attach._REATTACH_TIMEOUT_S = 0.2")
    info = scenario.step_until("right", truncated=True)
    scenario.client("attach._REATTACH_TIMEOUT_S = 5")
    assert (info["end"], info["held"]) == ("target_lost", "")


def test_a_direct_start_skips_the_splash_window_and_leaves_the_game_running(scenario):
    scenario.game("hide_window()")
    desktop = scenario.desktop
    script = ["show_window('Started', (160, 120))", "time.sleep(0.7)", "show_window('Started')"]
    command = [
        desktop.to_native_path(desktop.get_python_path("ICEY.exe")),
        desktop.to_native_path(TEST_DIRECTORY / "input_logging_window.py"),
        *script,
    ]
    attach = f'title = "Started"\nmin_width = 300\ncommand = {json.dumps(command)}'
    tables = '[reset]\nwait_s = 0\nafter_launch = [{ until = "hud > 0.4" }]'
    profile = scenario.write_profile(attach, tables=tables)
    with pytest.raises(RemoteError, match="TargetNotFoundError"):
        scenario.attach_env(profile)
    try:
        scenario.attach_env(profile, start="direct")
        scenario.step_until(view="")
        assert is_frame_exact(scenario, [320, 180])
        scenario.client("close()")
        scenario.attach_env(profile, control="dry-run")
    finally:
        for process in psutil.process_iter(["cmdline", "environ"]):
            is_on_test_display = (process.info["environ"] or {}).get(
                "DISPLAY"
            ) == desktop.server.name
            if is_on_test_display and script[0] in process.info["cmdline"]:
                process.kill()


def test_reset_scripts_run_when_live_and_never_in_a_dry_run(x11):
    tables = '[reset]\nafter_launch = [{ press = "x" }]\nbetween_episodes = [{ press = "r" }]'
    profile = x11.write_profile(tables=tables)
    x11.attach_env(profile, control="dry-run")
    with pytest.raises(RemoteError, match=r"RefusedError.*does not have focus"):
        x11.attach_env(profile, take_focus=False)
    x11.attach_env(profile)
    assert wait_until(lambda: x11.game.presses) == ["r"]  # the game was already running


def test_user_keys_are_reported_only_if_requested_and_sent_to_the_game(scenario):
    def read_keys():
        return set(scenario.client("get_target().read_user_keys(['a', 'D', 'mouse_left'])"))

    scenario.attach_env(control="dry-run")
    read_keys()
    scenario.send_user_input("key", "a")
    wait_until(lambda: scenario.other_window.presses)
    assert (read_keys(), scenario.client("get_target().read_user_pointer()")) == (set(), None)
    x, y = scenario.get_game_position()
    scenario.focus_window(scenario.game, x + 30, y + 40)
    assert scenario.client("get_target().has_focus")
    assert scenario.client("get_target().read_user_pointer()") == [30, 40]
    read_keys()
    scenario.send_user_input("key", "a", "z", "keydown", "d")
    wait_until(lambda: scenario.game.held == {"d"})
    held = read_keys(), read_keys(), set(scenario.client("get_target().read_user_keys(['z'])"))
    scenario.send_user_input("keyup", "d")
    assert held == ({"a", "d"}, {"d"}, set())
    assert [line["event"] for line in scenario.read_audit_log()] == ["attach"]


def test_drive_sends_controls_through_the_gate_and_release_clears_them(x11):
    x11.attach_env()
    x11.step_until(gate="")
    x11.client("env.unwrapped.drive(attach.Controls(('Q', 'mouse_left'), (10, 20)))")
    wait_until(lambda: x11.game.held == {"q", "button 1"})
    assert x11.game.events[-1]["at"] == [10, 20]
    x11.client("env.unwrapped.release()")
    wait_until(lambda: not x11.game.held)
