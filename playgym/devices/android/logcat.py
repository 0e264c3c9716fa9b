"""A reader of the device's logcat output."""

import re
import secrets
import shlex
from collections.abc import Iterable
from typing import NamedTuple

from playgym.devices.android.connection import CommandError, DeviceConnection

LEVELS = "VDIWEFS"  # ascending priority; Android also prints F as A
_MARKER_TAG = "playgym"
_MARKER_TIMEOUT_S, _MARKER_ATTEMPTS = 0.5, 10
_MAX_LINE_BYTES = 1 << 16  # Android's limit is 4 KB
_LINE_PATTERN = re.compile(r"^([VDIWEFA])/([^\n]*?): ([^\r\n]*)", re.M)


class LogLine(NamedTuple):
    """One logcat line. `level` is an index into `LEVELS`."""

    level: int
    tag: str
    message: str


class Logcat:
    """Streams the log lines that pass logcat `filters`, such as "Tag:I"."""

    def __init__(self, connection: DeviceConnection, filters: Iterable[str]) -> None:
        self._connection = connection
        arguments = ["logcat", "-v", "tag", "-T", "1", "*:S", *filters, f"{_MARKER_TAG}:I"]
        self._stream = connection.open_stream(shlex.join(arguments))
        self._partial_line = b""

    def read_lines(self) -> list[LogLine]:
        """Return the lines received since the last call."""
        complete_lines, _, remainder = (self._partial_line + self._stream.poll()).rpartition(b"\n")
        self._partial_line = remainder[:_MAX_LINE_BYTES]
        return [
            LogLine(LEVELS.index(level.replace("A", "F")), tag.rstrip(), message)
            for level, tag, message in _LINE_PATTERN.findall(
                complete_lines.decode(errors="replace")
            )
            if tag.rstrip() != _MARKER_TAG
        ]

    def discard_pending(self) -> None:
        """Discard every line logged so far, including those in transit, by logging a marker."""
        connection = self._connection
        for attempt in range(1, _MARKER_ATTEMPTS):  # logcat may not be listening yet
            connection.run(f"log -t {_MARKER_TAG} {(marker := secrets.token_hex(8))}")
            # A busy log always has data, so the poll timeout alone does not end the loop.
            deadline = connection.get_time() + attempt * _MARKER_TIMEOUT_S
            while connection.get_time() < deadline and (
                chunk := self._stream.poll(attempt * _MARKER_TIMEOUT_S)
            ):
                buffer = self._partial_line[-len(marker) :] + chunk
                _, separator, remainder = buffer.partition(marker.encode())
                self._partial_line = remainder if separator else buffer
                if separator:
                    return
        raise CommandError(
            "logcat produces no output", hint="Enable logging in the developer options."
        )

    def close(self) -> None:
        """Close the logcat stream."""
        self._stream.close()
