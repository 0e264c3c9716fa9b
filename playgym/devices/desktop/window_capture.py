"""Capture a window with the fastest backend that returns its contents."""

import time
from contextlib import ExitStack, suppress

import mss
import numpy as np

from playgym.devices.desktop.protocols import CaptureBackend, Window, WindowState
from playgym.devices.target import UnreadableFrame
from playgym.vision.frame import Box, Frame, Pixels

_RETRY_INTERVAL_S = 1.0  # before a backend that failed is retried
_SETTLE_TIME_S = 0.3  # for a covering window to fade out, or a moved window to be redrawn


class ScreenCapture:
    """Copies from the screen, so the result includes any covering window."""

    name = "mss"
    supports_occlusion = False

    def __init__(self) -> None:
        self._screen: mss.MSS | None = None

    def grab_pixels(self, box: Box) -> Pixels | None:
        """Return the screen region `box`."""
        try:
            self._screen = self._screen or mss.MSS()
            screenshot = self._screen.grab(box)
        except mss.ScreenShotError:
            self.close()  # the screens may have been rearranged
            return None
        return np.frombuffer(screenshot.raw, np.uint8).reshape(
            screenshot.height, screenshot.width, 4
        )

    def close(self) -> None:
        """Disconnect."""
        screen, self._screen = self._screen, None
        if screen:
            with suppress(mss.ScreenShotError):  # the display is gone
                screen.close()


def _has_nonblack_pixel(pixels: Pixels) -> bool:
    return bool(pixels[::32, ::32, :3].any() or (pixels.view(np.uint32) & 0xFFFFFF).any())


class WindowCapture:
    """Never returns another window's contents: a hidden window yields a black `UnreadableFrame`.

    Attributes:
        last_backend: The backend that last returned a valid frame.
        box: The last known box of the client area.
    """

    def __init__(self, window: Window, cleanup: ExitStack) -> None:
        self._window = window
        self._retry_at = dict.fromkeys(window.create_capture_backends(), 0.0)
        for backend in self._retry_at:
            cleanup.callback(backend.close)
        self._window_state: WindowState | None = None
        self._settled_at = 0.0
        self.last_backend: CaptureBackend | None = None
        self._preferred_backend: CaptureBackend | None = None  # retried even after a black frame
        self.box = Box(0, 0, 16, 9)

    def _update_window_state(self) -> WindowState | None:
        """Return the window state, reported as "covered" for `_SETTLE_TIME_S` after a change."""
        state, now = self._window.get_state(), time.monotonic()
        if state != self._window_state:
            self._settled_at = now + _SETTLE_TIME_S if self._window_state else 0.0
            self._window_state = state
            self._retry_at = dict.fromkeys(self._retry_at, 0.0)
        if state and state.hidden_reason != "minimised":
            self.box = state.box
        if state and not state.hidden_reason and now < self._settled_at:
            return WindowState(state.box, "covered")
        return state

    def capture_frame(self) -> Frame | None:
        """Return the client area, or None if the window has closed."""
        if (state := self._update_window_state()) is None:
            return None
        reason, now = state.hidden_reason or "black", time.monotonic()
        for backend, retry_at in self._retry_at.items() if reason != "minimised" else ():
            is_backing_off = now < retry_at and backend not in (
                self._preferred_backend,
                self.last_backend,
            )
            if is_backing_off or (state.hidden_reason and not backend.supports_occlusion):
                continue
            pixels = backend.grab_pixels(state.box)
            if not backend.supports_occlusion and self._update_window_state() != state:
                reason = "covered"  # the window state changed during the copy
                break
            if pixels is not None and _has_nonblack_pixel(pixels):
                self.last_backend = backend
                self._preferred_backend = next(
                    candidate
                    for candidate in self._retry_at
                    if candidate in (self._preferred_backend, backend)
                )
                return Frame(pixels, owns_pixels=True)
            self._retry_at[backend] = time.monotonic() + _RETRY_INTERVAL_S
        return UnreadableFrame(np.zeros((*self.box.size[::-1], 4), np.uint8), reason)
