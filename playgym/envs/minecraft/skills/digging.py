"""Digging and collection skills."""

import math
from contextlib import suppress

from playgym.devices.minecraft.protocol import OpError
from playgym.envs.minecraft.names import (
    AVOID,
    OPEN,
    SOLID,
    WATER,
    get_drop_items,
    get_source_blocks,
    get_tool_tier,
    get_tool_type,
    to_full_name,
    to_short_name,
)
from playgym.envs.minecraft.pathfinding import PathGoal
from playgym.envs.minecraft.player_controller import PlayerController, get_entity_position
from playgym.envs.minecraft.skills.jobs import (
    JobReport,
    SkillError,
    SkillSteps,
    call_when_ready,
    wait_ticks,
    wait_until,
)
from playgym.envs.minecraft.skills.navigation import UnreachableError, navigate_to, walk_into_reach
from playgym.envs.minecraft.voxels import FACE_NORMALS, Cell, get_cell, get_centre, shift_cell

_DIG_TIMEOUT_TICKS = 600
_MAX_FAILURES = 12  # consecutive unreachable blocks before giving up
_TUNNEL_BLOCKS = (
    *("dirt", "grass_block", "stone", "deepslate", "andesite", "diorite", "granite", "tuff"),
)


def break_block(controller: PlayerController, cell: Cell) -> SkillSteps[None]:
    """Break the block in `cell`, which must be in reach, with the best tool in the inventory."""
    tool = get_tool_type(controller.get_terrain(cell[1]).get_block(cell))
    best_tool = max(
        controller.state.inventory, key=lambda item: get_tool_tier(item, tool), default=""
    )
    if get_tool_tier(best_tool, tool):
        yield from call_when_ready(controller, "select_item", item=best_tool)
    for tick in range(_DIG_TIMEOUT_TICKS):
        try:
            reply = yield from call_when_ready(controller, "dig", x=cell[0], y=cell[1], z=cell[2])
            if reply["broken"]:
                return
        except OpError as error:
            if error.reason != "nothing-there" or not tick:
                raise
            controller.get_terrain().invalidate_tile(cell)
            return
        yield None
    raise SkillError(f"the block at {cell} does not break")


def dig_block(controller: PlayerController, report: JobReport, cell: Cell) -> SkillSteps[str]:
    """Walk up to a block and break it."""
    block = to_short_name(controller.get_terrain(cell[1], refresh=True).get_block(cell))
    report.message = f"digging {block} at {cell}"
    if block == "air":
        raise SkillError(f"there is nothing at {cell}")
    yield from walk_into_reach(controller, cell)
    yield from break_block(controller, cell)
    return f"dug {block} at {cell}"


def _is_safe_to_dig(controller: PlayerController, cell: Cell) -> bool:
    terrain = controller.get_terrain(cell[1])
    return all(
        terrain.get_kind(shift_cell(cell, side)) not in (AVOID, WATER) for side in FACE_NORMALS[1:]
    )


def _plan_stair_step(
    controller: PlayerController, target: Cell, visited: list[Cell]
) -> tuple[Cell, list[Cell]]:
    """Return the next cell of a staircase towards `target`, and the cells to dig to enter it."""
    feet, terrain = visited[-1], controller.get_terrain(target[1])
    rise = (target[1] > feet[1] + 1) - (target[1] < feet[1])
    candidates = [
        shift_cell(feet, (dx, dy, dz)) for dy in {rise, 0} for dx, _, dz in FACE_NORMALS[1:5]
    ]
    for end in sorted(
        candidates, key=lambda end: (end[1] != feet[1] + rise, math.dist(end, target))
    ):
        cells = [shift_cell(feet, (0, 2, 0))] * (end[1] > feet[1])
        cells += [(end[0], y, end[2]) for y in range(max(end[1], feet[1]) + 1, end[1] - 1, -1)]
        cells = [cell for cell in cells if terrain.get_kind(cell) != OPEN]
        is_diggable = all(
            (cell == target or to_short_name(terrain.get_block(cell)) in _TUNNEL_BLOCKS)
            and _is_safe_to_dig(controller, cell)
            # Sand and gravel fall when unsupported.
            and not terrain.get_block(shift_cell(cell, (0, 1, 0))).endswith(("sand", "gravel"))
            and shift_cell(cell, (0, 1, 0)) not in visited  # preserves the return path
            for cell in cells
        )
        if (
            is_diggable
            and end not in visited
            and terrain.get_kind(shift_cell(end, (0, -1, 0))) == SOLID
        ):
            return end, cells
    raise UnreachableError(f"unreachable: no safe tunnel leads to {target}")


