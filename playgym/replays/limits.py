"""Limits on the decoded size of a recording. docs/guides/recording.md states them."""

from typing import Any, NamedTuple

import numpy as np

MAX_ROW_BYTES = 128 << 20  # one row as packed, with its arrays
MAX_STRING_BYTES = 32 << 20  # of one row; escaping them for JSON takes up to six times that
MAX_SECTION_BYTES = MAX_ROW_BYTES + (32 << 20)  # a chunk is sealed by the row that fills it
MAX_OBJECT_BYTES = 64 << 20  # Python objects of one step or event
MAX_OBSERVATION_OBJECT_BYTES = 256 << 20
MAX_FRAME_PIXELS = 8192 * 4352
MAX_FRAME_SIDE_PX = 16384

# The wall time of a step or an event takes several bytes in the file, however well the rest
# compresses. A file may hold this many steps, and as many events, plus one per byte.
BASE_ROW_COUNT = 1 << 18
# The sections whose rows are compressed further than this share one size limit per file.
MAX_COMPRESSION_RATIO = 4096
MAX_OVERCOMPRESSED_OBJECT_BYTES = 256 << 20
# A list of all events or all actions may take this, plus a multiple of the file's size.
BASE_LIST_BYTES = 256 << 20
LIST_BYTES_PER_FILE_BYTE = 1024

# Upper bound of `estimate_packed_size` per packed byte, reached by nested one-item dicts.
MAX_EXPANSION = 140
_VALUE_BYTES = 32  # a pointer and a number
_LIST_BYTES, _DICT_BYTES, _STRING_BYTES, _EXTENSION_BYTES = 32, 184, 32, 160
_SHORT_EXTENSION_LENGTH, _DTYPE_EXPANSION = 32, 64

# MessagePack formats by first byte. Numbers, with their packed size:
_NUMBER_SIZES = dict(zip(range(0xCA, 0xD4), (5, 9, 2, 3, 5, 9, 2, 3, 5, 9), strict=True))
# Formats whose first byte implies a length, with their kind and that length:
_SHORT_FORMATS = {
    **{0x80 + length: ("map", length) for length in range(16)},
    **{0x90 + length: ("array", length) for length in range(16)},
    **{0xA0 + length: ("str", length) for length in range(32)},
    **{0xD4 + power: ("ext", 1 << power) for power in range(5)},
}
# Formats with a length field, with their kind and the field's size:
_LONG_FORMATS = {
    **{0xC4 + power: ("bin", 1 << power) for power in range(3)},
    **{0xC7 + power: ("ext", 1 << power) for power in range(3)},
    **{0xD9 + power: ("str", 1 << power) for power in range(3)},
    **{0xDC: ("array", 2), 0xDD: ("array", 4), 0xDE: ("map", 2), 0xDF: ("map", 4)},
}
_LONG_STRING_LENGTH = 256


def _measure_header(kind: str, length: int) -> tuple[int, int]:
    """Return the packed bytes that follow a header, and the object bytes that it declares."""
    if kind == "map" and length:
        return 0, _DICT_BYTES + length * 2 * _VALUE_BYTES
    if kind in ("array", "map"):
        return 0, _LIST_BYTES + length * _VALUE_BYTES
    if kind == "ext":
        dtype_length = max(length - _SHORT_EXTENSION_LENGTH, 0)
        return 1 + length, _EXTENSION_BYTES + dtype_length * _DTYPE_EXPANSION
    return length, _STRING_BYTES + (4 * length if length < _LONG_STRING_LENGTH else 0)


def _measure_token(first_byte: int) -> tuple[int, int]:
    """Return the packed and object bytes that a first byte implies; zeros for a long format."""
    if first_byte in _SHORT_FORMATS:
        body_bytes, object_bytes = _measure_header(*_SHORT_FORMATS[first_byte])
        return 1 + body_bytes, object_bytes
    # A number's object is counted with its container's header.
    return 0 if first_byte in _LONG_FORMATS else _NUMBER_SIZES.get(first_byte, 1), 0


