"""A blueprint positioned in world coordinates."""

import re
from collections import Counter
from functools import cache

import numpy as np
from numpy.typing import NDArray

from playgym.envs.minecraft.blueprints import Blueprint
from playgym.envs.minecraft.names import AIR, name_id, to_full_name
from playgym.envs.minecraft.player_controller import PlayerController
from playgym.envs.minecraft.voxels import REACH, Cell, Voxels, shift_cell
from playgym.errors import UsageError

MAX_BLOCKS, MAX_HEIGHT = 250_000, 384
MIN_Y, MAX_Y = -256, 512
DEFAULT_ORIGIN_OFFSET = (2, 0, 0)

_SECOND_HALF = re.compile(r"half=upper|part=head|piston_head")  # placed with the first half
_ITEM_BY_BLOCK = {
    "minecraft:redstone_wire": "minecraft:redstone",
    "minecraft:tripwire": "minecraft:string",
}
_NO_ITEM = re.compile(r"minecraft:(water|lava|(soul_)?fire|bubble_column|potted_.*|.*_portal)")


# Blocks that face the player's look direction when placed, and blocks that face the player.
_FACES_AWAY = re.compile(r".*_(stairs|door|bed|fence_gate)|.*campfire")
_FACES_PLAYER = re.compile(
    r"minecraft:(\w*(chest|furnace|glazed_terracotta)|smoker|loom|lectern|stonecutter|beehive"
    r"|repeater|comparator|carved_pumpkin|jack_o_lantern|chiseled_bookshelf)"
)
_DIRECTIONS = {"north": (0, -1), "south": (0, 1), "west": (-1, 0), "east": (1, 0)}


def _get_look_direction(state: str) -> tuple[int, int] | None:
    """Return the (x, z) look direction that gives a placed block the `facing` of `state`."""
    name, facing = to_full_name(state), re.search(r"[\[,]facing=(north|south|west|east)", state)
    if facing and (
        sign := 1 if _FACES_AWAY.fullmatch(name) else -bool(_FACES_PLAYER.fullmatch(name))
    ):
        return sign * _DIRECTIONS[facing[1]][0], sign * _DIRECTIONS[facing[1]][1]
    return None


def get_placement_item(block: str) -> str | None:
    """Return the item that places a block, if there is one."""
    if _NO_ITEM.fullmatch(block):
        return None
    return _ITEM_BY_BLOCK.get(block) or re.sub(
        r"wall_(?=torch|sign|hanging|banner|head|skull)", "", block
    )


@cache
def _get_item_id(block: str) -> float:
    """Return an id that is equal for blocks placed by the same item."""
    return name_id(get_placement_item(block) or block)


def validate_blueprint_size(blueprint: Blueprint) -> Blueprint:
    """Return `blueprint`, or raise `UsageError` if it is empty or too large to build."""
    count, height = sum(blueprint.census().values()), blueprint.size_xyz[1]
    if not 0 < count <= MAX_BLOCKS or height > MAX_HEIGHT:
        raise UsageError(
            f"The blueprint must have 1 to {MAX_BLOCKS:,} blocks and a height of at most "
            f"{MAX_HEIGHT}, got {count:,} blocks and height {height}."
        )
    return blueprint


