"""Scaffolding for reaching high layers of a build, with a guaranteed exit path."""

import math
from collections.abc import Callable
from itertools import product

from playgym.envs.minecraft.blueprint_placement import BlueprintPlacement
from playgym.envs.minecraft.names import OPEN
from playgym.envs.minecraft.pathfinding import PathGoal, find_path
from playgym.envs.minecraft.player_controller import PlayerController
from playgym.envs.minecraft.skills.digging import break_block
from playgym.envs.minecraft.skills.jobs import (
    SkillSteps,
    call_when_ready,
    run_without_input,
    wait_ticks,
    wait_until,
)
from playgym.envs.minecraft.skills.navigation import compute_steering, navigate_to
from playgym.envs.minecraft.skills.placing import place_in_reach
from playgym.envs.minecraft.terrain import IN_WATER, STANDABLE, TerrainCache
from playgym.envs.minecraft.voxels import Cell, Voxels, shift_cell

_UP, _DOWN = (0, 1, 0), (0, -1, 0)
_SEARCH_OFFSETS = sorted(product(range(-6, 7), repeat=2), key=lambda offset: math.hypot(*offset))


class Scaffold:
    """At most one pillar, which the player builds underfoot, relocates as needed and removes.

    Attributes:
        top: The standing cell on top of the pillar, or None without a pillar.
        max_detour: The `max_detour` of path searches for this build.
    """

    def __init__(
        self,
        controller: PlayerController,
        placement: BlueprintPlacement,
        find_spare_item: Callable[[], str | None],
    ) -> None:
        self._controller = controller
        self._placement = placement
        self._find_spare_item = find_spare_item
        self.max_detour = (
            max(
                placement.max_corner[0] - placement.min_corner[0],
                placement.max_corner[2] - placement.min_corner[2],
            )
            + 4
        )
        self.top: Cell | None = None
        self._base = controller.state.feet  # the pillar's base, or the last ground position
        self._exit_goal = PathGoal(
            placement.min_corner,
            math.dist(placement.min_corner, placement.max_corner) + 64,
            self._is_outside,
        )

    def _is_outside(self, feet: Cell) -> bool:
        return not self._placement.is_in_footprint(feet)

    def begin_layer(self, cells: list[Cell]) -> None:
        """Start the layer of `cells`, which all have the same y."""
        self._layer = {cell: self._placement.blocks[cell] for cell in cells}
        self._layer_y = cells[0][1]
        self._tried_columns: set[tuple[int, int]] = set()
        self._predict_terrain()

    def _predict_terrain(self) -> None:
        def read_predicted_voxels(origin: Cell, size: Cell) -> Voxels:
            (x, _, z), (width, _, length), layer = origin, size, self._layer
            cells = product(range(x, x + width), [self._layer_y], range(z, z + length))
            return self._controller.read_voxels(origin, size).copy_with_blocks(
                {c: layer[c] for c in cells if c in layer}
            )

        self._predicted_terrain = self._controller.get_terrain(
            self._layer_y, self._base[1]
        ).copy_with_reader(read_predicted_voxels)
        self._has_exit: dict[Cell, bool] = {}

    def _find_path(self, terrain: TerrainCache, start: Cell, goal: PathGoal) -> list[Cell]:
        path = run_without_input(find_path(terrain, start, goal, self.max_detour))
        return path.cells if path.reaches_goal else []

    def can_leave(self, feet: Cell) -> bool:
        """Return whether `feet` has a path to the pillar or outside once the layer is built."""
        if self.top is None and self._is_outside(feet):
            return True
        feet = shift_cell(feet, _UP) if feet in self._layer else feet
        if feet not in self._has_exit:
            path = self._find_path(
                self._predicted_terrain, feet, PathGoal(self.top) if self.top else self._exit_goal
            )
            self._has_exit |= dict.fromkeys(path, True) or {feet: False}
        return self._has_exit[feet] and bool(self._predicted_terrain.get_flags(feet) & STANDABLE)

    def extend_towards(self, cell: Cell) -> SkillSteps[bool]:
        """Raise the pillar by one block, or move it towards `cell`. Return False if impossible."""
        if not (self._controller.has_key_control and (item := self._find_spare_item())):
            return False
        if self.top and self.top[1] <= self._layer_y and self._is_clear_above(self.top):
            self._tried_columns.add(self.top[::2])
            yield from self._raise_pillar(self.top, item)
        elif (base := self._find_base(cell)) and base[::2] not in self._tried_columns:
            self._tried_columns.add(base[::2])
            yield from self.remove_pillar()
            yield from navigate_to(self._controller, PathGoal(base), self.max_detour)
            self._base = self.top = base
        else:
            return False
        self._predict_terrain()
        return True

    def _is_clear_above(self, base: Cell) -> bool:
        terrain = self._controller.get_terrain(self._layer_y, base[1])
        column = [(base[0], y, base[2]) for y in range(base[1], self._layer_y + 3)]
        is_unreserved = not any(cell in self._placement.blocks for cell in column)
        return is_unreserved and all(terrain.get_kind(cell) == OPEN for cell in column)

    def _find_base(self, cell: Cell) -> Cell | None:
        """Return the nearest cell with a clear column, a path from the ground and an exit path."""
        terrain = self._controller.get_terrain(self._layer_y, self._base[1])
        start = self._base if self.top else self._controller.state.feet
        if self.top:  # search as if the current pillar were removed
            pillar = [(start[0], y, start[2]) for y in range(start[1], self.top[1])]
            removed_blocks = dict.fromkeys(pillar, "air")
            terrain = terrain.copy_with_reader(
                lambda *box: self._controller.read_voxels(*box).copy_with_blocks(removed_blocks)
            )
        for dx, dz in _SEARCH_OFFSETS:
            base = shift_cell(cell, (dx, 0, dz))
            while terrain.get_kind(shift_cell(base, _DOWN)) == OPEN:
                base = shift_cell(base, _DOWN)
            if (
                terrain.get_flags(base) & (STANDABLE | IN_WATER) == STANDABLE
                and (base == start or self._is_clear_above(base))
                and self._find_path(terrain, start, PathGoal(base))
                and self._find_path(self._predicted_terrain, base, self._exit_goal)
            ):
                return base
        return None

    def _raise_pillar(self, top: Cell, item: str) -> SkillSteps[None]:
        controller = self._controller
        yield from navigate_to(controller, PathGoal(top), self.max_detour)
        yield from call_when_ready(controller, "select_item", item=item)
        for _ in range(20):
            if controller.state.position[1] > top[1] + 1.01:
                break
            yield compute_steering(controller, top, jump=True)
        yield from place_in_reach(controller, top, item)
        self.top = shift_cell(top, _UP)
        yield from wait_until(lambda: controller.state.on_ground, 20)

    def remove_pillar(self) -> SkillSteps[None]:
        """Dig the pillar down from the top, picking up its blocks."""
        controller = self._controller
        while self.top and self.top != self._base:
            yield from navigate_to(controller, PathGoal(self.top), self.max_detour)
            yield from break_block(controller, shift_cell(self.top, _DOWN))
            self.top = shift_cell(self.top, _DOWN)
            yield from wait_until(
                lambda: controller.state.feet == self.top and controller.state.on_ground, 40
            )
            if self.top == self._base:
                yield from wait_ticks(12)  # until the last block can be picked up
        self.top = None
