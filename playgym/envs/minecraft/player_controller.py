"""Backend-independent player state and input, shared by the env and the skills."""

import math
import time
from collections import Counter
from collections.abc import Collection, Sequence
from contextlib import suppress
from dataclasses import dataclass
from itertools import product
from typing import Any, NamedTuple

import numpy as np

from playgym.devices.minecraft.protocol import (
    INVALID_CHAT_MESSAGE,
    READ_OPS,
    TICK_S,
    Link,
    OpError,
    Reply,
    is_chat_line,
    require_op,
)
from playgym.envs.minecraft.names import AIR, UNLOADED, to_full_name
from playgym.envs.minecraft.terrain import MAX_HEIGHT_RANGE, TerrainCache
from playgym.envs.minecraft.voxels import Cell, Palette, Point, Voxels, get_cell
from playgym.errors import RefusedError, TargetLostError, UnsupportedError, UsageError
from playgym.safety import Gate

ENTITY_RADIUS = 48
_CONTINUOUS_OPS = ("goto", "dig", "eat", "step")


class ControlInput(NamedTuple):
    """Key-level input for one step. A field that is None is left unchanged."""

    keys: tuple[str, ...] = ()
    yaw: float | None = None
    pitch: float | None = None
    slot: int | None = None


@dataclass(slots=True)
class PlayerState:
    """The fields of the protocol's STATE. A field that the backend does not report is None."""

    tick: int
    position: Point
    health: float
    food: float | None
    slots: list[Reply]
    entities: list[Reply]
    is_creative: bool = False
    is_paused: bool = False
    velocity: Point = (0.0, 0.0, 0.0)
    on_ground: bool = True
    yaw: float | None = None
    pitch: float | None = None
    slot: int | None = None
    keys: Collection[str] = ()
    voxels: Voxels | None = None

    @property
    def feet(self) -> Cell:
        """The cell of the player's feet. On a slab, this is the cell above the slab."""
        x, y, z = self.position
        return get_cell((x, y + 0.55, z))

    @property
    def inventory(self) -> Counter[str]:
        """The player's item counts by registry name."""
        totals: Counter[str] = Counter()
        for slot in self.slots:
            totals[to_full_name(slot["item"])] += slot["count"]
        return totals


def get_entity_position(entity: Reply) -> Point:
    """Return the position of a protocol ENTITY."""
    position = entity["position"]
    return position["x"], position["y"], position["z"]


def normalize_chat_line(text: object) -> str:
    """Collapse `text` to one line. Raises `UsageError` if it is not a valid chat message."""
    if not (isinstance(text, str) and is_chat_line(line := " ".join(text.split()))):
        raise UsageError(INVALID_CHAT_MESSAGE)
    return line


