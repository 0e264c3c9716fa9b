"""One window on a Windows desktop."""

# ruff: noqa: E402
import sys

assert sys.platform == "win32"

import os
from contextlib import ExitStack
from ctypes import byref
from ctypes.wintypes import DWORD, HANDLE, POINT

from playgym.devices.desktop.protocols import CaptureBackend, WindowState, has_overlap
from playgym.devices.desktop.window_capture import ScreenCapture
from playgym.devices.win32 import api
from playgym.devices.win32.api import advapi32, kernel32, ntdll, use_dpi_awareness, user32
from playgym.devices.win32.capture import GraphicsCapture, PrintWindowCapture
from playgym.vision.frame import Box, Pixels

_WINDOW_ABOVE, _ROOT = 3, 2
_MAX_WINDOWS = 10_000  # bounds the traversal, since the Z-order can change concurrently
_QUERY_PROCESS, _QUERY_TOKEN, _TOKEN_ELEVATION = 0x1000, 0x8, 20
_QUERY_THREAD, _THREAD_SUSPEND_COUNT = 0x800, 35
_CHANGE_LANGUAGE = 0x50
_IME_LANGUAGES = (0x04, 0x11, 0x12)  # Chinese, Japanese, Korean
_US_LAYOUT = "00000409"


def _is_process_elevated(pid: int) -> bool:
    with ExitStack() as cleanup:
        token, elevated, size = HANDLE(), DWORD(), DWORD()
        cleanup.callback(
            kernel32.CloseHandle, process := kernel32.OpenProcess(_QUERY_PROCESS, 0, pid)
        )
        if not advapi32.OpenProcessToken(process, _QUERY_TOKEN, byref(token)):
            return True  # only a more privileged process denies access
        cleanup.callback(kernel32.CloseHandle, token)
        advapi32.GetTokenInformation(token, _TOKEN_ELEVATION, byref(elevated), 4, byref(size))
        return bool(elevated.value)


def _is_ime(layout: int) -> bool:
    return layout & 0x3FF in _IME_LANGUAGES


class _DpiAwareScreenCapture(ScreenCapture):
    @use_dpi_awareness()
    def grab_pixels(self, box: Box) -> Pixels | None:
        return super().grab_pixels(box)


class Win32Window:
    """A `Window` that queries Win32 on every call, without caching."""

    def __init__(self, handle: int) -> None:
        self._handle = handle
        self._thread_id, self._pid = api.get_thread_and_pid(handle)
        self._added_layout = 0

    @use_dpi_awareness()
    def get_state(self) -> WindowState | None:
        """Return its position and visibility, or None if it has closed."""
        box = api.get_client_box(self._handle)
        if (
            not user32.IsWindowVisible(self._handle)
            or api.get_thread_and_pid(self._handle)[1] != self._pid
        ):
            return None
        if user32.IsIconic(self._handle) or api.is_cloaked(self._handle) or 0 in box.size:
            return WindowState(box, "minimised")
        corners = (POINT(x, y) for x in (box.x0, box.x1 - 1) for y in (box.y0, box.y1 - 1))
        if not all(user32.MonitorFromPoint(corner, 0) for corner in corners):
            return WindowState(box, "off_screen")
        above = self._handle
        for _ in range(_MAX_WINDOWS):
            if not (above := user32.GetWindow(above, _WINDOW_ABOVE)):
                return WindowState(box, "")
            visible = user32.IsWindowVisible(above) and not user32.IsIconic(above)
            if visible and has_overlap(box, api.get_frame_box(above)) and not api.is_cloaked(above):
                break
        return WindowState(box, "covered")

    def has_focus(self) -> bool:
        """Return whether it has keyboard focus."""
        return user32.GetForegroundWindow() == self._handle and not user32.IsIconic(self._handle)

    @use_dpi_awareness()
    def is_under_pointer(self) -> bool:
        """Return whether a click would land in its client area."""
        point = api.get_cursor_position()
        on_top = user32.GetAncestor(user32.WindowFromPoint(point), _ROOT) == self._handle
        return on_top and has_overlap(
            Box(point.x, point.y, point.x + 1, point.y + 1), api.get_client_box(self._handle)
        )

    def is_suspended(self) -> bool:
        """Return whether its thread is suspended. `IsHungAppWindow` is also true while loading."""
        thread, suspend_count = kernel32.OpenThread(_QUERY_THREAD, 0, self._thread_id), DWORD()
        if thread:
            ntdll.NtQueryInformationThread(
                thread, _THREAD_SUSPEND_COUNT, byref(suspend_count), 4, None
            )
            kernel32.CloseHandle(thread)
        return suspend_count.value > 0

    def is_elevated(self) -> bool:
        """Return whether it is elevated and this process is not: Windows then drops the input."""
        return _is_process_elevated(self._pid) and not _is_process_elevated(os.getpid())

    def create_capture_backends(self) -> list[CaptureBackend]:
        """Return its capture backends, fastest first."""
        return [
            GraphicsCapture(self._handle),
            _DpiAwareScreenCapture(),
            PrintWindowCapture(self._handle),
        ]

    def get_input_method(self) -> str | None:
        """Return its keyboard layout, in hex, if that has an input method."""
        if not (layout := user32.GetKeyboardLayout(self._thread_id)):
            return None
        return f"{layout:08x}" if _is_ime(layout) else ""

    def set_input_method(self, name: str) -> None:
        """Request keyboard layout `name`, or with "" a layout without an input method."""
        layout = int(name, 16) if name else self._load_non_ime_layout()
        user32.PostMessageW(self._handle, _CHANGE_LANGUAGE, 0, layout)
        if name and self._added_layout:  # or it would stay in the user's language bar
            user32.UnloadKeyboardLayout(self._added_layout)

    def _load_non_ime_layout(self) -> int:
        layouts = (HANDLE * 256)()
        for layout in layouts[: user32.GetKeyboardLayoutList(len(layouts), layouts)]:
            if layout and not _is_ime(layout):
                return layout
        self._added_layout = int(user32.LoadKeyboardLayoutW(_US_LAYOUT, 0) or 0)
        return self._added_layout
