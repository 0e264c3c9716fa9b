"""Ops that change game state, by rotating the player and pressing keys."""

import math
import re
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from typing import Any

from .java import JavaReflection
from .minescript_client import MinescriptClient, OpRejectedError
from .query_operations import AIR, QueryOperations, Reply, is_replaceable, strip_properties

Cell = Sequence[int]

KEYS = {"forward", "back", "left", "right", "jump", "sneak", "sprint", "attack", "use"}
BLOCK_REACH, ENTITY_REACH, EYE_HEIGHT = 4.5, 3, 1.62
KEY_TIMEOUT_HEARTBEATS, ACTION_TIMEOUT_HEARTBEATS = 4, 10
_FACE_NORMALS = {
    "up": (0, 1, 0),
    "north": (0, 0, -1),
    "south": (0, 0, 1),
    "west": (-1, 0, 0),
    "east": (1, 0, 0),
    "down": (0, -1, 0),
}
_AIR_AND_FLUIDS = (*AIR, "minecraft:water", "minecraft:lava")
# Sneaking costs ticks, so it is skipped for blocks that are known to ignore a click.
_NON_INTERACTIVE_BLOCK = re.compile(
    r"minecraft:\w*(stone|dirt|sand|gravel|planks|log|wood|bricks|wool|glass|concrete|terracotta|"
    r"slab|stairs|slate|ite|rack|rock|grass_block)(?<!grindstone)(?<!lodestone)"
)
# Minescript's `execute` sends commands unsigned, and the client drops these unless they are signed.
_SIGNED_COMMAND = re.compile(r"/(minecraft:)?(msg|tell|w|me|say|teammsg|tm) ")


@dataclass
class _PendingAction:
    """A dig or eat in progress: `key` stays pressed while the op is repeated."""

    key: str
    target: list[int] | str
    initial_value: str | int


def _qualify_name(name: str) -> str:
    return name if ":" in name else f"minecraft:{name}"


def _get_face_centre(cell: Cell, normal: Cell, y_offset: float = 0.0) -> list[float]:
    """Return the centre of the face of `cell` with the given `normal`."""
    x, y, z = (
        coordinate + 0.5 + offset / 2 for coordinate, offset in zip(cell, normal, strict=True)
    )
    return [x, y + (0 if normal[1] else y_offset), z]


