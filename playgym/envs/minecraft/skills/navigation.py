"""Navigation: path planning, path following, and replanning when the terrain changes."""

import math
from collections.abc import Callable, Iterator, Sequence
from itertools import product

from playgym.devices.minecraft.protocol import TICK_S
from playgym.envs.minecraft.names import OPEN, WATER
from playgym.envs.minecraft.pathfinding import PathGoal, PathResult, find_path
from playgym.envs.minecraft.player_controller import (
    ControlInput,
    PlayerController,
    get_entity_position,
)
from playgym.envs.minecraft.skills.jobs import (
    JobReport,
    SkillError,
    SkillSteps,
    wait_ticks,
    wait_until,
)
from playgym.envs.minecraft.terrain import IN_WATER, STANDABLE, TerrainCache
from playgym.envs.minecraft.voxels import (
    EYE_HEIGHT,
    FACE_NORMALS,
    HALF_WIDTH,
    REACH,
    Cell,
    Point,
    compute_yaw_pitch,
    get_cell,
    get_centre,
    iter_ray_cells,
    shift_cell,
    to_local_axes,
)

_MAX_SEGMENT_LENGTH = 8  # in cells
_MAX_REPLANS = 8  # consecutive plans without progress before giving up
_WIDE_MARGIN = 64


class UnreachableError(SkillError):
    """No safe path leads to the goal."""


def _iter_footprint(point: Point, half_width: float) -> Iterator[Point]:
    for dx, dz in product((-half_width, half_width), repeat=2):
        yield point[0] + dx, point[1], point[2] + dz


def _find_standing_cell(controller: PlayerController, terrain: TerrainCache) -> Cell:
    """Return the cell that supports the player, whose centre may be past its edge."""
    x, y, z = controller.state.position
    feet = controller.state.feet
    footprint = map(get_cell, _iter_footprint((x, y + 0.55, z), HALF_WIDTH))
    cells = [feet, *footprint, shift_cell(feet, (0, -1, 0))]
    return next((cell for cell in cells if terrain.get_flags(cell) & STANDABLE), feet)


def plan_path(
    controller: PlayerController,
    goal: PathGoal,
    max_detour: int = 64,
    excluded: Sequence[Cell] = (),
) -> SkillSteps[PathResult]:
    """Find a path from the player's position to `goal`. Sends no input."""
    max_detour, yield_interval = (
        (max_detour, 2000) if controller.has_key_control else (min(max_detour, 12), 32)
    )
    for margin in (0, _WIDE_MARGIN if controller.has_key_control else 12):
        terrain = controller.get_terrain(goal.cell[1], margin=margin)
        if controller.has_key_control and math.dist(controller.state.feet, goal.cell) > 16:
            terrain.prefetch_tiles(controller.state.feet, goal.cell, controller.read_voxel_batch)
        start = _find_standing_cell(controller, terrain)
        path = yield from find_path(terrain, start, goal, max_detour, excluded, yield_interval)
        if not path.hit_height_limit:
            break
    return path


def _get_swept_cells(start: Cell, end: Cell) -> set[Cell]:
    """Return the cells swept by the player's footprint between two cells at one height."""
    lines = zip(
        _iter_footprint(get_centre(start), 0.42),
        _iter_footprint(get_centre(end), 0.42),
        strict=True,
    )
    return {cell for a, b in lines for cell in iter_ray_cells(a, b)}


def _compute_segment_length(terrain: TerrainCache, cells: Sequence[Cell]) -> int:
    """Return how many steps of the path `cells` can be merged into one straight segment."""
    segment_length, start_y = 1, cells[0][1]
    for index, cell in enumerate(cells[2 : _MAX_SEGMENT_LENGTH + 1], 2):
        if cell[1] != start_y or cells[1][1] != start_y:
            break
        if all(
            terrain.get_flags(swept_cell) & (STANDABLE | IN_WATER) == STANDABLE
            for swept_cell in _get_swept_cells(cells[0], cell)
        ):
            segment_length = index
    return segment_length


