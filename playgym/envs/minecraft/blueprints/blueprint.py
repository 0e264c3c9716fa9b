"""The `Blueprint` type and its size limits."""

import math
import re
from collections import Counter
from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np
from numpy.typing import NDArray

from playgym.envs.minecraft.names import AIR
from playgym.errors import UsageError

MAX_CELLS = 64_000_000
MAX_STATES = 65_536
CHUNK_SIZE = 1 << 15  # cells per batch, where NumPy widens each index to 8 bytes

REEXPORT_HINT = "Export the file again."
SPLIT_HINT = "Split it into smaller blueprints."

Indices = NDArray[np.unsignedinteger[Any]]

_AIR_BLOCKS = {AIR, "minecraft:cave_air", "minecraft:void_air", "minecraft:structure_void"}
_STATE_PATTERN = re.compile(r"([\w.-]+:)?[\w./-]+(\[[\w=,.:+-]*\])?", re.ASCII)


class BlueprintError(UsageError):
    """A blueprint source is corrupt, too large, or in an unknown format."""

    code = "bad_blueprint"


@dataclass(frozen=True, slots=True, eq=False)
class Blueprint:
    """A 3-D grid of block states.

    Attributes:
        palette: Block states, such as `minecraft:oak_stairs[facing=east]`. Every kind of empty
            cell is normalized to `minecraft:air`, which may have any index, or several.
        blocks: Palette indices, indexed by x, y and z.
        offset_xyz: The position of `blocks[0, 0, 0]` relative to the build origin. Nonzero only
            for a block list whose minimum corner is not (0, 0, 0).
    """

    palette: tuple[str, ...]
    blocks: Indices
    offset_xyz: tuple[int, ...] = (0, 0, 0)

    def __post_init__(self) -> None:
        if (max_index := int(self.blocks.max())) >= len(self.palette):
            raise BlueprintError(
                f"palette index {max_index} is out of range for {len(self.palette)} entries.",
                hint=REEXPORT_HINT,
            )

    @property
    def size_xyz(self) -> tuple[int, ...]:
        """Width, height and length."""
        return self.blocks.shape

    def census(self) -> dict[str, int]:
        """Return the cell count by block name, ignoring block states and air."""
        flat, counts = self.blocks.ravel("K"), np.zeros(len(self.palette), np.intp)
        for start in range(0, flat.size, CHUNK_SIZE):
            counts += np.bincount(flat[start : start + CHUNK_SIZE], minlength=counts.size)
        names: Counter[str] = Counter()
        for state, count in zip(self.palette, counts, strict=True):
            if count and state != AIR:
                names[state.partition("[")[0]] += int(count)
        return dict(sorted(names.items()))


def validate_volume(size: Sequence[int]) -> int:
    """Return the volume of `size`, or raise `BlueprintError` unless it is 1 to `MAX_CELLS`."""
    size_text = "x".join(map(str, size))
    if min(size) < 1:
        raise BlueprintError(f"each dimension must be at least 1, got size {size_text}.")
    if (volume := math.prod(size)) > MAX_CELLS:
        raise BlueprintError(f"size {size_text} is over {MAX_CELLS:,} cells.", hint=SPLIT_HINT)
    return volume


def make_palette(states: Iterable[str]) -> tuple[str, ...]:
    """Normalize block states: `Oak Planks` becomes `minecraft:oak_planks`."""
    palette = []
    for raw_state in states:
        name, bracket, properties = raw_state.lower().partition("[")
        name = "_".join(name.split())
        name = name if ":" in name else f"minecraft:{name}"
        state = name + bracket + "".join(properties.split())
        if len(state) > 1000 or not _STATE_PATTERN.fullmatch(state):
            raise BlueprintError(
                f"{raw_state[:80]!r} is not a valid block state.",
                hint="Use a registry name, such as stone or create:cogwheel.",
            )
        palette.append(AIR if name in _AIR_BLOCKS else state)
        if len(palette) > MAX_STATES:
            raise BlueprintError(
                f"the palette has over {MAX_STATES:,} block states.", hint=SPLIT_HINT
            )
    return tuple(palette)


def create_blueprint(positions: Sequence[Sequence[int]], states: Sequence[str]) -> Blueprint:
    """Return a blueprint with `states` at `positions`. For a duplicate position, the last wins."""
    index_by_state = {state: index for index, state in enumerate(dict.fromkeys([AIR, *states]))}
    palette = make_palette(index_by_state)
    points = np.array(positions, np.int64)
    min_corner = points.min(axis=0)
    size = (points.max(axis=0) - min_corner + 1).tolist()
    blocks = np.zeros(validate_volume(size), np.uint16).reshape(size)
    blocks[tuple((points - min_corner).T)] = [index_by_state[state] for state in states]
    return Blueprint(palette, blocks, tuple(min_corner.tolist()))
