"""Anonymous files in memory."""

import ctypes
import os

_MFD_CLOEXEC = 1


def create_memory_file(name: str) -> int:
    """Return the descriptor of a new memfd. conda's Python lacks `os.memfd_create`."""
    descriptor: int = ctypes.CDLL(None, use_errno=True).memfd_create(name.encode(), _MFD_CLOEXEC)
    if descriptor < 0:
        raise OSError(code := ctypes.get_errno(), os.strerror(code))
    return descriptor
