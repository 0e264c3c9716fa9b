import math
from heapq import heappop, heappush
from itertools import pairwise, product

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from hypothesis.extra.numpy import arrays

from playgym.envs.minecraft.pathfinding import PathGoal, find_path
from playgym.envs.minecraft.skills.jobs import run_without_input
from playgym.envs.minecraft.terrain import TerrainCache
from playgym.envs.minecraft.voxels import Palette, Voxels

PALETTE = Palette(["air", "stone", ""], ())
GRID_SIZE, GRID_OFFSET = 7, -29_000_003


def create_terrain(get_height):
    """Return terrain of stone columns. A column whose height is None is unloaded."""

    def read_voxels(origin, size):
        indices = np.zeros(size, np.uint16)
        for x, z in np.ndindex(size[::2]):
            height = get_height(origin[0] + x, origin[2] + z)
            indices[x, : height and height - origin[1], z] = 2 if height is None else 1
        return Voxels(origin, PALETTE, indices)

    return TerrainCache(read_voxels, -8, 20, 4)


def compute_dijkstra_length(heights):
    heap, distances = [(0, (0, 0))], {}
    while heap:
        length, (x, z) = heappop(heap)
        if distances.setdefault((x, z), length) == length:
            for neighbour in product(range(GRID_SIZE), repeat=2):
                rise = heights[neighbour] - heights[x, z]
                if (
                    math.dist(neighbour, (x, z)) == 1
                    and -3 <= rise <= 1
                    and neighbour not in distances
                ):
                    heappush(heap, (length + math.hypot(1, rise), neighbour))
    return distances.get((GRID_SIZE - 1, GRID_SIZE - 1))


@given(
    arrays(
        int,
        (GRID_SIZE, GRID_SIZE),
        elements=st.sampled_from([1, 1, 1, 2, 2, 3, 6]),
        fill=st.nothing(),
    )
)
def test_paths_are_walkable_and_no_longer_than_four_connected_dijkstra(heights):
    cells = {(x + GRID_OFFSET, z + GRID_OFFSET): int(h) for (x, z), h in np.ndenumerate(heights)}
    start, goal = ((i, cells[i, i], i) for i in (GRID_OFFSET, GRID_OFFSET + GRID_SIZE - 1))
    path = run_without_input(
        find_path(create_terrain(lambda *column: cells.get(column, 15)), start, PathGoal(goal))
    )
    reference_length = compute_dijkstra_length(heights)
    assert path.reaches_goal or reference_length is None
    if path.reaches_goal:
        assert (path.cells[0], path.cells[-1]) == (start, goal)
        for (x, y, z), (nx, ny, nz) in pairwise(path.cells):
            assert ny == cells[nx, nz]
            assert max(abs(nx - x), abs(nz - z)) == 1
            assert -3 <= ny - y <= 1
            assert min(cells[x, nz], cells[nx, z]) <= max(y, ny)  # no corner cutting
        assert (
            sum(map(math.dist, path.cells, path.cells[1:])) <= (reference_length or math.inf) + 0.01
        )


def test_path_on_flat_terrain_is_optimal():
    path = run_without_input(
        find_path(create_terrain(lambda *_: 1), (-20, 1, 5), PathGoal((20, 1, -5)))
    )
    assert sum(map(math.dist, path.cells, path.cells[1:])) == pytest.approx(30 + 10 * 2**0.5)


def test_partial_path_is_returned_only_for_an_unloaded_goal():
    terrain = create_terrain(
        lambda x, z: None if max(abs(x), abs(z)) > 9 else 1 + 4 * (x == z == 5)
    )
    partial_path = run_without_input(find_path(terrain, (0, 1, 0), PathGoal((500, 1, 0))))
    assert (partial_path.cells[-1], partial_path.reaches_goal) == ((9, 1, 0), False)
    assert run_without_input(find_path(terrain, (0, 1, 0), PathGoal((5, 5, 5)))).cells == []
