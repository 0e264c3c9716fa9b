"""Save and restore the writable pages of a process, as differences from a base image."""

import os
import struct
from collections.abc import Sequence
from contextlib import suppress
from dataclasses import dataclass
from fcntl import ioctl
from mmap import PAGESIZE

import numpy as np
import zstandard
from numpy.typing import NDArray

from playgym.devices.compression import compress_snapshot
from playgym.devices.lockstep.memory import transfer_ranges
from playgym.devices.lockstep.snapshots.errors import SnapshotError
from playgym.devices.lockstep.snapshots.mappings import Mapping

PageNumbers = NDArray[np.int64]  # sorted addresses, divided by the page size
PageContents = NDArray[np.uint64]  # one row per page

_PAGE_WORDS = PAGESIZE // 8
_MAX_IMAGE_BYTES, _MAX_ADDRESS_BYTES = 2 << 30, 64 << 30
_PRESENT, _SWAPPED, _WRITE_PROTECTED = 1 << 63, 1 << 62, 1 << 57
_UFFDIO_API, _UFFDIO_REGISTER, _UFFDIO_WRITEPROTECT = 0xC018AA3F, 0xC020AA00, 0xC018AA06
_UFFD_API, _UFFD_FEATURE_WP_ASYNC, _REGISTER_MODE_WP, _PROTECT_MODE_WP = 0xAA, 1 << 15, 2, 1


@dataclass(frozen=True, slots=True)
class PageDelta:
    """The pages that differ from the base image, with their compressed contents."""

    numbers: PageNumbers
    compressed: bytes


def _find_ranges(numbers: PageNumbers) -> NDArray[np.int64]:
    """Return a row of address and size in bytes for each run of consecutive pages."""
    starts = np.flatnonzero(np.diff(numbers, prepend=-2) != 1)
    sizes = np.diff(starts, append=len(numbers)) * PAGESIZE
    return np.column_stack([numbers[starts] * PAGESIZE, sizes])


def _find_indices(
    sorted_numbers: PageNumbers, numbers: PageNumbers
) -> tuple[NDArray[np.intp], NDArray[np.bool_]]:
    """Return the index of each of `numbers` in `sorted_numbers`, and whether it is there."""
    if not len(sorted_numbers):
        return np.zeros(len(numbers), np.intp), np.zeros(len(numbers), bool)
    indices = np.searchsorted(sorted_numbers, numbers).clip(max=len(sorted_numbers) - 1)
    return indices, sorted_numbers[indices] == numbers


