"""Client for the adb server's socket protocol."""

import atexit
import os
import re
import selectors
import shutil
import socket
import subprocess
import time
from collections.abc import Callable
from contextlib import closing
from dataclasses import dataclass
from functools import cached_property

from playgym.devices.android.connection import (
    COMMAND_TIMEOUT_S,
    RESPONSE_TIMEOUT_S,
    CommandError,
    DeviceConnection,
)
from playgym.devices.processes.graceful import GracefulProcess
from playgym.errors import MissingDependencyError, TargetLostError, UsageError, require_extra

_MAX_OUTPUT_BYTES = 256 << 20
_CHUNK_BYTES = 1 << 18
_IDLE_INTERVAL_S = 1.0
_USB_SCAN_S = 1.5
_PROTOCOL_ERROR_MESSAGE = "the response violates the adb protocol"


class NoServerError(TargetLostError):
    """Nothing listens on the adb server's port."""


def find_adb_executable() -> str:
    """Return the path of adb on PATH, or else of the copy bundled with adbutils."""
    if path := shutil.which("adb"):
        return path
    with require_extra("android"):
        from adbutils import AdbError, adb_path
    try:
        return str(adb_path())
    except AdbError:
        raise MissingDependencyError("adb was not found", hint="Install platform-tools.") from None


def run_program(*command: str, timeout_s: float = COMMAND_TIMEOUT_S) -> str:
    """Run a host program and return its stdout. Raise `CommandError` if it fails."""
    try:
        result = subprocess.run(
            command, input="", capture_output=True, errors="replace", timeout=timeout_s
        )
    except (OSError, subprocess.TimeoutExpired) as error:
        cause = getattr(error, "strerror", f"timed out after {timeout_s:g} s")
        raise CommandError(f"{command[0]}: {cause}", hint="Check its installation.") from None
    if result.returncode:
        output = (result.stdout + result.stderr).strip()[-500:]
        raise CommandError(f"{command[0]} exited with status {result.returncode}: {output!r}")
    return result.stdout


def run_with_progress(
    command: list[str], on_progress: Callable[[str], None], stdin_text: str = ""
) -> None:
    """Run a host program without a timeout, passing each output line to `on_progress`."""
    process = GracefulProcess(command, stdin_text=stdin_text, on_line=on_progress)
    if status := process.wait():
        raise CommandError(f"{command[0]} exited with status {status}: {process.last_output!r}")


class AdbChannel:
    """One socket connection through the adb server. `name` identifies the peer in errors."""

    def __init__(self, port: int, name: str, timeout_s: float = RESPONSE_TIMEOUT_S) -> None:
        self._name = name
        self.socket = socket.socket()
        self.socket.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)
        self.socket.settimeout(timeout_s)
        try:
            self.socket.connect(("127.0.0.1", port))
        except OSError:
            self.socket.close()
            raise NoServerError(f"no adb server listens on port {port}") from None

    def _create_lost_error(self, cause: object) -> TargetLostError:
        return TargetLostError(f"{self._name} stopped responding ({cause})")

    def request_service(self, service: str) -> None:
        """Request an adb service. Close the channel if the request fails."""
        try:
            if len(name := service.encode()) > 0xFFFF:
                raise UsageError(f"An adb command must be at most 65535 bytes, got {len(name)}")
            self.send(b"%04x%s" % (len(name), name))
            if (status := self.read_exactly(4)) != b"OKAY":
                cause = self.read_reply()[:200] if status == b"FAIL" else _PROTOCOL_ERROR_MESSAGE
                raise TargetLostError(f"{self._name} is not available ({cause})")
        except BaseException:
            self.close()
            raise

    def send(self, data: bytes) -> None:
        """Send all of `data`."""
        try:
            self.socket.sendall(data)
        except OSError as error:
            raise self._create_lost_error(error) from None

    def _receive_chunk(self, max_bytes: int) -> bytes:
        try:
            chunk = self.socket.recv(max_bytes)
        except OSError as error:
            raise self._create_lost_error(error) from None
        if not chunk:
            raise TargetLostError(f"{self._name} disconnected")
        return chunk

    def read_exactly(self, size: int) -> bytes:
        """Read exactly `size` bytes. Intended for short reads."""
        data = b""
        while len(data) < size:
            data += self._receive_chunk(size - len(data))
        return data

    def read_reply(self) -> str:
        """Read one length-prefixed reply of the adb server."""
        if not re.fullmatch(rb"[\da-fA-F]{4}", size := self.read_exactly(4)):
            raise self._create_lost_error(_PROTOCOL_ERROR_MESSAGE)
        return self.read_exactly(int(size, 16)).decode(errors="replace").strip()

    def read_all(self, timeout_s: float, on_idle: Callable[[], object] = str) -> bytes:
        """Read until EOF, calling `on_idle` after each second without data."""
        chunks, size, deadline = [], 0, time.monotonic() + timeout_s
        self.socket.settimeout(min(_IDLE_INTERVAL_S, timeout_s))
        while size <= _MAX_OUTPUT_BYTES and time.monotonic() < deadline:
            try:
                chunks.append(self.socket.recv(_CHUNK_BYTES))
            except TimeoutError:
                on_idle()
                continue
            except OSError as error:
                raise self._create_lost_error(error) from None
            if not chunks[-1]:
                return b"".join(chunks)
            size += len(chunks[-1])
        raise CommandError(
            f"The command exceeded its timeout of {timeout_s:g} s or 256 MB of output",
            hint="Run a shorter command.",
        )

    @cached_property
    def _selector(self) -> selectors.BaseSelector:
        # Neither selector opens a file descriptor. Windows has no PollSelector.
        selector = getattr(selectors, "PollSelector", selectors.SelectSelector)()
        selector.register(self.socket, selectors.EVENT_READ)
        return selector

    def poll(self, timeout_s: float = 0.0) -> bytes:
        """Return the available data, or b"" if none arrives within `timeout_s`."""
        return self._receive_chunk(_CHUNK_BYTES) if self._selector.select(timeout_s) else b""

    def close(self) -> None:
        """Close the socket."""
        self.socket.close()


