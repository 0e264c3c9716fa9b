"""`Phone`: the high-level API for controlling one device."""

import re
import shlex
from typing import Any, NamedTuple, Self

from playgym.devices.android import system_queries, ui_tree
from playgym.devices.android.adb_transport import capture_screenshot
from playgym.devices.android.connection import COMMAND_TIMEOUT_S, DeviceConnection
from playgym.devices.android.keycodes import CHARACTER_KEYS, parse_keycode
from playgym.devices.android.shell_allowlist import parse_read_only_command
from playgym.devices.android.transport import Point, Transport
from playgym.devices.android.ui_tree import Element, ElementError
from playgym.envs.android.session import DeviceSession, SessionConfig
from playgym.errors import UsageError
from playgym.redaction import TYPED_TEXT_MASK, TypedTextRedactor
from playgym.vision.frame import Pixels

MAX_TEXT_CHARACTERS = 10_000
_MAX_GESTURE_S, MAX_PRESSES = 60.0, 500


class ShellResult(NamedTuple):
    """A command's merged stdout and stderr, and its exit status."""

    output: str
    status: int


def run_shell(
    connection: DeviceConnection, command: str, timeout_s: float = COMMAND_TIMEOUT_S
) -> ShellResult:
    """Run an arbitrary command line with an empty stdin."""
    return ShellResult(*connection.run(f"sh -c {shlex.quote(command)} </dev/null", timeout_s))


def get_program_name(command: str) -> str:
    """Return the loggable prefix of `command`. Its arguments may contain typed text."""
    match = re.match(r"\s*((?:(?:am|pm|cmd|svc|wm|settings|input) +)?[\w./-]*)", command)
    return match[1] if match else ""


def _to_points(transport: Transport, *pixels: tuple[int, int]) -> list[Point]:
    width, height = transport.get_screen_size()
    for x, y in pixels:
        if not (0 <= x < width and 0 <= y < height):
            raise UsageError(f"(x, y) must be inside the {width}x{height} screen, got ({x}, {y})")
    return [((int(x) + 0.5) / width, (int(y) + 0.5) / height) for x, y in pixels]


def _validate_duration(seconds: float) -> None:
    if not 0 < seconds <= _MAX_GESTURE_S:
        raise UsageError(
            f"seconds must be greater than 0 and at most {_MAX_GESTURE_S:g}, got {seconds!r}"
        )


