"""The base class for device lifecycles, and the runtime for attached devices."""

import os
import re
import time
from abc import ABC, abstractmethod
from collections.abc import Callable
from contextlib import suppress
from itertools import count
from typing import ClassVar

from filelock import FileLock

from playgym.devices.android.adb import AdbConnection, AdbServer, DeviceInfo
from playgym.devices.android.connection import COMMAND_TIMEOUT_S, DeviceConnection
from playgym.devices.processes.graceful import GracefulProcess
from playgym.errors import TargetLostError, TargetNotFoundError, UnsupportedError, UsageError
from playgym.filesystem import convert_write_errors, get_data_directory, write_atomically

ProgressCallback = Callable[[str], None]

BOOT_TIMEOUT_S = 300.0
_CONNECT_ATTEMPTS = 3
_ADDRESS_PATTERN = re.compile(r"(\[[\w:%]+\]|[\w.-]+):\d{1,5}")
STATE_HINTS = {
    "unauthorized": "Unlock it and accept the USB debugging prompt.",
    "no permissions": "Add a udev rule for it, and join the group plugdev.",
    "absent": "Check its cable or address, and that USB debugging is on.",
}


class Runtime(ABC):
    """Provides one device and controls its lifecycle.

    Attributes:
        name: The device's display name.
        is_managed: Whether playgym starts and stops the device.
        launch_count: How many times playgym has started it.
    """

    kind: ClassVar[str]
    name: str
    is_managed = False
    launch_count = 0

    @property
    def is_user_owned(self) -> bool:
        """Whether the device belongs to the user, so that input needs consent."""
        return not self.is_managed

    @abstractmethod
    def start(self, on_progress: ProgressCallback) -> DeviceConnection:
        """Connect to the device, starting it first if it is managed and not running."""

    def set_paused(self, paused: bool) -> None:  # noqa: B027
        """Pause or resume a managed device."""

    def stop(self) -> None:  # noqa: B027
        """Stop a managed device. Idempotent."""

    def restore_snapshot(self, snapshot: str) -> bool:
        """Load `snapshot` if it exists, and return whether it does."""
        raise UnsupportedError(
            "Only the emulator supports snapshots", hint="Remove reset.snapshot."
        )

    def save_snapshot(self, snapshot: str) -> None:
        """Save `snapshot`. Called only after `restore_snapshot` returned False."""
        raise NotImplementedError


def query_device_state(server: AdbServer, serial: str) -> str:
    """Return a device's adb state, running `adb connect` first if `serial` is an address."""

    def get_state() -> str:
        return next(
            (device.state for device in server.list_devices() if device.serial == serial), "absent"
        )

    if (state := get_state()) == "device" or not _ADDRESS_PATTERN.fullmatch(serial):
        return state
    # Vector env workers connect concurrently, and would abort each other's attempts.
    lock = get_data_directory("locks") / f"connect-{serial.encode().hex()[-60:]}"
    with convert_write_errors(lock, "Free some disk space."), FileLock(lock):
        for attempt in range(_CONNECT_ATTEMPTS):  # adb's automatic reconnection can interfere
            if get_state() in ("device", "unauthorized"):
                break
            time.sleep(0.1 * attempt)
            with suppress(TargetLostError):
                server.send_request(f"disconnect:{serial}")
            if re.match(
                "(failed|unable|cannot).*: ",
                server.send_request(f"connect:{serial}", COMMAND_TIMEOUT_S),
            ):
                break  # the address is unreachable
        return get_state()


def wait_for_boot(
    connection: AdbConnection,
    is_reachable: Callable[[], bool],
    process: GracefulProcess | None,
    on_progress: ProgressCallback,
) -> None:
    """Wait until Android has booted. `process` runs the device if it is managed."""

    def has_booted() -> bool:
        return (
            connection.read_text("getprop sys.boot_completed") == "1"
            and connection.read_text("getprop init.svc.bootanim") != "running"
            and "package:" in connection.read_text("pm path android")
        )

    deadline = time.monotonic() + BOOT_TIMEOUT_S
    for phase, is_done in (("waiting for adb", is_reachable), ("booting Android", has_booted)):
        for attempt in count():
            with suppress(TargetLostError):
                if is_done():
                    break
            if not attempt:
                on_progress(phase)
            if process and not process.is_running():
                process.stop()
                raise TargetNotFoundError(
                    f"The device exited while {phase}: {process.last_output!r}",
                    hint="Run `playgym doctor android`.",
                )
            if time.monotonic() > deadline:
                if process:
                    process.stop()  # a hung process would also block every retry
                raise TargetNotFoundError(
                    f"Timed out after {BOOT_TIMEOUT_S:g} s while {phase}", hint="Try again."
                )
            time.sleep(0.2)


class AttachedRuntime(Runtime):
    """An unmanaged device on USB or at "host:port", which is never stopped."""

    kind = "attach"

    def __init__(self, server: AdbServer, serial: str) -> None:
        if not re.fullmatch(r"[!-~]{1,200}", serial):
            raise UsageError(
                f"device must be a serial or host:port, got {serial!r}",
                hint="See `playgym android devices`.",
            )
        self._server, self.name = server, serial

    def start(self, on_progress: ProgressCallback) -> AdbConnection:
        """Connect to the device and check that Android has booted."""
        self._server.ensure_running(scan_usb=not _ADDRESS_PATTERN.fullmatch(self.name))
        if (state := query_device_state(self._server, self.name)) != "device":
            devices = self._server.list_devices()
            attached = f". Attached: {format_devices(devices)}" if devices else ""
            raise TargetNotFoundError(
                f"{self.name} is {state}{attached}",
                hint=STATE_HINTS.get(state, "Reconnect or restart it."),
            )
        connection = AdbConnection(self._server, self.name)
        if connection.read_text("getprop sys.boot_completed") != "1":
            raise TargetNotFoundError(
                f"{self.name} has not finished booting", hint="Try again soon."
            )
        return connection


def format_devices(devices: list[DeviceInfo]) -> str:
    """Format `devices` as a comma-separated list for messages."""
    return ", ".join(f"{device.serial} ({device.model or device.state})" for device in devices)


def get_device_identity(connection: DeviceConnection) -> str:
    """Return a device identifier that does not depend on the address used to connect."""
    if local := re.fullmatch(r"(?:(emulator)-|localhost:|127\.0\.0\.1:)(\d+)", connection.serial):
        return f"android port {int(local[2]) + bool(local[1])}"  # emulators share one serial number
    return f"android {connection.read_text('getprop ro.serialno') or connection.serial}"


def load_saved_serial() -> str:
    """Return the serial stored by `save_default_serial`, or ""."""
    path = get_data_directory("android") / "device.txt"
    return path.read_text("utf-8-sig", "replace").strip() if path.exists() else ""


def get_default_serial() -> str:
    """Return `ANDROID_SERIAL`, else the saved serial, else ""."""
    return os.environ.get("ANDROID_SERIAL", "").strip() or load_saved_serial()


def save_default_serial(serial: str) -> None:
    """Check that `serial` is reachable and save it as the default device. "" clears it."""
    if serial:
        AttachedRuntime(AdbServer(), serial).start(lambda _: None)
    with write_atomically(get_data_directory("android") / "device.txt") as temporary_path:
        temporary_path.write_text(serial, encoding="utf-8")
