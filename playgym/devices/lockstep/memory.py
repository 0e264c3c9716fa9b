"""Read and write the memory of a game process (see process_vm_readv(2))."""

import ctypes
import errno
import os
from collections.abc import Callable

import numpy as np
from numpy.typing import NDArray

from playgym.errors import MissingDependencyError

_IoVector = ctypes.c_uint64 * 2
_ONE, _NO_FLAGS = ctypes.c_ulong(1), ctypes.c_ulong(0)
_MAX_RANGES = 1024  # IOV_MAX
_libc = ctypes.CDLL(None, use_errno=True)
_libc.process_vm_readv.restype = _libc.process_vm_writev.restype = ctypes.c_ssize_t


def check_ptrace_permission() -> None:
    """Raise if the last failed libc call was denied access to the game process."""
    if (code := ctypes.get_errno()) in (errno.EPERM, errno.ENOSYS):
        raise MissingDependencyError(
            f"Lockstep needs ptrace access to the game ({os.strerror(code)})",
            hint="Set kernel.yama.ptrace_scope to 1 or less, or use clock='realtime'.",
        )


def _copy_memory(
    function: Callable[..., int], thread: int, address: int, buffer: ctypes.Array[ctypes.c_char]
) -> None:
    local = _IoVector(ctypes.addressof(buffer), len(buffer))
    if function(thread, local, _ONE, _IoVector(address, len(buffer)), _ONE, _NO_FLAGS) < 0:
        check_ptrace_permission()


def read_memory(thread: int, address: int, size: int) -> bytes:
    """Return `size` bytes. They are zero from the first unmapped page on, or if the thread died."""
    buffer = ctypes.create_string_buffer(size)
    _copy_memory(_libc.process_vm_readv, thread, address, buffer)
    return buffer.raw


def write_memory(thread: int, address: int, data: bytes) -> None:
    """Write `data`, unless the address is not writable or the thread died."""
    buffer = ctypes.create_string_buffer(data, len(data))
    _copy_memory(_libc.process_vm_writev, thread, address, buffer)


def transfer_ranges(
    pid: int, local: NDArray[np.int64], remote: NDArray[np.int64], *, write: bool
) -> bool:
    """Copy between rows of address and size, of pairwise equal size. Return whether all were."""
    function = _libc.process_vm_writev if write else _libc.process_vm_readv
    for start in range(0, len(remote), _MAX_RANGES):
        ours, theirs = (ranges[start : start + _MAX_RANGES] for ranges in (local, remote))
        count = ctypes.c_ulong(len(ours))
        if function(pid, ours.ctypes, count, theirs.ctypes, count, _NO_FLAGS) != ours[:, 1].sum():
            return False
    return True
