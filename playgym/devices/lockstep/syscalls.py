"""The system calls that lockstep watches, and the seccomp filter that reports them."""

import os
import platform
import struct
from enum import Enum, auto
from functools import cache
from pathlib import Path
from typing import NamedTuple

from playgym.devices.lockstep import vdso
from playgym.devices.lockstep.memory import read_memory
from playgym.errors import MissingDependencyError


class SyscallKind(Enum):
    """How the scheduler handles a system call."""

    SLEEP = auto()
    CLOCK_SLEEP = auto()
    FUTEX = auto()
    WAIT_MS = auto()  # waits for descriptors; the timeout is milliseconds
    WAIT_TIMESPEC = auto()
    WAIT_TIMEVAL = auto()
    RESTART = auto()  # the kernel resuming an interrupted wait
    RECEIVE = auto()  # how X clients read replies and input
    SPAWN = auto()
    EXEC = auto()
    BUSY_WAIT = auto()  # reported by our vDSO
    INTERVAL_TIMER = auto()
    TIMERFD_CREATE = auto()
    TIMERFD_SET = auto()
    GET_RANDOM = auto()
    OPEN = auto()


class Syscall(NamedTuple):
    """An intercepted call, with the indices of its timeout and of its count of descriptors."""

    kind: SyscallKind
    timeout_index: int | None
    x86_64: int
    aarch64: int | None
    fd_count_index: int | None = None


_INTERCEPTED_SYSCALLS = {
    "recvmsg": Syscall(SyscallKind.RECEIVE, None, 47, 212),
    "recvfrom": Syscall(SyscallKind.RECEIVE, None, 45, 207),
    "nanosleep": Syscall(SyscallKind.SLEEP, 0, 35, 101),
    "clock_nanosleep": Syscall(SyscallKind.CLOCK_SLEEP, 2, 230, 115),
    "futex": Syscall(SyscallKind.FUTEX, 3, 202, 98),
    "poll": Syscall(SyscallKind.WAIT_MS, 2, 7, None, fd_count_index=1),
    "epoll_wait": Syscall(SyscallKind.WAIT_MS, 3, 232, None),
    "epoll_pwait": Syscall(SyscallKind.WAIT_MS, 3, 281, 22),
    "ppoll": Syscall(SyscallKind.WAIT_TIMESPEC, 2, 271, 73, fd_count_index=1),
    "pselect6": Syscall(SyscallKind.WAIT_TIMESPEC, 4, 270, 72, fd_count_index=0),
    "select": Syscall(SyscallKind.WAIT_TIMEVAL, 4, 23, None, fd_count_index=0),
    "restart_syscall": Syscall(SyscallKind.RESTART, None, 219, 128),
    "setitimer": Syscall(SyscallKind.INTERVAL_TIMER, None, 38, 103),
    "timerfd_create": Syscall(SyscallKind.TIMERFD_CREATE, None, 283, 85),
    "timerfd_settime": Syscall(SyscallKind.TIMERFD_SET, None, 286, 86),
    "getrandom": Syscall(SyscallKind.GET_RANDOM, None, 318, 278),
    "openat": Syscall(SyscallKind.OPEN, None, 257, 56),
    "clone": Syscall(SyscallKind.SPAWN, None, 56, 220),
    "clone3": Syscall(SyscallKind.SPAWN, None, 435, 435),
    "fork": Syscall(SyscallKind.SPAWN, None, 57, None),
    "vfork": Syscall(SyscallKind.SPAWN, None, 58, None),
    "execve": Syscall(SyscallKind.EXEC, None, 59, 221),
    "execveat": Syscall(SyscallKind.EXEC, None, 322, 281),
    "busy_wait": Syscall(
        SyscallKind.BUSY_WAIT, None, vdso.BUSY_WAIT_SYSCALL, vdso.BUSY_WAIT_SYSCALL
    ),
}

FUTEX_COMMAND_MASK, FUTEX_WAIT, FUTEX_WAIT_BITSET = 0x7F, 0, 9
AT_SYSINFO_EHDR = 33
_KERNEL_VDSO_BYTES = 0x8000  # an upper bound


class RegisterLayout(NamedTuple):
    """Indices into the kernel's `user_regs_struct`."""

    register_count: int
    instruction_pointer: int
    stack_pointer: int
    syscall_number: int
    arguments: tuple[int, ...]
    result: int


class Architecture(NamedTuple):
    """The constants that differ between CPU architectures."""

    audit_arch: int
    seccomp: int
    tgkill: int
    shmat: int
    brk: int
    mmap: int
    syscall_instruction: bytes
    registers: RegisterLayout
    vdso: vdso.VdsoCode
    syscalls: dict[int, Syscall]