def _is_segment_unchanged(
    controller: PlayerController, terrain: TerrainCache, start: Cell, end: Cell
) -> bool:
    """Return whether the blocks along a segment still match the cached `terrain`."""
    low, high = min(start[1], end[1]) - 1, max(start[1], end[1]) + 1
    columns = _get_swept_cells(start, (end[0], start[1], end[2]))
    x, z = min(start[0], end[0]), min(start[2], end[2])
    size = abs(start[0] - end[0]) + 1, high - low + 1, abs(start[2] - end[2]) + 1
    voxels = controller.read_voxels((x, low, z), size)
    cells = ((cx, y, cz) for cx, _, cz in columns for y in range(low, high + 1))
    return all(voxels.get_kind(cell) == terrain.get_kind(cell) for cell in cells)


def is_in_water(controller: PlayerController) -> bool:
    """Return whether the player's feet are in water."""
    return controller.get_terrain().get_kind(get_cell(controller.state.position)) == WATER


def compute_steering(
    controller: PlayerController, cell: Cell, yaw: float | None = None, jump: bool = False
) -> ControlInput:
    """Return the input that stops the player at the centre of `cell`, allowing for momentum."""
    state, (x, _, z) = controller.state, get_centre(cell)
    coast_ticks = (1.2 if state.on_ground else 4.0) + controller.lag_ticks / 2
    dx, dz = x - state.position[0], z - state.position[2]
    facing = (state.yaw or 0.0) if yaw is None else yaw
    forward, left = to_local_axes(
        facing, dx - state.velocity[0] * coast_ticks, dz - state.velocity[2] * coast_ticks
    )
    threshold = max(0.38 * math.hypot(forward, left), 0.1)
    key_states = {
        "forward": forward > threshold,
        "back": forward < -threshold,
        "left": left > threshold,
    }
    key_states |= {
        "right": left < -threshold,
        "jump": jump,
        "sprint": forward > 3 + controller.lag_ticks and not jump,
    }
    # Sneak near the target under input lag, which would overshoot at full speed.
    key_states["sneak"] = (
        controller.lag_ticks > 0.7
        and math.hypot(dx, dz) < 0.3 * controller.lag_ticks + 0.3
        and not jump
        and state.feet[1] == cell[1]
    )
    return ControlInput(
        tuple(key for key, is_pressed in key_states.items() if is_pressed),
        yaw,
        None if yaw is None else 10,
    )


def _is_at_cell(controller: PlayerController, cell: Cell, tolerance: float) -> bool:
    state, (x, y, z) = controller.state, get_centre(cell, 0)
    if max(abs(state.position[0] - x), abs(state.position[2] - z)) > tolerance:
        return False
    return (
        abs(state.position[1] - y) < 1
        if is_in_water(controller)
        else state.feet[1] == y and state.on_ground
    )


def _walk_by_keys(
    controller: PlayerController, terrain: TerrainCache, start: Cell, end: Cell, is_last: bool
) -> SkillSteps[bool]:
    min_distance, stalled_ticks = math.inf, 0
    for tick in range(400):
        state, goal = controller.state, get_centre(end, 0)
        is_slow = math.hypot(state.velocity[0], state.velocity[2]) < 0.04
        if _is_at_cell(controller, end, 0.19 if is_last else 0.3) and (is_slow or not is_last):
            return True
        distance = math.dist(state.position, goal)
        min_distance, stalled_ticks = (
            (distance, 0) if distance < min_distance - 0.05 else (min_distance, stalled_ticks + 1)
        )
        has_changed = tick % 3 == 2 and not _is_segment_unchanged(controller, terrain, start, end)
        # The distance grows when the player is pushed off the segment.
        if has_changed or stalled_ticks > 30 or distance > min_distance + 1.5:
            break
        horizontal_distance = math.hypot(goal[0] - state.position[0], goal[2] - state.position[2])
        jump = is_in_water(controller) or (goal[1] > state.position[1] + 0.55 and state.on_ground)
        yield compute_steering(
            controller,
            end,
            compute_yaw_pitch(state.position, goal)[0] if horizontal_distance > 0.5 else None,
            jump,
        )
    return False


