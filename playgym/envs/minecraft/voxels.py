"""Voxel boxes, cell geometry and ray traversal."""

import math
from binascii import a2b_base64
from collections.abc import Collection, Iterator, Mapping, Sequence
from contextlib import suppress
from dataclasses import dataclass
from functools import lru_cache, reduce

import numpy as np
from numpy.typing import NDArray

from playgym.devices.minecraft.protocol import Reply
from playgym.envs.minecraft.names import OPEN, SOLID, classify_block, to_full_name
from playgym.errors import TargetLostError

Cell = tuple[int, int, int]
Point = tuple[float, float, float]

EYE_HEIGHT, PLAYER_HEIGHT, HALF_WIDTH = 1.62, 1.8, 0.3
REACH = 4.5
FACE_NORMALS = ((0, -1, 0), (1, 0, 0), (-1, 0, 0), (0, 0, 1), (0, 0, -1), (0, 1, 0))


class Palette:
    """The block name and the pathfinding kind of each voxel index."""

    def __init__(self, states: Sequence[str], solid: Sequence[bool | None]) -> None:
        self.names = [to_full_name(state) for state in states]
        solid = solid or [None] * len(states)
        self.kinds = np.array(list(map(classify_block, self.names, solid)), np.uint8)


get_cached_palette = lru_cache(256)(Palette)


@dataclass(frozen=True, slots=True)
class Voxels:
    """A box of blocks. `indices` is indexed by x, y and z relative to `origin`."""

    origin: Cell
    palette: Palette
    indices: NDArray[np.uint16]

    @classmethod
    def from_reply(cls, reply: Reply, size: Sequence[int] = ()) -> "Voxels":
        """Decode a VOXELS reply. If `size` is set, the data must have that shape."""
        palette = get_cached_palette(tuple(reply["palette"]), tuple(reply.get("solid") or ()))
        with suppress(ValueError):
            indices = np.frombuffer(a2b_base64(reply["data"]), "<u2").reshape(size or reply["size"])
            if indices.max() < len(palette.kinds):
                return cls(tuple(reply["origin"]), palette, indices)
        raise TargetLostError(
            "The game sent corrupt voxel data.", hint="Call reset() to reconnect."
        )

    def _get_index(self, cell: Cell) -> int:
        (x, y, z), (x0, y0, z0) = cell, self.origin
        return self.indices.item(x - x0, y - y0, z - z0)

    def get_block(self, cell: Cell) -> str:
        """Return the name of the block in `cell`, in world coordinates."""
        return self.palette.names[self._get_index(cell)]

    def get_kind(self, cell: Cell) -> int:
        """Return the pathfinding kind of the block in `cell`."""
        return self.palette.kinds.item(self._get_index(cell))

    def copy_with_blocks(self, blocks: Mapping[Cell, str]) -> "Voxels":
        """Return a copy with `blocks` written into it. Cells outside the box are ignored."""
        indices, names = self.indices.copy(), [*blocks.values()]
        offsets = np.array([*blocks], int).reshape(-1, 3) - self.origin
        inside = np.flatnonzero(((offsets >= 0) & (offsets < indices.shape)).all(1))
        indices[tuple(offsets[inside].T)] = len(self.palette.names) + np.arange(len(inside))
        added_names = [names[index] for index in inside]
        solid = [kind == SOLID for kind in self.palette.kinds.tolist()] + [None] * len(added_names)
        return Voxels(self.origin, Palette([*self.palette.names, *added_names], solid), indices)

    def find_blocks(
        self, names: Collection[str], position: Point, max_count: int, exposed_only: bool = False
    ) -> list[Cell]:
        """Return the nearest cells that contain `names`. `exposed_only` requires adjacent air."""
        mask = np.array([name in names for name in self.palette.names]).take(self.indices)
        if exposed_only:
            air = np.pad(self.palette.kinds.take(self.indices) == OPEN, 1)
            rolled = (np.roll(air, step, axis) for axis in range(3) for step in (1, -1))
            mask &= reduce(np.logical_or, rolled)[1:-1, 1:-1, 1:-1]
        cells = np.argwhere(mask) + self.origin
        order = np.argsort(((cells + 0.5 - position) ** 2).sum(1), kind="stable")
        return [tuple(cell) for cell in cells[order[:max_count]].tolist()]


def get_cell(point: Sequence[float]) -> Cell:
    """Return the cell that contains `point`."""
    return math.floor(point[0]), math.floor(point[1]), math.floor(point[2])


def get_centre(cell: Cell, height: float = 0.5) -> Point:
    """Return the point `height` above the centre of the bottom face of `cell`."""
    return cell[0] + 0.5, cell[1] + height, cell[2] + 0.5


def shift_cell(cell: Cell, offset: Sequence[int]) -> Cell:
    """Return the cell at an offset."""
    return cell[0] + offset[0], cell[1] + offset[1], cell[2] + offset[2]


def compute_yaw_pitch(start: Point, end: Point) -> tuple[float, float]:
    """Return the yaw and pitch that look from one point at another."""
    dx, dy, dz = end[0] - start[0], end[1] - start[1], end[2] - start[2]
    return math.degrees(math.atan2(-dx, dz)), math.degrees(math.atan2(-dy, math.hypot(dx, dz)))


def compute_direction(yaw: float, pitch: float) -> Point:
    """Return the unit view vector for `yaw` and `pitch`, in degrees."""
    yaw, pitch = math.radians(yaw), math.radians(pitch)
    return -math.sin(yaw) * math.cos(pitch), -math.sin(pitch), math.cos(yaw) * math.cos(pitch)


def to_local_axes(yaw: float, dx: float, dz: float) -> tuple[float, float]:
    """Rotate a world offset into (forward, left) components for `yaw`."""
    sin, cos = math.sin(math.radians(yaw)), math.cos(math.radians(yaw))
    return dz * cos - dx * sin, dx * cos + dz * sin


def iter_ray_cells(start: Point, end: Point) -> Iterator[Cell]:
    """Yield every cell that a line passes through, in order."""
    cell = list(get_cell(start))
    spans = [b - a for a, b in zip(start, end, strict=True)]
    crossings = [
        (index + (span > 0) - begin) / span if span else math.inf
        for index, begin, span in zip(cell, start, spans, strict=True)
    ]
    while True:
        yield cell[0], cell[1], cell[2]
        if (nearest := min(crossings)) > 1:
            return
        axis = crossings.index(nearest)
        cell[axis] += 1 if spans[axis] > 0 else -1
        crossings[axis] += abs(1 / spans[axis])


def is_overlapping(feet: Point, cell: Cell) -> bool:
    """Return whether the bounding box of a player at `feet` intersects `cell`."""
    x, y, z = get_centre(cell, 0)
    distance = max(abs(feet[0] - x), abs(feet[2] - z))
    return distance < 0.5 + HALF_WIDTH and y - PLAYER_HEIGHT < feet[1] < y + 1 - 1e-6