@cache
def get_architecture() -> Architecture:
    """Return the constants of this machine's architecture."""
    name, calls = platform.machine(), _INTERCEPTED_SYSCALLS.values()
    if name == "x86_64":
        return Architecture(
            audit_arch=0xC000003E,
            seccomp=317,
            tgkill=234,
            shmat=30,
            brk=12,
            mmap=9,
            syscall_instruction=bytes.fromhex("0f05"),
            registers=RegisterLayout(27, 16, 19, 10, (14, 13, 12, 7, 9, 8), 10),
            vdso=vdso.X86_64,
            syscalls={call.x86_64: call for call in calls},
        )
    if name == "aarch64":
        return Architecture(
            audit_arch=0xC00000B7,
            seccomp=277,
            tgkill=131,
            shmat=196,
            brk=214,
            mmap=222,
            syscall_instruction=bytes.fromhex("010000d4"),
            registers=RegisterLayout(34, 32, 31, 8, (0, 1, 2, 3, 4, 5), 0),
            vdso=vdso.AARCH64,
            syscalls={call.aarch64: call for call in calls if call.aarch64},
        )
    raise MissingDependencyError(f"Lockstep cannot run on {name}", hint="Use clock='realtime'.")


def find_kernel_vdso(thread: int) -> int:
    """Return the address of the kernel's vDSO in the thread's process."""
    auxiliary_vector = Path(f"/proc/{thread}/auxv").read_bytes()
    if not (address := dict(struct.iter_unpack("QQ", auxiliary_vector)).get(AT_SYSINFO_EHDR)):
        raise MissingDependencyError("Lockstep needs a kernel vDSO", hint="Use clock='realtime'.")
    return int(address)


def find_syscall_instruction(thread: int) -> int:
    """Return the address of a system call instruction in the thread's process."""
    address = find_kernel_vdso(thread)
    code = read_memory(thread, address, _KERNEL_VDSO_BYTES)
    return address + code.index(get_architecture().syscall_instruction)


def _encode_bpf(code: int, value: int, if_true: int = 0, if_false: int = 0) -> bytes:
    return struct.pack("HBBI", code, if_true, if_false, value)


_LOAD, _AND, _IF_EQUAL, _IF_AT_LEAST, _RETURN = 0x20, 0x54, 0x15, 0x35, 0x06
_NOTIFY, _ALLOW = _encode_bpf(_RETURN, 0x7FC00000), _encode_bpf(_RETURN, 0x7FFF0000)


def _load_argument(index: int) -> bytes:
    return _encode_bpf(_LOAD, 16 + 8 * index)  # its low 32 bits


def _build_rule(call: Syscall) -> list[bytes]:
    """Return the BPF instructions that report the call, unless it is a wait without a timeout."""
    if call.kind is SyscallKind.OPEN:  # a random device is opened read-only, not as a directory
        flags = _encode_bpf(_AND, os.O_ACCMODE | os.O_DIRECTORY)
        return [_load_argument(2), flags, _encode_bpf(_IF_EQUAL, 0, 0, 1), _NOTIFY, _ALLOW]
    if call.timeout_index is None:
        return [_NOTIFY]
    rule = []
    if call.kind is SyscallKind.FUTEX:
        rule += [_load_argument(1), _encode_bpf(_AND, FUTEX_COMMAND_MASK)]
        rule += [
            _encode_bpf(_IF_EQUAL, FUTEX_WAIT, 2),
            _encode_bpf(_IF_EQUAL, FUTEX_WAIT_BITSET, 1),
            _ALLOW,
        ]
    rule.append(_load_argument(call.timeout_index))
    if call.kind is SyscallKind.WAIT_MS:
        rule.append(_encode_bpf(_IF_AT_LEAST, 1 << 31, 2))  # negative: forever
    return [*rule, _encode_bpf(_IF_EQUAL, 0, 1), _NOTIFY, _ALLOW]


def build_seccomp_filter(architecture: Architecture, *, is_paced: bool = False) -> bytes:
    """Return the classic BPF program. It denies no call, and ignores a paced game's reads."""
    program = [
        _encode_bpf(_LOAD, 4),
        _encode_bpf(_IF_EQUAL, architecture.audit_arch, 1),
        _ALLOW,
        _encode_bpf(_LOAD, 0),
    ]
    for number, call in architecture.syscalls.items():
        if is_paced and call.kind is SyscallKind.RECEIVE:
            continue
        rule = _build_rule(call)
        program += [_encode_bpf(_IF_EQUAL, number, 0, len(rule)), *rule]
    return b"".join([*program, _ALLOW])
