"""Random access to the rows of an episode file, and detection of corrupt regions."""

import os
import struct
import threading
from bisect import bisect_right
from collections import deque
from collections.abc import Iterator
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager, suppress
from dataclasses import dataclass
from functools import cached_property
from pathlib import Path
from typing import Any, BinaryIO

from msgpack import UnpackException
from zstandard import ZstdError, frame_content_size

from playgym.errors import PlaygymError, RecordingError
from playgym.replays import limits
from playgym.replays.chunks import (
    HEADER_BYTES,
    MAX_CHUNK_EVENTS,
    ROW_LIMITS,
    Chunk,
    Section,
    decompress_section,
    scan_chunks,
)
from playgym.replays.serialization import SectionRows

# The errors that malformed data with a valid checksum can raise.
_PARSE_ERRORS = (
    *(ValueError, TypeError, LookupError, ArithmeticError, AttributeError, AssertionError),
    *(SyntaxError, RecursionError, MemoryError, struct.error, UnpackException, ZstdError),
)
_READ_AHEAD_CHUNKS = 2
_MAX_READ_AHEAD_BYTES = 32 << 20  # of one section
_FRAME_HEADER_BYTES = 18
_ACCOUNTING_LOCK = threading.Lock()  # not per file, so that an `Episode` can be pickled
CORRUPT_ROW = object()


class OversizedRecordingError(RecordingError):
    """A recording would decode to more than a limit of `playgym.replays.limits`."""


@contextmanager
def convert_parse_errors(path: Path) -> Iterator[None]:
    """Convert errors caused by the values in `path` to `RecordingError`."""
    try:
        yield
    except PlaygymError:
        raise
    except limits.SizeLimitError as error:
        message = f"{path} exceeds a size limit: {error}"
        raise OversizedRecordingError(message, hint="Check the file's origin.") from error
    except _PARSE_ERRORS as error:
        message = f"{path} contains a malformed value ({error!r:.80})"
        raise RecordingError(message, hint="Check the file's origin.") from error


@dataclass(frozen=True, slots=True)
class CorruptRegion:
    """An unreadable region of an episode file.

    Attributes:
        section_name: "events", "steps", "observations", "frames", or "chunks" for all sections.
        rows: The indices of the affected observations.
        span: The byte range in the file.
    """

    section_name: str
    rows: range
    span: range

    def __str__(self) -> str:
        steps = f" of steps {self.rows[0]} to {self.rows[-1]}" if self.rows else ""
        return f"damaged {self.section_name}{steps} (bytes {self.span.start} to {self.span.stop})"


