"""A* pathfinding over steps, jumps and safe drops, in eight directions."""

from collections.abc import Callable, Collection, Generator
from heapq import heappop, heappush
from itertools import product
from typing import NamedTuple

from playgym.envs.minecraft.terrain import (
    FALL,
    HEADROOM,
    IN_WATER,
    PASSABLE,
    STANDABLE,
    STEP_UP,
    UNKNOWN,
    WALL,
    X_STRIDE,
    TerrainCache,
)
from playgym.envs.minecraft.voxels import Cell, shift_cell

MAX_SAFE_DROP = 3
MAX_CELLS = 200_000

# Move costs in thousandths of a block, indexed by the height change.
_STRAIGHT_COSTS, _DIAGONAL_COSTS = (1000, 1414, 2236, 3162), (1414, 1732, 2449, 3317)
_DIAGONAL_EXTRA, _CLIMB_EXTRA, _SWIM_EXTRA = 414, 318, 1000  # minimum added costs
_SIGNS = (0, 1, -1)  # so that a sign is its own index
_MOVES = [
    (
        dx,
        dz,
        dx * X_STRIDE + dz,
        (dx * X_STRIDE + dz) * 1024,
        _DIAGONAL_COSTS if dx and dz else _STRAIGHT_COSTS,
    )
    for dx, dz in product(_SIGNS, repeat=2)
    if dx or dz
]


def _select_moves(
    sx: int, sz: int, towards: bool
) -> list[tuple[int, int, int, int, tuple[int, ...]]]:
    moves = (move for move in _MOVES if (move[0] * sx + move[1] * sz > 0) == towards)
    return sorted(moves, key=lambda move: move[:2] != (sx, sz))


# Moves towards and away from the goal, indexed by its direction. A move away adds at least
# _MIN_AWAY_COST, so its expansion is deferred until the search reaches that cost, which is rare.
_MOVES_TOWARDS, _MOVES_AWAY = (
    [[_select_moves(sx, sz, towards) for sz in _SIGNS] for sx in _SIGNS]
    for towards in (True, False)
)
# A node's expansion stages: moves towards the goal up to the first that keeps the total cost,
# the remaining moves towards it, and moves away from it.
_UNEXPANDED, _PARTLY_EXPANDED, _DEFERRED = range(3)
_MIN_AWAY_COST = 828
_SAFE_CORNER = PASSABLE | WALL


class PathGoal(NamedTuple):
    """The goal set of a search: cells within `radius` of `cell` that satisfy `predicate`."""

    cell: Cell
    radius: float = 0
    predicate: Callable[[Cell], bool] = lambda _: True

    def is_satisfied(self, feet: Cell) -> bool:
        """Return whether `feet` is in the goal set."""
        (x, y, z), (gx, gy, gz) = feet, self.cell
        is_near = (x - gx) ** 2 + (y - gy) ** 2 + (z - gz) ** 2 <= self.radius**2
        return is_near and self.predicate(feet)


class PathResult(NamedTuple):
    """The result of a path search.

    Attributes:
        cells: The path, including the start. Empty if there is none.
        reaches_goal: False if the path only leads to the edge of the loaded chunks.
        hit_height_limit: Whether a failed search reached the top or bottom of the cached terrain.
    """

    cells: list[Cell]
    reaches_goal: bool = False
    hit_height_limit: bool = False


def _can_move_diagonally(first_corner: bytes, second_corner: bytes, y: int, to_y: int) -> bool:
    """Return whether a diagonal move has one passable corner, and no hazard at either."""
    if to_y > y and (first_corner[y] | second_corner[y]) & FALL:
        return False
    a, b = (
        (first_corner[to_y], second_corner[to_y])
        if to_y > y
        else (first_corner[y], second_corner[y])
    )
    return bool(
        (a & PASSABLE and b & _SAFE_CORNER and (first_corner[y] | first_corner[to_y]) & STANDABLE)
        or (
            b & PASSABLE
            and a & _SAFE_CORNER
            and (second_corner[y] | second_corner[to_y]) & STANDABLE
        )
    )


def _find_landing_y(column: bytes, y: int) -> int:
    """Return the landing height of a fall from `y`, or 0 if the fall is unsafe."""
    for below in range(y - 1, y - 1 - MAX_SAFE_DROP, -1):
        if not column[below] & FALL:
            return below if column[below] & STANDABLE else 0
    return 0


def _has_standable_goal(terrain: TerrainCache, goal: PathGoal) -> bool:
    cells = (shift_cell(goal.cell, offset) for offset in product((0, -1, 1), repeat=3))
    return any(terrain.get_flags(cell) & STANDABLE and goal.is_satisfied(cell) for cell in cells)


