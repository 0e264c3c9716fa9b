"""Inventory, crafting, combat and chat skills."""

import math
from collections import Counter
from contextlib import suppress

from playgym.devices.minecraft.protocol import TICK_S, OpError, Reply, require_op
from playgym.envs.minecraft.names import (
    FOODS,
    HOSTILE_MOBS,
    get_tool_tier,
    to_full_name,
    to_short_name,
)
from playgym.envs.minecraft.pathfinding import PathGoal
from playgym.envs.minecraft.player_controller import (
    ControlInput,
    PlayerController,
    get_entity_position,
)
from playgym.envs.minecraft.skills.jobs import (
    JobReport,
    SkillError,
    SkillSteps,
    call_when_ready,
    wait_ticks,
    wait_until,
)
from playgym.envs.minecraft.skills.navigation import is_in_water, navigate_to, walk_into_reach
from playgym.envs.minecraft.skills.placing import place_nearby
from playgym.envs.minecraft.voxels import Cell, get_cell

CRAFTING_TABLE = "minecraft:crafting_table"
_CONTAINERS = ("minecraft:chest", "minecraft:barrel")
_SEARCH_RADIUS = 16
_MAX_RECIPE_DEPTH = 4

CraftingPlan = list[tuple[str, bool]]  # (item, needs_table) for each craft, in order


def _require_item(controller: PlayerController, item: str) -> int:
    if not (count := controller.state.inventory[item]):
        raise SkillError(f"there is no {to_short_name(item)} in the inventory")
    return count


def drop_items(
    controller: PlayerController, report: JobReport, item: str, count: int | None
) -> SkillSteps[str]:
    """Drop `count` of `item`, or all of them if `count` is None."""
    item = to_full_name(item)
    available = _require_item(controller, item)
    count = count or available
    report.done_count = (
        yield from call_when_ready(controller, "drop", item=item, count=min(count, available))
    )["dropped"]
    yield None
    if report.done_count < count:
        raise SkillError(f"dropped only {report.done_count} of {count} {to_short_name(item)}")
    return f"dropped {count} {to_short_name(item)}"


def find_best_food(controller: PlayerController) -> str | None:
    """Return the safe food in the inventory that restores the most hunger points."""
    return max(
        sorted(FOODS.keys() & controller.state.inventory), key=FOODS.__getitem__, default=None
    )


def eat_food(
    controller: PlayerController, report: JobReport, item: str | None = None
) -> SkillSteps[str]:
    """Eat one `item`, by default the result of `find_best_food`."""
    require_op(controller.connection, "eat")
    if not (item := item or find_best_food(controller)):
        raise SkillError("there is no food in the inventory")
    report.message = f"eating {to_short_name(item)}"
    for _ in range(100):
        if (yield from call_when_ready(controller, "eat", item=item))["eaten"]:
            return f"ate {to_short_name(item)}"
        yield None
    raise SkillError(f"{to_short_name(item)} was not eaten")


class _CraftingPlanner:
    """Plans the crafts that produce an item from an inventory, including its ingredients."""

    def __init__(self, controller: PlayerController) -> None:
        self._controller = controller
        self._recipes: dict[str, list[Reply]] = {}

    def _get_recipes(self, item: str) -> list[Reply]:
        if item not in self._recipes:
            self._recipes[item] = self._controller.call_op("recipes", item=item)["recipes"]
        return self._recipes[item]

    def plan_crafts(self, item: str, count: int, inventory: Counter[str]) -> CraftingPlan:
        name, target_count, crafts = to_short_name(item), inventory[item] + count, CraftingPlan()
        if not (recipes := self._get_recipes(item)):
            raise SkillError(f"no recipe makes {name}")
        while inventory[item] < target_count:
            if not (next_crafts := self.plan_craft(item, inventory)):
                ingredients = ", ".join(
                    f"{n} {to_short_name(i)}" for i, n in recipes[0]["needs"].items()
                )
                raise SkillError(
                    f"too few materials for {count} {name}: each craft takes {ingredients}"
                )
            crafts += next_crafts
        return crafts

    def plan_craft(
        self, item: str, inventory: Counter[str], ancestors: tuple[str, ...] = ()
    ) -> CraftingPlan | None:
        """Return the crafts that produce `item` once, and apply them to `inventory`."""
        if item in ancestors or len(ancestors) == _MAX_RECIPE_DEPTH:
            return None
        # Try the recipes with the fewest missing ingredients first.
        for recipe in sorted(
            self._get_recipes(item), key=lambda r: (Counter[str](r["needs"]) - inventory).total()
        ):
            remaining, crafts = inventory.copy(), CraftingPlan()
            for ingredient, count in recipe["needs"].items():
                while remaining[ingredient] < count and (
                    ingredient_crafts := self.plan_craft(ingredient, remaining, (*ancestors, item))
                ):
                    crafts += ingredient_crafts
                remaining[ingredient] -= count
                if remaining[ingredient] < 0:
                    break
            else:
                remaining[item] += recipe["count"]
                inventory.clear()
                inventory.update(remaining)
                return [*crafts, (item, recipe["table"])]
        return None


def _craft_once(controller: PlayerController, item: str, table: Cell | None) -> SkillSteps[int]:
    previous_count = controller.state.inventory[item]
    crafted_count: int = controller.call_op("craft", item=item, table=table)["crafted"]
    yield None
    if not (yield from wait_until(lambda: controller.state.inventory[item] > previous_count, 20)):
        raise SkillError(f"the crafted {to_short_name(item)} did not arrive in the inventory")
    return crafted_count


