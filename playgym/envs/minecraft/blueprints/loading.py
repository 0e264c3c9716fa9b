"""Detection and loading of blueprint sources."""

import json
import re
from collections.abc import Mapping, Sequence
from os import PathLike
from pathlib import Path
from typing import Annotated, Any, NamedTuple

from pydantic import Field, TypeAdapter, ValidationError

from playgym.envs.minecraft.blueprints.blueprint import (
    SPLIT_HINT,
    Blueprint,
    BlueprintError,
    create_blueprint,
)
from playgym.envs.minecraft.blueprints.nbt import MAX_BYTES, MAX_VALUES, is_nbt, read_nbt
from playgym.envs.minecraft.blueprints.schematics import parse_schematic
from playgym.envs.minecraft.blueprints.shapes import make_shape

BlueprintSource = Blueprint | str | PathLike[str] | Sequence[Any] | Mapping[str, Any]
_Coordinate = Annotated[int, Field(ge=-30_000_000, le=30_000_000)]  # the world's border
_SHAPE_PATTERN = re.compile(
    r"([a-z][a-z_ -]*?)[ :,]+(-?\d{1,9}(?: ?[x*\u00d7] ?-?\d{1,9})*)[ :,]+(\S.*)", re.IGNORECASE
)


class _Cell(NamedTuple):
    x: _Coordinate
    y: _Coordinate
    z: _Coordinate
    block: str


class _Shape(NamedTuple):
    shape: str
    size: list[int]
    block: str


def load_blueprint(source: BlueprintSource) -> Blueprint:
    """Return the blueprint that `source` describes.

    Args:
        source: The path of a `.schem`, `.schematic`, `.litematic`, `.nbt` or `.json` file; a list
            of `{"x", "y", "z", "block"}` or `[x, y, z, block]`; a shape, as
            `"hollow_box 5x4x5 stone"` or `{"shape", "size", "block"}`; or any of these as JSON.

    Raises:
        BlueprintError: `source` is corrupt, too large or in an unknown format.
    """
    if isinstance(source, Blueprint):
        return source
    name = "The blueprint"
    try:
        if not isinstance(source, str | PathLike):
            return _parse_data(source)
        text = str(source).strip()
        if not _is_file(text):
            if text.startswith(("[", "{")):
                return _parse_json(text.encode(errors="replace"))
            if match := _SHAPE_PATTERN.fullmatch(text[:2000]):
                return _parse_data(
                    {"shape": match[1], "size": re.findall(r"-?\d+", match[2]), "block": match[3]}
                )
        name = repr(text[:300])
        data = _read_file(text)
        return parse_schematic(read_nbt(data)) if is_nbt(data) else _parse_json(data)
    except BlueprintError as error:
        raise BlueprintError(f"{name} cannot be loaded: {error.message}", hint=error.hint) from None


def _is_file(text: str) -> bool:
    try:
        return Path(text).expanduser().is_file()
    except (OSError, RuntimeError, ValueError):  # name too long, or `~user` with an unknown user
        return False


def _read_file(path: str) -> bytes:
    if not _is_file(path):
        raise BlueprintError(
            "no such file.",
            hint="Pass a schematic's path, a block list, or a shape such as "
            "'hollow_box 5x4x5 stone'.",
        )
    file = Path(path).expanduser()
    if file.stat().st_size > MAX_BYTES:
        raise BlueprintError(f"the file is over {MAX_BYTES >> 20} MiB.", hint=SPLIT_HINT)
    try:
        return file.read_bytes()
    except OSError as error:
        raise BlueprintError(f"{error.strerror}.", hint="Check the file's permissions.") from None


def _parse_json(text: bytes) -> Blueprint:
    if sum(map(text.count, b",[{")) > MAX_VALUES:
        raise BlueprintError(f"it contains over {MAX_VALUES:,} JSON values.", hint=SPLIT_HINT)
    try:
        data = json.loads(text)
    except (ValueError, RecursionError) as error:
        raise BlueprintError(
            f"it is neither a Java Edition schematic nor JSON ({error}).",
            hint="Pass a .schem, .schematic, .litematic or .nbt file, or a JSON block list.",
        ) from None
    return _parse_data(data)


def _parse_data(data: object) -> Blueprint:
    try:
        if isinstance(data, Mapping):
            shape, size, block = TypeAdapter(_Shape).validate_python(dict(data))
            return make_shape(re.sub("[ -]", "_", shape.strip().lower()), size, block)
        cells = TypeAdapter(
            Annotated[list[_Cell], Field(min_length=1, fail_fast=True)]
        ).validate_python(data)
    except ValidationError as error:
        detail = error.errors()[0]
        raise BlueprintError(
            f"{detail['msg'].lower()}, at {list(detail['loc'])}.",
            hint='Pass a list of {"x", "y", "z", "block"}, or {"shape", "size", "block"}.',
        ) from None
    return create_blueprint([cell[:3] for cell in cells], [cell.block for cell in cells])