def find_path(  # noqa: C901 (the hot loop is inlined for speed)
    terrain: TerrainCache,
    start: Cell,
    goal: PathGoal,
    max_detour: int = 64,
    excluded: Collection[Cell] = (),
    yield_interval: int = 2000,
) -> Generator[None, None, PathResult]:
    """Find the shortest path that stays within the start's goal distance plus `max_detour`.

    Yields every `yield_interval` expansions, so that a long search does not block the env's step.
    """
    min_y, (gx, gy, gz), (x, y, z) = terrain.min_y, goal.cell, start
    gy, y = gy - min_y, y - min_y
    is_goal_unloaded = terrain.get_flags(goal.cell) == UNKNOWN
    if not (is_goal_unloaded or goal.radius >= 2 or _has_standable_goal(terrain, goal)):
        return PathResult([])
    max_goal_estimate = goal.radius * 1415
    max_estimate = (abs(x - gx) + abs(y - gy) + abs(z - gz) + max_detour) * 1000
    best_costs = {(bx * X_STRIDE + bz) * 1024 + by - min_y: -1 for bx, by, bz in excluded}
    start_node = (x * X_STRIDE + z) * 1024 + y
    best_costs[start_node] = 0
    parents: dict[int, int] = {}
    heap = [(0, 0, start_node, x, z, _UNEXPANDED)]
    for iteration in range(1, 3 * MAX_CELLS):
        if not heap:
            break
        if iteration % yield_interval == 0:
            yield
        total, estimate, node, x, z, stage = heappop(heap)
        if (cost := total - estimate) > best_costs[node]:
            continue
        key, y = node >> 10, node & 1023
        if (
            estimate <= max_goal_estimate
            and stage == _UNEXPANDED
            and goal.is_satisfied((x, y + min_y, z))
        ):
            return PathResult(_reconstruct_path(node, parents, min_y), reaches_goal=True)
        goal_dx, goal_dz = gx - x, gz - z
        table = _MOVES_AWAY if stage == _DEFERRED else _MOVES_TOWARDS
        moves = table[(goal_dx > 0) - (goal_dx < 0)][(goal_dz > 0) - (goal_dz < 0)]
        for dx, dz, key_delta, node_delta, costs in moves:
            neighbour = node + node_delta
            if neighbour in best_costs and 0 <= best_costs[neighbour] <= cost + costs[0]:
                continue
            column = terrain[key + key_delta]
            flags = column[y]
            if flags & STANDABLE:
                to_y = y
            elif flags & STEP_UP and terrain[key][y] & HEADROOM:
                to_y = y + 1
            elif flags == UNKNOWN and is_goal_unloaded:
                return PathResult(_reconstruct_path(node, parents, min_y))
            elif not (flags & FALL and (to_y := _find_landing_y(column, y))):
                continue
            new_cost = cost + costs[abs(to_y - y)]
            if column[to_y] & IN_WATER:
                new_cost += _SWIM_EXTRA
            neighbour += to_y - y
            if neighbour in best_costs and best_costs[neighbour] <= new_cost:
                continue
            if dx and dz:
                first_corner, second_corner = terrain[key + dz], terrain[key + key_delta - dz]
                is_level = to_y == y and first_corner[y] & second_corner[y] & STANDABLE
                if not (is_level or _can_move_diagonally(first_corner, second_corner, y, to_y)):
                    continue
            x_distance, z_distance = abs(goal_dx - dx), abs(goal_dz - dz)
            heuristic = (
                x_distance * 1000 + z_distance * _DIAGONAL_EXTRA
                if x_distance > z_distance
                else z_distance * 1000 + x_distance * _DIAGONAL_EXTRA
            )
            heuristic += abs(to_y - gy) * _CLIMB_EXTRA
            if heuristic <= max_estimate:
                best_costs[neighbour], parents[neighbour] = new_cost, node
                heappush(
                    heap, (new_cost + heuristic, heuristic, neighbour, x + dx, z + dz, _UNEXPANDED)
                )
                if stage == _UNEXPANDED and new_cost + heuristic == total:  # no move is cheaper
                    heappush(heap, (total, estimate, node, x, z, _PARTLY_EXPANDED))
                    break
        else:
            if stage != _DEFERRED:
                heappush(
                    heap, (total + _MIN_AWAY_COST, estimate + _MIN_AWAY_COST, node, x, z, _DEFERRED)
                )
    heights = {node & 1023 for node in parents}
    hit_height_limit = any(not MAX_SAFE_DROP + 1 < y < terrain.end_y - min_y - 4 for y in heights)
    return PathResult([], hit_height_limit=hit_height_limit)


def _reconstruct_path(node: int | None, parents: dict[int, int], min_y: int) -> list[Cell]:
    cells = []
    while node is not None:
        x, z = divmod((node >> 10) + X_STRIDE // 2, X_STRIDE)
        cells.append((x, (node & 1023) + min_y, z - X_STRIDE // 2))
        node = parents.get(node)
    return cells[::-1]
