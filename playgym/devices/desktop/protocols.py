"""The interfaces of the Windows and X11 backends. Positions are physical desktop pixels."""

from collections.abc import Callable
from typing import NamedTuple, Protocol

from playgym.devices.inputs import InputSender
from playgym.diagnosis import Check
from playgym.vision.frame import Box, Pixels

MOTION = "motion"


class InputEvent(NamedTuple):
    """A key or button press, or a pointer move.

    Attributes:
        name: The key or button name, `MOTION`, or "" for an unknown key.
        is_synthetic: Whether software injected it.
    """

    name: str
    is_synthetic: bool


class WindowInfo(NamedTuple):
    """A program's top-level window. `size` is the size of its client area."""

    handle: int
    pid: int
    title: str
    size: tuple[int, int]
    is_minimised: bool


class WindowState(NamedTuple):
    """The position and visibility of a window's client area.

    Attributes:
        box: Its bounding box on the desktop.
        hidden_reason: "minimised", "off_screen", "covered", or "" if it is fully visible.
    """

    box: Box
    hidden_reason: str


def has_overlap(a: Box, b: Box) -> bool:
    """Return whether two boxes share a pixel."""
    return max(a.x0, b.x0) < min(a.x1, b.x1) and max(a.y0, b.y0) < min(a.y1, b.y1)


class CaptureBackend(Protocol):
    """A method of capturing a window's pixels.

    Attributes:
        name: The name shown in diagnostics.
        supports_occlusion: Whether it can capture a covered or off-screen window.
    """

    name: str
    supports_occlusion: bool

    def grab_pixels(self, box: Box) -> Pixels | None:
        """Return the client area, which is at `box`, as BGRX; or None if that failed."""

    def close(self) -> None:
        """Release its resources."""


class Window(Protocol):
    """One window, which may close at any moment."""

    def get_state(self) -> WindowState | None:
        """Return its position and visibility, or None if it has closed."""

    def has_focus(self) -> bool:
        """Return whether it has keyboard focus."""

    def is_under_pointer(self) -> bool:
        """Return whether a click would land in its client area."""

    def is_suspended(self) -> bool:
        """Return whether the operating system has suspended its process at this instant."""

    def is_elevated(self) -> bool:
        """Return whether it runs with privileges that block input from this process."""

    def create_capture_backends(self) -> list[CaptureBackend]:
        """Return its capture backends, fastest first."""

    def get_input_method(self) -> str | None:
        """Return the input method that intercepts its keys, "" for none, or None if unknown."""

    def set_input_method(self, name: str) -> None:
        """Request `name`, as returned by `get_input_method`, or "" for no input method."""


class Desktop(InputSender, Protocol):
    """One screen, keyboard and mouse. Its methods and its windows' raise `TargetLostError`.

    Attributes:
        name: An identifier that is the same in every process on this desktop.
    """

    name: str

    def list_windows(self) -> list[WindowInfo]:
        """Return the windows that a task bar would show."""

    def open_window(self, handle: int) -> Window:
        """Return the `Window` for `handle`."""

    def get_foreground_window(self) -> int:
        """Return the handle of the foreground window, or 0."""

    def activate_window(self, handle: int) -> None:
        """Request that window `handle` is restored and brought to the foreground."""

    def get_pointer_position(self) -> tuple[int, int]:
        """Return the pointer's position."""

    def get_pressed_keys(self, names: frozenset[str]) -> set[str]:
        """Return the keys and buttons in `names` that are pressed."""

    def get_idle_time_s(self) -> float:
        """Return the time since the last input, including synthetic input."""

    def start_input_listener(self, on_event: Callable[[InputEvent | None], None]) -> None:
        """Start a thread that calls `on_event` with each event, and with None if it fails."""

    def run_diagnostics(self) -> list[Check]:
        """Return the platform-specific diagnostic checks."""

    def close(self) -> None:
        """Disconnect."""