class EpisodeFile:
    """A chunk index of a file, built once. It caches one chunk per section.

    Attributes:
        chunks: The chunks with a valid header.
        row_count: The number of observations, including corrupt ones.
        has_ended: Whether the recorder closed the episode.
        max_list_bytes: The memory limit for a list of all events or actions.
    """

    def __init__(self, path: Path) -> None:
        self.path = path
        self.chunks: list[Chunk] = []
        self.row_count = 0
        self._gaps: list[CorruptRegion] = []
        self._cache: dict[Section, tuple[range, SectionRows]] = {}
        end_offset, next_sequence_number, is_truncated = 0, 0, False
        with self._open_file() as file:
            size = os.fstat(file.fileno()).st_size
            for chunk in scan_chunks(file, size):
                if chunk.sequence_number < next_sequence_number or chunk.first_row < self.row_count:
                    continue  # out of order: reported as part of a gap
                if is_truncated := chunk.end_offset > size:  # partial write by a killed recorder
                    continue
                if chunk.offset < end_offset:
                    self.chunks[-1] = self.chunks[-1]._replace(truncation_offset=chunk.offset)
                if (
                    chunk.offset > end_offset
                    or chunk.sequence_number > next_sequence_number
                    or chunk.first_row > self.row_count
                ):
                    span = range(min(end_offset, chunk.offset), chunk.offset)
                    self._gaps.append(
                        CorruptRegion("chunks", range(self.row_count, chunk.first_row), span)
                    )
                self.chunks.append(chunk)
                end_offset, next_sequence_number, self.row_count = (
                    chunk.end_offset,
                    chunk.sequence_number + 1,
                    chunk.first_row + chunk.row_count,
                )
        if size - end_offset >= HEADER_BYTES and not is_truncated:
            self._gaps.append(
                CorruptRegion(
                    "chunks", range(self.row_count, self.row_count), range(end_offset, size)
                )
            )
        self.has_ended = end_offset == size and bool(self.chunks) and self.chunks[-1].has_ended
        self.max_list_bytes = limits.BASE_LIST_BYTES + limits.LIST_BYTES_PER_FILE_BYTE * size
        self._file_size = size
        self._check_row_count(sum(chunk.row_count for chunk in self.chunks), "steps")
        # Cached by (sequence number, section), because scanning long rows is slow.
        self._checked_sections: set[tuple[int, Section]] = set()
        self._overcompressed: set[tuple[int, Section]] = set()
        self._overcompressed_bytes = 0
        self._size_errors: dict[tuple[int, Section], OversizedRecordingError] = {}

    def _check_row_count(self, row_count: int, name: str) -> None:
        if row_count > (limit := limits.BASE_ROW_COUNT + self._file_size):
            with convert_parse_errors(self.path):
                raise limits.SizeLimitError(
                    f"{self._file_size:,} bytes contain over {limit:,} {name}"
                )

    @contextmanager
    def _open_file(self) -> Iterator[BinaryIO]:
        try:
            with self.path.open("rb", buffering=0) as file:
                yield file
        except OSError as error:
            raise RecordingError(f"Cannot read {self.path}: {error.strerror}") from None

    @staticmethod
    def _create_corrupt_region(chunk: Chunk, section: Section) -> CorruptRegion:
        rows = range(chunk.first_row, chunk.first_row + chunk.row_count)
        return CorruptRegion(section.name.lower(), rows, chunk.get_span(section))

    @cached_property
    def corrupt_regions(self) -> list[CorruptRegion]:
        """All corrupt regions, from verifying every checksum."""
        with self._open_file() as file:
            corrupt_sections = [
                self._create_corrupt_region(chunk, section)
                for chunk in self.chunks
                for section in Section
                if chunk.sizes[section] and chunk.read_section(file, section) is None
            ]
        return sorted([*self._gaps, *corrupt_sections], key=lambda region: region.span.start)

    def _create_corruption_error(self, region: CorruptRegion) -> RecordingError:
        return RecordingError(
            f"{self.path}: {region}", hint="The other rows are readable; see episode.damage."
        )

    def read_section(self, chunk: Chunk, section: Section) -> SectionRows | None:
        """Return the rows of `section` in `chunk`, or None if it is corrupt."""
        key = chunk.sequence_number, section
        if cached_error := self._size_errors.get(key):
            raise OversizedRecordingError(cached_error.message, hint=cached_error.hint)
        with self._open_file() as file:
            data = chunk.read_section(file, section)
        if data is None:
            return None
        is_events = section == Section.EVENTS
        try:
            with convert_parse_errors(self.path):
                max_rows = MAX_CHUNK_EVENTS if is_events else chunk.row_count
                row_limits = None if key in self._checked_sections else ROW_LIMITS[section]
                rows = SectionRows(decompress_section(data), max_rows, row_limits)
                if not is_events and len(rows) < chunk.row_count:
                    raise ValueError(f"expected {chunk.row_count} rows, got {len(rows)}")
                if rows.packed_bytes > len(data) * limits.MAX_COMPRESSION_RATIO:
                    self._count_overcompressed(rows, key)
        except OversizedRecordingError as error:
            self._size_errors[key] = OversizedRecordingError(error.message, hint=error.hint)
            raise
        self._checked_sections.add(key)
        return rows

    def _count_overcompressed(self, rows: SectionRows, key: tuple[int, Section]) -> None:
        limit = limits.MAX_OVERCOMPRESSED_OBJECT_BYTES
        with _ACCOUNTING_LOCK:
            if key not in self._overcompressed:
                self._overcompressed.add(key)
                remaining_bytes = limit - self._overcompressed_bytes
                self._overcompressed_bytes += rows.estimate_size(remaining_bytes)[0]
            limits.check_size(self._overcompressed_bytes, limit, "its most compressed sections")

    def check_section(self, section: Section) -> int:
        """Apply the size limits to a section of every chunk, without decoding its rows.

        Return an upper bound of the memory that all those rows would take.
        """
        return sum(
            rows.packed_bytes * limits.MAX_EXPANSION + rows.array_bytes
            for _, rows in self._iter_sections(section)
            if rows
        )

    def check_list_size(self, section: Section) -> None:
        """Raise if a list of all the rows of a section would be over `max_list_bytes`."""
        if self.check_section(section) <= self.max_list_bytes:
            return
        size, subject = 0, f"a list of all {section.name.lower()}"
        with convert_parse_errors(self.path):
            for _, rows in self._iter_sections(section):
                if rows:
                    size += rows.array_bytes + sum(rows.estimate_size(self.max_list_bytes - size))
                    limits.check_size(size, self.max_list_bytes, subject)

    def read_row(self, section: Section, index: int) -> Any:
        """Return row `index` of `section`, counted from the start of the episode."""
        cached = self._cache.get(section)
        if cached is None or index not in cached[0]:
            position = bisect_right(
                self.chunks, index, key=lambda chunk: chunk.first_row + chunk.row_count
            )
            if (chunk := self.chunks[position]).first_row > index:
                position = bisect_right(self._gaps, index, key=lambda gap: gap.rows.stop)
                raise self._create_corruption_error(self._gaps[position])
            if (rows := self.read_section(chunk, section)) is None:
                raise self._create_corruption_error(self._create_corrupt_region(chunk, section))
            cached = self._cache[section] = (
                range(chunk.first_row, chunk.first_row + chunk.row_count),
                rows,
            )
        with convert_parse_errors(self.path):
            return cached[1][index - cached[0].start]

    def _iter_sections(self, section: Section) -> Iterator[tuple[Chunk, SectionRows | None]]:
        is_events = section == Section.EVENTS
        chunks = [
            chunk
            for chunk in self.chunks
            if (chunk.sizes[section] if is_events else chunk.row_count)
        ]
        if section != Section.OBSERVATIONS or len(chunks) < 2:
            row_count = 0
            for chunk in chunks:
                rows = self.read_section(chunk, section)
                self._check_row_count(
                    row_count := row_count + len(rows or ()), section.name.lower()
                )
                yield chunk, rows
            return
        # Decompression dominates the cost, so worker threads prefetch the next chunks.
        with ThreadPoolExecutor(_READ_AHEAD_CHUNKS) as pool:
            futures = deque(
                pool.submit(self._prefetch_observations, c) for c in chunks[:_READ_AHEAD_CHUNKS]
            )
            for index, chunk in enumerate(chunks, _READ_AHEAD_CHUNKS):
                if index < len(chunks):
                    futures.append(pool.submit(self._prefetch_observations, chunks[index]))
                yield chunk, futures.popleft().result() or self.read_section(chunk, section)

    def _prefetch_observations(self, chunk: Chunk) -> SectionRows | None:
        """Return a chunk's observations, or None if they are corrupt or too large to prefetch."""
        with self._open_file() as file:
            file.seek(chunk.get_span(Section.OBSERVATIONS).start)
            header = file.read(_FRAME_HEADER_BYTES)
        with suppress(ZstdError):
            if frame_content_size(header) <= _MAX_READ_AHEAD_BYTES:
                return self.read_section(chunk, Section.OBSERVATIONS)
        return None

    def iter_rows(self, section: Section) -> Iterator[tuple[int, Any]]:
        """Yield `(index, row)` for every chunk in `chunks`. A corrupt row is `CORRUPT_ROW`."""
        is_checked = False
        for chunk, rows in self._iter_sections(section):
            # After an overcompressed section, check the others before spending time on decoding.
            if not is_checked and (
                (chunk.sequence_number, section) in self._overcompressed
                or (section == Section.EVENTS and len(rows or ()) > chunk.sizes[section])
            ):
                self.check_section(section)
                is_checked = True
            with convert_parse_errors(self.path):
                yield from enumerate(
                    [CORRUPT_ROW] * chunk.row_count if rows is None else rows, chunk.first_row
                )
