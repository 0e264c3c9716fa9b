"""The user's Windows desktop."""

# ruff: noqa: E402
import sys

assert sys.platform == "win32"

import ctypes
import os
from ctypes import byref
from ctypes.wintypes import DWORD
from importlib.util import find_spec

from playgym.devices.desktop.protocols import WindowInfo
from playgym.devices.win32 import api
from playgym.devices.win32.api import kernel32, user32
from playgym.devices.win32.inputs import Win32Input
from playgym.devices.win32.window import Win32Window
from playgym.diagnosis import Check

_RESTORE = 9


def _get_window_info(handle: int) -> WindowInfo:
    title = ctypes.create_unicode_buffer(512)
    user32.InternalGetWindowText(handle, title, len(title))  # does not block on a hung window
    size = api.get_client_box(handle).size
    if minimised := bool(user32.IsIconic(handle)):
        placement = (ctypes.c_int * 11)(44)  # WINDOWPLACEMENT: length first, normal rectangle last
        user32.GetWindowPlacement(handle, placement)
        size = placement[9] - placement[7], placement[10] - placement[8]
    hidden = minimised or api.is_cloaked(handle)
    return WindowInfo(handle, api.get_thread_and_pid(handle)[1], title.value, size, hidden)


class Win32Desktop(Win32Input):
    """The `Desktop` of this process's session."""

    def __init__(self) -> None:
        session = DWORD()
        kernel32.ProcessIdToSessionId(os.getpid(), byref(session))
        self.name = f"session {session.value}"

    @api.use_dpi_awareness()
    def list_windows(self) -> list[WindowInfo]:
        """Return the visible top-level windows that have a title."""
        handles: list[int] = []

        def add_handle(handle: int, _: int) -> bool:
            handles.append(handle)
            return True

        user32.EnumWindows(api.WNDENUMPROC(add_handle), 0)
        windows = map(_get_window_info, filter(user32.IsWindowVisible, handles))
        return [window for window in windows if window.title]

    def open_window(self, handle: int) -> Win32Window:
        """Return the `Window` for `handle`."""
        return Win32Window(handle)

    def get_foreground_window(self) -> int:
        """Return the handle of the foreground window, or 0."""
        return user32.GetForegroundWindow() or 0

    def activate_window(self, handle: int) -> None:
        """Restore a window and bring it to the foreground, without making it topmost."""
        if user32.IsIconic(handle):
            user32.ShowWindowAsync(handle, _RESTORE)
        # Only the foreground thread, or a thread attached to its input, may change the focus.
        foreground = self.get_foreground_window()
        threads = kernel32.GetCurrentThreadId(), api.get_thread_and_pid(foreground)[0]
        is_attached = not user32.IsHungAppWindow(foreground) and user32.AttachThreadInput(
            *threads, True
        )
        user32.SetForegroundWindow(handle)
        if is_attached:
            user32.AttachThreadInput(*threads, False)

    def get_idle_time_s(self) -> float:
        """Return the time since the last input."""
        last_input = (DWORD * 2)(8)  # LASTINPUTINFO: cbSize, dwTime
        user32.GetLastInputInfo(last_input)
        return float((kernel32.GetTickCount() - last_input[1]) % 2**32 / 1000)

    def run_diagnostics(self) -> list[Check]:
        """Check that the fastest capture backend is installed."""
        if find_spec("windows_capture"):
            return [Check("desktop", "ready", f"Windows {self.name}, with windows-capture")]
        detail = "without windows-capture, capture is slower, and very slow under an overlay"
        return [Check("desktop", "risk", detail, "Run: pip install '.[windows-capture]'")]

    def close(self) -> None:
        """Do nothing: there are no resources to release."""
