"""The two Windows capture backends that support occluded windows."""

# ruff: noqa: E402
import sys

assert sys.platform == "win32"

import ctypes
import struct
import threading
from contextlib import ExitStack, suppress
from typing import Any

import numpy as np

from playgym.devices.win32.api import (
    gdi32,
    get_client_box,
    get_frame_box,
    use_dpi_awareness,
    user32,
)
from playgym.vision.frame import Box, Pixels

_CLIENT_ONLY, _FULL_CONTENT = 1, 2
_FIRST_FRAME_TIMEOUT_S = 0.5


class GraphicsCapture:
    """Windows Graphics Capture, which delivers a frame whenever the window changes."""

    name = "Windows Graphics Capture"
    supports_occlusion = True

    def __init__(self, handle: int) -> None:
        self._handle = handle
        self._session: Any = None
        self._latest_frame: Pixels | None = None
        self._has_failed = False

    def _start_session(self) -> None:
        from windows_capture import WindowsCapture

        frame_arrived = threading.Event()
        # The border is left as it is: Windows 10 refuses to change it.
        capture = WindowsCapture(cursor_capture=False, window_hwnd=self._handle)

        def on_frame_arrived(frame: Any, _: object) -> None:
            self._latest_frame = frame.frame_buffer  # the array owns its memory
            frame_arrived.set()

        def on_closed() -> None:
            self._latest_frame = None

        capture.event(on_frame_arrived)  # handlers are identified by function name
        capture.event(on_closed)
        self._session = capture.start_free_threaded()
        frame_arrived.wait(_FIRST_FRAME_TIMEOUT_S)

    def grab_pixels(self, box: Box) -> Pixels | None:
        """Return the client area of the newest frame."""
        if self._session and self._session.is_finished():  # its last frame is stale
            self.close()
        if not (self._session or self._has_failed):
            try:
                self._start_session()
            except Exception:  # it is not installed, or Windows is too old: a bare Exception
                self._has_failed = True
        if (pixels := self._latest_frame) is None:
            return None
        with use_dpi_awareness():
            frame_box = get_frame_box(self._handle)
        if frame_box.size != pixels.shape[1::-1]:
            return None  # the frame is from before a resize
        left, top = box.x0 - frame_box.x0, box.y0 - frame_box.y0
        cropped = pixels[top : top + box.size[1], left : left + box.size[0]]
        return cropped if cropped.shape[1::-1] == box.size else None

    def close(self) -> None:
        """Stop the capture thread."""
        session, self._session = self._session, None
        if session:
            with suppress(Exception):  # `stop` re-raises the error that ended the session
                session.stop()
        self._latest_frame = None


class PrintWindowCapture:
    """Asks the window to render into a bitmap, which takes a game about 100 ms."""

    name = "PrintWindow"
    supports_occlusion = True

    def __init__(self, handle: int) -> None:
        self._handle = handle

    def grab_pixels(self, box: Box) -> Pixels | None:
        """Return the client area, at the size that the game draws it."""
        if user32.IsHungAppWindow(self._handle):
            return None  # PrintWindow would block
        # A DPI-unaware game is scaled only on screen, so use the window's own DPI awareness.
        window_dpi = use_dpi_awareness(user32.GetWindowDpiAwarenessContext(self._handle))
        with window_dpi, ExitStack() as cleanup:
            width, height = get_client_box(self._handle).size
            header = struct.pack("<IiiHH24x", 40, width, -height, 1, 32)  # top down, BGRX
            memory = ctypes.POINTER(ctypes.c_uint8)()
            if not (
                bitmap := gdi32.CreateDIBSection(None, header, 0, ctypes.byref(memory), None, 0)
            ):
                return None
            cleanup.callback(gdi32.DeleteObject, bitmap)
            cleanup.callback(gdi32.DeleteDC, device_context := gdi32.CreateCompatibleDC(None))
            gdi32.SelectObject(device_context, bitmap)
            if not user32.PrintWindow(self._handle, device_context, _CLIENT_ONLY | _FULL_CONTENT):
                return None
            gdi32.GdiFlush()
            return np.ctypeslib.as_array(memory, (height, width, 4)).copy()

    def close(self) -> None:
        """Do nothing: there are no resources to release."""
