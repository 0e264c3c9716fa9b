"""Device discovery, startup and shutdown, with a fake emulator, SDK and Docker."""

import json
import os
import shutil
import subprocess
import sys
from pathlib import Path

import gymnasium as gym
import psutil
import pytest
from typer.testing import CliRunner

from playgym.cli import app
from playgym.devices.android import emulator, redroid, runtime
from playgym.devices.android.adb import AdbServer
from playgym.devices.android.connection import CommandError
from playgym.devices.processes.graceful import GracefulProcess
from playgym.envs.android import session
from playgym.envs.android.phone import Phone
from playgym.errors import BusyError, ConsentError, RefusedError, TargetNotFoundError, UsageError
from tests.support.android import adb_server
from tests.support.android.adb_server import FAKE_JAR, find_free_port, wait_until


@pytest.fixture(autouse=True)
def get_calls(tmp_path, monkeypatch):
    """Restrict PATH to adb and the fake tools. Yield a function that lists calls by prefix."""
    (directory := tmp_path / "bin").mkdir()
    script = Path(adb_server.__file__).with_name("fake_sdk_tools.py")
    for name in ("emulator", "docker", "sdkmanager", "avdmanager"):
        command = f'FAKE_SDK_DIRECTORY="{tmp_path}" exec {sys.executable} {script} {name} "$@"'
        (directory / name).write_text(f"#!/bin/sh\n{command}\n")
        (directory / name).chmod(0o755)
    (directory / "adb").symlink_to(shutil.which("adb"))
    (tmp_path / "calls").touch()
    monkeypatch.setenv("PATH", str(directory))
    monkeypatch.setattr(emulator, "CONSOLE_PORTS", [find_free_port() for _ in range(12)])
    yield lambda start: [
        c for c in (tmp_path / "calls").read_text().split("\n") if c.startswith(start)
    ]
    wait_until(lambda: not find_fake_processes(tmp_path) and not AdbServer().list_devices())


def find_fake_processes(directory):
    processes = psutil.process_iter(["cmdline", "environ"])
    return [
        process
        for process in processes
        if "fake_sdk_tools.py" in " ".join(process.info["cmdline"] or ())
        and (process.info["environ"] or {}).get("FAKE_SDK_DIRECTORY") == str(directory)
    ]


@pytest.fixture
def avds(tmp_path):
    (tmp_path / "avd").mkdir()
    for name in ("playgym-1", "playgym-2", "Pixel"):
        (tmp_path / "avd" / f"{name}.ini").touch()


@pytest.fixture
def binder(tmp_path, monkeypatch):
    (tmp_path / "filesystems").write_text("nodev\tbinder\n")
    monkeypatch.setattr(redroid, "BINDER_PROC_FILES", [tmp_path / "filesystems"])


def run_cli(*arguments, status=0, **options):
    result = CliRunner().invoke(app, ["android", *map(str, arguments)], **options)
    assert result.exit_code == status, result.output
    return result


def get_check_levels(**arguments):
    results = gym.make("playgym/Android-v0", **arguments).unwrapped.diagnose()
    return {check.name: check.level for check in results}


def test_auto_without_devices_raises_with_setup_hint():
    with pytest.raises(TargetNotFoundError, match=r"USB debugging.*playgym android setup"):
        Phone().apps()
    assert get_check_levels() == {"adb": "ready", "device": "missing", "scrcpy": "risk"}
    assert get_check_levels(device="redroid", transport="adb") == {
        "adb": "ready",
        "redroid": "missing",
    }


def test_several_devices_are_rejected_until_a_default_is_saved(make_adb_device):
    first, second = make_adb_device(), make_adb_device()
    run_cli("attach", f"127.0.0.1:{find_free_port()}", status=1)
    assert not runtime.load_saved_serial()
    for device in (first, second):
        runtime.query_device_state(AdbServer(), device.address)
    with pytest.raises(UsageError, match="Several") as error:
        Phone(control="live").key("home")
    assert first.address in str(error.value) and second.address in str(error.value)
    assert get_check_levels()["device"] == "blocked"
    run_cli("attach", second.address)
    assert get_check_levels()["device"] == "ready"
    devices = json.loads(run_cli("devices", "--json").stdout)["devices"]
    assert [entry["serial"] for entry in devices if entry["remembered"]] == [second.address]
    run_cli("key", "home", "--allow-input")
    second.stop_listening()
    run_cli("key", "home", "--allow-input", status=1)  # no fallback to another device
    assert (len(first.device.input_events), len(second.device.input_events)) == (0, 1)
    run_cli("forget")
    assert not runtime.load_saved_serial()


