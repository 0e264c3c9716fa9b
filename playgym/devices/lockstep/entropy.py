"""Derive the kernel's random numbers and a game's address layout from the seed."""

import mmap
import os
import random
import struct
from contextlib import suppress
from pathlib import Path

from playgym.devices.lockstep.memory import read_memory, write_memory
from playgym.devices.lockstep.ptrace import Tracee
from playgym.devices.lockstep.seccomp_listener import PendingSyscall, SeccompListener
from playgym.devices.lockstep.syscalls import (
    SyscallKind,
    find_syscall_instruction,
    get_architecture,
)
from playgym.devices.processes.memory_file import create_memory_file

ENTROPY_SYSCALL_KINDS = (SyscallKind.GET_RANDOM, SyscallKind.OPEN)

_DEVICE_PATHS = (b"/dev/urandom\0", b"/dev/random\0")
_DEVICE_BYTES = 1 << 18
_MAX_REQUEST_BYTES = 1 << 25  # as in Linux
_MAX_OFFSET_PAGES = 256
_AT_RANDOM = 25


class EntropySource:
    """Answers a game's requests for randomness with values that depend only on the seed.

    Attributes:
        draw_count: The number of requests so far, which is its whole state.
    """

    def __init__(self, listener: SeccompListener, seed: int) -> None:
        self._listener, self._seed = listener, seed
        self.draw_count = 0

    def _create_generator(self) -> random.Random:
        self.draw_count += 1
        return random.Random(f"{self._seed} {self.draw_count}")

    def handle_syscall(self, call: PendingSyscall) -> None:
        """Answer `getrandom` or an `openat` of a random device. Continue any other `openat`."""
        if call.syscall.kind is SyscallKind.GET_RANDOM:
            size = min(call.args[1], _MAX_REQUEST_BYTES)
            write_memory(call.thread, call.args[0], self._create_generator().randbytes(size))
            self._listener.complete_syscall(call, result=size)
        elif read_memory(call.thread, call.args[1], 13).startswith(_DEVICE_PATHS):
            with os.fdopen(create_memory_file("urandom"), "wb+") as file:
                file.write(self._create_generator().randbytes(_DEVICE_BYTES))
                with suppress(OSError):  # later reads return zeros instead of end-of-file
                    file.truncate(1 << 40)
                file.seek(0)
                self._listener.return_descriptor(call, file.fileno(), call.args[2] & os.O_CLOEXEC)
        else:
            self._listener.continue_syscall(call)

    def seed_process(self, tracee: Tracee) -> None:
        """Set `AT_RANDOM`, and offset the heap and later mappings, before the first instruction."""
        machine, generator = get_architecture(), self._create_generator()
        if len(tracee.get_registers()) != machine.registers.register_count:
            return  # a 32-bit program
        auxiliary_vector = Path(f"/proc/{tracee.thread}/auxv").read_bytes()
        if address := dict(struct.iter_unpack("QQ", auxiliary_vector)).get(_AT_RANDOM):
            write_memory(tracee.thread, address, generator.randbytes(16))
        instruction = find_syscall_instruction(tracee.thread)
        heap_offset, mapping_offset = (
            mmap.PAGESIZE * generator.randint(1, _MAX_OFFSET_PAGES) for _ in range(2)
        )
        heap_end = tracee.run_syscall(instruction, machine.brk, 0)
        tracee.run_syscall(instruction, machine.brk, heap_end + heap_offset)
        flags = mmap.MAP_PRIVATE | mmap.MAP_ANONYMOUS
        tracee.run_syscall(instruction, machine.mmap, 0, mapping_offset, 0, flags, 2**64 - 1, 0)
