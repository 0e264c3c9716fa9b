"""The base class for capturing frames from a device and sending input to it."""

from abc import ABC, abstractmethod
from collections.abc import Mapping, Sequence
from contextlib import suppress
from typing import ClassVar, NamedTuple

from playgym.devices.android import system_queries
from playgym.devices.android.connection import RESPONSE_TIMEOUT_S, CommandStream, DeviceConnection
from playgym.errors import PlaygymError, TargetLostError, UnsupportedError
from playgym.vision.frame import Frame

Point = tuple[float, float]  # (x, y) as fractions of the screen in its current rotation
DOWN, UP, MOVE = 0, 1, 2
MAX_FINGERS = 10
MAX_SIDE = 8192  # the maximum screen width or height, in pixels
USE_SCRCPY_HINT = 'Run `playgym android setup scrcpy` and use transport="scrcpy".'
_MOVE_INTERVAL_S = 0.016


class Screenshot(NamedTuple):
    """An upright frame, the display rotation in quarter turns, and the time of receipt."""

    frame: Frame
    rotation: int
    timestamp_s: float


def to_pixel(point: Point, size: tuple[int, int]) -> tuple[int, int]:
    """Convert a fractional `point` to pixel coordinates on a screen of `size`."""
    return min(int(point[0] * size[0]), size[0] - 1), min(int(point[1] * size[1]), size[1] - 1)


def build_watchdog_script(api_level: int) -> str:
    """Return a shell script that cancels the touch at EOF if its last input line was 1.

    Neither scrcpy nor `input` releases a finger when its client dies or disconnects. The script
    runs on the device, acknowledges each line, and ignores the SIGHUP of the disconnect.
    """
    release = "motionevent CANCEL" if api_level >= 31 else "tap"  # a new tap also cancels it
    return f"trap '' HUP; h=0; while read s; do h=$s; echo; done; [ $h = 1 ] && input {release} 0 0"


class Transport(ABC):
    """Frame capture and touch and key input for one device.

    Attributes:
        size: The width and height of the last frame, in the transport's pixels.
        fingers: The position of each finger that may be down, by finger id.
    """

    name: ClassVar[str]

    def __init__(self, connection: DeviceConnection) -> None:
        self.connection = connection
        self.size = (1, 1)
        self.fingers: dict[int, Point] = {}
        self._watchdog: CommandStream | None = None
        self._is_armed: bool | None = False

    @abstractmethod
    def capture_frame(self) -> Screenshot:
        """Return the latest frame. The caller must not modify its pixels."""

    @abstractmethod
    def _send_touch(self, action: int, finger: int, point: Point) -> None:
        """Send one DOWN, UP or MOVE event."""

    @abstractmethod
    def press_keys(self, keycodes: Sequence[int]) -> None:
        """Press and release each key."""

    @abstractmethod
    def type_text(self, text: str) -> None:
        """Type all of `text`, or raise before typing any of it."""

    def wait_for_fresh_frame(self) -> None:  # noqa: B027
        """Wait until `capture_frame` returns no frame older than this call."""

    def check_alive(self) -> None:  # noqa: B027
        """Raise `TargetLostError` if input would be dropped silently."""

    def get_screen_size(self) -> tuple[int, int]:
        """Return the screen size in device pixels."""
        return system_queries.get_screen_size(self.connection)

    def rotate_screen(self) -> None:
        """Toggle between portrait and landscape."""
        raise UnsupportedError("The adb transport cannot rotate the screen", hint=USE_SCRCPY_HINT)

    def require_fingers(self, count: int) -> None:  # noqa: B027
        """Raise `UnsupportedError` unless `count` fingers can be held down."""

    def _set_watchdog(self, armed: bool) -> None:
        if armed == self._is_armed:
            return
        self._watchdog = self._watchdog or self.connection.open_stream(
            build_watchdog_script(self.connection.api_level)
        )
        self._is_armed = None
        self._watchdog.send(b"%d\n" % armed)
        if not self._watchdog.poll(RESPONSE_TIMEOUT_S):
            raise TargetLostError(f"{self.connection.serial} stopped responding")
        self._is_armed = armed

    def set_fingers(self, fingers: Mapping[int, Point]) -> None:
        """Set the pressed fingers and their positions, releasing all others."""
        if fingers:
            self._set_watchdog(True)
        for finger in self.fingers.keys() - fingers.keys():
            self._send_touch(UP, finger, self.fingers[finger])
            del self.fingers[finger]
        for finger, point in fingers.items():
            if point != (previous := self.fingers.get(finger)):
                self.fingers[finger] = point  # record first: an interrupted event may still arrive
                self._send_touch(MOVE if previous else DOWN, finger, point)

    def send_tap(self, point: Point) -> None:
        """Press and release one finger at `point`."""
        self.set_fingers({0: point})
        self.set_fingers({})

    def send_swipe(self, start: Point, end: Point, duration_s: float) -> None:
        """Move one finger along a line. If `start == end`, this is a long press."""
        move_count, start_s = (
            max(round(duration_s / _MOVE_INTERVAL_S), 2),
            self.connection.get_time(),
        )
        try:
            for index in range(move_count + 1):
                fraction = index / move_count
                self.connection.sleep(start_s + fraction * duration_s - self.connection.get_time())
                x, y = (a + (b - a) * fraction for a, b in zip(start, end, strict=True))
                self.set_fingers({0: (x, y)})
        finally:
            self.set_fingers({})

    def close(self, is_lost: bool = False) -> None:
        """Release all fingers and disconnect. If that is not confirmed, the watchdog does it."""
        if not is_lost:
            with suppress(PlaygymError):
                self.set_fingers({})
                self._confirm_input()
                self._set_watchdog(False)
        if self._watchdog:
            self._watchdog.close()

    def _confirm_input(self) -> None:  # noqa: B027
        """Wait until the device has processed all input sent so far."""