def _walk_by_goto(controller: PlayerController, end: Cell) -> SkillSteps[bool]:
    x, y, z = get_centre(end, 0)
    controller.call_op("goto", x=x, y=y, z=z, range=0.3, maxTicks=100)
    for _ in range(100):
        yield None
        if not controller.call_op("walk_status")["walking"]:
            break
    yield None
    yield from _wait_for_landing(controller)
    return _is_at_cell(controller, end, 0.5)


def _wait_for_landing(controller: PlayerController) -> SkillSteps[None]:
    """Wait until the player is on the ground, or swim to the surface."""
    for _ in range(100):
        if is_in_water(controller) and controller.has_key_control:
            if (
                controller.get_terrain().get_kind(shift_cell(controller.state.feet, (0, 1, 0)))
                != WATER
            ):
                return
            yield ControlInput(("jump",))
        elif controller.state.on_ground or is_in_water(controller):
            return
        else:
            yield None


def _follow_path(
    controller: PlayerController, cells: list[Cell], should_stop: Callable[[], bool]
) -> SkillSteps[Cell | None]:
    """Follow the path `cells`. Return the cell at which it failed, or None."""
    terrain = controller.get_terrain(*(cell[1] for cell in cells))
    cells = (
        cells if len(cells) > 1 and _is_at_cell(controller, cells[0], 0.5) else [cells[0], *cells]
    )
    while len(cells) > 1 and not should_stop():
        segment_length = 1 if cells[0] == cells[1] else _compute_segment_length(terrain, cells)
        start, end = cells[0], cells[segment_length]
        if not _is_segment_unchanged(controller, terrain, start, end):
            return start
        if controller.has_key_control:
            arrived = yield from _walk_by_keys(
                controller, terrain, start, end, segment_length == len(cells) - 1
            )
        else:
            arrived = yield from _walk_by_goto(controller, end)
        if not arrived:
            return end
        cells = cells[segment_length:]
    return None


def navigate_to(
    controller: PlayerController,
    goal: PathGoal,
    max_detour: int = 64,
    should_stop: Callable[[], bool] = lambda: False,
) -> SkillSteps[None]:
    """Walk until `goal` is satisfied or `should_stop()` is true. Raises `UnreachableError`."""
    failed_cells: list[Cell] = []
    min_distance, replan_count = math.inf, 0
    while replan_count < _MAX_REPLANS and not should_stop():
        yield from _wait_for_landing(controller)
        excluded = [cell for cell in failed_cells if failed_cells.count(cell) > 1]
        path = yield from plan_path(controller, goal, max_detour, excluded)
        if not path.cells:
            raise UnreachableError(f"unreachable: no safe way leads to {goal.cell}")
        if failed_at := (yield from _follow_path(controller, path.cells, should_stop)):
            failed_cells.append(failed_at)
        elif path.reaches_goal:
            return
        yield from wait_ticks(1 if failed_at else 20)  # lets more chunks load
        controller.get_terrain(refresh=True)
        distance = math.dist(controller.state.feet, goal.cell)
        min_distance, replan_count = (
            (distance, 0) if distance < min_distance - 1 else (min_distance, replan_count + 1)
        )
    if not should_stop():
        raise UnreachableError(
            f"unreachable: stuck at {controller.state.feet} on the way to {goal.cell}"
        )


