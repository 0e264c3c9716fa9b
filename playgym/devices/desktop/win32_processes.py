"""The names of running programs, from a snapshot that needs no access rights to the processes."""

# ruff: noqa: E402
import sys

assert sys.platform == "win32"

import ctypes
from ctypes.wintypes import DWORD, HANDLE, MAX_PATH, WCHAR

_TH32CS_SNAPPROCESS = 2
_kernel32 = ctypes.WinDLL("kernel32")  # a private instance, so that `restype` affects no other user
_kernel32.CreateToolhelp32Snapshot.restype = HANDLE


class _ProcessEntry(ctypes.Structure):
    _fields_ = (
        *((name, DWORD) for name in ("size", "usage", "pid")),
        ("heap", HANDLE),
        ("unused", DWORD * 5),
        ("program", WCHAR * MAX_PATH),
    )


def list_process_names() -> dict[int, str]:
    """Return the executable name of every process by pid, or {} if the snapshot fails."""
    handle = HANDLE(_kernel32.CreateToolhelp32Snapshot(_TH32CS_SNAPPROCESS, 0))
    entry, names = _ProcessEntry(ctypes.sizeof(_ProcessEntry)), {}
    has_entry = _kernel32.Process32FirstW(handle, ctypes.byref(entry))
    while has_entry:
        names[entry.pid] = entry.program
        has_entry = _kernel32.Process32NextW(handle, ctypes.byref(entry))
    _kernel32.CloseHandle(handle)
    return names
