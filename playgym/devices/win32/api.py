"""ctypes bindings of the Win32 API."""

import ctypes
import sys
from collections.abc import Iterator
from contextlib import contextmanager
from ctypes import byref, c_int, c_ssize_t, c_void_p
from ctypes.wintypes import DWORD, HANDLE, LPARAM, POINT, RECT, UINT, WPARAM

from playgym.vision.frame import Box

assert sys.platform == "win32"

# Private instances, so that these signatures do not affect other users of `ctypes.windll`.
user32, gdi32, kernel32, advapi32, dwmapi, ntdll = map(
    ctypes.WinDLL, ("user32", "gdi32", "kernel32", "advapi32", "dwmapi", "ntdll")
)
HOOKPROC = ctypes.WINFUNCTYPE(c_ssize_t, c_int, WPARAM, LPARAM)
WNDENUMPROC = ctypes.WINFUNCTYPE(c_int, HANDLE, LPARAM)

_PER_MONITOR_AWARE = -3
_EXTENDED_FRAME_BOUNDS, _CLOAKED = 9, 14
_TYPES = {
    "h": c_void_p,
    "i": c_int,
    "u": UINT,
    "n": c_ssize_t,
    "P": POINT,
    "H": HOOKPROC,
    "V": WNDENUMPROC,
}
# The result's type, then the arguments'. "h" is any handle or pointer.
_SIGNATURES = {
    user32: """
        AttachThreadInput:iuui CallNextHookEx:nhinn ClientToScreen:ihh
        EnumWindows:iVn GetAncestor:hhu GetClientRect:ihh GetForegroundWindow:h
        GetKeyboardLayout:hu GetWindow:hhu GetWindowDpiAwarenessContext:hh
        GetWindowPlacement:ihh GetWindowRect:ihh GetWindowThreadProcessId:uhh
        InternalGetWindowText:ihhi IsHungAppWindow:ih IsIconic:ih IsWindowVisible:ih
        LoadKeyboardLayoutW:hhu MonitorFromPoint:hPu PostMessageW:ihuhh PrintWindow:ihhu
        SetForegroundWindow:ih SetThreadDpiAwarenessContext:hh SetWindowsHookExW:hiHhu
        ShowWindowAsync:ihi UnhookWindowsHookEx:ih UnloadKeyboardLayout:ih WindowFromPoint:hP
        MapVirtualKeyExW:uuuh
    """,
    gdi32: """
        CreateCompatibleDC:hh CreateDIBSection:hhhuhhu DeleteDC:ih DeleteObject:ih SelectObject:hhh
    """,
    kernel32: """
        CloseHandle:ih GetModuleHandleW:hh GetTickCount:u OpenProcess:huiu OpenThread:huiu
    """,
    advapi32: "GetTokenInformation:ihihuh OpenProcessToken:ihuh",
    dwmapi: "DwmGetWindowAttribute:ihuhu",
    ntdll: "NtQueryInformationThread:ihihuh",
}
for _library, _signatures in _SIGNATURES.items():
    for _name, _codes in (signature.split(":") for signature in _signatures.split()):
        _function = getattr(_library, _name)
        _function.restype, *_function.argtypes = (_TYPES[code] for code in _codes)


@contextmanager
def use_dpi_awareness(context: int = _PER_MONITOR_AWARE) -> Iterator[None]:
    """Set this thread's DPI awareness to `context`: by default, physical pixels on all monitors."""
    previous_context = user32.SetThreadDpiAwarenessContext(context)
    try:
        yield
    finally:
        if previous_context:
            user32.SetThreadDpiAwarenessContext(previous_context)


def get_client_box(handle: int) -> Box:
    """Return the screen box of the window's client area."""
    size, corner = RECT(), POINT()
    user32.GetClientRect(handle, byref(size))
    user32.ClientToScreen(handle, byref(corner))
    return Box(corner.x, corner.y, corner.x + size.right, corner.y + size.bottom)


def get_frame_box(handle: int) -> Box:
    """Return the screen box of the whole window, without its invisible resize border."""
    box = RECT()
    if dwmapi.DwmGetWindowAttribute(handle, _EXTENDED_FRAME_BOUNDS, byref(box), ctypes.sizeof(box)):
        user32.GetWindowRect(handle, byref(box))
    return Box(box.left, box.top, box.right, box.bottom)


def is_cloaked(handle: int) -> bool:
    """Return whether DWM hides a nominally visible window, as on another virtual desktop."""
    flags = DWORD()
    dwmapi.DwmGetWindowAttribute(handle, _CLOAKED, byref(flags), ctypes.sizeof(flags))
    return bool(flags.value)


def get_thread_and_pid(handle: int) -> tuple[int, int]:
    """Return the ids of the window's thread and process."""
    pid = DWORD()
    return user32.GetWindowThreadProcessId(handle, byref(pid)), pid.value


def get_cursor_position() -> POINT:
    """Return the pointer's position."""
    point = POINT()
    user32.GetCursorPos(byref(point))
    return point