@dataclass(frozen=True, slots=True)
class DeviceInfo:
    """One entry of `adb devices -l`. A device is usable only if `state` is "device"."""

    serial: str
    state: str
    model: str


class AdbServer:
    """The local adb server, on `ANDROID_ADB_SERVER_PORT` or the default port 5037."""

    def __init__(self) -> None:
        port = os.environ.get("ANDROID_ADB_SERVER_PORT", "").strip() or "5037"
        if not (port.isdecimal() and 0 < int(port) < 65536):
            raise UsageError(f"ANDROID_ADB_SERVER_PORT must be from 1 to 65535, got {port!r}")
        self.port = int(port)

    def send_request(self, service: str, timeout_s: float = RESPONSE_TIMEOUT_S) -> str:
        """Send the request `host:<service>` and return the reply."""
        name = f"the adb server on port {self.port}"
        with closing(AdbChannel(self.port, name, timeout_s)) as channel:
            channel.request_service(f"host:{service}")
            reply = channel.read_reply()
            channel.read_all(RESPONSE_TIMEOUT_S)  # adb 29 can crash if both sides close at once
            return reply

    def is_running(self, timeout_s: float = RESPONSE_TIMEOUT_S) -> bool:
        """Return whether the server is running. Raise `TargetLostError` if it is unresponsive."""
        try:
            self.send_request("version", timeout_s)
        except NoServerError:
            return False
        return True

    def build_command(self, *arguments: str) -> list[str]:
        """Return the adb command line that runs `arguments` against this server."""
        return [find_adb_executable(), "-P", str(self.port), *arguments]

    def ensure_running(self, scan_usb: bool = True) -> None:
        """Start the server if it is not running. With `scan_usb`, wait for its USB scan.

        A server started here stops when this process exits.
        """
        if self.is_running():
            return
        process = GracefulProcess(self.build_command("nodaemon", "server"))
        atexit.register(process.stop)
        deadline = time.monotonic() + COMMAND_TIMEOUT_S
        while (
            process.is_running()
            and not self.is_running(COMMAND_TIMEOUT_S)
            and time.monotonic() < deadline
        ):
            time.sleep(0.02)
        if not self.is_running():  # a server that another process started first also works
            process.stop()
            raise CommandError(
                f"adb did not start ({process.last_output})", hint=f"Check port {self.port}."
            )
        time.sleep(scan_usb * _USB_SCAN_S)  # an earlier listing could omit some USB devices

    def list_devices(self) -> list[DeviceInfo]:
        """Return the devices known to the server."""
        lines = re.findall(
            r"^(\S+) +(no permissions|\S+)(.*)", self.send_request("devices-l"), re.M
        )
        return [
            DeviceInfo(serial, state, "".join(re.findall(r"model:(\S+)", details)))
            for serial, state, details in lines
        ]


class AdbConnection(DeviceConnection):
    """A connection to one device through the adb server."""

    def __init__(self, server: AdbServer, serial: str) -> None:
        self._server, self.serial = server, serial

    def open_service(self, service: str) -> AdbChannel:
        """Open a channel to an adb service of the device."""
        channel = AdbChannel(self._server.port, self.serial)
        channel.request_service(f"host:transport:{self.serial}")
        channel.request_service(service)
        return channel

    def read_bytes(self, command: str, timeout_s: float = COMMAND_TIMEOUT_S) -> bytes:
        """Run a shell command and return its merged stdout and stderr."""
        with closing(self.open_stream(command)) as channel:
            # Probe with `true` to distinguish a slow command from a lost device.
            return channel.read_all(timeout_s, lambda: self.open_stream("true").close())

    def open_stream(self, command: str) -> AdbChannel:
        """Start a shell command and return its stream."""
        return self.open_service(f"exec:{command}")

    def run_adb(self, *arguments: str, timeout_s: float = COMMAND_TIMEOUT_S) -> str:
        """Run the adb executable for this device and return its stdout."""
        self.run("true")  # fail early: without a server, adb would spawn a daemon
        command = self._server.build_command("-s", self.serial, *arguments)
        try:
            return run_program(*command, timeout_s=timeout_s)
        except CommandError:
            self.run("true")  # raises TargetLostError if the cause is a lost device
            raise
