"""The transport that every Android version supports: `screencap` and `input` over adb."""

import re
import shlex
import struct
from collections.abc import Mapping, Sequence
from contextlib import suppress
from typing import cast

import cv2
import numpy as np

from playgym.devices.android import system_queries
from playgym.devices.android.connection import COMMAND_TIMEOUT_S, CommandError, DeviceConnection
from playgym.devices.android.transport import (
    MAX_SIDE,
    USE_SCRCPY_HINT,
    Point,
    Screenshot,
    Transport,
    to_pixel,
)
from playgym.errors import RefusedError, UnsupportedError
from playgym.vision.frame import Frame, Pixels

INPUT_DENIED_MESSAGE = "The device denies adb the INJECT_EVENTS permission"
INPUT_DENIED_HINT = (
    "Enable 'USB debugging (Security settings)' in its developer options, and restart it."
)
# Android pixel format: (bytes per pixel, OpenCV conversion).
_PIXEL_FORMATS = {
    1: (4, cv2.COLOR_RGBA2RGB),
    2: (4, cv2.COLOR_RGBA2RGB),
    4: (2, cv2.COLOR_BGR5652RGB),
    5: (4, cv2.COLOR_BGRA2RGB),
}
_TEXT_CHUNK_LENGTH = 500  # after quoting, still within the 4 KB command limit of older devices


def parse_screencap(data: bytes) -> Pixels | None:
    """Return raw `screencap` output as RGB, or None if it is truncated or in an unknown format."""
    width, height, pixel_format = struct.unpack_from("<III", data[:12].ljust(12, b"\0"))
    pixel_bytes, conversion = _PIXEL_FORMATS.get(pixel_format, (0, 0))
    header_size = len(data) - width * height * pixel_bytes
    if not width * height * pixel_bytes or header_size not in (12, 16):
        return None
    pixels = np.frombuffer(data, np.uint8, offset=header_size).reshape(height, width, pixel_bytes)
    return cast(Pixels, cv2.cvtColor(pixels, conversion))


def capture_screenshot(connection: DeviceConnection) -> Pixels:
    """Return a lossless, full-resolution RGB screenshot."""
    if (rgb := parse_screencap(connection.read_bytes("screencap 2>/dev/null"))) is not None:
        return rgb
    png = connection.read_bytes("screencap -p 2>/dev/null")  # 10-bit and other rare formats
    if png[:4] == b"\x89PNG" and max(png[16:20], png[20:24]) <= MAX_SIDE.to_bytes(4):
        with suppress(cv2.error):  # imdecode returns None on failure, and cvtColor then raises
            bgr = cv2.imdecode(np.frombuffer(png, np.uint8), cv2.IMREAD_COLOR)
            return cast(Pixels, cv2.cvtColor(cast(Pixels, bgr), cv2.COLOR_BGR2RGB))
    connection.run("true")  # raises TargetLostError if the cause is a lost device
    raise CommandError(
        "screencap returned no image", hint="Leave any screen that forbids screenshots."
    )


class AdbTransport(Transport):
    """Runs `screencap` for each frame and `input` for each touch event."""

    name = "adb"
    _cached_orientation = (0, 0), 0  # (screen size, rotation at that size)

    def capture_frame(self) -> Screenshot:
        """Capture a new screenshot."""
        frame = Frame(capture_screenshot(self.connection))
        self.size = frame.size
        if frame.size != self._cached_orientation[0]:
            self._cached_orientation = frame.size, system_queries.get_rotation(self.connection)
        return Screenshot(frame, self._cached_orientation[1], self.connection.get_time())

    def wait_for_fresh_frame(self) -> None:
        """Invalidate the cached rotation, since a 180-degree rotation keeps the size."""
        self._cached_orientation = (0, 0), 0

    def get_screen_size(self) -> tuple[int, int]:
        """Return the screen size in device pixels, and use it for later touch coordinates."""
        self.size = super().get_screen_size()
        return self.size

    def _run_input(self, *arguments: object, duration_s: float = 0.0) -> None:
        command = shlex.join(["input", *map(str, arguments)])
        output, status = self.connection.run(command, COMMAND_TIMEOUT_S + duration_s)
        if "INJECT_EVENTS" in output:
            raise RefusedError(INPUT_DENIED_MESSAGE, hint=INPUT_DENIED_HINT)
        if (failure := re.search(r"\w*(Exception|Error)", output)) or status:
            cause = failure[0] if failure else f"status {status}"  # `output` may echo typed text
            raise CommandError(
                f"`input {arguments[0]}` failed on the device ({cause})", hint="Try again."
            )

    def require_fingers(self, count: int) -> None:
        """Raise `UnsupportedError` unless `count` fingers can be held down."""
        if count > 1 or (count and self.connection.api_level < 29):
            raise UnsupportedError(
                f"The adb transport supports 1 finger (none before Android 10), got {count}",
                hint=USE_SCRCPY_HINT,
            )

    def _send_touch(self, action: int, finger: int, point: Point) -> None:
        self._run_input("motionevent", ("DOWN", "UP", "MOVE")[action], *to_pixel(point, self.size))

    def set_fingers(self, fingers: Mapping[int, Point]) -> None:
        """Set the pressed fingers, and arm the watchdog only while one is down."""
        super().set_fingers(fingers)
        self._set_watchdog(bool(fingers))

    def send_tap(self, point: Point) -> None:
        """Tap `point` with `input tap`."""
        self._run_input("tap", *to_pixel(point, self.size))

    def send_swipe(self, start: Point, end: Point, duration_s: float) -> None:
        """Swipe with `input swipe`. If `start == end`, this is a long press."""
        coordinates = (*to_pixel(start, self.size), *to_pixel(end, self.size))
        self._set_watchdog(True)
        self.fingers[0] = end  # a disconnect can kill `input` mid-swipe
        self._run_input("swipe", *coordinates, round(duration_s * 1000), duration_s=duration_s)
        self.fingers.clear()
        self._set_watchdog(False)

    def press_keys(self, keycodes: Sequence[int]) -> None:
        """Press and release each key."""
        self._run_input("keyevent", *keycodes)

    def type_text(self, text: str) -> None:
        """Type `text`, or raise before sending anything unless it is printable ASCII."""
        if not (text.isascii() and text.isprintable()):
            raise UnsupportedError(
                "The adb transport types only one line of printable ASCII", hint=USE_SCRCPY_HINT
            )
        for part in re.split(r"(?<=%)(?=s)", text):  # `input` turns %s into a space
            for start in range(0, len(part), _TEXT_CHUNK_LENGTH):
                self._run_input("text", part[start : start + _TEXT_CHUNK_LENGTH])
