"""Read-only ops."""

import base64
import itertools
import math
import re
import struct
import time
from collections import Counter
from collections.abc import Sequence
from pathlib import Path
from typing import Any

from .minescript_client import CALL_TIMEOUT_S, MinescriptClient, OpRejectedError, parse_snbt

Reply = dict[str, Any]

MAX_CELLS = 262_144
AIR = ("minecraft:air", "minecraft:cave_air")
_REPLACEABLE = re.compile(
    "minecraft:((cave_|void_)?air|water|lava|(tall_)?(sea)?grass|(large_)?fern|dead_bush|vine|"
    "snow|(soul_)?fire|glow_lichen)"
)
_ITEM, _PLAYER = "entity.minecraft.item", "entity.minecraft.player"


def strip_properties(state: str) -> str:
    """Return a block's name without its properties."""
    return state.partition("[")[0]


def is_replaceable(block: str) -> bool:
    """Return whether placing a block in this block's cell replaces it."""
    return bool(_REPLACEABLE.fullmatch(block))


def _parse_item_stack(tag: dict[str, Any]) -> Reply:
    return {"item": tag["id"], "count": int(tag["Count"].rstrip("b"))}


def _normalize_block_state(state: str | None, y: int) -> str:
    if state == "minecraft:void_air":  # an unloaded chunk, or outside the world's height
        return "" if -64 <= y < 320 else AIR[0]
    return state or ""