def _is_face_visible(terrain: TerrainCache, eye_position: Point, cell: Cell, normal: Cell) -> bool:
    """Return whether the centre of the face `normal` of `cell` is visible from `eye_position`."""
    x, y, z = (
        centre + 0.505 * component
        for centre, component in zip(get_centre(cell), normal, strict=True)
    )
    is_front_facing = (eye_position[0] - x) * normal[0] + (eye_position[1] - y) * normal[1] + (
        eye_position[2] - z
    ) * normal[2] > 0.05
    return is_front_facing and all(
        terrain.get_kind(c) in (OPEN, WATER) for c in iter_ray_cells(eye_position, (x, y, z))
    )


def create_reach_goal(cell: Cell, predicate: Callable[[Cell, Point], bool]) -> PathGoal:
    """Return the goal of having `cell` in reach. `predicate` takes the feet and eye positions."""

    def is_in_reach(feet: Cell) -> bool:
        eye_position = get_centre(feet, EYE_HEIGHT)
        return math.dist(eye_position, get_centre(cell)) <= REACH - 0.25 and predicate(
            feet, eye_position
        )

    return PathGoal(cell, REACH + EYE_HEIGHT, is_in_reach)


def walk_into_reach(
    controller: PlayerController,
    cell: Cell,
    can_stand: Callable[[Cell], bool] = lambda _: True,
    max_detour: int = 16,
) -> SkillSteps[None]:
    """Walk to a position from which `cell` is visible and in reach, other than on top of it."""
    terrain, above = controller.get_terrain(cell[1]), shift_cell(cell, (0, 1, 0))

    def has_line_of_sight(feet: Cell, eye_position: Point) -> bool:
        is_visible = any(
            _is_face_visible(terrain, eye_position, cell, side) for side in FACE_NORMALS
        )
        return is_visible and feet != above and can_stand(feet)

    yield from navigate_to(controller, create_reach_goal(cell, has_line_of_sight), max_detour)


def create_column_goal(cell: Cell, radius: float, max_rise: int = _WIDE_MARGIN) -> PathGoal:
    """Return the goal of being within `radius` of `cell` horizontally, `max_rise` vertically."""
    return PathGoal(cell, radius + max_rise, lambda feet: math.dist(feet[::2], cell[::2]) <= radius)


def walk_to(
    controller: PlayerController,
    report: JobReport,
    x: int,
    y: int | None,
    z: int,
    within: float = 0,
    max_detour: int = 64,
) -> SkillSteps[str]:
    """Walk to (`x`, `y`, `z`), or to any height in that column if `y` is None."""
    report.message = f"walking to {x}, {z}"
    goal = (
        create_column_goal((x, controller.state.feet[1], z), within)
        if y is None
        else PathGoal((x, y, z), within)
    )
    yield from navigate_to(controller, goal, max_detour)
    return f"arrived at {controller.state.feet}"


def follow_player(
    controller: PlayerController,
    report: JobReport,
    player: str | None,
    within: float,
    seconds: float,
) -> SkillSteps[str]:
    """Stay near `player` (default: the nearest player) for `seconds`."""
    deadline_tick = controller.state.tick + seconds / TICK_S

    def locate_player() -> Cell:
        for entity in controller.state.entities:
            name = str(entity.get("username") or entity["name"])
            if entity["kind"] == "player" and (player or name).lower() == name.lower():
                report.message = f"following {name}"
                return get_cell(get_entity_position(entity))
        raise SkillError(f"{player or 'no player'} is {'not ' * bool(player)}in sight")

    def approach_player(target: Cell) -> SkillSteps[None]:
        def is_stale() -> bool:
            return controller.state.tick >= deadline_tick or math.dist(locate_player(), target) > 2

        if math.dist(target, controller.state.feet) > within + 1:
            try:
                yield from navigate_to(controller, PathGoal(target, within), 24, is_stale)
            except UnreachableError:  # the player may be in mid-air
                yield from wait_until(is_stale, 20)
        yield None

    while controller.state.tick < deadline_tick:
        yield from approach_player(locate_player())
    if (distance := math.dist(locate_player(), controller.state.feet)) > within + 8:
        raise SkillError(f"fell {distance:.0f} blocks behind while {report.message}")
    return f"finished {report.message}"