class PlayerController:
    """Sends input through the gate, and caches the player state and the terrain.

    Attributes:
        state: The player state after the last `advance_ticks`.
        sent_inputs: The keys and ops sent since the caller last cleared it.
        chat_messages: The chat lines received since the caller last cleared it.
        overrun_count: The number of steps in which more ticks elapsed than requested.
        lag_ticks: A decaying maximum of the excess ticks per step.
        blocked_input: The last input, if an open in-game screen blocked it.
    """

    def __init__(
        self, connection: Link, gate: Gate | None, voxel_radii: Cell, allow_commands: bool
    ) -> None:
        self.connection, self._gate = connection, gate
        self._voxel_radii, self._allow_commands = list(voxel_radii), allow_commands
        self.sent_inputs: dict[str, None] = {}
        self.chat_messages: list[str] = []
        self.overrun_count = self._chat_seq = self._terrain_tick = self._poll_count = 0
        self._terrain: TerrainCache | None = None
        self.blocked_input: ControlInput | None = None
        self.state = PlayerState(0, (0, 0, 0), 0, None, [], [])
        self.is_connected = self.is_paused = self._needs_release = self._is_idle = False
        self._claimed_target, self.lag_ticks = "", 0.0

    def connect(self) -> None:
        """Acquire the target's controller lock, and connect."""
        if self.rejection_reason == "audit_failed":  # reopen the audit log: disk space may be free
            self._claimed_target = ""
        self._acquire_gate()
        self.connection.connect()
        self._acquire_gate()  # a bridge's port may be known only now
        self.is_connected = True

    def _acquire_gate(self) -> None:
        if self._gate and self._claimed_target != self.connection.name:
            self._gate.open(self.connection.name, [lambda: "paused" if self.is_paused else ""])
            self._claimed_target = self.connection.name

    def reset_state(self) -> None:
        """Clear the caches and read the state again, discarding earlier chat lines."""
        self._terrain, self._chat_seq, self._poll_count = None, 0, 0
        self.state = self._read_state(None, 0)
        self.overrun_count, self.lag_ticks, self.chat_messages = 0, 0.0, []

    def close(self) -> None:
        """Release the keys, the connection and the controller lock."""
        self.is_connected, self.is_paused, self._claimed_target = False, False, ""
        try:
            self.connection.close()
        finally:
            if self._gate:
                self._gate.close()

    @property
    def rejection_reason(self) -> str:
        """The reason that the gate currently rejects input, or ""."""
        return self._gate.refusal_reason if self._gate else ""

    @property
    def has_key_control(self) -> bool:
        """Whether the backend has key-level control and voxels in addition to the basic ops."""
        return "step" in self.connection.ops

    def call_op(self, op: str, **arguments: Any) -> Reply:
        """Call a protocol op. Raises `RefusedError` if it sends input that is not permitted."""
        require_op(self.connection, op)
        if op in READ_OPS:
            return self.connection.call(op, **arguments)
        if op == "chat":
            arguments["message"] = line = normalize_chat_line(arguments.get("message"))
            if line.startswith("/") and not self._allow_commands:
                raise RefusedError(
                    "A chat message that starts with / is a command.",
                    hint="Pass allow_commands=True.",
                )
        return self._send_op(op, arguments)

    def send_chat(self, text: str, recipient: str | None = None) -> None:
        """Send `text` to public chat, or whisper it to `recipient`."""
        if recipient is None:
            self.call_op("chat", message=text)
        elif not recipient.replace("_", "a").lstrip(".").isalnum():
            raise UsageError(
                f"A player name must contain only letters, digits and _, got {recipient!r}."
            )
        else:
            self._send_op(
                "chat",
                {"message": normalize_chat_line(f"/tell {recipient} {normalize_chat_line(text)}")},
            )

    def _send_op(self, op: str, arguments: dict[str, Any]) -> Reply:
        audit_fields = {} if op == "chat" else arguments
        if self._gate and (reason := self._gate.authorize_action(op, **audit_fields)):
            raise RefusedError(f"{op} was not sent: {reason}.")
        self._needs_release |= op in _CONTINUOUS_OPS
        reply = self.connection.call(op, **arguments)
        self.sent_inputs[op] = None
        if self._terrain is not None and op in ("dig", "place"):
            self._terrain.invalidate_tile((arguments["x"], arguments["y"], arguments["z"]))
        return reply

    def release_inputs(self) -> None:
        """Release all keys, and stop walking and digging. This is allowed in a paused game too."""
        self._is_idle, self.blocked_input = True, None
        if self._needs_release:
            self._needs_release, self.state.keys = False, ()
            # If this fails, the bridge's key timeout releases them.
            with suppress(TargetLostError, OpError, UnsupportedError):
                self.connection.call("release" if self.has_key_control else "stop_walk")

    def advance_ticks(self, control: ControlInput | None, ticks: int = 1) -> None:
        """Advance by `ticks` with `control` applied, or with no input if the gate rejects it."""
        if control is None and self.state.keys:
            control = ControlInput()
        if control is not None:
            require_op(self.connection, "step")
            if self._gate and self._gate.authorize_action("step", **control._asdict()):
                control = None
        self._needs_release |= control is not None
        previous, state = self.state, self._read_state(control, ticks)
        self.blocked_input = control if control and control.keys and not state.keys else None
        if control is not None and not self.blocked_input:
            optional_fields = ("yaw", "pitch", "slot")
            self.sent_inputs |= dict.fromkeys(state.keys)
            self.sent_inputs |= {
                name: None for name in optional_fields if getattr(control, name) is not None
            }
        self.state = state
        excess_ticks = (
            0 if self._is_idle or not self.has_key_control else state.tick - previous.tick - ticks
        )
        self.overrun_count += excess_ticks > 0
        self.lag_ticks, self._is_idle = max(min(excess_ticks, 3), 0.97 * self.lag_ticks), False

    def _read_state(self, control: ControlInput | None, ticks: int) -> PlayerState:
        if not self.has_key_control:
            return self._read_basic_state(ticks)
        reply = self.connection.call(
            "state" if control is None else "step",
            ticks=ticks,
            radius=ENTITY_RADIUS,
            since=self._chat_seq,
            around=self._voxel_radii,
            **({} if control is None else control._asdict()),
        )
        self._record_chat(reply)
        self.is_paused, on_ground = reply["paused"], reply.get("onGround")
        return PlayerState(
            reply["tick"],
            tuple(reply["position"]),
            reply["health"],
            reply.get("food"),
            reply["slots"],
            reply["entities"],
            is_creative=reply.get("gameMode") == "creative",
            is_paused=self.is_paused,
            velocity=tuple(reply["velocity"]),
            # A player at rest has the vertical velocity of one tick of gravity.
            on_ground=-0.0785 < reply["velocity"][1] < -0.0783 if on_ground is None else on_ground,
            yaw=reply["yaw"],
            pitch=reply["pitch"],
            slot=reply["slot"],
            keys=reply["keys"],
            voxels=Voxels.from_reply(
                reply["voxels"], [2 * radius + 1 for radius in self._voxel_radii]
            ),
        )

    def _read_basic_state(self, ticks: int) -> PlayerState:
        time.sleep(max((self.state.tick + ticks) * TICK_S - time.monotonic(), 0))
        if self._poll_count % 4 == 0:  # each op costs the mod a tick
            self._record_chat(self.connection.call("chat_log", since=self._chat_seq))
            stats = self.connection.call("stats")
            self.is_paused = bool((stats.get("stats") or stats).get("paused"))
        self._poll_count += 1
        entities = self.connection.call("nearby", radius=ENTITY_RADIUS)["entities"]
        reply = self.connection.call("observe", radius=1, vertical=1, blockLimit=1)
        position = reply["position"]
        return PlayerState(
            round(time.monotonic() / TICK_S),
            (position["exactX"], position["exactY"], position["exactZ"]),
            reply["health"],
            reply.get("food"),
            reply["inventory"]["slots"],
            sorted(entities, key=lambda entity: entity["distance"]),
            is_creative=str(reply.get("gameMode")).lower() == "creative",
            is_paused=self.is_paused,
            on_ground=math.isclose(
                position["exactY"] * 16, round(position["exactY"] * 16), abs_tol=0.1
            ),
        )

    def _record_chat(self, reply: Reply) -> None:
        for line in reply["lines"]:
            self._chat_seq = max(self._chat_seq, line["seq"])
            self.chat_messages.append(line["text"])

    def read_voxel_batch(self, origins: Sequence[Cell], size: Cell) -> list[Voxels]:
        """Read a box of `size` at each of `origins`, in one round trip."""
        replies = self.connection.call_many(
            "voxels", [{"origin": origin, "size": size} for origin in origins]
        )
        if failed := next((reply for reply in replies if not reply.get("ok")), None):
            raise OpError.from_reply(failed)
        return [Voxels.from_reply(reply, size) for reply in replies]

    def read_voxels(self, origin: Cell, size: Cell) -> Voxels:
        """Read the box of `size` at `origin` from the game, bypassing the cache."""
        if "voxels" in self.connection.ops:
            return Voxels.from_reply(self.connection.call("voxels", origin=origin, size=size), size)
        cells = product(*(range(low, low + n) for low, n in zip(origin, size, strict=True)))
        replies = self.connection.call_many(
            "block_at", [{"x": x, "y": y, "z": z} for x, y, z in cells]
        )
        palette: dict[tuple[str, bool | None], int] = {}
        blocks = (
            (AIR if r.get("air") else r.get("block") or UNLOADED, r.get("solid"))
            if r.get("ok")
            else (UNLOADED, None)
            for r in replies
        )
        indices = [palette.setdefault(block, len(palette)) for block in blocks]
        names, solid = zip(*palette, strict=True)
        return Voxels(origin, Palette(names, solid), np.array(indices, np.uint16).reshape(size))

    def get_terrain(self, *heights: int, margin: int = 0, refresh: bool = False) -> TerrainCache:
        """Return a terrain cache that covers `heights` and the player's height, plus `margin`."""
        default_margin, tile_width, max_age_ticks = (
            (12, 16, 100) if self.has_key_control else (6, 4, 1200)
        )
        margin, heights = margin or default_margin, (*heights, self.state.feet[1])
        low, high, terrain = min(heights) - margin, max(heights) + margin + 1, self._terrain
        if high - low > MAX_HEIGHT_RANGE:
            raise OpError(
                "too-far", f"unreachable: it is over {MAX_HEIGHT_RANGE} blocks up or down"
            )
        if (
            refresh
            or terrain is None
            or self.state.tick - self._terrain_tick > max_age_ticks
            or not terrain.min_y <= low + 2 <= high - 2 <= terrain.end_y
        ):
            self._terrain_tick = self.state.tick
            terrain = self._terrain = TerrainCache(self.read_voxels, low, high, tile_width)
        return terrain

    def find_blocks(
        self, blocks: Collection[str], radius: int, exposed_only: bool = False
    ) -> list[Cell]:
        """Return the nearest cells that contain `blocks`. Basic backends ignore `exposed_only`."""
        if not self.has_key_control:
            reply = self.call_op("find_block", blocks=sorted(blocks), radius=radius, count=64)
            return [(match["x"], match["y"], match["z"]) for match in reply["matches"]]
        (x, y, z), side = self.state.feet, 2 * radius + 1
        voxels = self.read_voxels((x - radius, y - 13, z - radius), (side, 27, side))
        return voxels.find_blocks(blocks, self.state.position, 64, exposed_only)