class QueryOperations:
    """Each public method is an op."""

    def __init__(self, client: MinescriptClient, game_dir: Path, keys: set[str]) -> None:
        self._client, self._game_dir, self._requested_keys = client, game_dir, keys

    def state(
        self,
        ticks: int = 0,
        radius: float = 16,
        since: int | None = None,
        around: Sequence[int] | None = None,
    ) -> Reply:
        """Return the player's state and the entities within `radius`, after `ticks` ticks."""
        client = self._client
        client.wait_heartbeats(ticks)
        futures = (
            # Only the NBT has hunger, and item names with their namespace.
            client.call_async("player", nbt=True),
            client.call_async("entities", max_distance=radius),
            client.call_async("entities", max_distance=radius, type=_ITEM, nbt=True),
        )
        player, entities, items = (future.wait(CALL_TIMEOUT_S) for future in futures)
        tags = parse_snbt(player.nbt)
        slots = {int(tag["Slot"].rstrip("b")): _parse_item_stack(tag) for tag in tags["Inventory"]}
        stacks = {
            item.id: _parse_item_stack(parse_snbt(item.nbt)["Item"])
            for item in items
            if "Item:" in item.nbt
        }
        nearby = [
            {
                "id": entity.id,
                "kind": {_ITEM: "item", _PLAYER: "player"}.get(entity.type, "mob"),
                "name": entity.type.removeprefix("entity.").replace(".", ":", 1),
                "username": entity.name if entity.type == _PLAYER else None,
                **stacks.get(entity.id, {"item": None, "count": None}),
                "distance": math.dist(entity.position, player.position),
                "position": dict(zip("xyz", entity.position, strict=True)),
            }
            for entity in entities
            if not entity.local
        ]
        abilities = {name for name, value in tags["abilities"].items() if value == "1b"}
        mode_by_ability = {"instabuild": "creative", "mayBuild": "survival", "flying": "spectator"}
        reply = {
            "tick": client.tick,
            "paused": client.paused,
            "position": player.position,
            "velocity": player.velocity,
            "yaw": (player.yaw + 180) % 360 - 180,
            "pitch": player.pitch,
            "onGround": tags["OnGround"] == "1b",
            "health": player.health,
            "food": int(tags["foodLevel"]),
            "gameMode": next(
                (mode for ability, mode in mode_by_ability.items() if ability in abilities),
                "adventure",
            ),
            "keys": sorted(self._requested_keys),
            "slot": int(tags["SelectedItemSlot"]),
            "slots": [
                {"slot": slot, **stack, "hotbar": slot < 9}
                for slot, stack in slots.items()
                if 0 <= slot < 36
            ],
            "entities": sorted(nearby, key=lambda entity: entity["distance"]),
        }
        if since is not None:
            reply |= self.chat_log(since)
        if around:
            origin = [
                math.floor(coordinate) - r
                for coordinate, r in zip(player.position, around, strict=True)
            ]
            reply["voxels"] = self.voxels(origin, [2 * r + 1 for r in around])
        return reply

    def voxels(self, origin: Sequence[int], size: Sequence[int]) -> Reply:
        """Return the blocks in a box, as a palette and base64-encoded uint16 indices."""
        if len(size) != 3 or min(size) < 1 or math.prod(size) > MAX_CELLS:
            raise OpRejectedError(
                "bad-request",
                f"size must be 3 integers spanning 1 to {MAX_CELLS} cells, got {size!r}.",
            )
        ranges = (range(low, low + n) for low, n in zip(origin, size, strict=True))
        cells = list(itertools.product(*ranges))
        with self._client.api.script_loop:  # runs immediately, without blocking rendering
            states = self._client.call("getblocklist", cells)
        palette: dict[str, int] = {}
        indices = [
            palette.setdefault(_normalize_block_state(state, cell[1]), len(palette))
            for state, cell in zip(states, cells, strict=True)
        ]
        data = base64.b64encode(struct.pack(f"<{len(indices)}H", *indices)).decode()
        return {"origin": origin, "size": size, "palette": list(palette), "data": data}

    def block_at(self, x: int, y: int, z: int) -> Reply:
        """Return one block. Minescript does not expose solidity or hardness."""
        if not (block := strip_properties(self.voxels((x, y, z), (1, 1, 1))["palette"][0])):
            raise OpRejectedError(
                "not-loaded", f"The chunk at {x, y, z} is not loaded. Move closer."
            )
        flags = {"air": block in AIR, "replaceable": is_replaceable(block)}
        return {"block": block, **flags, "solid": None, "hardness": None}

    def nearby(self, radius: float = 32, kind: str | None = None) -> Reply:
        """Return the entities within `radius`, optionally of one `kind`."""
        entities = self.state(radius=radius)["entities"]
        return {"entities": [entity for entity in entities if kind in (None, entity["kind"])]}

    def inventory(self) -> Reply:
        """Return the inventory's slots and per-item totals."""
        slots, counts = self.state(radius=0)["slots"], Counter[str]()
        for slot in slots:
            counts[slot["item"]] += slot["count"]
        totals = [{"item": item, "count": count} for item, count in counts.items()]
        return {
            "inventory": {
                "slots": slots,
                "totals": totals,
                "usedSlots": len(slots),
                "totalSlots": 36,
            }
        }

    def stats(self) -> Reply:
        """Return whether the game is paused."""
        return {"paused": self._client.paused}

    def chat_log(self, since: int = 0) -> Reply:
        """Return the chat lines whose `seq` is greater than `since`."""
        return {"lines": [line for line in self._client.chat_lines.copy() if line["seq"] > since]}

    def screen(self) -> Reply:
        """Return the open screen's title. Minescript does not expose its widgets."""
        title = self._client.call("screen_name")
        return {"open": title is not None, "title": title, "widgets": []}

    def frame(self, **_unused: int) -> Reply:
        """Return a window-sized screenshot, which the game writes asynchronously."""
        path = self._game_dir / "screenshots" / f"playgym-{time.time_ns()}.png"
        self._client.call("screenshot", path.name)
        deadline = time.monotonic() + CALL_TIMEOUT_S
        while not (path.is_file() and (png := path.read_bytes())[-8:-4] == b"IEND"):
            if time.monotonic() > deadline:
                path.unlink(missing_ok=True)
                raise TimeoutError
            self._client.condition.wait(0.005)
        try:
            path.unlink()
        except PermissionError:  # on Windows, the game may still have the file open
            self._client.wait_heartbeats(2)
            path.unlink()
        width, height = struct.unpack(">II", png[16:24])
        data = base64.b64encode(png).decode()
        return {"width": width, "height": height, "format": "png", "data": data}
