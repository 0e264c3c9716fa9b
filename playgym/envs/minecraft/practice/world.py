"""The practice world's game logic."""

import math
from collections import defaultdict
from dataclasses import dataclass
from itertools import count, pairwise

import numpy as np

from playgym.devices.minecraft.protocol import OpError
from playgym.envs.minecraft.names import AIR, FOODS, get_tool_tier, is_replaceable, to_full_name
from playgym.envs.minecraft.practice.items import (
    Inventory,
    compute_dig_result,
    get_hardness,
    is_block,
)
from playgym.envs.minecraft.practice.physics import Entity, move_entity
from playgym.envs.minecraft.practice.terrain_generation import HALF_SIZE, LAVA, BlockGrid
from playgym.envs.minecraft.voxels import (
    FACE_NORMALS,
    REACH,
    Cell,
    Point,
    compute_direction,
    compute_yaw_pitch,
    get_centre,
    is_overlapping,
    iter_ray_cells,
    shift_cell,
)

ATTACK_RANGE = 3.0  # in blocks
_EATING_TICKS, _ACTION_TIMEOUT_TICKS, _ZOMBIE = 32, 10, "minecraft:zombie"


@dataclass(slots=True)
class _PendingAction:
    """A multi-tick dig or eat action, which is cancelled unless renewed by `deadline_tick`."""

    target: Cell | str
    deadline_tick: int = 0
    elapsed_ticks: int = 0


