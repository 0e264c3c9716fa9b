"""`Phone` actions through a real adb server, verified against the device's state."""

import json
import threading

import numpy as np
import pytest

from playgym.devices.android import scrcpy_jar
from playgym.devices.android.adb import AdbServer
from playgym.devices.android.adb_transport import AdbTransport
from playgym.devices.android.connection import CommandError
from playgym.devices.android.practice import shell
from playgym.envs.android.phone import Phone
from playgym.errors import (
    BusyError,
    ConsentError,
    MissingDependencyError,
    RefusedError,
    TargetLostError,
    TargetNotFoundError,
    UnsupportedError,
    UsageError,
)
from playgym.filesystem import get_data_directory
from tests.support.android.adb_server import FAKE_JAR, generate_key, wait_until

adb_only = pytest.mark.parametrize("transport", ["adb"])
scrcpy_only = pytest.mark.parametrize("transport", ["scrcpy"])


def read_audit_log():
    return "".join(path.read_text() for path in get_data_directory("audit").iterdir())


def focus_name_field(phone):
    phone.launch_app("form")
    phone.tap(360, 300)


def test_gestures_and_keys_arrive(phone, adb_device):
    phone.tap(100, 900)
    phone.long_press(200, 800, 1.5)
    phone.swipe(300, 1000, 320, 700, 0.05)
    phone.key("KEYCODE_ENTER", 2)
    phone.close()  # closing must not drop input
    expected = [("tap", 100, 900), ("long_press", 200, 800), ("swipe", 300, 1000, 320, 700)]
    assert list(adb_device.device.input_events) == [*expected, ("key", 66), ("key", 66)]
    assert not adb_device.device.fingers
    wait_until(lambda: not adb_device.scrcpy_servers)
    assert not adb_device.device.files


def test_apps_elements_and_screenshots_match_the_device(phone, adb_device):
    assert phone.tap_element("form").label == "Form"
    wait_until(lambda: phone.current_app() == "org.playgym.form")
    assert np.array_equal(phone.screenshot(), adb_device.device.render_screen())
    assert phone.launch_app("POP") == "org.playgym.pop"
    with pytest.raises(CommandError, match="animating screen"):
        phone.ui()  # must not return the previous screen's tree
    phone.stop_app("pop")
    assert [element.label for element in phone.ui() if element.tappable] == ["Pop", "Form"]
    with pytest.raises(UsageError, match="did you mean"):
        phone.launch_app("org.playgym.popp")
    with pytest.raises(UsageError, match="Pass the full package name"):
        phone.launch_app("playgym")


def test_ascii_arrives_intact_and_is_not_logged(phone, adb_device):
    text = """it's "100%s" %%s $HOME; a&b `x` \\n """ + "long " * 150
    focus_name_field(phone)
    phone.type_text(text)
    phone.key("q")
    phone.close()
    assert adb_device.device.app.values["Name"] == text
    assert '"action": "text"' in read_audit_log()
    assert "HOME" not in read_audit_log()
    assert '"q"' not in read_audit_log()


@scrcpy_only
def test_unicode_is_pasted_and_a_stale_clipboard_never_is(phone, adb_device, monkeypatch):
    focus_name_field(phone)
    phone.type_text("你好 '世界' 🎮 %s\n")
    wait_until(lambda: adb_device.device.app.values["Name"] == "你好 '世界' 🎮 %s\n")
    adb_device.device.settings["practice/clipboard_locked"] = "1"
    monkeypatch.setattr("playgym.devices.android.scrcpy.RESPONSE_TIMEOUT_S", 1.5)
    with pytest.raises(RefusedError, match="clipboard"):
        phone.type_text("再见")
    assert adb_device.device.input_events.count(("key", 279)) == 1


@adb_only
def test_invalid_input_is_rejected_before_anything_is_sent(phone, adb_device):
    focus_name_field(phone)
    with pytest.raises(UnsupportedError, match=r"ASCII.*scrcpy"):
        phone.type_text("hello 世界")
    for text in ("a\0b", "\ud83d", "a" * 10_001):
        with pytest.raises(UsageError):
            phone.type_text(text)
    with pytest.raises(UsageError, match="inside the 720x1280 screen"):
        phone.tap(720, 5)
    assert adb_device.device.app.values["Name"] == ""


def test_coordinates_follow_screen_rotation(phone, adb_device, transport):
    phone.tap(2, 2)
    if transport == "scrcpy":
        phone.rotate()
    else:
        adb_device.device.set_rotation(1)
    phone.tap(1200, 700)
    wait_until(lambda: adb_device.device.input_events[-1] == ("tap", 1200, 700))


@adb_only
def test_missing_input_permission_raises(phone, monkeypatch):
    error_output = "java.lang.SecurityException: Injecting requires INJECT_EVENTS permission"
    monkeypatch.setitem(shell._PROGRAMS, "input", lambda *_: error_output)
    with pytest.raises(RefusedError, match="Security settings"):
        phone.tap(5, 5)
    assert not phone.session.sent_actions


@adb_only
def test_a_rare_pixel_format_falls_back_to_png(phone, adb_device, monkeypatch):
    original = shell._PROGRAMS["screencap"]
    monkeypatch.setitem(
        shell._PROGRAMS, "screencap", lambda d, w: original(d, w) if w else bytes(99)
    )
    assert np.array_equal(phone.screenshot(), adb_device.device.render_screen())


@adb_only
def test_failed_ui_dump_is_retried(phone, monkeypatch):
    original = shell._PROGRAMS["uiautomator"]
    responses = iter(["ERROR: null root node", None, "", "", ""])
    monkeypatch.setitem(
        shell._PROGRAMS,
        "uiautomator",
        lambda d, w: original(d, w) if (a := next(responses)) is None else a,
    )
    assert phone.ui()
    with pytest.raises(CommandError, match="crashed"):
        phone.ui()


