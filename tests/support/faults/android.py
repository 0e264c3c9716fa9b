"""Fault scenarios for the practice device behind a private adb server, on both transports."""

import os
import signal
import socket
import struct
import threading
from contextlib import suppress

import psutil
import pytest

from playgym.devices.android import scrcpy_jar
from playgym.devices.android.adb import AdbServer
from playgym.errors import PlaygymError
from tests.support.android import adb_server
from tests.support.faults.common import (
    FaultTarget,
    assert_keys_released,
    create_common_faults,
    create_injected_fault,
)
from tests.support.faults.harness import find_descendants, wait_until

scrcpy_jar.SHA256 = adb_server.JAR_SHA256  # at import, since the client subprocess needs it too
TASK = """
reset.app = "{app}"
limits.stay_in = "{app}"
step.frames = 2
actions.kind = "touch"
readings.misses = {{kind = "logcat", tag = "Pop", pattern = "miss"}}
"""
SCRCPY_SERVER = "[*adb_device.scrcpy_servers.values()][-1]"


class AdbTarget(FaultTarget):
    env_id, action, transport = "playgym/Android-v0", [1, 0, 0], "adb"

    def __init__(self, context):
        super().__init__(context)
        os.environ.update(adb_server.build_environment(context.directory))
        self.key, self.undo_callbacks = adb_server.generate_key(context.directory), []
        self.callback(signal_server, signal.SIGKILL)
        AdbServer().ensure_running(scan_usb=False)
        self.device = adb_server.DeviceProcess(self.key)
        self.callback(lambda: self.device.close())
        # The game animates. The form is static, so scrcpy sends no frames for it.
        self.app = context.random.choice(["org.playgym.pop", "org.playgym.form"])
        (task := context.directory / "task.toml").write_text(TASK.format(app=self.app))
        self.arguments = {
            "device": self.device.address,
            "task": str(task),
            "control": "live",
            "transport": self.transport,
            "scrcpy_server": adb_server.write_fake_jar(context.directory),
        }

    def get_pressed_keys(self):
        return self.device.evaluate_expression("[*device.fingers]")

    def get_owned_pids(self):
        return [self.device.process.pid, *(server.pid for server in find_descendants("nodaemon"))]

    def recover_target(self):
        for undo in self.undo_callbacks:
            undo()

    def generate_noise(self):
        return self.context.random.randbytes(self.context.random.randint(30, 3000))


class ScrcpyTarget(AdbTarget):
    transport = "scrcpy"


def signal_server(signal_number):
    for process in find_descendants("nodaemon"):
        with suppress(psutil.NoSuchProcess):
            if process.name() == "adb":
                process.send_signal(signal_number)


def kill_server(target, env):
    signal_server(signal.SIGKILL)


def freeze_server(target, env):
    signal_server(signal.SIGSTOP)
    target.undo_callbacks.append(lambda: signal_server(signal.SIGCONT))


def corrupt_server(target, env):
    """Bind the server's port and send random bytes, a partial response, or nothing."""

    def bind_port():
        signal_server(signal.SIGKILL)  # again, in case a reset has started a new one
        with suppress(OSError):
            return socket.create_server(("127.0.0.1", AdbServer().port))

    def serve_response():
        with suppress(OSError):
            while True:
                clients.append(listener.accept()[0])
                clients[-1].sendall(response)

    def close_sockets():
        listener.shutdown(socket.SHUT_RDWR)
        for open_socket in (listener, *clients):
            open_socket.close()

    prefixes = [b"", b"OKAY", b"FAIL", b"FAIL-001", b"OKAYOKAY"]
    response = target.context.random.choice(
        [b"", b"OK", b"FAILffff", *(s + target.generate_noise() for s in prefixes)]
    )
    listener, clients = wait_until(bind_port, "the port is still in use"), []
    threading.Thread(target=serve_response, daemon=True).start()
    target.undo_callbacks.append(close_sockets)


def kill_device(target, env):
    target.device.close()
    target.undo_callbacks.append(
        lambda: setattr(target, "device", adb_server.DeviceProcess(target.key, target.device.port))
    )


def freeze_device(target, env):
    target.device.process.send_signal(signal.SIGSTOP)
    target.undo_callbacks.append(lambda: target.device.process.send_signal(signal.SIGCONT))


def disconnect_device(target, env):
    target.device.evaluate_expression("adb_device.stop_listening()")
    target.undo_callbacks.append(
        lambda: target.device.evaluate_expression("adb_device.start_listening()")
    )


def corrupt_device(target, env):
    target.device.evaluate_expression(
        f"adb_device._sockets[-1].sendall({target.generate_noise()!r})"
    )


