"""A real adb server on a free port, with USB, mDNS and emulator discovery disabled."""

import hashlib
import json
import socket
import subprocess
import sys
import time
from pathlib import Path

from playgym.devices.android import scrcpy_jar
from playgym.devices.android.adb import AdbServer, find_adb_executable
from playgym.devices.processes.graceful import GracefulProcess

FAKE_JAR = b"fake scrcpy server"
JAR_SHA256 = hashlib.sha256(FAKE_JAR).hexdigest()


def find_free_port():
    with socket.create_server(("127.0.0.1", 0)) as probe:
        return probe.getsockname()[1]


def wait_until(predicate, timeout_s=30):
    deadline = time.monotonic() + timeout_s
    while not (result := predicate()):
        assert time.monotonic() < deadline, f"predicate still false after {timeout_s} s"
        time.sleep(0.01)
    return result


def build_environment(home: Path):
    """Return the environment variables that confine adb's and playgym's files to `home`."""
    return {
        "HOME": str(home),
        "PLAYGYM_HOME": str(home / "playgym"),
        "ANDROID_HOME": str(home / "sdk"),
        "ANDROID_AVD_HOME": str(home / "avd"),
        "ANDROID_USER_HOME": str(home / ".android"),
        "ANDROID_ADB_SERVER_PORT": str(find_free_port()),
        "ANDROID_SERIAL": "",
        "ADB_EMU": "0",
        "ADB_MDNS": "0",
        "ADB_USB": "0",
    }


def generate_key(home: Path):
    (home / ".android").mkdir(exist_ok=True)
    key = home / ".android" / "adbkey"
    subprocess.run([find_adb_executable(), "keygen", key], check=True, capture_output=True)
    return key.with_suffix(".pub")


def start_server():
    """Start an adb server on the port in `ANDROID_ADB_SERVER_PORT`."""
    process = GracefulProcess(AdbServer().build_command("nodaemon", "server"))
    wait_until(AdbServer().is_running)
    return process


def write_fake_jar(directory: Path):
    (path := directory / scrcpy_jar.FILE_NAME).write_bytes(FAKE_JAR)
    return str(path)


class DeviceProcess:
    """A `FakeAdbDevice` in a subprocess, which can be killed, suspended or timed separately."""

    def __init__(self, key, port=0, size=(720, 1280)):
        command = [sys.executable, __file__, json.dumps([str(key), port, size])]
        self.process = subprocess.Popen(command, stdin=-1, stdout=-1, text=True, bufsize=1)
        self.port = self.evaluate_expression("adb_device.port")
        self.address = f"127.0.0.1:{self.port}"

    def evaluate_expression(self, expression):
        """Evaluate `expression` in the subprocess with `adb_device`, `device` and `shell` bound."""
        print(expression, file=self.process.stdin)
        return json.loads(self.process.stdout.readline())

    def close(self):
        with self.process:
            self.process.kill()


if __name__ == "__main__":
    from tests.support.android.fake_adb_device import FakeAdbDevice, shell

    key, port, size = json.loads(sys.argv[1])
    adb_device = FakeAdbDevice(Path(key), port, tuple(size))
    names = {"adb_device": adb_device, "device": adb_device.device, "shell": shell}
    for line in sys.stdin:
        print(json.dumps(eval(line, names), default=repr), flush=True)
