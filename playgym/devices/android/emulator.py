"""The Android SDK emulator, run headless."""

import re
import socket
from contextlib import ExitStack, suppress

from filelock import FileLock, Timeout

from playgym.devices.android import sdk
from playgym.devices.android.adb import AdbConnection, AdbServer
from playgym.devices.android.connection import CommandError
from playgym.devices.android.runtime import (
    BOOT_TIMEOUT_S,
    ProgressCallback,
    Runtime,
    query_device_state,
    wait_for_boot,
)
from playgym.devices.processes.environment import EMULATOR_VARIABLES, build_desktop_environment
from playgym.devices.processes.graceful import GracefulProcess
from playgym.errors import BusyError, PlaygymError, TargetNotFoundError
from playgym.filesystem import get_data_directory

CONSOLE_PORTS = range(5554, 5684, 2)  # the adb port is the console port + 1
_SNAPSHOT_LOAD_DELAY_S = 1.0  # for adb to detect that loading dropped its connection
_OPTIONS = ("-no-window", "-no-audio", "-no-boot-anim", "-gpu", "swiftshader_indirect")


def _run_console_command(connection: AdbConnection, *arguments: str) -> str:
    output = connection.run_adb("emu", "avd", *arguments, timeout_s=BOOT_TIMEOUT_S)
    if failure := re.search(r"^KO.*", output, re.M):  # adb exits with status 0 even then
        raise CommandError(
            f"The emulator console returned {failure[0].strip()!r}", hint="Check its disk space."
        )
    return output


def find_running_avds(server: AdbServer) -> dict[str, str]:
    """Return the serial of each running emulator, keyed by AVD name."""
    running = {}
    for device in server.list_devices():
        if device.serial.startswith("emulator-"):
            with suppress(PlaygymError, IndexError):
                name = _run_console_command(AdbConnection(server, device.serial), "name").split()[0]
                running[name] = device.serial
    return running


def _create_lock(name: str) -> FileLock:
    return FileLock(get_data_directory("locks") / name, blocking=False, thread_local=False)


def _is_port_free(port: int) -> bool:
    with socket.socket() as probe, suppress(OSError):
        probe.bind(("127.0.0.1", port))
        return True
    return False


class EmulatorRuntime(Runtime):
    """One Android virtual device (AVD). `serial` is set if it is already running."""

    kind = "emulator"

    def __init__(self, server: AdbServer, executable: str, avd: str, serial: str = "") -> None:
        self._server, self._executable, self._avd = server, executable, avd
        self.name, self.is_managed = f"emulator {avd}", not serial
        self._connection = AdbConnection(server, serial)
        self._process: GracefulProcess | None = None
        self._cleanup = ExitStack()

    @property
    def is_user_owned(self) -> bool:
        """Whether the user started the emulator or created its AVD."""
        return not (self.is_managed and self._avd.startswith(sdk.AVD_PREFIX))

    @classmethod
    def find_all(cls, server: AdbServer, avd: str = "") -> list["EmulatorRuntime"]:
        """Return the runtime for `avd`, or else for each playgym AVD, running ones first."""
        if not ((names := sdk.select_avds(avd)) and (executable := sdk.find_tool("emulator"))):
            return []
        server.ensure_running()
        running = find_running_avds(server)
        for name in list(running):
            try:
                with _create_lock(f"avd-{name}"):
                    pass
            except Timeout:
                del running[name]  # another env owns it, so `start` raises BusyError
        runtimes = [cls(server, executable, name, running.get(name, "")) for name in names]
        return sorted(runtimes, key=lambda emulator: emulator.is_managed)

    def start(self, on_progress: ProgressCallback) -> AdbConnection:
        """Connect to the emulator, launching it first if it is managed and not running."""
        self._server.ensure_running()
        if self.is_managed and not (self._process and self._process.is_running()):
            self.stop()
            try:
                self._cleanup.enter_context(_create_lock(f"avd-{self._avd}"))
            except Timeout:
                raise BusyError(
                    f"{self.name} is in use by another env",
                    hint="Add more: playgym android setup --count N",
                ) from None
            self.launch_count += 1
            port = self._claim_port()
            self._connection = AdbConnection(self._server, f"emulator-{port}")
            on_progress("launching")
            self._process = GracefulProcess(
                [self._executable, "-avd", self._avd, "-port", str(port), *_OPTIONS],
                self._server.build_command("-s", self._connection.serial, "emu", "kill"),
                env=build_desktop_environment(EMULATOR_VARIABLES),
            )
            self._cleanup.callback(self._process.stop)
        if not (self.is_managed or self._is_listed()):
            raise TargetNotFoundError(
                f"{self.name} is no longer running", hint="Start it again, or close the env."
            )
        wait_for_boot(self._connection, self._is_listed, self._process, on_progress)
        return self._connection

    def _is_listed(self) -> bool:
        return query_device_state(self._server, self._connection.serial) != "absent"

    def _claim_port(self) -> int:
        for port in CONSOLE_PORTS:
            if _is_port_free(port) and _is_port_free(port + 1):
                with suppress(Timeout):
                    self._cleanup.enter_context(_create_lock(f"port-{port}"))
                    return port
        raise BusyError("Every emulator port is in use", hint="Stop an emulator.")

    def set_paused(self, paused: bool) -> None:
        """Pause or resume the emulator."""
        _run_console_command(self._connection, "stop" if paused else "start")

    def stop(self) -> None:
        """Stop a managed emulator, letting it save its quick-boot state."""
        self._cleanup.close()

    def restore_snapshot(self, snapshot: str) -> bool:
        """Load `snapshot` if it exists, and return whether it does."""
        listing = _run_console_command(self._connection, "snapshot", "list")
        if snapshot not in re.findall(r"^(?:--|\d+) +(\S+)", listing, re.M):
            return False
        _run_console_command(self._connection, "snapshot", "load", snapshot)
        self._connection.sleep(_SNAPSHOT_LOAD_DELAY_S)
        return True

    def save_snapshot(self, snapshot: str) -> None:
        """Save the emulator's state as `snapshot`."""
        _run_console_command(self._connection, "snapshot", "save", snapshot)