def kill_app(target, env):
    target.device.evaluate_expression(
        f"adb_device.lock.acquire(), device.stop_app({target.app!r}), adb_device.lock.release()"
    )


def corrupt_log(target, env):
    padding = target.context.random.choice([0, 1 << 20])
    text = f"{target.generate_noise()!r}.decode('latin-1') + ' ' * {padding}"
    target.device.evaluate_expression(f"device.write_log('Pop', {text})")


def corrupt_screencap(target, env):
    oversized, truncated = (
        struct.pack("<III", 1 << 31, 1 << 31, 1),
        struct.pack("<IIII", 720, 1280, 1, 1),
    )
    output = (
        target.context.random.choice([b"", oversized, truncated, b"\x89PNG"])
        + target.generate_noise()
    )
    target.device.evaluate_expression(f"shell._PROGRAMS.update(screencap=lambda *_: {output!r})")
    target.undo_callbacks.append(
        lambda: target.device.evaluate_expression(
            "shell._PROGRAMS.update(screencap=shell._run_screencap)"
        )
    )


def kill_scrcpy(target, env):
    target.device.evaluate_expression(f"{SCRCPY_SERVER}.ended.set()")


def freeze_scrcpy(target, env):
    """Block the scrcpy server permanently, possibly in the middle of a packet."""
    target.device.evaluate_expression(
        f"setattr({SCRCPY_SERVER}, '_lock', type(adb_device.lock)()), "
        f"{SCRCPY_SERVER}._lock.acquire()"
    )
    truncated = struct.pack(">QI", 0, 1 << 20) + target.generate_noise()
    data = target.context.random.choice([b"", truncated[:5], truncated])
    target.device.evaluate_expression(f"{SCRCPY_SERVER}._video.write({data!r})")


def corrupt_video(target, env):
    oversized = [struct.pack(">QI", flags, 0xFFFFFFFF) for flags in (0, 1 << 63)]
    data = target.context.random.choice([b"", *oversized]) + target.generate_noise()
    target.device.evaluate_expression(f"{SCRCPY_SERVER}._video.write({data!r})")


def create_audit_disk_full_fault(target_type):
    """When the audit log's disk is full, input is rejected and the finger is released."""

    def run_scenario(context):
        with (
            context.mount_small_disk() as disk,
            target_type(context) as target,
            target.make_env(context.directory) as env,
        ):
            os.environ["PLAYGYM_HOME"] = str(disk.directory)
            env.reset()
            disk.fill_space()
            while not (info := env.step([1, context.random.uniform(-1, 1), 0])[4])["gate"]:
                pass
            assert (info["gate"], info["sent"], info["held"]) == ("audit_failed", "", "")
            assert_keys_released(target)
            with pytest.raises(PlaygymError, match="audit log"):
                env.reset()
            disk.free_space()
            wait_until(
                lambda: not env.unwrapped.phone.session.rejection_reason, "the gate stays closed"
            )
            env.reset()
            assert env.step(target.action)[4]["sent"]
            wait_until(target.get_pressed_keys, "the device receives no input")

    return run_scenario


SOAK = [AdbTarget, ScrcpyTarget]
FAULTS = {
    "adb: screencap gives garbage": create_injected_fault(AdbTarget, corrupt_screencap),
    "scrcpy: its server is killed": create_injected_fault(ScrcpyTarget, kill_scrcpy),
    "scrcpy: its server freezes": create_injected_fault(ScrcpyTarget, freeze_scrcpy),
    "scrcpy: its video is garbage": create_injected_fault(ScrcpyTarget, corrupt_video),
}
for target in (AdbTarget, ScrcpyTarget):
    FAULTS |= create_common_faults(name := target.transport, target) | {
        f"{name}: the adb server is killed": create_injected_fault(target, kill_server),
        f"{name}: the adb server freezes": create_injected_fault(target, freeze_server),
        f"{name}: the adb server talks garbage": create_injected_fault(target, corrupt_server),
        f"{name}: the device is killed": create_injected_fault(target, kill_device),
        f"{name}: the device freezes": create_injected_fault(target, freeze_device),
        f"{name}: the device talks garbage": create_injected_fault(target, corrupt_device),
        f"{name}: the cable is pulled": create_injected_fault(target, disconnect_device),
        f"{name}: the app is killed": create_injected_fault(target, kill_app, fatal=False),
        f"{name}: the log is garbage": create_injected_fault(target, corrupt_log, fatal=False),
        f"{name}: the audit log's disk fills": create_audit_disk_full_fault(target),
    }