def test_cli_commands_control_a_device(adb_device, tmp_path):
    def run_input_command(*arguments, **options):
        return run_cli(*arguments, "-d", adb_device.address, "--allow-input", **options)

    (tmp_path / "release").write_bytes(FAKE_JAR)
    run_cli("setup", "scrcpy")
    assert "--allow-input" in run_cli("tap", 5, 5, "-d", adb_device.address, status=2).output
    run_input_command("launch", "form")
    run_input_command("tap", 360, 300)
    run_input_command("text", "-", input="你好\n")
    run_input_command("tap", "I", "agree")
    run_input_command("long-press", 5, 5)
    run_input_command("swipe", 5, 900, 5, 800)
    assert (adb_device.device.app.values["Name"], adb_device.device.app.agreed) == ("你好", True)
    assert list(adb_device.device.input_events)[-2:] == [
        ("long_press", 5, 5),
        ("swipe", 5, 900, 5, 800),
    ]
    listing = run_cli("ui").stdout
    assert "'I agree' tappable checked" in listing and "你好" not in listing
    assert "org.playgym.pop" in run_cli("apps").stdout
    result = run_cli("screenshot", tmp_path / "屏幕.png", "--json")
    assert json.loads(result.stdout)["size"] == [720, 1280]
    run_cli("screenshot", tmp_path / "no" / "a.png", status=1)
    assert run_cli("shell", "wm", "size").stdout == "Physical size: 720x1280\n"
    run_input_command("shell", "settings put global a 1", status=1)
    assert not adb_device.device.settings
    run_input_command("shell", "settings put global a 1", "--approve")
    assert adb_device.device.settings


def test_setup_installs_missing_packages_and_is_idempotent(get_calls, tmp_path):
    assert "licence" in run_cli("setup", "emulator", status=1).output
    assert not get_calls("sdkmanager")
    assert "40% Downloading emulator" in run_cli("setup", "emulator", "--accept-licence").stderr
    assert "playgym-1, playgym-2" in run_cli("setup", "emulator", "--count", 2).stdout
    assert (len(get_calls("sdkmanager")), len(get_calls("avdmanager"))) == (1, 2)
    lines = (tmp_path / "avd/playgym-2.avd/config.ini").read_text().splitlines()
    assert [line for line in lines if "width" in line or "ram" in line] == [
        "hw.lcd.width=720",
        "hw.ramSize = 2048",
    ]
    assert "emulator" in get_check_levels()


def test_each_env_starts_its_own_emulator_and_snapshots_undo_an_episode(
    avds, get_calls, tmp_path, caplog
):
    (task := tmp_path / "task.toml").write_text(
        'reset = {snapshot = "start", setup = [{shell = "settings put global level 1"}]}'
    )
    with gym.make("playgym/Android-v0", task=task, approve=True) as env, Phone() as other:
        assert not get_calls("emulator")
        env.reset()
        assert "launching" in caplog.text and "waiting for adb" in caplog.text
        phone = env.unwrapped.phone
        phone.shell("settings put global level 9")
        env.reset()
        assert phone.shell("settings get global level").output == "1\n"
        with pytest.raises(CommandError, match="disk space"):
            phone.session.runtime.save_snapshot("too-big")
        other.apps()
        assert other.status()["device"] != phone.status()["device"]
        with pytest.raises(BusyError, match="--count"):
            Phone().apps()
    assert [call.split()[2] for call in get_calls("emulator")] == ["playgym-1", "playgym-2"]
    assert all("-no-window" in call for call in get_calls("emulator"))
    assert len(get_calls("console kill")) == 2


