"""Inventories, crafting recipes and dig times of the practice world."""

import math
from typing import NamedTuple

from playgym.devices.minecraft.protocol import Reply
from playgym.envs.minecraft.names import (
    DROPS,
    FOODS,
    OPEN,
    classify_block,
    get_tool_tier,
    get_tool_type,
    to_full_name,
    to_short_name,
)

# Counts of the head material and of sticks.
_TOOL_INGREDIENTS = {"pickaxe": (3, 2), "axe": (3, 2), "shovel": (1, 2), "sword": (2, 1)}
_HARDNESS = {"dirt": 0.5, "grass_block": 0.6, "sand": 0.5, "oak_leaves": 0.2, "stone": 1.5}
_HARDNESS |= {"coal_ore": 3} | dict.fromkeys(("bedrock", "barrier", "water", "lava"), -1)


class CraftingRecipe(NamedTuple):
    """The output count and ingredients of one craft, and whether it needs a crafting table."""

    output_count: int
    ingredients: dict[str, int]
    needs_table: bool


_RECIPES = {
    "oak_planks": (4, {"oak_log": 1}, False),
    "stick": (4, {"oak_planks": 2}, False),
    "crafting_table": (1, {"oak_planks": 4}, False),
    "torch": (4, {"coal": 1, "stick": 1}, False),
    "chest": (1, {"oak_planks": 8}, True),
    "furnace": (1, {"cobblestone": 8}, True),
    "bread": (1, {"wheat": 3}, True),
} | {
    f"{tier}_{tool}": (1, {material: heads, "stick": sticks}, True)
    for tier, material in (("wooden", "oak_planks"), ("stone", "cobblestone"))
    for tool, (heads, sticks) in _TOOL_INGREDIENTS.items()
}
RECIPES = {
    to_full_name(item): CraftingRecipe(
        output_count, {to_full_name(name): n for name, n in ingredients.items()}, table
    )
    for item, (output_count, ingredients, table) in _RECIPES.items()
}


def _is_tool(item: str) -> bool:
    return item.rpartition("_")[2] in _TOOL_INGREDIENTS


def is_block(item: str) -> bool:
    """Return whether an item can be placed."""
    return not (
        _is_tool(item) or item in FOODS or to_short_name(item) in ("stick", "coal", "wheat")
    )


def get_hardness(block: str) -> float:
    """Return a block's hardness: -1 if it cannot be dug."""
    return _HARDNESS.get(to_short_name(block), 0 if classify_block(block) == OPEN else 2)


def compute_dig_result(block: str, held_item: str) -> tuple[int, str | None]:
    """Return the ticks needed to dig `block` with `held_item`, and the item that it drops."""
    tool = get_tool_type(block)
    tier = get_tool_tier(held_item, tool)
    harvests = tier > 0 or tool != "pickaxe"
    ticks = math.ceil(get_hardness(block) * (30 if harvests else 100) / (2 * tier or 1))
    return ticks, DROPS.get(block, block) if harvests and "leaves" not in block else None


class Inventory:
    """The slots of an inventory or a chest.

    Attributes:
        size: The number of slots.
        slots: The item and its count in each slot that is not empty.
    """

    def __init__(self, size: int) -> None:
        self.size = size
        self.slots: dict[int, tuple[str, int]] = {}

    def count_items(self, item: str) -> int:
        """Return the total count of `item`."""
        return sum(count for name, count in self.slots.values() if name == item)

    def add_items(self, item: str, count: int) -> int:
        """Add items, filling existing stacks first. Return the number added."""
        remaining, limit = count, 1 if _is_tool(item) else 64
        for slot in sorted(range(self.size), key=lambda slot: slot not in self.slots):
            name, stack_count = self.slots.get(slot, (item, 0))
            if name == item and (added := min(remaining, limit - stack_count)) > 0:
                self.slots[slot], remaining = (item, stack_count + added), remaining - added
        return count - remaining

    def remove_items(self, item: str, count: int, first_slot: int = 0) -> int:
        """Remove items, starting at `first_slot`. Return the number removed."""
        remaining = count
        for slot in sorted(self.slots, key=lambda slot: slot != first_slot):
            name, stack_count = self.slots[slot]
            if name == item and (removed := min(remaining, stack_count)) > 0:
                self.slots[slot], remaining = (item, stack_count - removed), remaining - removed
                if removed == stack_count:
                    del self.slots[slot]
        return count - remaining

    def serialize_slots(self) -> list[Reply]:
        """Return the slots in the protocol's format."""
        return [
            {"slot": slot, "item": item, "count": count, "hotbar": slot < 9}
            for slot, (item, count) in sorted(self.slots.items())
        ]
