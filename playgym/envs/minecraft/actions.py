"""Decoding of key-level and skill-level actions. The all-zero action is a no-op in both."""

from collections.abc import Sequence
from functools import partial

from playgym.envs.minecraft.player_controller import ControlInput, PlayerState
from playgym.envs.minecraft.skills.digging import collect_blocks, dig_block
from playgym.envs.minecraft.skills.interaction import (
    attack_enemies,
    craft_items,
    drop_items,
    eat_food,
    transfer_items,
)
from playgym.envs.minecraft.skills.jobs import Skill
from playgym.envs.minecraft.skills.navigation import follow_player, walk_to
from playgym.envs.minecraft.skills.placing import place_block
from playgym.envs.minecraft.voxels import shift_cell

_KEY_CHOICES = (
    ("", "forward", "back"),
    ("", "left", "right"),
    ("", "jump"),
    ("", "sprint", "sneak"),
    ("", "attack", "use"),
)
_TURN_DEGREES = (0, -5, 5, -20, 20)  # left and up are negative
_KEY_BINDINGS = {"w": "forward", "s": "back", "a": "left", "d": "right", "space": "jump"}
_KEY_BINDINGS |= {"shift": "sneak", "ctrl": "sprint", "mouse_left": "attack", "mouse_right": "use"}
KEY_ACTION_SIZES = (*map(len, _KEY_CHOICES), len(_TURN_DEGREES), len(_TURN_DEGREES), 10)

SKILLS = (
    *("idle", "goto", "dig", "place", "collect", "drop", "eat", "craft", "deposit"),
    *("withdraw", "follow", "fight"),
)
_OFFSETS = (0, 1, 2, 3, 4, -4, -3, -2, -1)  # so that an offset modulo 9 is its own index


def get_skill_action_sizes(items: Sequence[str]) -> tuple[int, ...]:
    """Return the `MultiDiscrete` sizes: skill, cell offset in x, y and z, and item."""
    return len(SKILLS), *[len(_OFFSETS)] * 3, len(items)


def decode_key_action(action: Sequence[int], state: PlayerState) -> ControlInput:
    """Return the input for a key-level action."""
    *key_indices, turn, tilt, slot = action
    return ControlInput(
        tuple(
            keys[choice] for keys, choice in zip(_KEY_CHOICES, key_indices, strict=True) if choice
        ),
        ((state.yaw or 0) + _TURN_DEGREES[turn] + 180) % 360 - 180 if turn else None,
        max(-90, min((state.pitch or 0) + _TURN_DEGREES[tilt], 90)) if tilt else None,
        slot - 1 if slot else None,
    )


def decode_user_input(held_keys: Sequence[str], state: PlayerState) -> ControlInput:
    """Return the input for the game's default key bindings. Arrow keys replace the mouse."""
    turn, tilt = (
        1 if a in held_keys else 2 * (b in held_keys)
        for a, b in (("left", "right"), ("up", "down"))
    )
    slot = next((int(key) for key in held_keys if key.isdigit()), 0)
    keys = tuple(_KEY_BINDINGS[key] for key in held_keys if key in _KEY_BINDINGS)
    return decode_key_action([*[0] * len(_KEY_CHOICES), turn, tilt, slot], state)._replace(
        keys=keys
    )


def decode_skill_action(action: Sequence[int], state: PlayerState, items: Sequence[str]) -> Skill:
    """Return the skill for a skill-level action that is not idle."""
    cell = shift_cell(state.feet, [_OFFSETS[index] for index in action[1:4]])
    item = items[action[4]]
    skills: dict[str, Skill] = {
        "goto": partial(walk_to, x=cell[0], y=None, z=cell[2], max_detour=8),
        "dig": partial(dig_block, cell=cell),
        "place": partial(place_block, cell=cell, item=item),
        "collect": partial(collect_blocks, block=item, count=1),
        "drop": partial(drop_items, item=item, count=1),
        "eat": eat_food,
        "craft": partial(craft_items, item=item, count=1),
        "deposit": partial(transfer_items, op="deposit", item=item, count=None),
        "withdraw": partial(transfer_items, op="withdraw", item=item, count=None),
        "follow": partial(follow_player, player=None, within=2, seconds=5),
        "fight": attack_enemies,
    }
    return skills[SKILLS[action[0]]]