def test_a_running_emulator_is_treated_as_user_owned_and_never_stopped(avds, get_calls, tmp_path):
    port = next(p for p in emulator.CONSOLE_PORTS if emulator._is_port_free(p + 1))
    user_emulator = GracefulProcess(
        [shutil.which("emulator"), "-avd", "playgym-2", "-port", str(port)]
    )
    try:
        wait_until(
            lambda: [device for device in AdbServer().list_devices() if device.state == "device"]
        )
        with pytest.raises(ConsentError):
            Phone().apps()
        with Phone(control="live") as phone:
            phone.key("home")
            assert phone.status()["device"] == f"emulator-{port}"
        (task := tmp_path / "task.toml").write_text('reset.snapshot = "start"')
        env = gym.make("playgym/Android-v0", task=task, control="live")
        with env, pytest.raises(RefusedError, match="snapshot"):
            env.reset()
        with pytest.raises(ConsentError):
            Phone("emulator:Pixel").apps()
        assert user_emulator.is_running() and len(get_calls("emulator")) == 1
    finally:
        user_emulator.stop()


def test_an_emulator_receives_sdk_variables_and_no_secrets(avds, tmp_path, monkeypatch):
    monkeypatch.setenv("PLAYGYM_API_KEY", "secret")
    with Phone("emulator") as phone:
        phone.apps()
        [variables] = [process.environ() for process in find_fake_processes(tmp_path)]
    assert {"ANDROID_HOME", "PLAYGYM_API_KEY"} & variables.keys() == {"ANDROID_HOME"}


def test_emulator_launch_failure_reports_its_cause(avds, tmp_path):
    (tmp_path / "no-kvm").touch()
    with pytest.raises(TargetNotFoundError, match="hardware acceleration"):
        Phone("emulator").apps()


@pytest.mark.parametrize(
    ("kind", "pause", "resume", "stop"),
    [
        ("emulator", "console avd stop", "console avd start", "console kill"),
        ("redroid", "docker pause", "docker unpause", "docker rm"),
    ],
)
def test_auto_prefers_redroid_and_idle_devices_pause_then_stop(
    avds, binder, get_calls, tmp_path, monkeypatch, kind, pause, resume, stop
):
    if kind == "redroid":
        run_cli("setup", "redroid")
    monkeypatch.setattr(session, "_IDLE_CHECK_INTERVAL_S", 0.01)
    with gym.make("playgym/Android-v0") as env:
        phone = env.unwrapped.phone
        env.reset()
        assert phone.status()["runtime"] == kind
        phone.session._last_used_s -= 20 * 60
        wait_until(lambda: phone.status()["phase"] == "paused")
        assert get_calls(pause)
        assert env.step(1)[4]["sent"] and get_calls(resume) and not get_calls(stop)
        phone.session._last_used_s -= 30 * 60
        wait_until(
            lambda: phone.status()["phase"] == "stopped" and not find_fake_processes(tmp_path)
        )
        assert len(get_calls(stop)) == 1
        assert env.step(1)[4]["end"] == "target_lost"
        assert env.reset()[1]["device"]
    assert all(" -p 127.0.0.1::5555 " in call for call in get_calls("docker run"))


def test_child_processes_exit_when_the_parent_is_killed(get_calls, tmp_path):
    (tmp_path / "image").touch()
    (tmp_path / "filesystems").write_text("binder")
    program = f"""
import pathlib
from playgym.devices.android import redroid
from playgym.envs.android.phone import Phone
redroid.BINDER_PROC_FILES = [pathlib.Path({str(tmp_path / "filesystems")!r})]
Phone("redroid").apps()
print(flush=True)
input()
"""
    # With an unused port, the process also starts an adb server.
    env = os.environ | {"ANDROID_ADB_SERVER_PORT": str(find_free_port())}
    pipes = {"stdin": subprocess.PIPE, "stdout": subprocess.PIPE}
    with subprocess.Popen([sys.executable, "-c", program], env=env, **pipes) as process:
        assert process.stdout.readline()
        started = psutil.Process(process.pid).children(recursive=True)
        assert "adb" in [child.name() for child in started]
        process.kill()
    wait_until(lambda: not [p for p in started if p.is_running() and p.status() != "zombie"])
    assert get_calls("docker rm --force playgym-")


def test_setup_runs_again_after_a_container_restart(binder, tmp_path):
    (tmp_path / "image").touch()
    (task := tmp_path / "task.toml").write_text('reset.setup = [{shell = "settings put a b 1"}]')
    with gym.make("playgym/Android-v0", device="redroid", task=task, approve=True) as env:
        env.reset()
        (tmp_path / "container").unlink()
        wait_until(lambda: not env.unwrapped.phone.session.runtime._process.is_running())
        env.reset()
        assert env.unwrapped.phone.shell("settings get a b").output == "1\n"