class BlueprintPlacement:
    """The expected block of each cell. `origin` defaults to two blocks east of the player.

    Attributes:
        origin: The resolved origin. Passing it again resumes the same build.
        min_corner, max_corner: The inclusive bounding box.
        blocks: The expected block by cell, in ascending y.
        look_directions: The (x, z) look direction needed to place each directional block.
    """

    def __init__(
        self, controller: PlayerController, blueprint: Blueprint, origin: Cell | None
    ) -> None:
        self._controller = controller
        self.origin = origin or shift_cell(controller.state.feet, DEFAULT_ORIGIN_OFFSET)
        self.min_corner = shift_cell(self.origin, blueprint.offset_xyz)
        self.max_corner = shift_cell(self.min_corner, [side - 1 for side in blueprint.size_xyz])
        if not MIN_Y <= self.min_corner[1] <= self.max_corner[1] <= MAX_Y:
            raise UsageError(
                f"The blueprint must lie within y={MIN_Y} to {MAX_Y}, "
                f"got y={self.min_corner[1]} to {self.max_corner[1]}.",
                hint="Its coordinates are relative to the origin.",
            )
        names = [to_full_name(state) for state in blueprint.palette]
        needs_placing = [
            state != AIR and not _SECOND_HALF.search(state) for state in blueprint.palette
        ]
        y, x, z = np.nonzero(np.array(needs_placing)[blueprint.blocks].transpose(1, 0, 2))
        cells, indices = np.stack([x, y, z], 1) + self.min_corner, blueprint.blocks[x, y, z]
        blocks = (names[index] for index in indices.tolist())
        self.blocks: dict[Cell, str] = dict(zip(map(tuple, cells.tolist()), blocks, strict=True))
        directions = list(map(_get_look_direction, blueprint.palette))
        self.look_directions = {
            c: g for c, i in zip(self.blocks, indices, strict=True) if (g := directions[i])
        }
        self._cells, self._expected_ids = cells, np.array(list(map(_get_item_id, names)))[indices]
        # Cells are scanned in 16x16 chunks, each cropped to the bounding box of its blocks.
        _, chunk_indices = np.unique((x >> 4) << 32 | z >> 4, return_inverse=True)
        self._chunks = np.split(np.argsort(chunk_indices), np.bincount(chunk_indices).cumsum()[:-1])
        self._chunk_centres = (
            cells[[chunk[0] for chunk in self._chunks], ::2] - self.min_corner[::2] | 15
        ) - 7
        self._mismatch_mask = np.ones(len(cells), bool)
        self._scan_index = 0

    def is_in_footprint(self, cell: Cell) -> bool:
        """Return whether the x and z of `cell` are within the bounding box."""
        return (
            self.min_corner[0] <= cell[0] <= self.max_corner[0]
            and self.min_corner[2] <= cell[2] <= self.max_corner[2]
        )

    def _scan_chunk(self, chunk: NDArray[np.intp]) -> Voxels:
        """Read a chunk's voxels, update the mismatch mask and return the voxels."""
        cells = self._cells[chunk]
        low, high = cells.min(0), cells.max(0)
        voxels = self._controller.read_voxels(tuple(low.tolist()), tuple((high - low + 1).tolist()))
        item_ids = np.array(list(map(_get_item_id, voxels.palette.names)))
        self._mismatch_mask[chunk] = (
            item_ids[voxels.indices[tuple((cells - low).T)]] != self._expected_ids[chunk]
        )
        return voxels

    def measure_progress(self, full_scan: bool = False) -> tuple[int, Cell | None]:
        """Return the number of matching cells, and the lowest mismatched cell.

        Scans the chunks within the player's reach and one more in round-robin order. The others
        are scanned only with `full_scan`, or when no known mismatch remains.
        """
        distances = np.abs(
            self._chunk_centres + self.min_corner[::2] - self._controller.state.position[::2]
        ).max(1)
        self._scan_index = (self._scan_index + 1) % len(self._chunks)
        is_due = (distances < 8 + REACH + 2) | full_scan
        is_due[self._scan_index] = True
        for selection in (is_due, ~is_due):
            for index in np.flatnonzero(selection):
                self._scan_chunk(self._chunks[index])
            if mismatch_count := int(np.count_nonzero(self._mismatch_mask)):
                return len(self.blocks) - mismatch_count, tuple(
                    self._cells[self._mismatch_mask.argmax()].tolist()
                )
        return len(self.blocks), None

    def find_mismatches(self) -> dict[Cell, str]:
        """Return the actual block of each mismatched cell, in ascending y."""
        mismatches = {
            cell: voxels.get_block(cell)
            for chunk in self._chunks
            for voxels in [self._scan_chunk(chunk)]
            for cell in map(tuple, self._cells[chunk[self._mismatch_mask[chunk]]].tolist())
        }
        return {cell: mismatches[cell] for cell in self.blocks if cell in mismatches}

    def count_materials(self, cells: list[Cell]) -> Counter[str]:
        """Return the item counts needed to fill `cells`."""
        return Counter(item for cell in cells if (item := get_placement_item(self.blocks[cell])))
