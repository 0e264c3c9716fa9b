"""Receive and answer the game's system calls (see seccomp_unotify(2))."""

import os
import select
import struct
from contextlib import suppress
from dataclasses import dataclass
from fcntl import ioctl

from playgym.devices.lockstep.syscalls import Syscall, SyscallKind
from playgym.errors import TargetLostError

_RECEIVE, _SEND, _ADD_FD, _SET_FLAGS = 0xC0502100, 0xC0182101, 0x40182103, 0x40082104
_CONTINUE = _SYNC_WAKE_UP = 1
_NOTIFICATION = struct.Struct("QI4xi12x6Q")
_EMPTY_NOTIFICATION = bytes(_NOTIFICATION.size)
_RESPONSE = struct.Struct("QqiI")


@dataclass(slots=True)
class PendingSyscall:
    """A system call whose thread is blocked until we answer."""

    id: int
    thread: int
    syscall: Syscall
    args: tuple[int, ...]

    @property
    def is_sleep(self) -> bool:
        """Whether it waits only for its timeout."""
        if self.syscall.fd_count_index is not None:
            return self.args[self.syscall.fd_count_index] & 0xFFFFFFFF == 0
        return self.syscall.kind in (SyscallKind.SLEEP, SyscallKind.CLOCK_SLEEP)


class SeccompListener:
    """Owns a seccomp listener descriptor.

    Attributes:
        deferred_calls: Received calls, by thread, that `receive_syscall` returns again.
    """

    def __init__(self, fd: int, syscalls: dict[int, Syscall]) -> None:
        self._fd = fd
        self._syscalls = syscalls
        self.deferred_calls: dict[int, PendingSyscall] = {}
        self._poll = select.poll()
        self._poll.register(fd, select.POLLIN)
        with suppress(OSError):  # from Linux 6.6: wake the peer on the current CPU
            ioctl(fd, _SET_FLAGS, _SYNC_WAKE_UP)

    def receive_syscall(self, timeout_ms: int) -> PendingSyscall | None:
        """Return the next system call, or None after `timeout_ms`."""
        if self.deferred_calls:
            return self.deferred_calls.popitem()[1]
        while ready := self._poll.poll(timeout_ms):
            if ready[0][1] & select.POLLHUP:
                raise TargetLostError("The game exited")
            try:
                fields = _NOTIFICATION.unpack(ioctl(self._fd, _RECEIVE, _EMPTY_NOTIFICATION))
            except (FileNotFoundError, InterruptedError):
                continue  # a signal cancelled the notification
            return PendingSyscall(fields[0], fields[1], self._syscalls[fields[2]], fields[3:])
        return None

    def continue_syscall(self, call: PendingSyscall) -> None:
        """Let the kernel execute the call."""
        self._send_response(_RESPONSE.pack(call.id, 0, 0, _CONTINUE))

    def complete_syscall(self, call: PendingSyscall, error: int = 0, result: int = 0) -> None:
        """Return `result`, or fail with `error`, without executing the call."""
        self._send_response(_RESPONSE.pack(call.id, result, -error, 0))

    def return_descriptor(self, call: PendingSyscall, fd: int, flags: int) -> int:
        """Complete the call with a duplicate of `fd`, and return its number in the game."""
        try:
            request = bytearray(struct.pack("QIIII", call.id, 0, fd, 0, flags))
            number: int = ioctl(self._fd, _ADD_FD, request)
        except (FileNotFoundError, ProcessLookupError):
            return 0  # the thread was interrupted or has died
        self._send_response(_RESPONSE.pack(call.id, number, 0, 0))
        return number

    def _send_response(self, response: bytes) -> None:
        try:
            ioctl(self._fd, _SEND, response)
        except FileNotFoundError:
            return  # the thread was interrupted or has died

    def close(self) -> None:
        """Release the descriptor."""
        os.close(self._fd)
