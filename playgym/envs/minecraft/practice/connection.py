"""The protocol's ops on the practice world. Time advances only in `step` and `state`."""

import base64
import math
from collections import Counter
from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np

from playgym.devices.minecraft.protocol import (
    BASIC_OPS,
    KEY_TIMEOUT_TICKS,
    OpError,
    Reply,
    require_op,
)
from playgym.diagnosis import Check
from playgym.envs.minecraft.names import AIR, FOODS, is_replaceable, to_full_name
from playgym.envs.minecraft.practice.items import RECIPES, Inventory, get_hardness
from playgym.envs.minecraft.practice.physics import Entity
from playgym.envs.minecraft.practice.world import ATTACK_RANGE, World
from playgym.envs.minecraft.voxel_renderer import VIEW_RADII, render_voxels
from playgym.envs.minecraft.voxels import (
    REACH,
    Cell,
    Point,
    Voxels,
    compute_direction,
    compute_yaw_pitch,
    get_cell,
    get_centre,
)

_EXTENDED_OPS = (
    "state step release voxels frame attack eat recipes craft container deposit withdraw"
)


class PracticeConnection:
    """A `Link` to an in-process world. The method `_handle_<op>` implements each op.

    Attributes:
        world: The simulator state, for scenario setup and as ground truth.
    """

    name = "the practice world"

    def __init__(self, seed: int = 0, terrain: str = "hills") -> None:
        self.ops = BASIC_OPS - {"screen", "screen_click", "open_world"}
        self.ops |= {"respawn", *_EXTENDED_OPS.split()}
        self._terrain = terrain
        self.reset_world(seed)

    def reset_world(self, seed: int) -> None:
        """Generate a new world from `seed`."""
        self.world = World(seed, self._terrain)
        self._key_release_tick = 0
        self._active_walk: tuple[Point, float, int] | None = None  # target, range, deadline
        self._walk_outcome = ""

    def connect(self) -> None:
        """Do nothing: an in-process world needs no connection."""

    def call(self, op: str, **arguments: Any) -> Reply:
        """Call one op. Arguments that are None take their defaults."""
        require_op(self, op)
        arguments = {name: value for name, value in arguments.items() if value is not None}
        try:
            return {"ok": True, **(getattr(self, f"_handle_{op}")(**arguments) or {})}
        except TypeError as error:
            raise OpError(
                "bad-request", f"{error}. See docs/reference/minecraft-protocol.md."
            ) from error

    def call_many(self, op: str, requests: Sequence[Mapping[str, Any]]) -> list[Reply]:
        """Call `op` once per request. A failure becomes an error reply."""
        replies = []
        for request in requests:
            try:
                replies.append(self.call(op, **request))
            except OpError as error:
                replies.append({"ok": False, "error": error.reason, "message": str(error)})
        return replies

    def diagnose(self) -> list[Check]:
        """Report that the practice world has no dependencies."""
        return [Check("practice world", "ready", "runs in this process")]

    def close(self) -> None:
        """Release all keys."""
        self._handle_release()

    # Time and keys

    def _handle_step(
        self,
        keys: Sequence[str] = (),
        yaw: float | None = None,
        pitch: float | None = None,
        slot: int | None = None,
        ticks: int = 1,
        **view: Any,
    ) -> Reply:
        world, player = self.world, self.world.player
        player.keys = frozenset(keys)
        self._key_release_tick = world.time + ticks + KEY_TIMEOUT_TICKS
        player.yaw = player.yaw if yaw is None else (yaw + 180) % 360 - 180
        player.pitch = player.pitch if pitch is None else max(-90, min(pitch, 90))
        world.slot = world.slot if slot is None else slot
        return self._handle_state(ticks, **view)

    def _handle_state(
        self,
        ticks: int = 0,
        radius: float = 16,
        since: int | None = None,
        around: Cell | None = None,
    ) -> Reply:
        world, player = self.world, self.world.player
        for _ in range(ticks):
            if self._active_walk:
                self._advance_walk(*self._active_walk)
            elif world.time >= self._key_release_tick:
                player.keys = frozenset()
            world.advance_tick()
        return {
            "tick": world.time,
            "paused": False,
            "position": [player.x, player.y, player.z],
            "velocity": [player.vx, player.vy, player.vz],
            "yaw": player.yaw,
            "pitch": player.pitch,
            "onGround": player.on_ground,
            "health": player.health,
            "food": math.ceil(player.food),
            "gameMode": "survival",
            "keys": sorted(player.keys),
            "slot": world.slot,
            "slots": world.inventory.serialize_slots(),
            **self._handle_nearby(radius),
            **({} if since is None else self._handle_chat_log(since)),
            **({"voxels": self._read_nearby_voxels(around)} if around else {}),
        }

    def _handle_release(self) -> None:
        self.world.player.keys, self.world.pending_action = frozenset(), None
        self._active_walk, self._walk_outcome = None, "stopped"

    _handle_stop_walk = _handle_release

    def _handle_goto(self, x: float, y: float, z: float, **limits: Any) -> None:
        deadline_tick = self.world.time + limits.get("maxTicks", 400)
        self._active_walk = (x, y, z), limits.get("range", 1.5), deadline_tick

    def _advance_walk(self, point: Point, tolerance: float, deadline_tick: int) -> None:
        player = self.world.player
        arrived = math.hypot(point[0] - player.x, point[2] - player.z) <= tolerance
        if arrived or self.world.time >= deadline_tick:
            self._handle_release()
            self._walk_outcome = "arrived" if arrived else "timeout"
        else:
            player.yaw = compute_yaw_pitch(player.position, point)[0]
            player.keys = frozenset(("forward", "jump") if player.is_against_wall else ("forward",))

    def _handle_walk_status(self) -> Reply:
        walking = self._active_walk is not None
        outcome = None if walking else self._walk_outcome
        return {"walking": walking, "walk": {"done": not walking, "outcome": outcome}}

    def _handle_respawn(self) -> None:
        if self.world.player.health <= 0:
            self.world.respawn_player()

    # Queries

    def _handle_ping(self) -> Reply:
        return {"mod": "playgym-practice", "ops": sorted(self.ops)}

    def _handle_stats(self) -> Reply:
        return {"paused": False}

    def _handle_voxels(self, origin: Cell, size: Cell) -> Reply:
        return self.world.encode_voxels(origin, size)

    def _read_nearby_voxels(self, radii: Cell) -> Reply:
        (x, y, z), (rx, ry, rz) = get_cell(self.world.player.position), radii
        return self._handle_voxels((x - rx, y - ry, z - rz), (2 * rx + 1, 2 * ry + 1, 2 * rz + 1))

    def _handle_frame(self, width: int, height: int) -> Reply:
        player, voxels = self.world.player, Voxels.from_reply(self._read_nearby_voxels(VIEW_RADII))
        entities = self._handle_nearby()["entities"]
        image = render_voxels(
            voxels, player.eye_position, (player.yaw, player.pitch), entities, (width, height)
        )
        data = base64.b64encode(image.data).decode()
        return {"width": width, "height": height, "format": "rgb", "data": data}

    def _handle_observe(self, radius: int = 12, vertical: int = 6, **limits: int) -> Reply:
        world, player = self.world, self.world.player
        counts = np.bincount(
            Voxels.from_reply(self._read_nearby_voxels((radius, vertical, radius))).indices.ravel()
        )
        block_counts = +Counter(dict(zip(world.block_names[1:], counts.tolist()[1:], strict=False)))
        players = self._handle_nearby(radius, "player")["entities"]
        axes = ("x", "y", "z", "exactX", "exactY", "exactZ")
        return {
            "username": "Player",
            "position": dict(zip(axes, get_cell(player.position) + player.position, strict=True)),
            "dimension": "minecraft:overworld",
            "gameMode": "survival",
            "health": player.health,
            "food": math.ceil(player.food),
            "xpLevel": 0,
            "timeOfDay": world.time,
            "raining": False,
            "heldItem": {
                "item": world.held_item,
                "count": world.inventory.count_items(world.held_item),
            },
            "players": [other | {"name": other["username"]} for other in players],
            "blocks": [
                {"block": block, "count": count}
                for block, count in block_counts.most_common(limits.get("blockLimit", 60))
            ],
            **self._handle_nearby(radius),
            **self._handle_inventory(),
        }

    def _handle_find_block(
        self,
        block: str = "",
        blocks: Sequence[str] = (),
        radius: int = 32,
        vertical: int = 16,
        count: int = 16,
    ) -> Reply:
        voxels = Voxels.from_reply(self._read_nearby_voxels((radius, vertical, radius)))
        cells = voxels.find_blocks(
            {*map(to_full_name, (block, *blocks))}, self.world.player.position, count
        )
        matches = [
            {"block": self.world.get_block(x, y, z), "x": x, "y": y, "z": z} for x, y, z in cells
        ]
        return {"matches": matches, "scanned": voxels.indices.size}

    def _handle_block_at(self, x: int, y: int, z: int) -> Reply:
        block = self.world.get_block(x, y, z)
        properties = {"air": block == AIR, "replaceable": is_replaceable(block)}
        return {
            "block": block,
            "solid": self.world.is_solid(x, y, z),
            "hardness": get_hardness(block),
        } | properties

    def _handle_nearby(self, radius: float = 32, kind: str | None = None) -> Reply:
        position = self.world.player.position
        entities: list[Reply] = [
            {"id": entity.id, "kind": entity.kind, "name": entity.name, "username": entity.username}
            | {"item": entity.item, "count": entity.count, "distance": distance}
            | {"position": {"x": entity.x, "y": entity.y, "z": entity.z}}
            for entity in self.world.entities
            if kind in (None, entity.kind)
            and (distance := math.dist(position, entity.position)) <= radius
        ]
        return {"entities": sorted(entities, key=lambda entity: entity["distance"])}

    def _handle_inventory(self) -> Reply:
        stacks = self.world.inventory
        items = dict.fromkeys(item for item, _ in stacks.slots.values())
        totals = [{"item": item, "count": stacks.count_items(item)} for item in items]
        sizes = {"usedSlots": len(stacks.slots), "totalSlots": 36}
        return {"inventory": {"slots": stacks.serialize_slots(), "totals": totals} | sizes}

    def _handle_chat(self, message: str) -> None:
        self.world.append_chat(message if message.startswith("/") else f"<Player> {message}")

    def _handle_chat_log(self, since: int = 0) -> Reply:
        lines = enumerate(self.world.chat[since:], since + 1)
        return {"lines": [{"seq": seq, "text": text} for seq, text in lines]}

    # Actions

    def _handle_look(self, x: float, y: float, z: float) -> None:
        player = self.world.player
        player.yaw, player.pitch = compute_yaw_pitch(player.eye_position, (x, y, z))

    def _aim_within_reach(self, point: Point, reach: float = REACH + 0.5) -> None:
        if math.dist(self.world.player.eye_position, point) > reach:
            raise OpError("too-far", f"{point} is out of reach")
        self._handle_look(*point)

    def _handle_select_slot(self, slot: int) -> None:
        self.world.slot = slot

    def _handle_select_item(self, item: str) -> Reply:
        world, slots = self.world, self.world.inventory.slots
        item_slot = min(
            (slot for slot in slots if slots[slot][0] == to_full_name(item)), default=None
        )
        if item_slot is None:
            raise OpError("no-item", f"there is no {item} in the inventory")
        if item_slot < 9:
            world.slot = item_slot
        else:
            swapped, slots[world.slot] = slots.get(world.slot), slots.pop(item_slot)
            slots.update({item_slot: swapped} if swapped else {})
        return {"slot": world.slot}

    def _pop_completed_action(self, target: Cell | str) -> str:
        """Pop the block or food that the completed action on `target` consumed, or return ""."""
        action, self.world.completed_action = self.world.completed_action, None
        return action[1] if action and action[0] == target else ""

    def _handle_dig(self, x: int, y: int, z: int) -> Reply:
        block = self.world.get_block(x, y, z)
        if (broken := self._pop_completed_action((x, y, z))) and block == AIR:
            return {"broken": True, "block": broken}
        if block == AIR or get_hardness(block) < 0:
            raise OpError("nothing-there" if block == AIR else "unbreakable", f"it is {block}")
        self._aim_within_reach(get_centre((x, y, z)))
        self.world.extend_action((x, y, z))
        return {"broken": False, "block": block}

    def _handle_place(self, x: int, y: int, z: int) -> Reply:
        self._aim_within_reach(get_centre((x, y, z)))
        self.world.place_block((x, y, z))
        return {"placed": True, "block": self.world.get_block(x, y, z)}

    def _handle_drop(self, item: str, count: int = 1) -> Reply:
        world, player = self.world, self.world.player
        if dropped := world.inventory.remove_items(to_full_name(item), count):
            entity = world.spawn_item(
                to_full_name(item), dropped, (player.x, player.y + 1.3, player.z), 40
            )
            entity.vx, entity.vy, entity.vz = (
                0.3 * component for component in compute_direction(player.yaw, -20)
            )
            entity.on_ground = False
        return {"dropped": dropped}

    def _aim_at_entity(self, id: int) -> Entity:
        for entity in self.world.entities:
            if entity.id == id:
                self._aim_within_reach(entity.eye_position, ATTACK_RANGE + 0.5)
                return entity
        raise OpError("no-entity", f"there is no entity {id}")

    def _handle_attack(self, id: int) -> None:
        self.world.attack_entity(self._aim_at_entity(id))

    _handle_use = _handle_attack

    def _handle_eat(self, item: str) -> Reply:
        if self._pop_completed_action(item := to_full_name(item)):
            return {"eaten": True}
        self._handle_select_item(item)
        if item not in FOODS:
            raise OpError("not-food", f"{item} cannot be eaten")
        if self.world.player.food > 19:
            raise OpError("not-hungry", "the player is not hungry")
        self.world.extend_action(item)
        return {"eaten": False}

    def _handle_recipes(self, item: str) -> Reply:
        recipes = [RECIPES[item]] if (item := to_full_name(item)) in RECIPES else []
        return {
            "recipes": [{"count": n, "needs": {**needs}, "table": t} for n, needs, t in recipes]
        }

    def _handle_craft(self, item: str, table: Cell | None = None) -> Reply:
        world, item = self.world, to_full_name(item)
        if item not in RECIPES:
            raise OpError("no-recipe", f"there is no recipe for {item}")
        output_count, ingredients, needs_table = RECIPES[item]
        if needs_table:
            if not table or world.get_block(*table) != "minecraft:crafting_table":
                raise OpError("need-table", f"{item} requires a crafting table")
            self._aim_within_reach(get_centre(table))
        if any(world.inventory.count_items(name) < count for name, count in ingredients.items()):
            raise OpError("no-item", f"{item} requires {ingredients}")
        for name, count in ingredients.items():
            world.inventory.remove_items(name, count)
        if overflow_count := output_count - world.give(item, output_count):
            world.spawn_item(item, overflow_count, world.player.position)
        return {"crafted": output_count}

    def _open_container(self, x: int, y: int, z: int) -> Inventory:
        if not self.world.get_block(x, y, z).endswith(("chest", "barrel")):
            raise OpError("no-container", f"there is no container at {x, y, z}")
        self._aim_within_reach(get_centre((x, y, z)))
        return self.world.chests[x, y, z]

    def _handle_container(self, **cell: int) -> Reply:
        return {"slots": self._open_container(**cell).serialize_slots()}

    def _handle_deposit(self, item: str, count: int, **cell: int) -> Reply:
        return _transfer_items(
            self.world.inventory, self._open_container(**cell), to_full_name(item), count
        )

    def _handle_withdraw(self, item: str, count: int, **cell: int) -> Reply:
        return _transfer_items(
            self._open_container(**cell), self.world.inventory, to_full_name(item), count
        )


def _transfer_items(source: Inventory, destination: Inventory, item: str, count: int) -> Reply:
    accepted_count = destination.add_items(item, min(count, source.count_items(item)))
    return {"moved": source.remove_items(item, accepted_count)}
