"""Distinguish user input from the input that playgym sends."""

import math
import time

from playgym.devices.desktop.protocols import MOTION, Desktop, InputEvent, Window
from playgym.safety.idle_time import get_last_user_input_time
from playgym.safety.key_release_watchdog import release_all_keys

_ECHO_TIMEOUT_S = 1.0  # the maximum delay until the listener reports a sent event
_MIN_IDLE_S = 0.5  # user idle time required before input is sent
_POINTER_TOLERANCE_PX = 2
_SHIFT_KEYS = frozenset({"shift", "right_shift"})


class UserInputDetector:
    """An `InputSender` that recognizes echoes of its events, and treats others as user input.

    Attributes:
        last_input_at: The monotonic time of the last user input.
        is_taken_over: Latched by F12, or by any user input while `is_armed`. Shift+F12 clears it.
        is_armed: Whether the user has been idle long enough for input to be sent.
    """

    def __init__(self, desktop: Desktop, *, is_taken_over: bool) -> None:
        self._desktop = desktop
        self._expected_echoes: list[tuple[str, float]] = []
        self._user_active_until = self._ignore_pointer_until = 0.0
        self._pointer = desktop.get_pointer_position()
        self.last_input_at = get_last_user_input_time(desktop)
        self.is_taken_over, self.is_armed = is_taken_over, False
        self._is_resume_shift_down = False

    def _expect_echo(self, name: str) -> float:
        now = time.monotonic()
        self._expected_echoes = [echo for echo in self._expected_echoes if echo[1] > now]
        self._expected_echoes.append((name, now + _ECHO_TIMEOUT_S))
        return now + _ECHO_TIMEOUT_S

    def send_key(self, name: str, *, down: bool) -> None:
        """Press or release a key or mouse button."""
        if down:
            self._expect_echo(name)
        self._desktop.send_key(name, down=down)

    def move_pointer(self, position: tuple[int, int], *, relative: bool) -> None:
        """Move the pointer."""
        self._ignore_pointer_until = self._expect_echo(MOTION)
        self._desktop.move_pointer(position, relative=relative)
        self._pointer = self._desktop.get_pointer_position()

    def handle_event(self, event: InputEvent) -> bool:
        """Update the takeover state for `event`. Return whether it was user input."""
        now = time.monotonic()
        for echo in self._expected_echoes if event.is_synthetic else ():
            if echo[0] == event.name and echo[1] > now:
                self._expected_echoes.remove(echo)
                return False
        self.last_input_at, self._user_active_until = now, now + _MIN_IDLE_S
        if (
            event.name in _SHIFT_KEYS
        ):  # a Shift pressed before the takeover must not make F12 resume
            self._is_resume_shift_down = self.is_taken_over
        if (
            event.name == "f12"
            and self._is_resume_shift_down
            and self._desktop.get_pressed_keys(_SHIFT_KEYS)
        ):
            self.clear_takeover()
        else:
            self.is_taken_over |= self.is_armed or event.name == "f12"
        return True

    def clear_takeover(self) -> None:
        """Clear a takeover. Input resumes once the user is idle."""
        self.is_taken_over = self.is_armed = self._is_resume_shift_down = False

    def detect_pointer_jump(self, window: Window) -> None:
        """Treat pointer movement without an event, as from a remote desktop, as user input."""
        previous, self._pointer = self._pointer, self._desktop.get_pointer_position()
        if self._pointer == previous or time.monotonic() < self._ignore_pointer_until:
            return  # the game may warp the pointer back after a sent move
        if (state := window.get_state()) is None:
            return
        box = state.box
        # Games warp the pointer to their centre, or confine it to their window.
        centre = (box.x0 + box.x1) / 2, (box.y0 + box.y1) / 2
        clamped = min(max(previous[0], box.x0), box.x1), min(max(previous[1], box.y0), box.y1)
        warp_targets = (centre,) if clamped == previous else (centre, clamped)
        if all(math.dist(self._pointer, point) > _POINTER_TOLERANCE_PX for point in warp_targets):
            self.handle_event(InputEvent(MOTION, is_synthetic=False))

    def arm_if_idle(self) -> None:
        """Arm once the user is idle, so that the click that focuses the game is not a takeover."""
        if not self.is_armed and time.monotonic() > self._user_active_until:
            release_all_keys(self._desktop)  # a killed run may have left keys pressed
            self.is_armed, self._pointer = True, self._desktop.get_pointer_position()
