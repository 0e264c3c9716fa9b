"""Fake of windows-capture 2.0's API: one mss frame of the whole window, title bar included."""

from types import SimpleNamespace

import mss
import numpy as np

from playgym.devices.win32.api import get_frame_box


class WindowsCapture:
    def __init__(self, cursor_capture=True, window_hwnd=None):
        self._box, self._handlers = get_frame_box(window_hwnd), {}

    def event(self, handler):
        self._handlers[handler.__name__] = handler

    def start_free_threaded(self):
        assert set(self._handlers) == {"on_frame_arrived", "on_closed"}
        with mss.MSS() as screen:
            frame = SimpleNamespace(frame_buffer=np.array(screen.grab(tuple(self._box))))
        self._handlers["on_frame_arrived"](frame, None)
        return SimpleNamespace(is_finished=lambda: False, stop=lambda: None)
