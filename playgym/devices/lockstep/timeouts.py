"""Turn the timeout of a system call into game time."""

import errno
import struct
from typing import NamedTuple

from playgym.devices.lockstep.clock import SECOND_NS
from playgym.devices.lockstep.memory import read_memory, write_memory
from playgym.devices.lockstep.seccomp_listener import PendingSyscall, SeccompListener
from playgym.devices.lockstep.syscalls import FUTEX_COMMAND_MASK, FUTEX_WAIT_BITSET, SyscallKind

_TIMER_ABSTIME = 1
_TIMESPEC = struct.Struct("qq")


class Timeout(NamedTuple):
    """A wait's duration, and whether the kernel would expire it in real time."""

    duration_ns: int
    expires_in_real_time: bool


def read_times(
    call: PendingSyscall, address: int, count: int, *, microseconds: bool = False
) -> list[int]:
    """Return `count` timespecs, or timevals, in nanoseconds."""
    data, unit_ns = read_memory(call.thread, address, count * _TIMESPEC.size), 1000**microseconds
    return [seconds * SECOND_NS + rest * unit_ns for seconds, rest in _TIMESPEC.iter_unpack(data)]


def clear_times(call: PendingSyscall, address: int, count: int) -> None:
    """Zero an output argument in which the kernel reports the remaining time."""
    if address:
        write_memory(call.thread, address, bytes(count * _TIMESPEC.size))


def read_timeout(call: PendingSyscall, now_ns: int) -> Timeout:
    """Return the timeout of a sleep or wait that began at game time `now_ns`."""
    kind, args = call.syscall.kind, call.args
    argument = args[call.syscall.timeout_index or 0]
    if kind is SyscallKind.WAIT_MS:
        return Timeout((argument & 0xFFFFFFFF) * 1_000_000, True)
    [value_ns] = read_times(call, argument, 1, microseconds=kind is SyscallKind.WAIT_TIMEVAL)
    if (kind is SyscallKind.CLOCK_SLEEP and args[1] & _TIMER_ABSTIME) or (
        kind is SyscallKind.FUTEX and args[1] & FUTEX_COMMAND_MASK == FUTEX_WAIT_BITSET
    ):
        # A deadline in game time is years ahead of every real clock.
        return Timeout(max(1, value_ns - now_ns), False)
    return Timeout(value_ns, True)


def expire_wait(listener: SeccompListener, call: PendingSyscall, original: PendingSyscall) -> None:
    """End a wait with a timeout. `call` is `original`, or the kernel's restart of it."""
    kind = original.syscall.kind
    if kind in (SyscallKind.WAIT_TIMESPEC, SyscallKind.WAIT_TIMEVAL):
        clear_times(call, call.args[call.syscall.timeout_index or 0], 1)
        listener.continue_syscall(call)  # the kernel must still fill in which descriptors are ready
    else:
        listener.complete_syscall(call, errno.ETIMEDOUT if kind is SyscallKind.FUTEX else 0)
