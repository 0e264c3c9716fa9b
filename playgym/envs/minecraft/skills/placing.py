"""Single-block placement."""

import math
from collections.abc import Callable
from itertools import product

from playgym.envs.minecraft.names import is_replaceable, to_full_name, to_short_name
from playgym.envs.minecraft.player_controller import PlayerController
from playgym.envs.minecraft.skills.jobs import (
    JobReport,
    SkillError,
    SkillSteps,
    call_when_ready,
    wait_until,
)
from playgym.envs.minecraft.skills.navigation import create_reach_goal, navigate_to
from playgym.envs.minecraft.terrain import IN_WATER, STANDABLE, TerrainCache
from playgym.envs.minecraft.voxels import (
    FACE_NORMALS,
    Cell,
    Point,
    get_centre,
    is_overlapping,
    shift_cell,
)


def has_support(terrain: TerrainCache, cell: Cell) -> bool:
    """Return whether a cell touches a block that can be built against."""
    return any(
        not is_replaceable(terrain.get_block(shift_cell(cell, side))) for side in FACE_NORMALS
    )


def place_in_reach(controller: PlayerController, cell: Cell, item: str) -> SkillSteps[None]:
    """Place `item` in `cell`, which must be in reach, and verify that the game accepted it."""
    yield from call_when_ready(controller, "select_item", item=item)
    yield from call_when_ready(controller, "place", x=cell[0], y=cell[1], z=cell[2])
    yield None

    def is_placed() -> bool:
        return not is_replaceable(controller.read_voxels(cell, (1, 1, 1)).get_block(cell))

    was_accepted = yield from wait_until(is_placed, 10)
    controller.get_terrain().invalidate_tile(cell)
    if not was_accepted:
        raise SkillError("the game did not accept it")


def walk_and_place(
    controller: PlayerController,
    cell: Cell,
    item: str,
    can_stand: Callable[[Cell], bool] = lambda _: True,
    max_detour: int = 16,
) -> SkillSteps[None]:
    """Walk to a cell that satisfies `can_stand`, and place `item` in `cell`."""

    def is_valid_position(feet: Cell, _: Point) -> bool:
        return not is_overlapping(get_centre(feet, 0), cell) and can_stand(feet)

    yield from navigate_to(controller, create_reach_goal(cell, is_valid_position), max_detour)
    yield from place_in_reach(controller, cell, item)


def place_block(
    controller: PlayerController, report: JobReport, cell: Cell, item: str
) -> SkillSteps[str]:
    """Walk up to a cell and put a block there."""
    item, terrain = to_full_name(item), controller.get_terrain(cell[1], refresh=True)
    report.message = f"placing {to_short_name(item)} at {cell}"
    if not controller.state.inventory[item]:
        raise SkillError(f"there is no {to_short_name(item)} in the inventory")
    if not is_replaceable(existing_block := terrain.get_block(cell)):
        raise SkillError(
            f"{cell} is occupied by {to_short_name(existing_block) or 'unloaded land'}"
        )
    yield from walk_and_place(controller, cell, item)
    return f"placed {to_short_name(item)} at {cell}"


def place_nearby(controller: PlayerController, item: str) -> SkillSteps[Cell]:
    """Place `item` on free ground near the player, and return its cell."""
    terrain, feet = controller.get_terrain(), controller.state.feet
    for offset in sorted(product(range(-2, 3), repeat=3), key=lambda delta: math.hypot(*delta))[1:]:
        cell = shift_cell(feet, offset)
        if terrain.get_flags(cell) & (STANDABLE | IN_WATER) == STANDABLE and is_replaceable(
            terrain.get_block(cell)
        ):
            yield from walk_and_place(controller, cell, item)
            return cell
    raise SkillError(f"there is no room for {to_short_name(item)}")
