"""The clock that the game reads: a shared memory segment that replaces the kernel's vDSO."""

import ctypes
import os
import random
import struct

from playgym.devices.lockstep import vdso
from playgym.devices.lockstep.memory import read_memory, write_memory
from playgym.devices.lockstep.ptrace import Tracee
from playgym.devices.lockstep.syscalls import (
    AT_SYSINFO_EHDR,
    find_kernel_vdso,
    find_syscall_instruction,
    get_architecture,
)
from playgym.errors import MissingDependencyError

SECOND_NS = 1_000_000_000
_FIRST_DATE_S = 2_051_222_400  # 2035: later than any real deadline, and still within 31 bits
_YEAR_S = 365 * 24 * 3600
_IPC_PRIVATE, _IPC_RMID, _SHM_EXEC = 0, 0, 0o100000

_libc = ctypes.CDLL(None, use_errno=True)
_libc.shmat.restype = ctypes.c_ssize_t


def _make_clock_error(code: int) -> MissingDependencyError:
    return MissingDependencyError(
        f"Lockstep cannot share its clock through System V memory ({os.strerror(code)})",
        hint="Use clock='realtime'.",
    )


class GameClock:
    """A clock that stands still between calls of `set_time`. Every POSIX clock id reads it.

    Attributes:
        now_ns: The current time. It starts on a date drawn from the seed, since games often
            seed their random numbers from the clock.
    """

    def __init__(self, seed: int) -> None:
        self._segment_id = _libc.shmget(_IPC_PRIVATE, vdso.IMAGE_BYTES, 0o700)
        if self._segment_id < 0:
            raise _make_clock_error(ctypes.get_errno())
        self._address = _libc.shmat(self._segment_id, None, 0)
        # Linux lets processes attach to a removed segment, and frees it with the last of them.
        _libc.shmctl(self._segment_id, _IPC_RMID, None)
        if self._address < 0:
            raise _make_clock_error(ctypes.get_errno())
        ctypes.memmove(self._address, vdso.build_vdso(get_architecture().vdso), vdso.IMAGE_BYTES)
        self._time = ctypes.c_int64.from_address(self._address + vdso.TIME_OFFSET)
        self._counter = ctypes.c_int32.from_address(self._address + vdso.COUNTER_OFFSET)
        self.set_time((_FIRST_DATE_S + random.Random(seed).randrange(_YEAR_S)) * SECOND_NS)

    def set_time(self, now_ns: int) -> None:
        """Change the time in every process, and restart the count of clock reads."""
        self.now_ns = self._time.value = now_ns
        self._counter.value = vdso.READS_PER_REPORT

    def install_vdso(self, tracee: Tracee) -> None:
        """Put a process on this clock. It must be stopped before its first instruction."""
        machine, registers, thread = get_architecture(), tracee.get_registers(), tracee.thread
        if len(registers) != machine.registers.register_count:
            return  # a 32-bit program, which the scheduler refuses if it is the game
        kernel_vdso, instruction = find_kernel_vdso(thread), find_syscall_instruction(thread)
        address = tracee.run_syscall(instruction, machine.shmat, self._segment_id, 0, _SHM_EXEC)
        if address < 0:
            raise _make_clock_error(-address)
        # The stack starts with argc, the argv and envp pointers, and the auxiliary vector.
        stack_pointer = registers[machine.registers.stack_pointer]
        entry, size = struct.pack("QQ", AT_SYSINFO_EHDR, kernel_vdso), 0x1000
        while (offset := read_memory(thread, stack_pointer, size).find(entry)) < 0:
            if (size := size * 4) > 1 << 24:
                raise ProcessLookupError
        write_memory(thread, stack_pointer + offset + 8, struct.pack("Q", address))

    def close(self) -> None:
        """Detach from the segment. The clock must not be used afterwards."""
        del self._time, self._counter
        _libc.shmdt(ctypes.c_void_p(self._address))
