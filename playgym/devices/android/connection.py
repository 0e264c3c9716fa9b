"""The interface for running shell commands on one device."""

import re
import time
from abc import ABC, abstractmethod
from collections.abc import Callable
from functools import cached_property
from typing import Protocol

from playgym.errors import PlaygymError, TargetLostError

COMMAND_TIMEOUT_S = 30.0  # for a command to finish
RESPONSE_TIMEOUT_S = 4.0  # for a liveness response
_EXIT_STATUS_PATTERN = re.compile(rb":(\d+)\r?\n\Z")


class CommandError(PlaygymError):
    """A command failed on a device that is still connected."""

    code = "device_command"
    retryable = True


class CommandStream(Protocol):
    """The stdin and stdout of a running command."""

    def poll(self, timeout_s: float = 0.0) -> bytes:
        """Return new output, waiting up to `timeout_s`. Raise `TargetLostError` at EOF."""

    def send(self, data: bytes) -> None:
        """Write `data` to the command's stdin."""

    def close(self) -> None:
        """Close the stream."""


class DeviceConnection(ABC):
    """A connection to one device. Methods raise `TargetLostError` if the device disconnects."""

    serial: str

    @abstractmethod
    def read_bytes(self, command: str, timeout_s: float = COMMAND_TIMEOUT_S) -> bytes:
        """Run a shell command and return its merged stdout and stderr."""

    @abstractmethod
    def open_stream(self, command: str) -> CommandStream:
        """Start a shell command and return its stream."""

    @abstractmethod
    def run_adb(self, *arguments: str, timeout_s: float = COMMAND_TIMEOUT_S) -> str:
        """Run the adb executable for this device and return its stdout."""

    def get_time(self) -> float:
        """Return the time in seconds on the clock that drives the device."""
        return time.monotonic()

    def sleep(self, seconds: float) -> None:
        """Wait for `seconds` of device time."""
        if seconds > 0:
            time.sleep(seconds)

    def wait_until(self, predicate: Callable[[], object], timeout_s: float) -> bool:
        """Poll `predicate`, and return whether it became true within `timeout_s`."""
        deadline = self.get_time() + timeout_s
        while not predicate():
            if self.get_time() >= deadline:
                return False
            self.sleep(0.1)
        return True

    def run(self, command: str, timeout_s: float = COMMAND_TIMEOUT_S) -> tuple[str, int]:
        """Return a command's output and exit status."""
        # `exec:` reports no exit status, and a disconnect is indistinguishable from EOF.
        output = self.read_bytes(f"{command}; echo :$?", timeout_s)
        start = max(output.rfind(b":"), 0)
        if not (status := _EXIT_STATUS_PATTERN.match(output, start)):
            raise TargetLostError(f"{self.serial} disconnected during a command")
        return output[:start].decode(errors="replace"), int(status[1])

    def read_text(self, command: str) -> str:
        """Return a command's stripped output, ignoring its exit status."""
        return self.run(command)[0].strip()

    @cached_property
    def api_level(self) -> int:
        """The Android API level: 29 is Android 10."""
        level = self.read_text("getprop ro.build.version.sdk")
        if not level.isdecimal():
            raise CommandError(
                f"{self.serial} reports no Android API level", hint="Check the device."
            )
        return int(level)