def _dig_tunnel(controller: PlayerController, target: Cell) -> SkillSteps[None]:
    """Dig a staircase through `_TUNNEL_BLOCKS` until `target` is broken."""
    depth = abs(target[1] - controller.state.feet[1])
    with suppress(UnreachableError):
        yield from navigate_to(controller, PathGoal(target, 1.5 * depth + 2), 8)
    visited = [controller.state.feet]
    for _ in range(64):
        end, cells = _plan_stair_step(controller, target, visited)
        for cell in cells:
            yield from break_block(controller, cell)
        if target in cells:
            return
        yield from navigate_to(controller, PathGoal(end), 2)
        visited.append(end)
    raise UnreachableError(f"unreachable: {target} is too far to tunnel")


def _pick_up_drops(controller: PlayerController, cell: Cell, items: set[str]) -> SkillSteps[None]:
    """Pick up the `items` dropped by the block just broken at `cell`."""

    def find_drops() -> list[Cell]:
        return [
            get_cell(position)
            for entity in controller.state.entities
            if entity["kind"] == "item" and to_full_name(entity.get("item") or "") in {*items, ""}
            for position in [get_entity_position(entity)]
            if math.dist(position[::2], get_centre(cell)[::2]) < 3 and position[1] < cell[1] + 2
        ]

    yield from wait_ticks(10 if controller.has_key_control else 3)  # the drop's pickup delay
    for radius in (1.0, 1.5, 0.0):
        if not (drops := find_drops()):
            return
        with suppress(UnreachableError):
            yield from navigate_to(
                controller, _create_pickup_goal(drops[0], radius), 6, lambda: not find_drops()
            )
            yield from wait_until(lambda: not find_drops(), 6)


def _create_pickup_goal(cell: Cell, radius: float) -> PathGoal:
    return PathGoal(
        cell,
        radius + 1,
        lambda feet: math.dist(feet[::2], cell[::2]) <= radius and feet[1] <= cell[1],
    )


def collect_blocks(
    controller: PlayerController,
    report: JobReport,
    block: str,
    count: int,
    item: str | None = None,
    radius: int = 32,
) -> SkillSteps[str]:
    """Dig blocks and pick up their drops until the inventory has gained `count` of them."""
    block, initial_inventory = to_full_name(block), controller.state.inventory
    items = {to_full_name(item)} if item else get_drop_items(block)
    name, start_y = to_short_name(block), controller.state.feet[1]
    attempted: set[Cell] = set()
    failure_count = no_drop_count = 0

    def update_done_count() -> int:
        inventory = controller.state.inventory
        report.done_count = max(sum(inventory[item] - initial_inventory[item] for item in items), 0)
        return report.done_count

    def compute_cost(cell: Cell) -> float:  # penalizes depth, to avoid digging a pit
        return math.dist(cell, controller.state.feet) + 4 * max(start_y - 1 - cell[1], 0)

    while (previous_count := update_done_count()) < count:
        report.message = f"collected {previous_count} of {count} {name}"
        if no_drop_count == 3:
            gained_items = (
                ", ".join(map(to_short_name, controller.state.inventory - initial_inventory))
                or "nothing"
            )
            hint = "It may take a better tool, room in the inventory, or item= for its drop"
            raise SkillError(f"{report.message}: digging it gave {gained_items}. {hint}")
        searches = (
            controller.find_blocks(get_source_blocks(block), radius, exposed_only)
            for exposed_only in (True, False)
        )
        candidates = (sorted(set(cells) - attempted, key=compute_cost) for cells in searches)
        cell = next(
            (c for cells in candidates for c in cells if _is_safe_to_dig(controller, c)), None
        )
        if cell is None or failure_count == _MAX_FAILURES:
            scope = "in safe reach" if attempted else f"within {radius} blocks"
            raise SkillError(f"{report.message}: no more is {scope}")
        attempted.add(cell)
        terrain = controller.get_terrain(cell[1])
        try:
            if (
                any(terrain.get_kind(shift_cell(cell, side)) == OPEN for side in FACE_NORMALS)
                and failure_count < 4
            ):
                yield from walk_into_reach(controller, cell)
                yield from break_block(controller, cell)
            else:
                yield from _dig_tunnel(controller, cell)
        except (SkillError, OpError):
            failure_count += 1
            yield None
            continue
        yield from _pick_up_drops(controller, cell, items)
        failure_count, no_drop_count = (
            0,
            0 if update_done_count() > previous_count else no_drop_count + 1,
        )
    return f"collected {report.done_count} {name}"