class World(BlockGrid):
    """The practice world's state: blocks, entities, inventories and chat.

    Attributes:
        player: The controlled player.
        entities: All other entities.
        inventory: The player's inventory.
        chests: The inventory of each chest, by cell.
        chat: The full chat log.
        completed_action: The target of the last completed action, and the block or food consumed.
        hunger_rate: Food points lost per tick.
        zombie_interval: Ticks between zombie spawns, or 0 to disable them.
    """

    def __init__(self, seed: int, terrain: str) -> None:
        self._rng = np.random.default_rng(seed)
        super().__init__(self._rng, terrain)
        self._entity_ids = count(1)
        self.time = self.slot = self.zombie_interval = self._next_use_tick = 0
        self.hunger_rate = 1 / 1200
        self.entities: list[Entity] = []
        self.inventory = Inventory(36)
        self.chests: dict[Cell, Inventory] = defaultdict(lambda: Inventory(27))
        self.chat: list[str] = []
        self.pending_action: _PendingAction | None = None
        self.completed_action: tuple[Cell | str, str] | None = None
        self.respawn_player()

    def respawn_player(self) -> None:
        """Spawn the player with full health at the centre of the world."""
        self.player = Entity(0, "player", "minecraft:player", 0.5, self.find_surface_y(0, 0), 0.5)
        self.player.yaw = float(self._rng.uniform(-180, 180))

    def give(self, item: str, count: int = 1) -> int:
        """Add `count` of `item` to the player's inventory. Return the number added."""
        return self.inventory.add_items(to_full_name(item), count)

    def append_chat(self, text: str) -> None:
        """Add a line to the chat."""
        self.chat.append(text)

    def spawn(self, kind: str, name: str, at: Point, username: str | None = None) -> Entity:
        """Spawn an entity of `kind` "player", "mob" or "item" at `at`. Only zombies have an AI."""
        self.entities.append(
            Entity(next(self._entity_ids), kind, to_full_name(name), *at, username)
        )
        return self.entities[-1]

    def spawn_item(self, item: str, count: int, position: Point, pickup_delay: int = 10) -> Entity:
        """Spawn a dropped item that can be picked up after `pickup_delay` ticks."""
        dropped = self.spawn("item", "item", position)
        dropped.item = item
        dropped.count = count
        dropped.cooldown_end_tick = self.time + pickup_delay
        return dropped

    @property
    def held_item(self) -> str:
        """The item in the player's hand."""
        return self.inventory.slots.get(self.slot, (AIR, 0))[0]

    def advance_tick(self) -> None:
        """Simulate one game tick (50 ms)."""
        self.time += 1
        player = self.player
        if player.health <= 0:
            return
        if "attack" in player.keys or "use" in player.keys:
            self._handle_attack_or_use()
        if self.pending_action:
            self._advance_action(self.pending_action)
        if move_entity(player, self) == LAVA:
            self._apply_damage(player, 4)
        if player.completed_fall_distance > 3.001:
            player.health = max(
                player.health - math.ceil(player.completed_fall_distance - 3.001), 0
            )
        player.food = max(player.food - self.hunger_rate, 0)
        if self.time % 80 == 0 and player.food == 0:
            self._apply_damage(player, 1)
        elif self.time % 80 == 0 and player.food > 17 and 0 < player.health < 20:
            player.health, player.food = min(player.health + 1, 20), player.food - 1.5
        if self.zombie_interval and self.time % self.zombie_interval == 0:
            dx, _, dz = compute_direction(self._rng.uniform(0, 360), 0)
            x, z = np.clip(
                [player.x + 12 * dx, player.z + 12 * dz], -HALF_SIZE, HALF_SIZE - 1
            ).astype(int)
            self.spawn("mob", _ZOMBIE, get_centre((int(x), self.find_surface_y(x, z), int(z)), 0))
        for entity in self.entities[:]:
            self._update_entity(entity)

    def _update_entity(self, entity: Entity) -> None:
        player = self.player
        if entity.name == _ZOMBIE:
            entity.yaw = compute_yaw_pitch(entity.position, player.position)[0]
            entity.speed_factor = 0.55
            entity.keys = frozenset(("forward", "jump") if entity.is_against_wall else ("forward",))
            if math.dist(entity.position, player.position) < 1.4:
                entity.keys = frozenset()
                self._apply_damage(player, 3, entity)
        if move_entity(entity, self) == LAVA:
            self._apply_damage(entity, 20)
        if entity.item and entity.count and self.time >= entity.cooldown_end_tick:
            distance = max(abs(entity.x - player.x), abs(entity.z - player.z))
            if distance < 1.425 and -0.75 < entity.y - player.y < 2.3:
                entity.count -= self.give(entity.item, entity.count)
        if entity.health <= 0 or entity.count == 0:
            self.entities.remove(entity)

    def _apply_damage(self, entity: Entity, damage: float, attacker: Entity | None = None) -> None:
        if self.time >= entity.cooldown_end_tick:
            entity.health, entity.cooldown_end_tick = max(entity.health - damage, 0), self.time + 10
            if attacker:
                dx, _, dz = compute_direction(
                    compute_yaw_pitch(attacker.position, entity.position)[0], 0
                )
                entity.vx, entity.vy, entity.vz = 0.4 * dx, 0.3, 0.4 * dz

    def attack_entity(self, entity: Entity) -> None:
        """Attack `entity` with the held item."""
        tier = get_tool_tier(self.held_item, "sword")
        self._apply_damage(entity, 3 + tier if tier else 1, self.player)

    def _handle_attack_or_use(self) -> None:
        """Apply the attack or use key to the entity or block under the crosshair."""
        player, attack = self.player, "attack" in self.player.keys
        if not attack and self.held_item in FOODS and player.food <= 19:
            self.extend_action(self.held_item, 0)
            return
        (x, y, z), (dx, dy, dz) = player.eye_position, compute_direction(player.yaw, player.pitch)
        nearby_entities = [
            entity
            for entity in self.entities
            if math.dist(entity.eye_position, player.eye_position) < ATTACK_RANGE
            and not entity.item
        ]
        end = (x + dx * REACH, y + dy * REACH, z + dz * REACH)
        for previous_cell, cell in pairwise(iter_ray_cells(player.eye_position, end)):
            if attack and (
                hits := [
                    entity
                    for entity in nearby_entities
                    if is_overlapping(entity.position, previous_cell)
                ]
            ):
                self.attack_entity(hits[0])
                return
            if self.get_block(*cell) in (AIR, LAVA, "minecraft:water"):
                continue
            if attack:
                self.extend_action(cell, 0)
            elif self.time >= self._next_use_tick and not self.get_placement_error(previous_cell):
                self._next_use_tick = self.time + 4
                self.place_block(previous_cell)
            return

    def extend_action(self, target: Cell | str, timeout_ticks: int = _ACTION_TIMEOUT_TICKS) -> None:
        """Start or renew the action of digging a cell or eating the held food."""
        if self.pending_action is None or self.pending_action.target != target:
            self.pending_action = _PendingAction(target)
        self.pending_action.deadline_tick = self.time + timeout_ticks

    def _advance_action(self, action: _PendingAction) -> None:
        action.elapsed_ticks += 1
        target = action.target
        if self.time > action.deadline_tick:
            self.pending_action = None
        elif isinstance(target, str):
            if action.elapsed_ticks >= _EATING_TICKS and self.inventory.remove_items(
                target, 1, self.slot
            ):
                self.player.food = min(self.player.food + FOODS[target], 20)
                self.pending_action, self.completed_action = None, (target, target)
        elif get_hardness(block := self.get_block(*target)) >= 0:
            ticks, drop = compute_dig_result(block, self.held_item)
            if action.elapsed_ticks >= ticks:
                self.fill(target, target, AIR)
                contents = self.chests.pop(target, Inventory(0)).slots.values()
                for item, item_count in [*contents, (drop, 1)] if drop else contents:
                    self.spawn_item(item, item_count, get_centre(target, 0.3))
                self.pending_action, self.completed_action = None, (target, block)

    def get_placement_error(self, cell: Cell) -> str:
        """Return the protocol's error for placing the held item in a cell, or ""."""
        if self.held_item == AIR or not is_block(self.held_item):
            return "no-item"
        if not (self.is_in_bounds(cell) and is_replaceable(self.get_block(*cell))):
            return "occupied"
        if any(
            is_overlapping(entity.position, cell)
            for entity in (self.player, *self.entities)
            if not entity.item
        ):
            return "player-occupied"
        return (
            ""
            if any(self.is_solid(*shift_cell(cell, side)) for side in FACE_NORMALS)
            else "no-support"
        )

    def place_block(self, cell: Cell) -> None:
        """Place the held block in `cell`."""
        if reason := self.get_placement_error(cell):
            raise OpError(reason, f"cannot place at {cell}: {reason}")
        self.fill(cell, cell, self.held_item)
        self.inventory.remove_items(self.held_item, 1, self.slot)