class Phone:
    """One Android device, connected on first use. Accepts `AndroidEnv`'s device arguments.

    Coordinates are pixels of `screenshot()` and `ui()`, from the top left. Each method either
    completes or raises.

    Attributes:
        redact_typed_text: Masks, in a string, all text that `type_text` has sent.
    """

    def __init__(self, device: Any = "auto", **settings: Any) -> None:
        self.session = DeviceSession(SessionConfig(device, **settings))
        self._redactor = TypedTextRedactor()
        self.redact_typed_text = self._redactor.redact_text

    def status(self) -> dict[str, str]:
        """Return the phase, runtime, serial and transport, without blocking or connecting."""
        runtime, transport = self.session.runtime, self.session.transport
        return {
            "phase": self.session.phase,
            "runtime": runtime.kind if runtime else "",
            "device": transport.connection.serial if transport else "",
            "transport": transport.name if transport else "",
        }

    def screenshot(self) -> Pixels:
        """Return the current screen as a full-resolution RGB array."""
        with self.session.acquire_transport() as transport:
            return capture_screenshot(transport.connection)

    def size(self) -> tuple[int, int]:
        """Return the screen's width and height in the current rotation."""
        with self.session.acquire_transport() as transport:
            return transport.get_screen_size()

    def ui(self) -> list[Element]:
        """Return the labelled and interactive elements on the screen. Games expose few or none."""
        with self.session.acquire_transport() as transport:
            return ui_tree.dump_elements(transport.connection)

    def apps(self) -> list[str]:
        """Return the package names of the installed apps."""
        with self.session.acquire_transport() as transport:
            return system_queries.list_packages(transport.connection)

    def current_app(self) -> str:
        """Return the package name of the foreground app, or "" if there is none."""
        with self.session.acquire_transport() as transport:
            foreground = system_queries.get_foreground_activity(transport.connection)
            return foreground.package if foreground else ""

    def tap(self, x: int, y: int) -> None:
        """Tap the pixel (`x`, `y`)."""
        with self.session.authorize_action("tap", x=x, y=y) as transport:
            transport.send_tap(*_to_points(transport, (x, y)))

    def tap_element(self, text: str, index: int | None = None) -> Element:
        """Tap the element whose label or id matches `text`, and return it.

        Args:
            text: The full label or whole words of it, case-insensitive.
            index: The zero-based index of the match, if there are several.
        """
        with self.session.acquire_transport():
            try:
                element = ui_tree.find_element(self.ui(), text, index)
            except ElementError as error:  # the message quotes labels, which may contain typed text
                raise ElementError(self.redact_typed_text(error.message), hint=error.hint) from None
            self.tap(*element.centre)
            return element

    def long_press(self, x: int, y: int, seconds: float = 0.8) -> None:
        """Press the pixel (`x`, `y`) for `seconds`."""
        _validate_duration(seconds)
        with self.session.authorize_action("long_press", x=x, y=y, seconds=seconds) as transport:
            (point,) = _to_points(transport, (x, y))
            transport.send_swipe(point, point, seconds)

    def swipe(self, x1: int, y1: int, x2: int, y2: int, seconds: float = 0.3) -> None:
        """Drag a finger from (`x1`, `y1`) to (`x2`, `y2`). Swipe up to scroll down."""
        _validate_duration(seconds)
        with self.session.authorize_action("swipe", start=(x1, y1), end=(x2, y2)) as transport:
            start, end = _to_points(transport, (x1, y1), (x2, y2))
            transport.send_swipe(start, end, seconds)

    def key(self, name: str, times: int = 1) -> None:
        """Press a key, such as back, home, recents, enter, del or volume_up."""
        code = parse_keycode(name)
        if not 1 <= times <= MAX_PRESSES:
            raise UsageError(f"times must be from 1 to {MAX_PRESSES}, got {times!r}")
        with self.session.authorize_action(
            "key", key=TYPED_TEXT_MASK if code in CHARACTER_KEYS else name
        ) as transport:
            transport.press_keys([code] * times)

    def type_text(self, text: str) -> None:
        """Type `text` into the focused field; tap one first. The text is never logged."""
        if len(text) > MAX_TEXT_CHARACTERS:
            raise UsageError(
                f"text must have at most {MAX_TEXT_CHARACTERS} characters, got {len(text)}",
                hint="Split it.",
            )
        if re.search("[\0-\x08\x0b-\x1f\x7f\ud800-\udfff]", text):
            raise UsageError("text must not contain control characters or unpaired surrogates")
        self._redactor.add_text(text)
        with self.session.authorize_action("text") as transport:
            transport.type_text(text)

    def launch_app(self, name: str, afresh: bool = False) -> str:
        """Launch an app by package name or a part of it ("settings"), and return the full name.

        With `afresh`, the app is force-stopped first.
        """
        with self.session.acquire_transport() as transport:
            package = system_queries.find_package(transport.connection, name)
            with self.session.authorize_action("launch", package=package):
                system_queries.launch_package(transport.connection, package, afresh)
            return package

    def stop_app(self, name: str) -> None:
        """Force-stop an app, named as for `launch_app`. Its saved data is kept."""
        with self.session.acquire_transport() as transport:
            package = system_queries.find_package(transport.connection, name)
            with self.session.authorize_action("stop_app", package=package):
                system_queries.stop_package(transport.connection, package)

    def rotate(self) -> None:
        """Toggle between portrait and landscape."""
        with self.session.authorize_action("rotate") as transport:
            transport.rotate_screen()

    def shell(self, command: str, timeout_s: float = COMMAND_TIMEOUT_S) -> ShellResult:
        """Run a shell command.

        getprop, `wm size`, `wm density` and the read-only forms of dumpsys need no approval. Any
        other command needs the user's approval.
        """
        if not 0 < timeout_s <= 3600:
            raise UsageError(
                f"timeout_s must be greater than 0 and at most 3600, got {timeout_s!r}"
            )
        if re.search("[\0\ud800-\udfff]", command):
            raise UsageError("command must not contain NUL or unpaired surrogates")
        if read_only_command := parse_read_only_command(command):
            with self.session.acquire_transport() as transport:
                return ShellResult(*transport.connection.run(read_only_command, timeout_s))
        program = get_program_name(command)
        with self.session.acquire_transport():
            if not self.session.rejection_reason:
                self.session.require_approval(command, f"This `{program}` command")
            with self.session.authorize_action("shell", program=program) as transport:
                return run_shell(transport.connection, command, timeout_s)

    def close(self) -> None:
        """Release all fingers and the device, and stop the device if playgym started it."""
        self.session.close()

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self.close()
