"""Stop a game thread, access its registers and make it run system calls (see ptrace(2))."""

import ctypes
import os
import signal
from collections.abc import Sequence
from contextlib import suppress
from types import TracebackType
from typing import Self

from playgym.devices.lockstep.memory import check_ptrace_permission
from playgym.devices.lockstep.syscalls import get_architecture

_DETACH, _SYSCALL = 17, 24
_GETREGSET, _SETREGSET, _SEIZE, _INTERRUPT = 0x4204, 0x4205, 0x4206, 0x4207
_O_TRACESYSGOOD, _O_TRACEEXEC, _EVENT_EXEC = 0x1, 0x10, 4
_NT_PRSTATUS, _NT_X86_XSTATE = 1, 0x202
_MAX_XSTATE_BYTES = 1 << 14
_WAIT_ALL = 0x40000000  # __WALL
_SYSCALL_STOP = signal.SIGTRAP | 0x80
_MAX_REGISTERS = 64

_libc = ctypes.CDLL(None, use_errno=True)
_libc.ptrace.argtypes = (ctypes.c_int, ctypes.c_int, ctypes.c_void_p, ctypes.c_void_p)


class Tracee:
    """A thread that is traced for the duration of a `with` block, from one Python thread.

    Methods raise `ProcessLookupError` once the thread has died.
    """

    def __init__(self, thread: int) -> None:
        self.thread = thread
        self._pending_signal = 0

    def __enter__(self) -> Self:
        self._call_ptrace(_SEIZE, 0, _O_TRACESYSGOOD | _O_TRACEEXEC)
        return self

    def __exit__(
        self, kind: type[BaseException] | None, error: object, traceback: TracebackType | None
    ) -> None:
        with suppress(ProcessLookupError):
            try:
                self._call_ptrace(_DETACH, 0, self._pending_signal)
            except ProcessLookupError:  # only a stopped thread can be detached
                _libc.ptrace(_INTERRUPT, self.thread, 0, 0)
                self._wait_for_stop()
                self._call_ptrace(_DETACH, 0, self._pending_signal)

    def _call_ptrace(self, request: int, address: int = 0, data: int = 0) -> None:
        if _libc.ptrace(request, self.thread, address, data) < 0:
            check_ptrace_permission()
            raise OSError(code := ctypes.get_errno(), os.strerror(code))

    def _wait_for_stop(self) -> int:
        """Return the stop signal in the low byte, and the ptrace event above it."""
        try:
            _, status = os.waitpid(self.thread, _WAIT_ALL)
        except ChildProcessError:
            raise ProcessLookupError from None
        if not os.WIFSTOPPED(status):
            raise ProcessLookupError
        if (stop := status >> 8) < _SYSCALL_STOP and stop not in (signal.SIGSTOP, signal.SIGCONT):
            self._pending_signal = stop
        return stop

    def _run_to_syscall_stop(self) -> None:
        self._call_ptrace(_SYSCALL)
        while self._wait_for_stop() != _SYSCALL_STOP:
            self._call_ptrace(_SYSCALL)

    def interrupt(self) -> None:
        """Stop the thread."""
        self._call_ptrace(_INTERRUPT)
        self._wait_for_stop()

    def finish_exec(self, pid: int) -> bool:
        """Stop the thread after the `execve` that it is in, and return whether that succeeded."""
        with suppress(ProcessLookupError):
            self._call_ptrace(_INTERRUPT)
        try:
            stop = self._wait_for_stop()
        except ProcessLookupError:  # `execve` gives a thread the id of its process
            self.thread = pid
            stop = self._wait_for_stop()
        if stop >> 8 != _EVENT_EXEC:
            return False
        self._run_to_syscall_stop()
        return True

    def get_registers(self) -> list[int]:
        """Return the general registers, in the order of `user_regs_struct`."""
        registers = (ctypes.c_uint64 * _MAX_REGISTERS)()
        vector = (ctypes.c_uint64 * 2)(ctypes.addressof(registers), ctypes.sizeof(registers))
        self._call_ptrace(_GETREGSET, _NT_PRSTATUS, ctypes.addressof(vector))
        return registers[: vector[1] // 8]

    def set_registers(self, values: Sequence[int]) -> None:
        """Set the general registers."""
        registers = (ctypes.c_uint64 * len(values))(*values)
        vector = (ctypes.c_uint64 * 2)(ctypes.addressof(registers), ctypes.sizeof(registers))
        self._call_ptrace(_SETREGSET, _NT_PRSTATUS, ctypes.addressof(vector))

    def get_extended_registers(self) -> bytes:
        """Return the floating-point and vector registers of an x86 thread."""
        buffer = ctypes.create_string_buffer(_MAX_XSTATE_BYTES)
        vector = (ctypes.c_uint64 * 2)(ctypes.addressof(buffer), len(buffer))
        self._call_ptrace(_GETREGSET, _NT_X86_XSTATE, ctypes.addressof(vector))
        return buffer.raw[: vector[1]]

    def set_extended_registers(self, values: bytes) -> None:
        """Set the registers that `get_extended_registers` returned."""
        buffer = ctypes.create_string_buffer(values, len(values))
        vector = (ctypes.c_uint64 * 2)(ctypes.addressof(buffer), len(buffer))
        self._call_ptrace(_SETREGSET, _NT_X86_XSTATE, ctypes.addressof(vector))

    def run_syscall(self, instruction_address: int, number: int, *arguments: int) -> int:
        """Run a system call in the thread, and return its result or a negative errno.

        Args:
            instruction_address: The address of any system call instruction in the process.
            number: The system call number.
            *arguments: Its arguments.
        """
        layout, saved = get_architecture().registers, self.get_registers()
        registers = saved.copy()
        registers[layout.instruction_pointer] = instruction_address
        registers[layout.syscall_number] = number
        for index, value in zip(layout.arguments, arguments, strict=False):
            registers[index] = value
        self.set_registers(registers)
        self._run_to_syscall_stop()  # entry
        self._run_to_syscall_stop()  # exit
        result = ctypes.c_int64(self.get_registers()[layout.result]).value
        self.set_registers(saved)
        return result