def test_the_shell_needs_approval_unless_the_command_is_read_only(adb_device):
    change = "settings put global note private-words"
    with Phone(adb_device.address, control="live") as phone:
        assert phone.shell("wm size") == ("Physical size: 720x1280\n", 0)
        with pytest.raises(RefusedError, match="not approved"):
            phone.shell(change)
    requests, responses = [], iter([False, "no", True, True])

    def approve_command(command):
        requests.append(command)
        return next(responses)

    with Phone(adb_device.address, control="live", approve=approve_command) as phone:
        for _ in range(2):
            with pytest.raises(RefusedError):
                phone.shell(change)
        assert not adb_device.device.settings
        assert phone.shell(change).status == 0
        assert phone.shell("missing").status == 1
    assert requests == [change] * 3 + ["missing"]
    assert adb_device.device.settings == {"global/note": "private-words"}
    assert "private-words" not in read_audit_log()
    events = [json.loads(line) for line in read_audit_log().splitlines()]
    assert [event.get("reason") for event in events].count("not_approved") == 3
    with pytest.raises(UsageError, match="approve must be"):
        Phone(adb_device.address, approve="false")


def test_no_connection_is_made_without_consent(adb_device):
    with Phone(adb_device.address) as phone, pytest.raises(ConsentError):
        phone.screenshot()
    assert not AdbServer().list_devices()


def test_a_dry_run_observes_but_sends_no_input(adb_device):
    with Phone(adb_device.address, control="dry-run", approve=True) as phone:
        assert phone.ui()
        for action in (lambda: phone.tap(99, 200), lambda: phone.shell("input tap 99 200")):
            with pytest.raises(RefusedError, match="dry_run"):
                action()
    assert not adb_device.device.input_events
    assert read_audit_log().count('"refuse"') == 2


def test_device_lock_is_exclusive_across_addresses(adb_device):
    with Phone(adb_device.address, control="live") as first:
        first.key("home")
        with Phone(f"localhost:{adb_device.port}", control="live") as second:
            with pytest.raises(BusyError):
                second.key("back")
            first.close()
            second.key("back")
    assert list(adb_device.device.input_events) == [("key", 3), ("key", 4)]


def test_a_device_with_another_key_is_unauthorized(make_adb_device, tmp_path):
    unauthorized = make_adb_device(generate_key(tmp_path))
    with pytest.raises(TargetNotFoundError, match=r"unauthorized.*Unlock"):
        Phone(unauthorized.address, control="live").apps()


def test_the_jar_is_downloaded_only_on_request_and_verified(adb_device, tmp_path):
    def get_transport_name(**settings):
        with Phone(adb_device.address, control="live", **settings) as phone:
            phone.apps()
            return phone.status()["transport"]

    with pytest.raises(MissingDependencyError, match="Cannot download"):
        get_transport_name(transport="scrcpy")
    (tmp_path / "release").write_bytes(FAKE_JAR + b"!")
    for settings in ({"transport": "scrcpy"}, {"scrcpy_server": tmp_path / "release"}):
        with pytest.raises(MissingDependencyError, match="sha256"):
            get_transport_name(**settings)
    assert scrcpy_jar.find_server() is None
    (tmp_path / "release").write_bytes(FAKE_JAR)
    assert [get_transport_name(), get_transport_name(transport="scrcpy"), get_transport_name()] == [
        "adb",
        "scrcpy",
        "scrcpy",
    ]


def test_auto_falls_back_when_scrcpy_cannot_start(adb_device, jar, monkeypatch):
    monkeypatch.setattr("tests.support.android.fake_scrcpy_server.FakeScrcpyServer.version", "0.0")
    scrcpy_phone = Phone(adb_device.address, control="live", scrcpy_server=jar, transport="scrcpy")
    with scrcpy_phone, pytest.raises(CommandError, match="Aborted"):
        scrcpy_phone.apps()
    with Phone(adb_device.address, control="live", scrcpy_server=jar) as phone:
        phone.apps()
        assert phone.status()["transport"] == "adb"


@adb_only
def test_command_timeout_is_not_a_device_loss(phone, adb_device, monkeypatch):
    done, original = threading.Event(), adb_device._serve_shell
    monkeypatch.setattr(
        adb_device,
        "_serve_shell",
        lambda c, stream: done.wait() if "slow" in c else original(c, stream),
    )
    with pytest.raises(CommandError, match=r"timeout of 0\.2 s"):
        phone.shell("getprop slow", timeout_s=0.2)
    done.set()
    assert phone.status()["phase"] == "ready"


@adb_only
def test_interrupted_touch_is_released(make_env, adb_device, monkeypatch, transport):
    def interrupt_input(self, *arguments):
        original(self, *arguments)
        if "DOWN" in arguments:
            raise KeyboardInterrupt

    original = AdbTransport._run_input
    monkeypatch.setattr(AdbTransport, "_run_input", interrupt_input)
    (env := make_env(actions="touch", transport=transport)).reset()
    with pytest.raises(KeyboardInterrupt):
        env.step([1, 0, 0])
    assert adb_device.device.input_events and not adb_device.device.fingers


@scrcpy_only
def test_action_raises_when_scrcpy_hangs(phone, adb_device, monkeypatch):
    phone.key("home")
    monkeypatch.setattr("playgym.devices.android.scrcpy._HEARTBEAT_INTERVAL_S", -1)
    monkeypatch.setattr("playgym.devices.android.scrcpy.RESPONSE_TIMEOUT_S", 0.1)
    with adb_device.lock, pytest.raises(TargetLostError, match="stopped responding"):
        phone.key("back")
