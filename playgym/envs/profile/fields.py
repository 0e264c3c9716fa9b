"""Field types and validators of the profile schema."""

import importlib
import runpy
from collections.abc import Callable
from pathlib import Path
from typing import Annotated, Any, cast

from pydantic import (
    AfterValidator,
    BaseModel,
    BeforeValidator,
    ConfigDict,
    FailFast,
    Field,
    ValidationInfo,
    WrapValidator,
    model_validator,
)

from playgym.devices.keys import normalize_key_name
from playgym.errors import UsageError, format_unknown_name
from playgym.vision.frame import Box

MAX_SIDE_PX = 8192
_BATCH_SIZE = 256
_SPELLINGS = {"color": "colour"}


class KeyedError(ValueError):
    """A validation error at `key`, relative to the table that raised it."""

    def __init__(self, key: str, message: str) -> None:
        super().__init__(message)
        self.key = key


def normalize_keyword(value: Any) -> Any:
    """Strip and lowercase a keyword, and map "color" to "colour". Other types pass through."""
    if not isinstance(value, str):
        return value
    return _SPELLINGS.get(lowered := value.strip().lower(), lowered)


def _validate_in_batches(table: Any, handler: Callable[[Any], Any]) -> Any:
    """Stop at the first invalid batch, because formatting thousands of errors takes minutes."""
    if not isinstance(table, dict) or len(table) <= _BATCH_SIZE:
        return handler(table)
    entries = list(table.items())
    batches = (dict(entries[i : i + _BATCH_SIZE]) for i in range(0, len(entries), _BATCH_SIZE))
    return {key: value for batch in batches for key, value in handler(batch).items()}


IN_BATCHES = WrapValidator(_validate_in_batches)


class Table(BaseModel):
    """A TOML table with fixed keys."""

    model_config = ConfigDict(frozen=True, allow_inf_nan=False, defer_build=True)

    @model_validator(mode="before")
    @classmethod
    def _normalize_keys(cls, data: Any) -> Any:
        if not isinstance(data, dict):
            return data
        table = {}
        for raw_keyword, value in data.items():
            key = normalize_keyword(raw_keyword)
            if key not in cls.model_fields:
                raise KeyedError(
                    raw_keyword, format_unknown_name("key", raw_keyword, cls.model_fields)
                )
            if key in table:
                raise KeyedError(raw_keyword, f"{key!r} is given twice; remove one")
            table[key] = value
        return table


def create_choice_validator(*choices: str) -> BeforeValidator:
    """Return a validator that normalizes a keyword and requires it to be in `choices`."""

    def validate_choice(raw_keyword: Any) -> Any:
        if normalize_keyword(raw_keyword) not in choices:
            raise ValueError(format_unknown_name("value", raw_keyword, choices))
        return normalize_keyword(raw_keyword)

    return BeforeValidator(validate_choice)


def to_list(value: Any) -> Any:
    """Wrap `value` in a list unless it is a list or tuple."""
    return value if isinstance(value, list | tuple) else [value]


def _to_key_list(value: Any) -> Any:
    return [str(key) if type(key) is int else key for key in to_list(value)]


def resolve_profile_path(name: Any, info: ValidationInfo) -> Path:
    """Resolve `name` relative to the profile's directory."""
    if not isinstance(name, str):
        raise ValueError(f"expected a file name in quotes, got {name!r}")
    return Path(cast(dict[str, Path], info.context)["path"].parent, name.replace("\\", "/"))


def import_callable(reference: str, directory: Path) -> Any:
    """Import "file.py:name" (relative to `directory`) or "module:name"."""
    source, _, name = reference.rpartition(":")
    if not source:
        raise UsageError(f"expected 'file.py:name' or 'module:name', got {reference!r}")
    try:
        if source.endswith(".py"):
            names = runpy.run_path(str(directory / source))
        else:
            names = vars(importlib.import_module(source))
    except Exception as error:  # the user's code can raise anything
        raise UsageError(f"cannot load {source}: {error!r}") from error
    if not callable(names.get(name)):
        raise UsageError(
            format_unknown_name("function", name, (n for n in names if callable(names[n])))
        )
    return names[name]


def _resolve_function(value: Any, info: ValidationInfo) -> Any:
    return (
        import_callable(value, resolve_profile_path(".", info)) if isinstance(value, str) else value
    )


def _check_box(box: tuple[float, float, float, float]) -> tuple[float, float, float, float]:
    if not (0 <= box[0] < box[2] and 0 <= box[1] < box[3]):
        raise ValueError(f"a box is [left, top, right, bottom], got {list(box)}")
    return box


def to_pixel_box(
    box: tuple[float, ...], screen_size: tuple[int, int], frame_size: tuple[int, int]
) -> Box:
    """Scale `box` from the profile's `screen_size` to pixels of `frame_size`.

    If no coordinate exceeds 1, the box is in fractions of the screen; otherwise in pixels. Edges
    round outward.
    """
    extent = (1, 1) if max(box) <= 1 else screen_size
    if box[2] > extent[0] or box[3] > extent[1]:
        raise KeyedError(
            "box", f"{list(box)} reaches outside the {screen_size[0]}x{screen_size[1]} screen"
        )
    x0, y0, x1, y1 = Box.from_float_edges(
        edge * frame_size[i % 2] / extent[i % 2] for i, edge in enumerate(box)
    )
    left, top = min(x0, frame_size[0] - 1), min(y0, frame_size[1] - 1)
    return Box(left, top, max(x1, left + 1), max(y1, top + 1))


SideLength = Annotated[int, Field(ge=1, le=MAX_SIDE_PX)]
Size = tuple[SideLength, SideLength]
Seconds = Annotated[float, Field(ge=0, le=86_400)]
ColourChannel = Annotated[int, Field(ge=0, le=255)]
UnitInterval = Annotated[float, Field(ge=0, le=1)]
Region = Annotated[tuple[float, float, float, float], AfterValidator(_check_box)]
Keys = Annotated[
    tuple[Annotated[str, AfterValidator(normalize_key_name)], ...],
    FailFast(),
    BeforeValidator(_to_key_list),
]
Function = Annotated[Callable[..., Any], BeforeValidator(_resolve_function)]
