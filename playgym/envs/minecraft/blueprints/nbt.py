"""An NBT parser with size limits. nbtlib has none, and reads unbounded zeros past end of file."""

import struct
import zlib
from typing import Any

import numpy as np

from playgym.envs.minecraft.blueprints.blueprint import SPLIT_HINT, BlueprintError

MAX_BYTES = 256 << 20
MAX_VALUES = 2_500_000

_GZIP_MAGIC, _ROOT_PREFIX = b"\x1f\x8b", b"\x0a\x00"  # no root has a name of 256 bytes or more
_STRING, _LIST, _COMPOUND = 8, 9, 10
_NUMBER_STRUCTS = {kind: struct.Struct(f">{code}") for kind, code in enumerate("bhiqfd", 1)}
_ARRAY_DTYPES = {7: "i1", 11: ">i4", 12: ">i8"}
_LENGTH = struct.Struct(">I")


def _create_corruption_error() -> BlueprintError:
    return BlueprintError("the file is truncated or corrupt.", hint="Download or export it again.")


class _NbtReader:
    """Each read method takes a byte offset, and returns a value and the offset after it."""

    def __init__(self, data: bytes) -> None:
        self._data, self._remaining_values = data, MAX_VALUES

    def _consume_budget(self, count: int) -> None:
        self._remaining_values -= count
        if self._remaining_values < 0:
            raise BlueprintError(
                f"it contains over {MAX_VALUES:,} NBT values.",
                hint="Export it without entities, or in parts.",
            )

    def read_compound(self, offset: int) -> tuple[dict[str, Any], int]:
        data, tags = self._data, {}
        while tag_type := data[offset]:
            self._consume_budget(1)
            start = offset + 3 + (data[offset + 1] << 8 | data[offset + 2])
            name = data[offset + 3 : start].decode("utf-8", "replace")
            tags[name], offset = self._read_value(tag_type, start)
        return tags, offset + 1

    def _read_value(self, tag_type: int, offset: int) -> tuple[Any, int]:
        data = self._data
        if number_struct := _NUMBER_STRUCTS.get(tag_type):
            return number_struct.unpack_from(data, offset)[0], offset + number_struct.size
        if tag_type == _STRING:
            end = offset + 2 + (data[offset] << 8 | data[offset + 1])
            return data[offset + 2 : end].decode("utf-8", "replace"), end
        if tag_type == _COMPOUND:
            return self.read_compound(offset)
        if tag_type == _LIST:
            return self._read_list(
                data[offset], _LENGTH.unpack_from(data, offset + 1)[0], offset + 5
            )
        array = np.frombuffer(
            data, _ARRAY_DTYPES[tag_type], _LENGTH.unpack_from(data, offset)[0], offset + 4
        )
        self._consume_budget(4)  # an array costs the time and memory of 4 more values
        return array, offset + 4 + array.nbytes

    def _read_list(self, tag_type: int, count: int, offset: int) -> tuple[list[Any], int]:
        self._consume_budget(count)
        if number_struct := _NUMBER_STRUCTS.get(tag_type):
            numbers = struct.unpack_from(f">{count}{number_struct.format[1]}", self._data, offset)
            return list(numbers), offset + count * number_struct.size
        values = []
        for _ in range(count):
            value, offset = self._read_value(tag_type, offset)
            values.append(value)
        return values, offset


def is_nbt(data: bytes) -> bool:
    """Return whether `data` starts with the gzip magic number or an NBT root tag."""
    return data.startswith((_GZIP_MAGIC, _ROOT_PREFIX))


def read_nbt(data: bytes) -> dict[str, Any]:
    """Return the root compound of an NBT file as dicts, lists, numbers, strings and arrays."""
    if data.startswith(_GZIP_MAGIC):
        data = _decompress_gzip(data)
    if not data.startswith(_ROOT_PREFIX):
        raise BlueprintError(
            "the gzip stream contains no NBT.", hint="Pass the schematic file itself."
        )
    try:
        return _NbtReader(data).read_compound(3 + data[2])[0]
    except BlueprintError:
        raise
    except (LookupError, ValueError, struct.error, RecursionError):
        raise _create_corruption_error() from None


def _decompress_gzip(data: bytes) -> bytes:
    stream = zlib.decompressobj(zlib.MAX_WBITS | 16)
    try:
        decompressed = stream.decompress(data, MAX_BYTES + 1)
    except zlib.error:
        raise _create_corruption_error() from None
    if len(decompressed) > MAX_BYTES:
        raise BlueprintError(f"it decompresses to over {MAX_BYTES >> 20} MiB.", hint=SPLIT_HINT)
    if not stream.eof:
        raise _create_corruption_error()
    return decompressed