class ActionOperations:
    """Each public method except `on_heartbeat` is an op."""

    def __init__(self, client: MinescriptClient, queries: QueryOperations, keys: set[str]) -> None:
        self._client, self._queries, self._requested_keys = client, queries, keys
        self._java = JavaReflection(client)
        self._pressed_keys: set[str] = set()
        self._pending_action: _PendingAction | None = None
        self._sneak_key = ""
        self._key_deadline = self._action_deadline = self._auto_close_deadline = 0
        for key in sorted(KEYS):  # release keys that a crashed bridge left pressed
            self._set_key(key, False)

    def _set_key(self, key: str, pressed: bool) -> None:
        self._client.call_async(f"player_press_{'backward' if key == 'back' else key}", pressed)
        if key == "use" and (pressed or key in self._pressed_keys):
            self._auto_close_deadline = self._client.heartbeat + ACTION_TIMEOUT_HEARTBEATS

    def _sync_keys(self) -> None:
        """Send only changes: Minescript counts every press as a click."""
        target_keys = {
            *self._requested_keys,
            self._sneak_key,
            self._pending_action.key if self._pending_action else "",
        } - {""}
        for key in sorted(target_keys ^ self._pressed_keys):
            self._set_key(key, key in target_keys)
        self._pressed_keys = target_keys

    def _click_key(self, key: str) -> None:
        self._set_key(key, True)
        self._set_key(key, False)
        self._pressed_keys.discard(key)

    def _get_block_reason(self) -> str:
        """Return why input is blocked, or "". Blocked clicks would fire when play resumes."""
        return "paused" if self._client.paused else "screen-open" if self._client.screen else ""

    def _require_unblocked_input(self) -> None:
        if reason := self._get_block_reason():
            raise OpRejectedError(
                reason, "The game is paused or a screen is open. Return to the game."
            )

    def on_heartbeat(self) -> None:
        """Release keys that have expired or are blocked."""
        client, action = self._client, self._pending_action
        if self._get_block_reason() or client.heartbeat >= self._key_deadline:
            self._requested_keys.clear()
        if action and action.key and (self._get_block_reason() or self._is_action_finished(action)):
            action.key = ""
        self._sync_keys()
        if client.screen and not client.paused and client.heartbeat < self._auto_close_deadline:
            self._auto_close_deadline = 0
            self._java.close_container()  # our use key opened it, and no key closes it

    def _is_action_finished(self, action: _PendingAction) -> bool:
        """Return whether to release the key, before it digs the next block or eats again."""
        if self._client.heartbeat > self._action_deadline:
            return True
        if isinstance(action.target, str):
            return self._count_item(action.target) != action.initial_value
        target = self._client.call("player_get_targeted_block", BLOCK_REACH)
        return target is None or list(target.position) != action.target

    def step(
        self,
        keys: Sequence[str] = (),
        yaw: float | None = None,
        pitch: float | None = None,
        slot: int | None = None,
        ticks: int = 1,
        **view: Any,
    ) -> Reply:
        """Hold exactly `keys` for `ticks` ticks, and return the state."""
        if not KEYS.issuperset(keys):
            raise OpRejectedError(
                "bad-request", f"keys must be among {sorted(KEYS)}, got {keys!r}."
            )
        self._key_deadline = self._client.heartbeat + ticks + KEY_TIMEOUT_HEARTBEATS
        try:
            self._apply_controls(keys, yaw, pitch, slot)
            return self._queries.state(ticks, **view)
        except Exception:
            self._requested_keys.clear()
            raise

    def _apply_controls(
        self, keys: Sequence[str], yaw: float | None, pitch: float | None, slot: int | None
    ) -> None:
        self._requested_keys.clear()
        if not self._get_block_reason():
            if slot is not None:
                self._send_slot_selection(slot)
            if (yaw, pitch) != (None, None):
                current = (
                    self._client.call("player_orientation") if None in (yaw, pitch) else (0, 0)
                )
                yaw, pitch = (
                    current[0] if yaw is None else yaw,
                    current[1] if pitch is None else pitch,
                )
                self._client.call_async(
                    "player_set_orientation", yaw % 360.0, max(-90, min(pitch, 90))
                )
            self._requested_keys.update(keys)
        self._sync_keys()

    def release(self) -> None:
        """Release all keys and cancel the pending action."""
        self._requested_keys.clear()
        self._set_pending_action(None)

    def look(self, x: float, y: float, z: float) -> None:
        """Face a point."""
        self._client.call("player_look_at", x, y, z)

    def chat(self, message: str) -> None:
        """Send a chat message or a command."""
        if _SIGNED_COMMAND.match(message):
            self._java.send_signed_command(message[1:])
        elif message.startswith("/"):
            self._client.api.execute(message)
        else:
            self._client.api.chat(message)
        self._client.call("flush")

    def _send_slot_selection(self, slot: int) -> None:
        if type(slot) is not int or not 0 <= slot < 9:  # the server kicks on other values
            raise OpRejectedError(
                "bad-request", f"slot must be an integer from 0 to 8, got {slot!r}."
            )
        self._client.call_async("player_inventory_select_slot", slot)

    def select_slot(self, slot: int) -> None:
        """Select a hotbar slot."""
        self._send_slot_selection(slot)
        self._client.call("flush")

    def _find_stacks(self, item: str) -> dict[int, int]:
        slots = self._queries.state(radius=0)["slots"]
        return {
            stack["slot"]: stack["count"] for stack in slots if stack["item"] == _qualify_name(item)
        }

    def _count_item(self, item: str) -> int:
        return sum(self._find_stacks(item).values())

    def select_item(self, item: str) -> Reply:
        """Select `item`, moving it to the hotbar if necessary."""
        if not (stacks := self._find_stacks(item)):
            raise OpRejectedError("no-item", f"There is no {item} in the inventory.")
        if min(stacks) >= 9:
            self._client.call("player_inventory_slot_to_hotbar", min(stacks))
            if not self._client.wait_until(lambda: min(self._find_stacks(item), default=9) < 9, 40):
                raise OpRejectedError("no-answer", f"The server did not move {item} to the hotbar.")
            stacks = self._find_stacks(item)
        self.select_slot(min(stacks))
        return {"slot": min(stacks)}

    def drop(self, item: str, count: int = 1) -> Reply:
        """Drop up to `count` of `item`, one click each."""
        self._require_unblocked_input()
        initial_count = remaining = self._count_item(item)
        while remaining and initial_count - remaining < count and not self._get_block_reason():
            slot = self.select_item(item)["slot"]
            for _ in range(min(self._find_stacks(item)[slot], count - (initial_count - remaining))):
                self._click_key("drop")
            self._client.call("flush")
            self._client.wait_heartbeats(2)
            if remaining == (remaining := self._count_item(item)):
                break
        return {"dropped": max(initial_count - remaining, 0)}

    def _get_eye_position(self) -> list[float]:
        x, y, z = self._client.call("player_position")
        return [x, y + EYE_HEIGHT, z]

    def _require_within_reach(self, cell: Cell) -> list[float]:
        eye = self._get_eye_position()
        if (
            math.dist(
                eye,
                [
                    min(max(eye_coordinate, coordinate), coordinate + 1)
                    for eye_coordinate, coordinate in zip(eye, cell, strict=True)
                ],
            )
            > BLOCK_REACH
        ):
            raise OpRejectedError("too-far", f"{cell} is out of reach. Move closer.")
        return eye

    def _aim_at(self, point: list[float], eye_position: list[float]) -> tuple[list[int], str]:
        """Face `point`. Return the cell and side under the crosshair, or `([], "")` if none."""
        self._client.call_async("player_look_at", *point)
        entity_future = self._client.call_async("player_get_targeted_entity", ENTITY_REACH + 1)
        target = self._client.call("player_get_targeted_block", BLOCK_REACH)
        entity = entity_future.wait(0)
        if (
            entity
            and math.dist(entity.position[::2], eye_position[::2])
            < math.dist(point[::2], eye_position[::2]) + 0.5
        ):
            target = None
        return (list(target.position), target.side) if target else ([], "")

    def _set_pending_action(self, action: _PendingAction | None) -> None:
        self._pending_action = action
        self._action_deadline = self._client.heartbeat + ACTION_TIMEOUT_HEARTBEATS
        self._sync_keys()

    def dig(self, x: int, y: int, z: int) -> Reply:
        """Start or continue holding the attack key on a block."""
        self._require_unblocked_input()
        cell, action = [x, y, z], self._pending_action
        block = self._queries.block_at(x, y, z)["block"]
        if action and action.target == cell and block != action.initial_value:
            self._set_pending_action(None)
            return {"broken": True, "block": action.initial_value}
        if block in _AIR_AND_FLUIDS:
            raise OpRejectedError("nothing-there", f"There is nothing to dig at {cell}.")
        if block in ("minecraft:bedrock", "minecraft:barrier"):
            raise OpRejectedError("unbreakable", f"{block} cannot be broken.")
        if not (action and action.key and action.target == cell):
            self._set_pending_action(None)
            eye = self._require_within_reach(cell)
            points = [
                _get_face_centre(cell, (0, 0, 0)),
                *(_get_face_centre(cell, side) for side in _FACE_NORMALS.values()),
            ]
            if not any(self._aim_at(point, eye)[0] == cell for point in points):
                raise OpRejectedError("obstructed", f"No face of {cell} is visible.")
            action = _PendingAction("attack", cell, block)
        self._set_pending_action(action)
        return {"broken": False, "block": block}

    def _iter_support_blocks(self, cell: Cell) -> Iterator[tuple[list[int], str, str]]:
        """Yield (position, side facing `cell`, name) for each solid neighbour of `cell`."""
        cells = [
            [coordinate - offset for coordinate, offset in zip(cell, side, strict=True)]
            for side in _FACE_NORMALS.values()
        ]
        states = self._client.call("getblocklist", cells)
        for support, side, state in zip(cells, _FACE_NORMALS, states, strict=True):
            if not is_replaceable(strip_properties(state)):
                yield support, side, strip_properties(state)

    def place(self, x: int, y: int, z: int) -> Reply:
        """Place the held block by clicking a face adjacent to the cell."""
        self._require_unblocked_input()
        cell, state = [x, y, z], self._queries.state(radius=0)
        previous_block, eye = (
            self._queries.block_at(x, y, z)["block"],
            self._require_within_reach(cell),
        )
        if not any(stack["slot"] == state["slot"] for stack in state["slots"]):
            raise OpRejectedError("no-item", "The hand is empty. Select a block first.")
        if not is_replaceable(previous_block):
            raise OpRejectedError("occupied", f"{cell} holds {previous_block}.")
        px, py, pz = state["position"]
        if max(abs(px - x - 0.5), abs(pz - z - 0.5)) < 0.8 and -1.8 < py - y < 1:
            raise OpRejectedError("player-occupied", f"The player stands in {cell}.")
        if not (supports := list(self._iter_support_blocks(cell))):
            raise OpRejectedError("no-support", f"{cell} has no adjacent block to place against.")
        support, side, name = max(
            supports, key=lambda candidate: bool(_NON_INTERACTIVE_BLOCK.fullmatch(candidate[2]))
        )
        point = _get_face_centre(support, _FACE_NORMALS[side], -0.1)
        try:
            if not _NON_INTERACTIVE_BLOCK.fullmatch(name):
                self._sneak_key = "sneak"
                self._sync_keys()
                self._client.wait_heartbeats(4)
            is_visible = self._aim_at(point, eye) == (support, side)
            # The server orients a placed block by the last rotation that it received.
            self._client.wait_heartbeats(1)
            self._require_unblocked_input()
            if is_visible:
                self._click_key("use")
            else:  # the face is hidden, as when placing a roof from below
                self._java.use_item_on(support, side, point)
            placed = self._client.wait_until(
                lambda: self._get_block_name(cell) != previous_block, 10
            )
            return {"placed": placed, "block": self._get_block_name(cell)}
        finally:
            self._sneak_key = ""
            self._sync_keys()

    def _get_block_name(self, cell: Cell) -> str:
        return str(self._queries.block_at(*cell)["block"])

    def attack(self, id: int) -> None:
        """Attack an entity once."""
        self._require_unblocked_input()
        matches = [entity for entity in self._queries.nearby()["entities"] if entity["id"] == id]
        if not matches:
            raise OpRejectedError("no-entity", f"There is no entity {id}.")
        x, y, z = matches[0]["position"].values()
        for height in (1.0, 0.3):
            self.look(x, y + height, z)
            if (
                targeted := self._client.call("player_get_targeted_entity", ENTITY_REACH)
            ) and targeted.id == id:
                self._click_key("attack")
                self._client.wait_heartbeats(2)
                return
        raise OpRejectedError("too-far", f"Entity {id} is out of reach.")

    def eat(self, item: str) -> Reply:
        """Start or continue holding the use key with a food item."""
        self._require_unblocked_input()
        action, count = self._pending_action, self._count_item(item)
        if action and action.target == item and count < int(action.initial_value):
            self._set_pending_action(None)
            return {"eaten": True}
        if not (action and action.key and action.target == item):
            self._set_pending_action(None)
            self.select_item(item)
            if not self._java.is_held_item_edible():
                raise OpRejectedError("not-food", f"{item} is not food.")
            state = self._queries.state(radius=0)
            if state["food"] >= 20:
                raise OpRejectedError("not-hungry", "The player is not hungry.")
            # Look straight up, so that the use key cannot activate a chest or farmland.
            self._client.call("player_set_orientation", state["yaw"], -90)
            action = _PendingAction("use", item, count)
        self._set_pending_action(action)
        return {"eaten": False}

    def respawn(self) -> None:
        """Respawn the player if it is dead."""
        if self._client.call("player_health") <= 0:
            self._java.respawn()
            if not self._client.wait_until(lambda: self._client.call("player_health") > 0, 100):
                raise OpRejectedError("no-answer", "The server did not respawn the player.")
