"""Lossless MessagePack serialization of Python and NumPy values, without pickle."""

import gc
import struct
from ast import literal_eval
from collections.abc import Callable, Iterable, Iterator, Mapping, Set
from dataclasses import fields, is_dataclass
from enum import Enum
from functools import lru_cache
from io import BytesIO
from itertools import pairwise
from math import prod
from os import PathLike, fspath
from typing import Any

import msgpack
import numpy as np
from gymnasium.spaces import GraphInstance
from msgpack import ExtType
from numpy.lib.format import descr_to_dtype
from numpy.typing import NDArray

from playgym.replays import limits

_ARRAY_EXT, _SCALAR_EXT, _TAG_EXT = 1, 2, 3
_BIN32 = struct.Struct(">BI")
_OFFSET = struct.Struct("<I")
_MAX_REPR_LENGTH = 500
_MAX_LAYOUT_BYTES = 16 << 10
_MAX_SCALAR_BYTES = 64
_BUILTIN_TYPES: tuple[Any, ...] = (int, float, str, bytes, list)


def _encode_tagged(tag: bytes, items: Iterable[Any]) -> list[Any]:
    return [ExtType(_TAG_EXT, tag), *items]


@lru_cache(256)
def _pack_layout(dtype: np.dtype[Any], shape: tuple[int, ...]) -> bytes:
    packed = bytes(msgpack.packb([repr(dtype.descr) if dtype.names else dtype.str, shape]))
    _unpack_layout(packed)  # applies the reader's limits
    return packed


@lru_cache(256)
def _unpack_layout(packed: bytes) -> tuple[np.dtype[Any], list[int]]:
    limits.check_size(len(packed), _MAX_LAYOUT_BYTES, "an array's dtype and shape")
    description, shape = msgpack.unpackb(packed)
    is_structured = description.startswith("[")
    dtype = descr_to_dtype(literal_eval(description) if is_structured else description)
    if dtype.hasobject or min(shape, default=0) < 0:
        raise ValueError(f"invalid array layout: dtype {dtype}, shape {shape}")
    # An array with no bytes still costs time and memory per index when it is printed or copied.
    size = prod(filter(None, map(int, shape))) * max(dtype.itemsize, 1)
    limits.check_size(size, limits.MAX_ROW_BYTES, "an array")
    return dtype, shape


class SectionBuffer(BytesIO):
    """A reusable buffer that collects the array bytes of one section."""

    def __init__(self) -> None:
        super().__init__()
        self.reset()

    def reset(self) -> None:
        """Start a new section, keeping the allocated memory."""
        self.seek(_BIN32.size)

    def finish_section(self, rows: Iterable[bytes]) -> memoryview:
        """Return the whole section. Nothing can be written while the view is held."""
        arrays_end = self.tell()
        self.writelines(rows)
        end = self.tell()
        self.seek(0)
        self.write(_BIN32.pack(0xC6, arrays_end - _BIN32.size))
        self.seek(arrays_end)
        return self.getbuffer()[:end]


class RowPacker:
    """Serializes rows. The data is copied, so the caller may mutate it afterwards.

    Args:
        exact: Whether an unsupported type raises `TypeError`. Otherwise its `repr` is stored.
    """

    def __init__(self, *, exact: bool = False) -> None:
        self._exact = exact
        self._packer = msgpack.Packer(
            default=self._convert_value, strict_types=True, unicode_errors="surrogatepass"
        )

    def pack_row(self, row: Any, buffer: SectionBuffer) -> bytes:
        """Return the serialized `row`, and append its arrays to `buffer`."""
        self._buffer = buffer
        packed: bytes = self._packer.pack(row)
        return packed

    def _convert_value(self, value: Any) -> Any:
        if isinstance(value, np.ndarray):
            if value.dtype.hasobject:
                return _encode_tagged(b"objects", [list(value.shape), *value.ravel().tolist()])
            layout = _pack_layout(value.dtype, value.shape)
            offset = _OFFSET.pack(self._buffer.tell() - _BIN32.size)
            self._buffer.write(np.ascontiguousarray(value))  # type: ignore[arg-type]
            return ExtType(_ARRAY_EXT, offset + layout)
        if isinstance(value, np.number | np.bool_):
            return ExtType(_SCALAR_EXT, value.dtype.str.encode() + b" " + value.tobytes())
        if isinstance(value, tuple):
            return _encode_tagged(b"graph" if isinstance(value, GraphInstance) else b"tuple", value)
        return self._convert_other_value(value)

    def _convert_other_value(self, value: Any) -> Any:
        if type(value) is int:  # too large for 64 bits
            return _encode_tagged(b"int", [hex(value)])
        if isinstance(value, Set):
            return _encode_tagged(b"set", value)
        if isinstance(value, Mapping):
            return dict(value)
        for builtin_type in _BUILTIN_TYPES:
            if isinstance(value, builtin_type):
                return builtin_type(value.value if isinstance(value, Enum) else value)
        if not isinstance(value, type):
            if hasattr(value, "__array__"):
                return self._convert_value(np.asarray(value))
            if is_dataclass(value):
                return {field.name: getattr(value, field.name) for field in fields(value)}
        if self._exact:
            raise TypeError(f"a {type(value).__name__} is not a value of a standard space")
        return str(fspath(value) if isinstance(value, PathLike) else repr(value)[:_MAX_REPR_LENGTH])


