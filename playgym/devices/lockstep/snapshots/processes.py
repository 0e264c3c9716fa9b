"""Save and restore the registers, memory and descriptors of stopped processes, on x86-64."""

import errno
import mmap
import os
import platform
import zlib
from collections.abc import Iterator, Mapping
from contextlib import ExitStack, contextmanager, suppress
from dataclasses import dataclass
from functools import partial
from pathlib import Path

from playgym.devices.lockstep.memory import read_memory
from playgym.devices.lockstep.ptrace import Tracee
from playgym.devices.lockstep.snapshots import descriptors, mappings
from playgym.devices.lockstep.snapshots.errors import SnapshotError
from playgym.devices.lockstep.snapshots.pages import MemoryImage, PageDelta
from playgym.devices.lockstep.syscalls import find_syscall_instruction

_RAX, _ORIG_RAX, _RIP = 10, 15, 16  # indices into `user_regs_struct`
_CLOSE, _POLL, _RESTART_SYSCALL, _USERFAULTFD = 3, 7, 219, 323
_EPOLL_WAITS = (232, 281, 441)
_RESTART_RESULTS = {2**64 - code for code in (512, 513, 514, 516)}  # ERESTARTSYS and its variants
_NO_SYSCALL = 2**64 - 1
_UFFD_USER_MODE_ONLY = 1


@dataclass(frozen=True, slots=True)
class ProcessState:
    """One process at one snapshot.

    Attributes:
        registers: The general and the extended registers of each thread.
        layout: Its mappings.
        relocated_data: The read-only data of the files that it mapped after its first snapshot.
        stored_mappings: The mappings that `pages` covers.
        code_checksums: The checksum of each read-only anonymous mapping, such as JIT output.
        pages: The contents of `stored_mappings`.
        descriptor_state: Its descriptors, or None for the X server.
        links: The targets of its descriptors.
    """

    registers: dict[int, tuple[list[int], bytes]]
    layout: mappings.Layout
    relocated_data: dict[mappings.Mapping, bytes]
    stored_mappings: list[mappings.Mapping]
    code_checksums: dict[tuple[int, int], int]
    pages: PageDelta
    descriptor_state: descriptors.DescriptorState | None
    links: dict[int, str]


StoppedThreads = dict[int, list[Tracee]]  # by process id


@contextmanager
def stop_threads(pid_by_thread: Mapping[int, int]) -> Iterator[StoppedThreads]:
    """Stop every live thread for the duration of the block."""
    if platform.machine() != "x86_64":
        raise SnapshotError("snapshots need x86-64")
    with ExitStack() as stack:
        stopped: StoppedThreads = {}
        for thread, pid in pid_by_thread.items():
            try:
                tracee = stack.enter_context(Tracee(thread))
                tracee.interrupt()
            except ProcessLookupError:  # it has exited
                continue
            stopped.setdefault(pid, []).append(tracee)
        yield stopped


def _rewind_syscall(tracee: Tracee, timed_syscall: int | None, is_suspended: bool) -> list[int]:
    """Make an interrupted system call start again, without the kernel's restart state."""
    registers = tracee.get_registers()
    number, result = registers[_ORIG_RAX], registers[_RAX]
    is_interrupted_epoll = number in _EPOLL_WAITS and result == 2**64 - errno.EINTR
    if (number != _NO_SYSCALL and result in _RESTART_RESULTS) or (
        is_interrupted_epoll and not is_suspended
    ):
        # Only `poll` continues as `restart_syscall` without having a timeout.
        registers[_RAX] = (timed_syscall or _POLL) if number == _RESTART_SYSCALL else number
        registers[_RIP] -= 2
    registers[_ORIG_RAX] = _NO_SYSCALL
    tracee.set_registers(registers)
    return registers


def _compute_code_checksums(pid: int, layout: mappings.Layout) -> dict[tuple[int, int], int]:
    return {
        (start, end): zlib.crc32(read_memory(pid, start, end - start))
        for start, end, protection, *_ in layout.anonymous
        if protection & mmap.PROT_READ and not protection & mmap.PROT_WRITE
    }


def _run_syscall(tracee: Tracee, *arguments: int) -> int:
    return tracee.run_syscall(find_syscall_instruction(tracee.thread), *arguments)


