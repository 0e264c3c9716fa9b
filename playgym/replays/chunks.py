"""The episode file format, in checksummed chunks (see docs/reference/recording-format.md)."""

import math
import struct
import zlib
from collections.abc import Iterator, Sequence
from enum import IntEnum
from typing import BinaryIO, NamedTuple

import numpy as np
import zstandard

from playgym.errors import RecordingError
from playgym.replays import limits

VERSION = 1
SUFFIX = ".episode"
MAX_CHUNK_ROWS = 1024
MAX_EPISODE_ROWS = 50_000_000
MAX_CHUNK_EVENTS = 1 << 19


class Section(IntEnum):
    """The sections of a chunk. Each is compressed and checksummed separately."""

    EVENTS = 0
    STEPS = 1
    OBSERVATIONS = 2
    FRAMES = 3


ROW_LIMITS = {
    Section.EVENTS: limits.DEFAULT_ROW_LIMITS,
    Section.STEPS: limits.DEFAULT_ROW_LIMITS,
    Section.OBSERVATIONS: limits.RowLimits(object_bytes=limits.MAX_OBSERVATION_OBJECT_BYTES),
    Section.FRAMES: limits.RowLimits(string_bytes=limits.MAX_SECTION_BYTES),
}
_HEADER_STRUCT = struct.Struct("<12sHHIII4I4I")
HEADER_BYTES = _HEADER_STRUCT.size + 4
# The header is a Zstandard skippable frame, which decoders ignore.
_MAGIC = struct.pack("<II4s", 0x184D2A5A, HEADER_BYTES - 8, b"PGYM")
_SEARCH_BLOCK_BYTES = 1 << 14
_MAX_STORED_BYTES = 512 << 20
_MAX_ZSTD_RATIO = 1 << 15  # Zstandard needs 4 bytes for a block of 128 kB


class Chunk(NamedTuple):
    """A chunk header.

    Attributes:
        offset: The file offset of the header.
        has_ended: Whether the episode had ended when the chunk was written.
        sequence_number: The index of the chunk in the file, from 0.
        first_row: The index of the first row. Row 0 is the reset, and row n is step n.
        row_count: The number of rows.
        sizes: The compressed size of each section, in bytes.
        checksums: The CRC-32 of each section.
        truncation_offset: The offset of the next chunk, if that is less than `end_offset`.
    """

    offset: int
    has_ended: bool
    sequence_number: int
    first_row: int
    row_count: int
    sizes: tuple[int, ...]
    checksums: tuple[int, ...]
    truncation_offset: float = math.inf

    @property
    def end_offset(self) -> int:
        """The file offset just past this chunk."""
        return self.offset + HEADER_BYTES + sum(self.sizes)

    def get_span(self, section: Section) -> range:
        """Return the byte range of `section` in the file."""
        start = self.offset + HEADER_BYTES + sum(self.sizes[:section])
        return range(start, start + self.sizes[section])

    def read_section(self, file: BinaryIO, section: Section) -> bytes | None:
        """Return the compressed bytes of `section`, or None if it is corrupt."""
        if (span := self.get_span(section)).stop > self.truncation_offset:
            return None
        file.seek(span.start)
        data = file.read(self.sizes[section])
        return data if zlib.crc32(data) == self.checksums[section] else None


def create_compressor() -> zstandard.ZstdCompressor:
    """Return a compressor whose window covers a whole chunk of images."""
    # On game images this takes a third less time than level 3, for 5 to 15% more bytes.
    parameters = zstandard.ZstdCompressionParameters(
        strategy=zstandard.STRATEGY_FAST, window_log=23, hash_log=17, min_match=6
    )
    return zstandard.ZstdCompressor(compression_params=parameters)


def compress_bounded(section: memoryview) -> bytes:
    """Compress `section` with a ratio below `MAX_COMPRESSION_RATIO`."""
    # A block is no larger than the 8 kB window, and takes at least 4 bytes.
    parameters = zstandard.ZstdCompressionParameters(window_log=13)
    return zstandard.ZstdCompressor(compression_params=parameters).compress(section)


def decompress_section(data: bytes) -> memoryview:
    """Decompress a section, after checking its declared size."""
    max_size = len(data) * _MAX_ZSTD_RATIO
    if not 0 <= (size := zstandard.frame_content_size(data)) <= max_size:
        raise ValueError(f"section size must be from 0 to {max_size:,} bytes, got {size:,}")
    limits.check_size(size, limits.MAX_SECTION_BYTES, "a section")
    contents = np.empty(size, np.uint8).data  # NumPy requests huge pages: far fewer page faults
    if zstandard.ZstdDecompressor().stream_reader(data, len(data)).readinto(contents) < size:
        raise ValueError(f"the section is shorter than its declared {size:,} bytes")
    return contents


def pack_chunk(
    sections: Sequence[bytes], *, has_ended: bool, sequence_number: int, rows: range
) -> bytes:
    """Return a serialized chunk: its header, then the compressed `sections`."""
    position = (has_ended, sequence_number, rows.start, len(rows))
    fields = _HEADER_STRUCT.pack(
        _MAGIC, VERSION, *position, *map(len, sections), *map(zlib.crc32, sections)
    )
    return b"".join([fields, struct.pack("<I", zlib.crc32(fields)), *sections])


def _read_header(file: BinaryIO, offset: int) -> Chunk | None:
    file.seek(offset)
    header = file.read(HEADER_BYTES)
    fields, checksum = header[: _HEADER_STRUCT.size], header[_HEADER_STRUCT.size :]
    if not fields.startswith(_MAGIC) or checksum != struct.pack("<I", zlib.crc32(fields)):
        return None
    _, version, has_ended, sequence_number, first_row, row_count, *sections = _HEADER_STRUCT.unpack(
        fields
    )
    if version != VERSION:
        raise RecordingError(
            f"{file.name} has format {version}, but this release reads format {VERSION}",
            hint="Upgrade playgym.",
        )
    if (
        row_count > MAX_CHUNK_ROWS
        or first_row > MAX_EPISODE_ROWS
        or max(sections[:4]) > _MAX_STORED_BYTES
    ):
        return None
    return Chunk(
        offset,
        bool(has_ended),
        sequence_number,
        first_row,
        row_count,
        tuple(sections[:4]),
        tuple(sections[4:]),
    )


def _find_next_header(file: BinaryIO, start: int, file_size: int) -> Chunk | None:
    for block_start in range(start, file_size, _SEARCH_BLOCK_BYTES):
        file.seek(block_start)
        block, index = file.read(_SEARCH_BLOCK_BYTES + len(_MAGIC) - 1), -1
        while (index := block.find(_MAGIC, index + 1)) >= 0:
            if chunk := _read_header(file, block_start + index):
                return chunk
    return None


def scan_chunks(file: BinaryIO, file_size: int) -> Iterator[Chunk]:
    """Yield every valid chunk header. In an intact file, only the headers are read."""
    chunk = _read_header(file, 0) or _find_next_header(file, 0, file_size)
    while chunk:
        yield chunk
        if chunk.end_offset == file_size:
            return
        # This chunk may be truncated, so the search starts inside it.
        chunk = _read_header(file, chunk.end_offset) or _find_next_header(
            file, chunk.offset + HEADER_BYTES, file_size
        )
