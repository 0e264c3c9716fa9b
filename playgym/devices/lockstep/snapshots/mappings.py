"""Read and restore the address space layout of a process."""

import mmap
import os
import re
from bisect import bisect_right
from collections.abc import Callable
from functools import lru_cache
from itertools import pairwise
from pathlib import Path
from typing import NamedTuple

from playgym.devices.lockstep.memory import read_memory, write_memory
from playgym.devices.lockstep.snapshots.errors import SnapshotError

SyscallRunner = Callable[..., int]

_OPEN, _CLOSE, _MMAP, _MPROTECT, _MUNMAP, _BRK = 2, 3, 9, 10, 11, 12
_MAX_RELOCATED_BYTES = 1 << 20
_MAP_FIXED, _MAP_NORESERVE = 0x10, 0x4000
_LINE_PATTERN = re.compile(rb"^(\w+)-(\w+) (\S+) (\w+) \S+ (\d+) *(.*)$", re.MULTILINE)


class Mapping(NamedTuple):
    """One line of /proc/PID/maps."""

    start: int
    end: int
    protection: int
    is_shared: bool
    offset: int
    inode: int
    name: bytes

    @property
    def is_anonymous(self) -> bool:
        """Whether it is private memory whose untouched pages are zero."""
        return not self.name or self.name.startswith((b"[heap]", b"[stack]", b"[anon:"))


class Layout:
    """The mappings of a process.

    Attributes:
        anonymous: The anonymous mappings, in address order.
        files: All others.
        writable: The mappings whose contents a snapshot stores.
    """

    def __init__(self, maps: bytes) -> None:
        mappings = [
            Mapping(
                int(start, 16),
                int(end, 16),
                (b"r" in mode) | (b"w" in mode) << 1 | (b"x" in mode) << 2,
                b"s" in mode,
                int(offset, 16),
                int(inode),
                name,
            )
            for start, end, mode, offset, inode, name in _LINE_PATTERN.findall(maps)
        ]
        self.anonymous = [mapping for mapping in mappings if mapping.is_anonymous]
        self.files = {mapping for mapping in mappings if not mapping.is_anonymous}
        self.writable = [mapping for mapping in mappings if mapping.protection & mmap.PROT_WRITE]

    def get_heap(self) -> tuple[int, int] | None:
        """Return the start and end of the `brk` heap."""
        heap = [mapping for mapping in self.anonymous if mapping.name == b"[heap]"]
        return (heap[0].start, heap[-1].end) if heap else None


_parse_layout = lru_cache(maxsize=32)(Layout)


def read_layout(pid: int) -> Layout:
    """Return the current layout. Equal layouts are usually the same object."""
    return _parse_layout(Path(f"/proc/{pid}/maps").read_bytes())


def _find_protection(mappings: list[Mapping], address: int) -> int | None:
    index = bisect_right(mappings, address, key=lambda mapping: mapping.start) - 1
    return mappings[index].protection if index >= 0 and address < mappings[index].end else None


def read_relocated_data(pid: int, layout: Layout, base: Layout) -> dict[Mapping, bytes]:
    """Return the read-only data of files mapped since `base`, which the loader may have changed."""
    return {
        mapping: read_memory(pid, mapping.start, mapping.end - mapping.start)
        for mapping in layout.files - base.files
        if mapping.protection == mmap.PROT_READ
        and mapping.end - mapping.start <= _MAX_RELOCATED_BYTES
    }


def _map_file(pid: int, mapping: Mapping, data: bytes | None, run_syscall: SyscallRunner) -> None:
    is_recreatable = data is not None or mapping.protection != mmap.PROT_READ
    if mapping.is_shared or not is_recreatable or os.stat(mapping.name).st_ino != mapping.inode:  # noqa: PTH116
        raise SnapshotError(f"it has unmapped {os.fsdecode(mapping.name)}")
    start, size, flags = mapping.start, mapping.end - mapping.start, mmap.MAP_PRIVATE | _MAP_FIXED
    writable = mmap.PROT_READ | mmap.PROT_WRITE
    run_syscall(_MMAP, start, size, writable, flags | mmap.MAP_ANONYMOUS, 2**64 - 1, 0)
    write_memory(pid, start, mapping.name)  # the new, zero-filled pages hold the path for `open`
    if (descriptor := run_syscall(_OPEN, start, os.O_RDONLY)) < 0:
        raise SnapshotError(f"it cannot open {os.fsdecode(mapping.name)}")
    address = run_syscall(_MMAP, start, size, writable, flags, descriptor, mapping.offset)
    run_syscall(_CLOSE, descriptor)
    if data:
        write_memory(pid, start, data)
    if address != start or run_syscall(_MPROTECT, start, size, mapping.protection):
        raise SnapshotError(f"it cannot map {os.fsdecode(mapping.name)}")


def restore_layout(
    pid: int,
    current: Layout,
    saved: Layout,
    relocated_data: dict[Mapping, bytes],
    run_syscall: SyscallRunner,
) -> None:
    """Change the mappings from `current` to `saved`. The stack keeps its size."""
    for mapping in current.files - saved.files:
        if mapping.is_shared and mapping.protection & mmap.PROT_WRITE:
            raise SnapshotError(f"it has mapped {os.fsdecode(mapping.name)}")
        run_syscall(_MUNMAP, mapping.start, mapping.end - mapping.start)
    old, new = (
        [mapping for mapping in layout.anonymous if mapping.name not in (b"[heap]", b"[stack]")]
        for layout in (current, saved)
    )
    calls: list[tuple[int, ...]] = []
    flags = mmap.MAP_PRIVATE | mmap.MAP_ANONYMOUS | _MAP_FIXED | _MAP_NORESERVE
    for start, end in pairwise(sorted({edge for mapping in old + new for edge in mapping[:2]})):
        protection, old_protection = _find_protection(new, start), _find_protection(old, start)
        if protection is None and old_protection is not None:
            calls.append((_MUNMAP, start, end - start))
        elif protection is not None and protection != old_protection:
            calls.append((_MMAP, start, end - start, protection, flags, 2**64 - 1, 0))
    if (heap := saved.get_heap()) != (current_heap := current.get_heap()):
        heap_end = heap[1] if heap else current_heap[0] if current_heap else 0
        if run_syscall(_BRK, heap_end) != heap_end:
            raise SnapshotError("the heap cannot be resized")
    if any(run_syscall(*call) < 0 for call in calls):
        raise SnapshotError("a mapping cannot be restored")
    for mapping in saved.files - current.files:
        _map_file(pid, mapping, relocated_data.get(mapping), run_syscall)