class ProcessSnapshotter:
    """Takes and restores the snapshots of one launch's processes.

    Args:
        private_directory: The only directory whose files a process may map shared and writable.
    """

    def __init__(self, private_directory: Path) -> None:
        self._private_prefix = os.fsencode(private_directory.resolve()) + b"/"
        self._images: dict[int, MemoryImage] = {}
        self._base_layouts: dict[int, mappings.Layout] = {}
        self._userfaultfds: list[int] = []

    def _select_mappings(
        self, layout: mappings.Layout, seen: set[tuple[int, int, int, bytes]]
    ) -> list[mappings.Mapping]:
        """Return the writable mappings, except shared ones that are already in `seen`."""
        selected = []
        for mapping in layout.writable:
            if mapping.is_shared:
                name = mapping.name
                if not (name.endswith(b"(deleted)") or name.startswith(self._private_prefix)):
                    raise SnapshotError(f"it writes to {os.fsdecode(name)} through a mapping")
                if (
                    key := (mapping.end - mapping.start, mapping.offset, mapping.inode, name)
                ) in seen:
                    continue
                seen.add(key)
            selected.append(mapping)
        return selected

    def _create_image(self, pid: int, tracee: Tracee, stored: list[mappings.Mapping]) -> None:
        image = self._images[pid] = MemoryImage(pid, stored)
        if (number := _run_syscall(tracee, _USERFAULTFD, _UFFD_USER_MODE_ONLY)) < 0:
            return  # then every resident page is compared
        try:
            with descriptors.borrow_descriptor(pid, number) as descriptor, suppress(OSError):
                self._userfaultfds.append(os.dup(descriptor))
                image.track_writes(descriptor, stored)
        finally:
            _run_syscall(tracee, _CLOSE, number)

    def save_processes(
        self,
        stopped: StoppedThreads,
        server_pids: set[int],
        timed_syscalls: Mapping[int, int],
        suspended_pids: set[int],
    ) -> dict[int, ProcessState]:
        """Return the state of each stopped process.

        Args:
            stopped: The result of `stop_threads`.
            server_pids: The X server's processes. Their sockets are left alone.
            timed_syscalls: The number of the timed wait that each thread is in, if any.
            suspended_pids: The processes that the scheduler has stopped with a signal.
        """
        registers = {
            pid: {
                tracee.thread: (
                    _rewind_syscall(
                        tracee, timed_syscalls.get(tracee.thread), pid in suspended_pids
                    ),
                    tracee.get_extended_registers(),
                )
                for tracee in tracees
            }
            for pid, tracees in stopped.items()
        }
        links_by_pid = {pid: descriptors.read_links(pid) for pid in stopped}
        states: dict[int, ProcessState] = {}
        seen: set[tuple[int, int, int, bytes]] = set()
        for pid, tracees in stopped.items():
            descriptor_state = (
                None if pid in server_pids else descriptors.save_descriptors(pid, links_by_pid)
            )
            if pid not in self._images:
                self._base_layouts[pid] = mappings.read_layout(pid)
                stored = self._select_mappings(self._base_layouts[pid], set(seen))
                self._create_image(pid, tracees[0], stored)
            layout = mappings.read_layout(pid)
            stored = self._select_mappings(layout, seen)
            states[pid] = ProcessState(
                registers[pid],
                layout,
                mappings.read_relocated_data(pid, layout, self._base_layouts[pid]),
                stored,
                _compute_code_checksums(pid, layout),
                self._images[pid].save_delta(stored),
                descriptor_state,
                links_by_pid[pid],
            )
        return states

    def restore_processes(self, stopped: StoppedThreads, states: dict[int, ProcessState]) -> None:
        """Restore `states`. After a `SnapshotError`, the processes must not run again."""
        threads = {pid: {tracee.thread for tracee in tracees} for pid, tracees in stopped.items()}
        if threads != {pid: state.registers.keys() for pid, state in states.items()}:
            raise SnapshotError("a thread or process has started or exited")
        links_by_pid = {pid: descriptors.read_links(pid) for pid in stopped}
        for pid, state in states.items():
            if links_by_pid[pid] != state.links:
                raise SnapshotError("a descriptor was opened or closed")
            if (layout := mappings.read_layout(pid)) is not state.layout:
                run_syscall = partial(_run_syscall, stopped[pid][0])
                mappings.restore_layout(
                    pid, layout, state.layout, state.relocated_data, run_syscall
                )
            if _compute_code_checksums(pid, state.layout) != state.code_checksums:
                raise SnapshotError("generated code has changed")
            self._images[pid].restore_delta(state.pages, state.stored_mappings)
            if state.descriptor_state:
                descriptors.restore_descriptors(pid, state.descriptor_state, links_by_pid)
            for tracee in stopped[pid]:
                general, extended = state.registers[tracee.thread]
                tracee.set_registers(general)
                tracee.set_extended_registers(extended)

    def close(self) -> None:
        """Release the base images."""
        self._images.clear()
        while self._userfaultfds:
            os.close(self._userfaultfds.pop())
