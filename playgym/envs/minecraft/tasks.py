"""Tasks: rewards, termination conditions and practice-world setup."""

import math
from collections import Counter
from functools import partial

import numpy as np

from playgym.envs.minecraft.blueprint_placement import (
    DEFAULT_ORIGIN_OFFSET,
    BlueprintPlacement,
    get_placement_item,
)
from playgym.envs.minecraft.blueprints import Blueprint
from playgym.envs.minecraft.names import get_drop_items, get_source_blocks, to_full_name
from playgym.envs.minecraft.player_controller import PlayerController
from playgym.envs.minecraft.practice.world import World
from playgym.envs.minecraft.skills.building import build_blueprint
from playgym.envs.minecraft.skills.digging import collect_blocks
from playgym.envs.minecraft.skills.interaction import wait_and_defend
from playgym.envs.minecraft.skills.jobs import Skill, run_without_input
from playgym.envs.minecraft.skills.navigation import create_column_goal, plan_path, walk_to
from playgym.envs.minecraft.terrain import IN_WATER
from playgym.envs.minecraft.voxels import Cell, compute_direction, get_cell, get_centre, shift_cell

_RESCAN_TICKS = 40


class Task:
    """The base task, free play: no reward and no termination condition.

    Attributes:
        max_ticks: The default time limit.
        success_end: The value of `info["end"]` on success.
        waits_for_job: Whether success is deferred until the running job finishes.
        target: The cell that `obs["target"]` points at.
        progress: The potential whose change `compute_reward` rewards.
    """

    max_ticks: float = math.inf
    success_end = ""
    waits_for_job = False
    target: Cell | None = None
    progress = 0.0

    def prepare_world(self, world: World) -> None:
        """Set up a new practice world for the task."""

    def start_episode(self, controller: PlayerController, rng: np.random.Generator) -> None:
        """Initialize the per-episode state."""

    def compute_reward(self, controller: PlayerController) -> tuple[float, bool]:
        """Return the last step's reward, and whether the task is done."""
        return 0.0, False

    def create_solver(self) -> Skill:
        """Return the skill that solves the task."""
        return partial(wait_and_defend, seconds=math.inf)

    def _update_progress(self, progress: float) -> float:
        previous, self.progress = self.progress, progress
        return progress - previous


class NavigateTask(Task):
    """Get within 1.5 blocks of a cell: by default, a reachable one 6 to 12 blocks away."""

    success_end = "arrived"

    def __init__(self, target: Cell | None) -> None:
        self._fixed_target = target

    def start_episode(self, controller: PlayerController, rng: np.random.Generator) -> None:
        """Choose the target, and scale `max_ticks` with its distance."""
        self._target_cell = self.target = self._fixed_target or self._sample_target(controller, rng)
        self.progress = -self._compute_distance(controller)
        self.max_ticks = max(400, -self.progress * 20)

    def _sample_target(self, controller: PlayerController, rng: np.random.Generator) -> Cell:
        (x, y, z), cells = controller.state.position, []
        for _ in range(12):
            (dx, _, dz), distance = compute_direction(rng.uniform(0, 360), 0), rng.uniform(6, 12)
            cell = get_cell((x + dx * distance, y, z + dz * distance))
            path = run_without_input(plan_path(controller, create_column_goal(cell, 1, 8), 4))
            cells = path.cells if path.reaches_goal else []
            if cells and not controller.get_terrain().get_flags(cells[-1]) & IN_WATER:
                break
        return cells[-1] if cells else cell  # no path: the agent must dig

    def _compute_distance(self, controller: PlayerController) -> float:
        (x, y, z), (gx, gy, gz) = controller.state.position, get_centre(self._target_cell, 0)
        return math.hypot(gx - x, gz - z, max(abs(gy - y) - 1.3, 0))  # ignores jump height

    def compute_reward(self, controller: PlayerController) -> tuple[float, bool]:
        """Reward 0.1 per block of distance gained, and 1 on arrival."""
        distance = self._compute_distance(controller)
        return 0.1 * self._update_progress(-distance) + (distance <= 1.5), distance <= 1.5

    def create_solver(self) -> Skill:
        """Return the skill that walks to the target."""
        x, y, z = self._target_cell
        return partial(walk_to, x=x, y=y, z=z, within=1)