_TOKEN_SIZES = [_measure_token(first_byte) for first_byte in range(256)]


class RowLimits(NamedTuple):
    """The byte limits for one row's Python objects and for the contents of its strings."""

    object_bytes: int = MAX_OBJECT_BYTES
    string_bytes: int = MAX_STRING_BYTES


DEFAULT_ROW_LIMITS = RowLimits()
SHORT_ROW_BYTES = MAX_OBJECT_BYTES // MAX_EXPANSION  # a row up to this size is within every limit


class SizeLimitError(ValueError):
    """A value is over one of the limits. The reader and the writer each add their context."""


def check_size(size: int, limit: int, subject: str) -> None:
    """Raise `SizeLimitError` if `size` is over `limit`. Both are in bytes."""
    if size > limit:
        raise SizeLimitError(f"{subject} would take over {limit:,} bytes")


def is_frame_size_allowed(width: int, height: int) -> bool:
    """Return whether an image of this size is within the frame limits."""
    # H.264 pads each side to a multiple of 16.
    return (width + -width % 16) * (height + -height % 16) <= MAX_FRAME_PIXELS and max(
        width, height
    ) <= MAX_FRAME_SIDE_PX


def check_frame_size(width: int, height: int) -> None:
    """Raise `SizeLimitError` unless `is_frame_size_allowed`."""
    if not is_frame_size_allowed(width, height):
        raise SizeLimitError(
            f"a frame of {width}x{height} has over {MAX_FRAME_PIXELS:,} pixels, "
            f"or a side over {MAX_FRAME_SIDE_PX:,}"
        )


def estimate_packed_size(packed: bytes | memoryview, object_limit: int) -> tuple[int, int]:
    """Return the memory that well-formed MessagePack would take, without decoding it.

    The result is the bytes of the Python objects, and of the contents of long strings and bytes.
    Scanning stops as soon as the former is over `object_limit`.
    """
    object_bytes = content_bytes = offset = 0
    end, token_sizes = len(packed), _TOKEN_SIZES
    while offset < end and object_bytes <= object_limit:
        packed_size, object_size = token_sizes[packed[offset]]
        if not packed_size:
            kind, field_size = _LONG_FORMATS[packed[offset]]
            offset += 1 + field_size
            length = int.from_bytes(packed[offset - field_size : offset], "big")
            packed_size, object_size = _measure_header(kind, length)
            if kind in ("str", "bin") and length >= _LONG_STRING_LENGTH:
                content_bytes += length
                # One non-ASCII character can make CPython store four bytes for every character.
                if kind == "str" and np.frombuffer(packed, np.uint8, length, offset).max() > 0x7F:
                    object_size += 3 * length
        offset += packed_size
        object_bytes += object_size
    return object_bytes, content_bytes


def check_row_size(packed: bytes | memoryview, row_limits: RowLimits) -> tuple[int, int]:
    """Return a row's `estimate_packed_size`, or raise `SizeLimitError` if over `row_limits`."""
    object_bytes, content_bytes = estimate_packed_size(packed, row_limits.object_bytes)
    check_size(object_bytes, row_limits.object_bytes, "the Python objects of one value")
    check_size(content_bytes, row_limits.string_bytes, "the strings and bytes of one value")
    return object_bytes, content_bytes


def estimate_value_size(value: Any) -> int:
    """Return the memory that a decoded value takes, in bytes."""
    if isinstance(value, np.ndarray):
        items = value.flat if value.dtype.hasobject else ()
        return _EXTENSION_BYTES + value.nbytes + sum(map(estimate_value_size, items))
    if isinstance(value, dict):
        return _DICT_BYTES + sum(map(estimate_value_size, (*value, *value.values())))
    if isinstance(value, list | tuple | frozenset):
        return _VALUE_BYTES + _LIST_BYTES + sum(map(estimate_value_size, value))
    return _VALUE_BYTES + int(value.__sizeof__())
