"""Entity physics with the game's constants. Velocities are in blocks per tick."""

import math
from dataclasses import dataclass

from playgym.envs.minecraft.practice.terrain_generation import BlockGrid
from playgym.envs.minecraft.voxels import EYE_HEIGHT, HALF_WIDTH, PLAYER_HEIGHT, Point, get_cell

_EPSILON = 1e-4
_GRAVITY, _JUMP_VELOCITY, _TERMINAL_VELOCITY = 0.08, 0.42, 0.98


@dataclass(slots=True, eq=False)
class Entity:
    """A player, a mob or a dropped item."""

    id: int
    kind: str
    name: str
    x: float
    y: float
    z: float
    username: str | None = None
    item: str | None = None
    count: int | None = None
    yaw: float = 0.0
    pitch: float = 0.0
    vx: float = 0.0
    vy: float = 0.0
    vz: float = 0.0
    keys: frozenset[str] = frozenset()
    speed_factor: float = 1.0
    health: float = 20.0
    food: float = 20.0
    on_ground: bool = True
    is_against_wall: bool = False
    fall_distance: float = 0.0
    completed_fall_distance: float = 0.0  # of the fall that ended in the last tick
    cooldown_end_tick: int = 0  # the tick before which it cannot be hurt or picked up

    @property
    def position(self) -> Point:
        """The position of the feet."""
        return self.x, self.y, self.z

    @property
    def eye_position(self) -> Point:
        """The camera position."""
        return self.x, self.y + EYE_HEIGHT, self.z


def _has_collision(grid: BlockGrid, x: float, y: float, z: float, height: float) -> bool:
    floor, solid = math.floor, grid.is_solid
    levels = range(floor(y), floor(y + height) + 1)
    for cx in {floor(x - HALF_WIDTH), floor(x + HALF_WIDTH)}:
        for cz in {floor(z - HALF_WIDTH), floor(z + HALF_WIDTH)}:
            for cy in levels:
                if solid(cx, cy, cz):
                    return True
    return False


def _clamp_to_wall(position: float, velocity: float) -> float:
    """Return the coordinate at which an entity moving into a solid cell stops."""
    if velocity > 0:
        return max(position, math.floor(position + velocity + HALF_WIDTH) - HALF_WIDTH - _EPSILON)
    return min(position, math.ceil(position + velocity - HALF_WIDTH) + HALF_WIDTH + _EPSILON)


def _apply_input(entity: Entity, is_swimming: bool) -> None:
    keys = entity.keys
    forward, left = ("forward" in keys) - ("back" in keys), ("left" in keys) - ("right" in keys)
    sprint = "sprint" in keys and forward > 0 and entity.food > 6 and "sneak" not in keys
    force = 0.098 if entity.on_ground and not is_swimming else 0.0196
    force *= (
        entity.speed_factor
        * (0.3 if "sneak" in keys else 1.3 if sprint else 1)
        / (math.hypot(forward, left) or 1)
    )
    if "jump" in keys and is_swimming:
        entity.vy = 0.3 if entity.is_against_wall else entity.vy + 0.04
    elif "jump" in keys and entity.on_ground:
        entity.vy, force = _JUMP_VELOCITY, force + 0.2 * sprint
    sin, cos = math.sin(math.radians(entity.yaw)), math.cos(math.radians(entity.yaw))
    entity.vx += force * (left * cos - forward * sin)
    entity.vz += force * (left * sin + forward * cos)


def move_entity(entity: Entity, grid: BlockGrid) -> str:
    """Simulate one tick of movement. Return the block at the entity's feet before the move."""
    feet_block = grid.get_block(*get_cell(entity.position))
    is_swimming = feet_block in ("minecraft:water", "minecraft:lava")
    height = 0.25 if entity.kind == "item" else PLAYER_HEIGHT
    friction = 0.8 if is_swimming else 0.546 if entity.on_ground else 0.91
    if entity.keys:
        _apply_input(entity, is_swimming)

    y = entity.y + (entity.vy or -_EPSILON)
    has_collided = _has_collision(grid, entity.x, y if y < entity.y else y + height, entity.z, 0)
    entity.on_ground = has_collided and y < entity.y
    if has_collided:
        y, entity.vy = float(math.floor(y) + 1) if entity.on_ground else entity.y, 0.0
    entity.fall_distance = 0.0 if is_swimming else entity.fall_distance + max(entity.y - y, 0)
    entity.y, entity.completed_fall_distance, entity.is_against_wall = y, 0.0, False
    if entity.on_ground:
        entity.completed_fall_distance, entity.fall_distance = entity.fall_distance, 0.0

    is_sneaking = entity.on_ground and "sneak" in entity.keys
    if abs(entity.vx) < 0.003 or (
        is_sneaking and not _has_collision(grid, entity.x + entity.vx, y - 1, entity.z, 0)
    ):
        entity.vx = 0.0
    elif _has_collision(grid, entity.x + entity.vx, y, entity.z, height):
        entity.x, entity.vx, entity.is_against_wall = _clamp_to_wall(entity.x, entity.vx), 0.0, True
    entity.x += entity.vx
    if abs(entity.vz) < 0.003 or (
        is_sneaking and not _has_collision(grid, entity.x, y - 1, entity.z + entity.vz, 0)
    ):
        entity.vz = 0.0
    elif _has_collision(grid, entity.x, y, entity.z + entity.vz, height):
        entity.z, entity.vz, entity.is_against_wall = _clamp_to_wall(entity.z, entity.vz), 0.0, True
    entity.z += entity.vz

    entity.vx, entity.vz = entity.vx * friction, entity.vz * friction
    entity.vy = (
        entity.vy * 0.8 - 0.005
        if is_swimming
        else max((entity.vy - _GRAVITY) * 0.98, -_TERMINAL_VELOCITY)
    )
    return feet_block