def craft_items(
    controller: PlayerController, report: JobReport, item: str, count: int
) -> SkillSteps[str]:
    """Craft at least `count` of `item`, after any missing ingredients and crafting table."""
    require_op(controller.connection, "craft")
    item, planner, inventory = (
        to_full_name(item),
        _CraftingPlanner(controller),
        controller.state.inventory,
    )
    name, crafts = to_short_name(item), planner.plan_crafts(item, count, inventory)
    table = None
    if any(needs_table for _, needs_table in crafts):
        table = next(iter(controller.find_blocks({CRAFTING_TABLE}, _SEARCH_RADIUS)), None)
        if table is None and not controller.state.inventory[CRAFTING_TABLE]:
            if not planner.plan_craft(CRAFTING_TABLE, inventory):
                raise SkillError(f"{name} takes a crafting table, or 4 more planks for one")
            inventory = controller.state.inventory  # plan again, with the table first
            crafts = planner.plan_craft(CRAFTING_TABLE, inventory) or []
            crafts += planner.plan_crafts(item, count, inventory)
    for output_item, needs_table in crafts:
        report.message = f"crafting {to_short_name(output_item)}"
        if needs_table:
            table = table or (yield from place_nearby(controller, CRAFTING_TABLE))
            yield from walk_into_reach(controller, table)
        crafted_count = yield from _craft_once(
            controller, output_item, table if needs_table else None
        )
        report.done_count += crafted_count * (output_item == item)
    return f"crafted {report.done_count} {name}"


def transfer_items(
    controller: PlayerController,
    report: JobReport,
    op: str,
    item: str,
    count: int | None,
    at: Cell | None = None,
) -> SkillSteps[str]:
    """Deposit or withdraw `count` items (default: all) at the container `at` (default: nearest)."""
    require_op(controller.connection, op)
    item = to_full_name(item)
    available = _require_item(controller, item) if op == "deposit" else 0
    if not (cell := at or next(iter(controller.find_blocks(_CONTAINERS, _SEARCH_RADIUS)), None)):
        raise SkillError(f"there is no chest or barrel within {_SEARCH_RADIUS} blocks")
    report.message = f"walking to the container at {cell}"
    yield from walk_into_reach(controller, cell)
    coordinates = dict(zip("xyz", cell, strict=True))
    if op == "withdraw":
        slots = controller.call_op("container", **coordinates)["slots"]
        if not (available := sum(slot["count"] for slot in slots if slot["item"] == item)):
            raise SkillError(f"there is no {to_short_name(item)} in the container at {cell}")
    report.done_count = controller.call_op(
        op, item=item, count=min(count or available, available), **coordinates
    )["moved"]
    yield None
    if report.done_count < (count or available):
        raise SkillError(
            f"moved only {report.done_count} of {count or available} {to_short_name(item)}"
        )
    preposition = "to" if op == "deposit" else "from"
    return f"moved {report.done_count} {to_short_name(item)} {preposition} {cell}"


def find_nearest_enemy(controller: PlayerController, radius: float) -> Reply | None:
    """Return the nearest hostile mob within `radius`."""
    nearby = (entity for entity in controller.state.entities if entity["distance"] <= radius)
    return next((mob for mob in nearby if HOSTILE_MOBS.fullmatch(to_full_name(mob["name"]))), None)


def attack_enemies(
    controller: PlayerController, report: JobReport, radius: float = 8
) -> SkillSteps[str]:
    """Attack hostile mobs until none is within `radius`."""
    require_op(controller.connection, "attack")
    sword = max(
        controller.state.inventory, key=lambda item: get_tool_tier(item, "sword"), default=""
    )
    if get_tool_tier(sword, "sword"):
        yield from call_when_ready(controller, "select_item", item=sword)
    for _ in range(200):
        if not (enemy := find_nearest_enemy(controller, radius)):
            return "no monster is near"
        report.message = f"fighting {to_short_name(enemy['name'])}"
        if math.dist(get_entity_position(enemy), controller.state.position) < 3:
            yield from call_when_ready(controller, "attack", id=enemy["id"])
            yield from wait_ticks(10)  # the mob's invulnerability period
        else:
            goal = PathGoal(get_cell(get_entity_position(enemy)), 2)
            yield from navigate_to(
                controller, goal, 8, lambda: bool(find_nearest_enemy(controller, 4.5))
            )
            yield None
    raise SkillError(f"gave up {report.message}")


def wait_and_defend(
    controller: PlayerController, report: JobReport, seconds: float
) -> SkillSteps[str]:
    """Idle for `seconds`, floating in water, eating when hungry and attacking adjacent mobs."""
    deadline_tick = controller.state.tick + seconds / TICK_S
    while controller.state.tick < deadline_tick:
        food = controller.state.food
        if "attack" in controller.connection.ops and find_nearest_enemy(controller, 3):
            with suppress(SkillError, OpError):
                yield from attack_enemies(controller, report, 3)
        elif (
            "eat" in controller.connection.ops
            and food is not None
            and food <= 15
            and find_best_food(controller)
        ):
            with suppress(SkillError, OpError):
                yield from eat_food(controller, report)
        report.message = "keeping watch"
        yield (
            ControlInput(("jump",))
            if controller.has_key_control and is_in_water(controller)
            else None
        )
    return "survived"


def send_chat(
    controller: PlayerController, report: JobReport, text: str, to: str | None
) -> SkillSteps[str]:
    """Send `text` to public chat, or whisper it to the player `to`."""
    controller.send_chat(text, to)
    yield None
    return "sent"
