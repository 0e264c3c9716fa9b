"""Block storage and terrain generation for the practice world."""

import base64
from collections.abc import Sequence

import cv2
import numpy as np

from playgym.devices.minecraft.protocol import Reply
from playgym.envs.minecraft.names import AIR, OPEN, WATER, classify_block, to_full_name
from playgym.envs.minecraft.voxels import Cell
from playgym.errors import UsageError, format_unknown_name

TERRAINS = ("hills", "flat")
HALF_SIZE = 32  # x and z run from -32 to 31, inside barriers
GROUND_Y, MAX_BLOCK_Y = 12, 42  # feet height on flat terrain, and the build limit

_GRID_OFFSET, _GRID_WIDTH, _GRID_HEIGHT = HALF_SIZE + 1, 2 * HALF_SIZE + 2, MAX_BLOCK_Y + 6
_BASE_PALETTE = (
    "air barrier bedrock stone dirt grass_block sand water lava oak_log oak_leaves coal_ore"
)
LAVA = "minecraft:lava"


class BlockGrid:
    """64 by 64 columns of blocks.

    Attributes:
        block_names: The palette, which grows as new blocks appear.
    """

    def __init__(self, rng: np.random.Generator, terrain: str) -> None:
        if terrain not in TERRAINS:
            raise UsageError(format_unknown_name("terrain", terrain, TERRAINS))
        self.block_names: list[str] = []
        self._solid: list[bool] = []
        air, barrier, bedrock, stone, dirt, grass, *_ = map(
            self._register_block, _BASE_PALETTE.split()
        )
        heights = np.full((_GRID_WIDTH, _GRID_WIDTH), GROUND_Y)
        if terrain == "hills":
            coarse = rng.uniform(-2.5, 3.5, (7, 7))
            coarse[3, 3] = 1  # keeps the spawn point above water
            heights += cv2.resize(coarse, heights.shape, interpolation=cv2.INTER_CUBIC).astype(int)
        layers = np.arange(_GRID_HEIGHT) - np.arange(_GRID_HEIGHT)[:, None]  # by surface and y
        columns = np.select([layers < -3, layers < -1, layers < 0], [stone, dirt, grass], air)
        columns[:, 0] = bedrock
        for surface in range(2, GROUND_Y - 1):
            columns[surface, surface - 1] = self._register_block("sand")
            columns[surface, surface : GROUND_Y - 1] = self._register_block("water")
        stored = columns.astype(np.uint16)[heights]  # by x, z and y
        self._flat = memoryview(stored.reshape(-1))
        self._cells = stored.transpose(0, 2, 1)
        if terrain == "hills":
            self._generate_features(rng, heights.tolist())
        stored[[0, -1]] = stored[:, [0, -1]] = barrier

    def _generate_features(self, rng: np.random.Generator, heights: list[list[int]]) -> None:
        for index, (x, z) in enumerate(
            rng.integers(3 - HALF_SIZE, HALF_SIZE - 3, (48, 2)).tolist()
        ):
            y = heights[x + _GRID_OFFSET][z + _GRID_OFFSET]
            if index >= 22:
                self.fill((x, y - 6, z), (x + 1, y - 5, z), "coal_ore")
            elif y < GROUND_Y or max(abs(x), abs(z)) < 4:
                continue
            elif index < 20:
                self.fill((x - 1, y + 3, z - 1), (x + 1, y + 4, z + 1), "oak_leaves")
                self.fill((x, y + 5, z), (x, y + 5, z), "oak_leaves")
                self.fill((x, y, z), (x, y + 3, z), "oak_log")
            elif max(abs(x), abs(z)) > 14:
                self.fill((x, y, z), (x + 1, y + 1, z + 1), "air")
                self.fill((x, y - 1, z), (x + 1, y - 1, z + 1), "lava")

    def _register_block(self, name: str) -> int:
        if (name := to_full_name(name)) not in self.block_names:
            self.block_names.append(name)
            self._solid.append(name != LAVA and classify_block(name) not in (OPEN, WATER))
        return self.block_names.index(name)

    @staticmethod
    def is_in_bounds(cell: Sequence[int]) -> bool:
        """Return whether `cell` is within the editable bounds."""
        return (
            -HALF_SIZE <= cell[0] < HALF_SIZE
            and 0 < cell[1] <= MAX_BLOCK_Y
            and -HALF_SIZE <= cell[2] < HALF_SIZE
        )

    def _get_index(self, x: int, y: int, z: int) -> int:
        if -HALF_SIZE <= x < HALF_SIZE and 0 <= y < _GRID_HEIGHT and -HALF_SIZE <= z < HALF_SIZE:
            return self._flat[
                ((x + _GRID_OFFSET) * _GRID_WIDTH + z + _GRID_OFFSET) * _GRID_HEIGHT + y
            ]
        return (
            self._get_index(x, 0 if y < 0 else _GRID_HEIGHT - 1, z)
            if self.is_in_bounds((x, 1, z))
            else 1
        )

    def get_block(self, x: int, y: int, z: int) -> str:
        """Return the name of a cell's block."""
        return self.block_names[self._get_index(x, y, z)]

    def is_solid(self, x: int, y: int, z: int) -> bool:
        """Return whether a cell blocks movement."""
        return self._solid[self._get_index(x, y, z)]

    def find_surface_y(self, x: int, z: int) -> int:
        """Return the height of the lowest empty cell of a column."""
        return next(y for y in range(_GRID_HEIGHT) if self.get_block(x, y, z) == AIR)

    def fill(self, low: Cell, high: Cell, name: str) -> None:
        """Fill the inclusive box from `low` to `high` with the block `name`, vanilla or modded."""
        if not (self.is_in_bounds(low) and self.is_in_bounds(high)):
            raise UsageError(
                f"The box {low} to {high} is outside the practice world.",
                hint=f"Keep x and z from {-HALF_SIZE} to {HALF_SIZE - 1}, "
                f"and y from 1 to {MAX_BLOCK_Y}.",
            )
        (x0, y0, z0), (x1, y1, z1) = low, high
        box = np.s_[
            x0 + _GRID_OFFSET : x1 + _GRID_OFFSET + 1,
            y0 : y1 + 1,
            z0 + _GRID_OFFSET : z1 + _GRID_OFFSET + 1,
        ]
        self._cells[box] = self._register_block(name)

    def encode_voxels(self, origin: Sequence[int], size: Sequence[int]) -> Reply:
        """Return a box as a VOXELS reply. Out-of-bounds cells repeat the outermost layer."""
        (x, y, z), (sx, sy, sz) = origin, size
        x, z = x + _GRID_OFFSET, z + _GRID_OFFSET
        if min(x, y, z) >= 0 and max(x + sx, z + sz) <= _GRID_WIDTH and y + sy <= _GRID_HEIGHT:
            box = self._cells[x : x + sx, y : y + sy, z : z + sz]
        else:
            box = self._cells.transpose(0, 2, 1)[np.arange(x, x + sx).clip(0, _GRID_WIDTH - 1)]
            box = box.take(range(z, z + sz), 1, mode="clip").transpose(0, 2, 1)
            box = box.take(range(y, y + sy), 1, mode="clip")
        data = base64.b64encode(box.tobytes()).decode()
        return {"origin": [*origin], "size": [*size], "palette": [*self.block_names], "data": data}