def _scan_pages(pid: int, mappings: Sequence[Mapping]) -> tuple[PageNumbers, NDArray[np.bool_]]:
    """Return the pages that may hold data, and whether each is unwritten since the base image."""
    if sum(mapping.end - mapping.start for mapping in mappings) > _MAX_ADDRESS_BYTES:
        raise SnapshotError(f"it has over {_MAX_ADDRESS_BYTES >> 30} GiB of writable mappings")
    spans = [(mapping.start // PAGESIZE, mapping.end // PAGESIZE) for mapping in mappings]
    with open(f"/proc/{pid}/pagemap", "rb", buffering=0) as pagemap:  # noqa: PTH123
        data = [os.pread(pagemap.fileno(), 8 * (end - start), 8 * start) for start, end in spans]
    entries = np.frombuffer(b"".join(data), np.uint64)
    lengths = np.array([end - start for start, end in spans])
    if len(entries) != lengths.sum():
        raise ProcessLookupError
    # A file-backed page has data even if it is not resident.
    is_file = np.repeat([not mapping.is_anonymous for mapping in mappings], lengths)
    indices = np.flatnonzero(is_file | (entries >= _SWAPPED))
    ends = lengths.cumsum()
    offsets = np.array([end for _, end in spans]) - ends
    clean_bits = np.uint64(_PRESENT | _WRITE_PROTECTED)
    numbers = indices + offsets[np.searchsorted(ends, indices, "right")]
    return numbers, entries[indices] & clean_bits == clean_bits


def _read_pages(pid: int, numbers: PageNumbers) -> PageContents:
    if len(numbers) * PAGESIZE > _MAX_IMAGE_BYTES:
        raise SnapshotError(f"it uses over {_MAX_IMAGE_BYTES >> 30} GiB of memory")
    contents = np.empty((len(numbers), _PAGE_WORDS), np.uint64)
    remote = _find_ranges(numbers)
    sizes = remote[:, 1]
    local = np.column_stack([contents.ctypes.data + sizes.cumsum() - sizes, sizes])
    if not transfer_ranges(pid, local, remote, write=False):
        raise SnapshotError("a page is not readable")
    return contents


class MemoryImage:
    """The pages of one process at its first snapshot. The process must be stopped for each call."""

    def __init__(self, pid: int, mappings: Sequence[Mapping]) -> None:
        self._pid = pid
        self._numbers = _scan_pages(pid, mappings)[0]
        self._contents = _read_pages(pid, self._numbers)
        self._zero_page = np.zeros(_PAGE_WORDS, np.uint64)

    def track_writes(self, userfaultfd: int, mappings: Sequence[Mapping]) -> None:
        """Make the kernel mark written pages, so that no others are copied. Needs Linux 6.7."""
        ioctl(userfaultfd, _UFFDIO_API, struct.pack("3Q", _UFFD_API, _UFFD_FEATURE_WP_ASYNC, 0))
        for mapping in mappings:
            if mapping.is_shared:
                continue  # a write by another process would not be marked
            start, end = mapping.start, mapping.end
            first, last = np.searchsorted(self._numbers, [start // PAGESIZE, end // PAGESIZE])
            with suppress(OSError):
                request = struct.pack("4Q", start, end - start, _REGISTER_MODE_WP, 0)
                ioctl(userfaultfd, _UFFDIO_REGISTER, request)
                for span in _find_ranges(self._numbers[first:last]).tolist():
                    request = struct.pack("3Q", *span, _PROTECT_MODE_WP)
                    ioctl(userfaultfd, _UFFDIO_WRITEPROTECT, request)

    def _find_changed_pages(self, mappings: Sequence[Mapping]) -> PageNumbers:
        """Return the pages of `mappings` that may differ from the base image."""
        numbers, is_clean = _scan_pages(self._pid, mappings)
        edges = np.array([mapping[:2] for mapping in mappings]).ravel() // PAGESIZE
        is_mapped = np.searchsorted(edges, self._numbers, "right") % 2 == 1
        discarded = self._numbers[is_mapped & ~_find_indices(numbers, self._numbers)[1]]
        return np.sort(np.concatenate([numbers[~is_clean], discarded]))

    def save_delta(self, mappings: Sequence[Mapping]) -> PageDelta:
        """Return the current contents of `mappings`."""
        numbers = self._find_changed_pages(mappings)
        contents = _read_pages(self._pid, numbers)
        indices, is_in_base = _find_indices(self._numbers, numbers)
        base = self._contents[indices]
        base[~is_in_base] = 0
        differs = (contents != base).any(axis=1)
        return PageDelta(numbers[differs], compress_snapshot(contents[differs].ravel().data))

    def restore_delta(self, delta: PageDelta, mappings: Sequence[Mapping]) -> None:
        """Write back the contents that `save_delta` returned for the same `mappings`."""
        numbers = np.union1d(self._find_changed_pages(mappings), delta.numbers)
        saved = np.frombuffer(zstandard.decompress(delta.compressed), np.uint64)
        sources = np.full(len(numbers), self._zero_page.ctypes.data)
        for source_numbers, contents in ((self._numbers, self._contents), (delta.numbers, saved)):
            indices, is_found = _find_indices(source_numbers, numbers)
            sources[is_found] = contents.ctypes.data + PAGESIZE * indices[is_found]
        is_start = (np.diff(numbers, prepend=-2) != 1) | (np.diff(sources, prepend=0) != PAGESIZE)
        starts = np.flatnonzero(is_start)
        sizes = np.diff(starts, append=len(numbers)) * PAGESIZE
        local = np.column_stack([sources[starts], sizes])
        remote = np.column_stack([numbers[starts] * PAGESIZE, sizes])
        if not transfer_ranges(self._pid, local, remote, write=True):
            raise SnapshotError("a page is not writable")