def _build_object_array(items: list[Any]) -> NDArray[np.object_]:
    return np.fromiter(items[1:], object, len(items) - 1).reshape(items[0])


_TAG_DECODERS: dict[bytes, Any] = {
    b"tuple": tuple,
    b"set": frozenset,
    b"graph": lambda items: GraphInstance(*items),
    b"int": lambda items: int(items[0], 16),
    b"objects": _build_object_array,
}


def _decode_tagged(items: list[Any]) -> Any:
    return _TAG_DECODERS[items[0].data](items[1:]) if items and type(items[0]) is ExtType else items


class SectionRows:
    """The rows of a section, at most `max_rows`. Each access deserializes new objects.

    `row_limits` is None for a section that has already been checked.

    Attributes:
        packed_bytes: The size of the rows, without their arrays.
        array_bytes: The size of their arrays.
    """

    def __init__(
        self,
        section: bytes | memoryview,
        max_rows: int,
        row_limits: limits.RowLimits | None = limits.DEFAULT_ROW_LIMITS,
    ) -> None:
        view = memoryview(section)
        end = _BIN32.size + _BIN32.unpack_from(view)[1]
        self._arrays, self._rows = view[_BIN32.size : end], view[end:]
        unpacker = msgpack.Unpacker(max_buffer_size=len(section), read_size=1)
        unpacker.feed(self._rows)
        self.packed_bytes, self.array_bytes = len(self._rows), len(self._arrays)
        self._row_offsets, offset = [0], 0
        for _ in range(max_rows):
            if offset == self.packed_bytes:
                break
            unpacker.skip()
            self._row_offsets.append(offset := unpacker.tell())
        if offset < self.packed_bytes:
            raise ValueError(f"the section has over {max_rows} rows")
        self._size_estimates: dict[tuple[int, int], tuple[int, int]] = {}  # of long rows, by span
        if row_limits and self.packed_bytes > limits.SHORT_ROW_BYTES:
            self._size_estimates = {
                (start, stop): limits.check_row_size(self._rows[start:stop], row_limits)
                for start, stop in pairwise(self._row_offsets)
                if stop - start > limits.SHORT_ROW_BYTES
            }

    def estimate_size(self, object_limit: int) -> tuple[int, int]:
        """Return `estimate_packed_size` of all rows."""
        object_bytes = content_bytes = 0
        for span in pairwise(self._row_offsets):
            sizes = self._size_estimates.get(span) or limits.estimate_packed_size(
                self._rows[slice(*span)], object_limit - object_bytes
            )
            object_bytes, content_bytes = object_bytes + sizes[0], content_bytes + sizes[1]
            if object_bytes > object_limit:
                break
        return object_bytes, content_bytes

    def __len__(self) -> int:
        return len(self._row_offsets) - 1

    def __getitem__(self, index: int) -> Any:
        return self._create_row_reader()(index)

    def __iter__(self) -> Iterator[Any]:
        return map(self._create_row_reader(), range(len(self)))

    def _create_row_reader(self) -> Callable[[int], Any]:
        arrays, rows, offsets = self._arrays, self._rows, self._row_offsets
        remaining_bytes = len(arrays)

        def decode_extension(code: int, data: bytes) -> Any:
            nonlocal remaining_bytes
            if code == _ARRAY_EXT:
                dtype, shape = _unpack_layout(data[_OFFSET.size :])
                array: NDArray[Any] = np.ndarray(shape, dtype, arrays, *_OFFSET.unpack_from(data))
                if (remaining_bytes := remaining_bytes - array.nbytes) < 0:
                    raise ValueError("arrays overlap")
                return array.copy()
            if code == _SCALAR_EXT:
                if len(data) > _MAX_SCALAR_BYTES:
                    raise limits.SizeLimitError(f"a NumPy scalar has {len(data):,} bytes")
                name, _, raw = data.partition(b" ")
                return np.frombuffer(raw, name.decode())[0]
            return ExtType(code, data)

        def read_row(index: int) -> Any:
            row = rows[offsets[index] : offsets[index + 1]]
            # With millions of new containers, the cycle collector would take most of the time.
            if should_disable_gc := len(row) > limits.SHORT_ROW_BYTES and gc.isenabled():
                gc.disable()
            try:
                return msgpack.unpackb(
                    row,
                    ext_hook=decode_extension,
                    list_hook=_decode_tagged,
                    strict_map_key=False,
                    unicode_errors="surrogatepass",
                )
            finally:
                if should_disable_gc:
                    gc.enable()

        return read_row
