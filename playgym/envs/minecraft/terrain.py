"""A lazily fetched, tiled cache of pathfinding flags for a height range of the world."""

from collections.abc import Callable, Sequence

import numpy as np

from playgym.envs.minecraft.names import AVOID, OPEN, SOLID, UNLOADED, WATER
from playgym.envs.minecraft.voxels import Cell, Voxels

# Cell flags, for a player whose feet are in the cell.
STANDABLE = 1  # on solid ground or floating in water
IN_WATER = 2
HEADROOM = 4  # has clearance for a jump
STEP_UP = 8  # the cell is a block that can be stood on
FALL = 16
PASSABLE = 32  # a diagonal move can pass through it
WALL = 64  # a diagonal move can slide along it
UNKNOWN = 128

MAX_HEIGHT_RANGE = 1000  # `find_path` packs a height into 10 bits
_MAX_PREFETCH_DISTANCE = 256
X_STRIDE = 1 << 26  # a column's key is x * X_STRIDE + z


def _compute_cell_flags(packed: int) -> int:
    floor, feet, head, above = (packed >> shift & 3 for shift in (0, 2, 4, 6))
    clear = head == OPEN and feet in (OPEN, WATER) and floor != AVOID
    return (
        PASSABLE * clear
        | STANDABLE * (clear and (feet == WATER or floor == SOLID))
        | FALL * (clear and feet == OPEN and floor != SOLID)
        | IN_WATER * (feet == WATER)
        | HEADROOM * (above == OPEN)
        | STEP_UP * (feet == SOLID and head == above == OPEN)
        | WALL * (SOLID in (feet, head) and AVOID not in (feet, head))
    )


_FLAG_TABLE = bytes(map(_compute_cell_flags, range(256)))


def _compute_voxel_flags(voxels: Voxels) -> bytes:
    """Return each cell's flags, by x, z and y."""
    columns, names = voxels.indices.transpose(0, 2, 1), voxels.palette.names
    kinds = voxels.palette.kinds.take(columns)
    kinds[..., 0] = kinds[..., -1] = AVOID  # confines paths to the height range
    flat = kinds.ravel()
    pairs = flat[:-1] + flat[1:] * 4
    flags = b"\0" + (pairs[:-2] + pairs[2:] * 16).tobytes().translate(_FLAG_TABLE) + b"\0\0"
    if UNLOADED in names and (columns[..., 0] == names.index(UNLOADED)).any():
        unknown = (columns == names.index(UNLOADED)).all(2).repeat(columns.shape[2])
        return np.where(unknown, UNKNOWN, np.frombuffer(flags, np.uint8)).tobytes()
    return bytes(flags)


class TerrainCache(dict[int, bytes]):
    """Maps a column's key to its cell flags, for `min_y <= y < end_y`."""

    def __init__(
        self, read_voxels: Callable[[Cell, Cell], Voxels], min_y: int, end_y: int, tile_width: int
    ) -> None:
        super().__init__()
        self.min_y, self.end_y = min_y, end_y
        self._read_voxels = read_voxels
        self._tile_width = tile_width
        self._tile_size = (tile_width, end_y - min_y, tile_width)
        self._tiles: dict[tuple[int, int], tuple[Voxels, bytes]] = {}

    def _get_tile(self, x: int, z: int) -> tuple[Voxels, bytes]:
        width = self._tile_width
        corner = x - x % width, z - z % width
        if (tile := self._tiles.get(corner)) is None:
            voxels = self._read_voxels((corner[0], self.min_y, corner[1]), self._tile_size)
            tile = self._tiles[corner] = voxels, _compute_voxel_flags(voxels)
        return tile

    def prefetch_tiles(
        self, start: Cell, end: Cell, read_batch: Callable[[Sequence[Cell], Cell], list[Voxels]]
    ) -> None:
        """Batch-fetch the tiles that a search visits first: diagonally to `end`, then straight."""
        width, dx, dz = self._tile_width, end[0] - start[0], end[2] - start[2]
        steps = range(
            0, min(max(abs(dx), abs(dz)), _MAX_PREFETCH_DISTANCE) + width // 2, width // 2
        )
        cells = ((start[0] + max(-n, min(dx, n)), start[2] + max(-n, min(dz, n))) for n in steps)
        corners = [*{(x - x % width, z - z % width) for x, z in cells} - self._tiles.keys()]
        if len(corners) > 1:
            boxes = read_batch(tuple((x, self.min_y, z) for x, z in corners), self._tile_size)
            self._tiles |= {
                corner: (box, _compute_voxel_flags(box))
                for corner, box in zip(corners, boxes, strict=True)
            }

    def __missing__(self, key: int) -> bytes:
        x = (key + X_STRIDE // 2) // X_STRIDE
        z, width, height = key - x * X_STRIDE, self._tile_width, self.end_y - self.min_y
        start = (x % width * width + z % width) * height
        column = self[key] = self._get_tile(x, z)[1][start : start + height]
        return column

    def copy_with_reader(self, read_voxels: Callable[[Cell, Cell], Voxels]) -> "TerrainCache":
        """Return an empty cache of the same height range that reads from `read_voxels`."""
        return TerrainCache(read_voxels, self.min_y, self.end_y, self._tile_width)

    def invalidate_tile(self, cell: Cell) -> None:
        """Evict the tile that contains `cell`."""
        x, z = cell[0] - cell[0] % self._tile_width, cell[2] - cell[2] % self._tile_width
        if self._tiles.pop((x, z), None):
            self.clear()

    def get_flags(self, cell: Cell) -> int:
        """Return the pathfinding flags of `cell`."""
        x, y, z = cell
        return self[x * X_STRIDE + z][y - self.min_y] if self.min_y <= y < self.end_y else 0

    def get_block(self, cell: Cell) -> str:
        """Return the name of a cell's block."""
        if not self.min_y <= cell[1] < self.end_y:
            return UNLOADED
        return self._get_tile(cell[0], cell[2])[0].get_block(cell)

    def get_kind(self, cell: Cell) -> int:
        """Return the pathfinding kind of the block in `cell`."""
        if not self.min_y <= cell[1] < self.end_y:
            return AVOID
        return self._get_tile(cell[0], cell[2])[0].get_kind(cell)
