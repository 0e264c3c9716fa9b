"""Detect draws through the X DAMAGE extension."""

import os
import select
import struct
from enum import IntEnum

from Xlib.display import Display
from Xlib.ext import damage

from playgym.devices.x11.window_manager import WindowManager

_EVENT = struct.Struct("20xHH8x")  # a DamageNotify event: the rectangle's width and height


class DrawExtent(IntEnum):
    """The area that one draw request covered."""

    NOTHING = 0
    PART = 1
    WHOLE = 2


class DamageMonitor:
    """Reads damage events from a dedicated connection, bypassing python-xlib for speed."""

    def __init__(self, display: Display, window_manager: WindowManager) -> None:
        self._window_manager = window_manager
        display.damage_query_version()
        display.screen().root.damage_create(damage.DamageReportRawRectangles)
        display.sync()
        self._fd = display.fileno()
        self._poll = select.poll()
        self._poll.register(self._fd, select.POLLIN)
        self._buffer = b""

    def read_draw_extent(self) -> DrawExtent:
        """Return the extent of the largest draw since the last call."""
        max_area = 0
        while self._poll.poll(0) and (received := os.read(self._fd, 1 << 16)):
            events = self._buffer + received
            end = len(events) - len(events) % _EVENT.size
            self._buffer = events[end:]
            for width, height in _EVENT.iter_unpack(events[:end]):
                max_area = max(max_area, width * height)
        if not max_area:
            return DrawExtent.NOTHING
        width, height = self._window_manager.size or (0, 0)
        return DrawExtent.WHOLE if max_area >= width * height / 2 else DrawExtent.PART
