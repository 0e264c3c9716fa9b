"""In-memory snapshots of Python objects, including the closures that readers keep state in."""

import io
import pickle
from collections.abc import Iterable, Sequence
from concurrent.futures import Executor
from types import CellType, FunctionType, ModuleType
from typing import Any

import numpy as np
import zstandard
from pydantic import BaseModel

from playgym.devices.compression import compress_snapshot
from playgym.vision.digits import GlyphMatcher
from playgym.vision.templates import Template

# An object, and the names of the attributes to save. None means all of them.
SavedAttributes = tuple[object, Iterable[str] | None]

_IMMUTABLE_TYPES = (type, ModuleType, BaseModel, Executor, GlyphMatcher, Template)
_OBJECT_BYTES = 1024  # an estimate for the snapshot's own objects


def _copy_function(original: Sequence[FunctionType], closure: tuple[CellType, ...]) -> FunctionType:
    (source,) = original
    function = FunctionType(source.__code__, source.__globals__, None, source.__defaults__, closure)
    function.__kwdefaults__ = source.__kwdefaults__
    return function


def _set_cell(cell: CellType, contents: tuple[object]) -> None:
    (cell.cell_contents,) = contents


class _Reference(tuple[Any, ...]):
    """A tuple that is referenced instead of copied."""

    __slots__ = ()


class _GraphPickler(pickle.Pickler):
    """Copies closures and array views, and references `shared` and immutable objects."""

    def __init__(self, file: io.BytesIO, shared: dict[int, object]) -> None:
        super().__init__(file, pickle.HIGHEST_PROTOCOL)
        self._shared = shared

    def persistent_id(self, value: object) -> int | None:
        if (
            id(value) in self._shared
            or isinstance(value, (*_IMMUTABLE_TYPES, _Reference))
            or (type(value) is FunctionType and not value.__closure__)
        ):
            self._shared[id(value)] = value
            return id(value)
        return None

    def reducer_override(self, value: object) -> Any:
        if type(value) is FunctionType:
            return _copy_function, (_Reference([value]), value.__closure__)
        if type(value) is memoryview:
            return memoryview, (value.obj,)
        if (
            type(value) is np.ndarray
            and type(base := value.base) is np.ndarray
            and base.flags.c_contiguous
            and value.flags.writeable
        ):
            offset = value.ctypes.data - base.ctypes.data  # a view stays a view
            return np.ndarray, (value.shape, value.dtype, base, offset, value.strides)
        if type(value) is CellType:
            return CellType, (), (value.cell_contents,), None, None, _set_cell
        return NotImplemented


class _GraphUnpickler(pickle.Unpickler):
    def __init__(self, file: io.BytesIO, shared: dict[int, object]) -> None:
        super().__init__(file)
        self._shared = shared

    def persistent_load(self, key: int) -> object:
        return self._shared[key]


class ObjectSnapshot:
    """Deep copies of some objects' attributes, which `restore` assigns to the same objects.

    Args:
        attributes: The objects and their attributes. These objects keep their identity.
        shared: Other objects that are referenced instead of copied.

    Raises:
        TypeError: A value cannot be copied, such as a generator.
    """

    def __init__(
        self, attributes: Sequence[SavedAttributes], shared: Iterable[object] = ()
    ) -> None:
        self._owners = [owner for owner, _ in attributes]
        self._shared = {id(value): value for value in (*self._owners, *shared)}
        values = [
            vars(owner) if names is None else {name: getattr(owner, name) for name in names}
            for owner, names in attributes
        ]
        _GraphPickler(buffer := io.BytesIO(), self._shared).dump(values)
        self._data = compress_snapshot(buffer.getbuffer())
        self.size_bytes = len(self._data) + _OBJECT_BYTES

    def restore(self) -> bool:
        """Assign new copies of the saved values, and return True."""
        file = io.BytesIO(zstandard.decompress(self._data))
        for owner, values in zip(
            self._owners, _GraphUnpickler(file, self._shared).load(), strict=True
        ):
            for name, value in values.items():
                setattr(owner, name, value)
        return True