class CollectTask(Task):
    """Collect `count` of `block`, or of the item that it drops."""

    max_ticks, success_end = 2400, "collected"

    def __init__(self, block: str, count: int) -> None:
        self._block, self._count = to_full_name(block), count
        self._items = get_drop_items(self._block)

    def prepare_world(self, world: World) -> None:
        """Give the pickaxe that stone and ores require."""
        world.give("stone_pickaxe")

    def start_episode(self, controller: PlayerController, rng: np.random.Generator) -> None:
        """Record the initial item count."""
        self._initial_count, self.progress = self._count_items(controller), 0
        self._update_target(controller)

    def _count_items(self, controller: PlayerController) -> int:
        return sum(slot["count"] for slot in controller.state.slots if slot["item"] in self._items)

    def _update_target(self, controller: PlayerController) -> None:
        self.target = next(
            iter(controller.find_blocks(get_source_blocks(self._block), 16, exposed_only=True)),
            None,
        )
        self._last_scan_tick = controller.state.tick

    def compute_reward(self, controller: PlayerController) -> tuple[float, bool]:
        """Reward 1 per item above the episode's maximum, so that dropping items earns nothing."""
        gain = self._update_progress(
            min(
                max(self._count_items(controller) - self._initial_count, self.progress), self._count
            )
        )
        if gain or controller.state.tick - self._last_scan_tick >= _RESCAN_TICKS:
            self._update_target(controller)
        return gain, self.progress == self._count

    def create_solver(self) -> Skill:
        """Return the skill that collects the remaining items."""
        return partial(collect_blocks, block=self._block, count=self._count - int(self.progress))


class BuildTask(Task):
    """Make the world match a blueprint."""

    success_end, waits_for_job = "built", True  # there may be scaffolding to remove

    def __init__(self, blueprint: Blueprint, origin: Cell | None) -> None:
        self._blueprint, self._origin, self._block_counts = blueprint, origin, blueprint.census()
        self.max_ticks = 1200 + 60 * sum(self._block_counts.values())

    def prepare_world(self, world: World) -> None:
        """Give the materials and scaffolding dirt, enlarge the inventory, and level the ground."""
        needed = Counter(self._block_counts) + Counter({"minecraft:dirt": 32})
        world.inventory.size = max(36, sum(-(-count // 64) for count in needed.values()))
        for block, count in needed.items():
            world.give(get_placement_item(block) or "dirt", count)
        origin = self._origin or shift_cell(get_cell(world.player.position), DEFAULT_ORIGIN_OFFSET)
        x, y, z = shift_cell(origin, self._blueprint.offset_xyz)
        width, height, length = self._blueprint.size_xyz
        world.fill((x - 1, y - 3, z - 1), (x + width, y - 1, z + length), "dirt")
        world.fill((x - 1, y, z - 1), (x + width, y + height + 1, z + length), "air")

    def start_episode(self, controller: PlayerController, rng: np.random.Generator) -> None:
        """Count the blocks that already match."""
        self._placement = BlueprintPlacement(controller, self._blueprint, self._origin)
        self.progress = self._scan_placement(controller, full_scan=True)

    def _scan_placement(self, controller: PlayerController, full_scan: bool = False) -> int:
        match_count, self.target = self._placement.measure_progress(full_scan)
        self._last_slots, self._last_scan_tick = controller.state.slots, controller.state.tick
        return match_count

    def compute_reward(self, controller: PlayerController) -> tuple[float, bool]:
        """Reward the change in the number of matching blocks."""
        needs_scan = (
            controller.state.slots != self._last_slots
            or controller.state.tick - self._last_scan_tick >= _RESCAN_TICKS
        )
        gain = self._update_progress(self._scan_placement(controller)) if needs_scan else 0
        return gain, self.target is None

    def create_solver(self) -> Skill:
        """Return the skill that builds the blueprint."""
        return partial(build_blueprint, blueprint=self._blueprint, origin=self._placement.origin)


class SurviveTask(Task):
    """Stay alive until the time limit."""

    max_ticks = 2400

    def prepare_world(self, world: World) -> None:
        """Enable fast hunger and zombie spawns, and give a sword and bread."""
        world.hunger_rate, world.zombie_interval = 1 / 80, 300
        world.give("stone_sword")
        world.give("bread", 8)

    def start_episode(self, controller: PlayerController, rng: np.random.Generator) -> None:
        """Record the initial health and food."""
        self._start_tick = controller.state.tick
        self.progress = self._compute_score(controller)

    def _compute_score(self, controller: PlayerController) -> float:
        state = controller.state
        return (state.tick - self._start_tick) / 200 + state.health / 10 + (state.food or 0) / 40

    def compute_reward(self, controller: PlayerController) -> tuple[float, bool]:
        """Reward 0.1 per second, 0.1 per health point and 0.025 per food point."""
        return self._update_progress(self._compute_score(controller)), False
