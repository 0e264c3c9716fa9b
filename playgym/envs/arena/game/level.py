"""Seeded level generation."""

from dataclasses import dataclass
from random import Random

from playgym.envs.arena.game.enemies import BOSS, BRUTE, DRONE, STALKER, EnemyType
from playgym.envs.arena.game.units import VIEW_WIDTH

START_X = 200.0

_MAX_BACKGROUND_OFFSET = 20_000
_WAVE_COMPOSITIONS = (
    ((STALKER, STALKER), (STALKER, STALKER, STALKER), (STALKER, STALKER, DRONE)),
    ((STALKER, DRONE, STALKER, DRONE), (STALKER, BRUTE, DRONE), (STALKER, STALKER, DRONE, STALKER)),
    ((BRUTE, STALKER, DRONE, STALKER), (BRUTE, DRONE, BRUTE), (STALKER, DRONE, BRUTE, DRONE)),
)


@dataclass(frozen=True, slots=True)
class Spawn:
    """An enemy's type and off-screen start position."""

    kind: EnemyType
    x: float
    distance_scale: float


@dataclass(frozen=True, slots=True)
class Wave:
    """A group of enemies that spawns when the camera reaches `camera_x`, locking the camera."""

    camera_x: float
    spawns: tuple[Spawn, ...]


@dataclass(frozen=True, slots=True)
class Level:
    """Two waves, the station, a third wave, the locked door and the boss, from left to right."""

    waves: tuple[Wave, ...]
    station_x: float
    door_x: float
    background_offset_x: int

    @property
    def chest_x(self) -> float:
        """The chest's x position, just right of the first wave's view."""
        return self.waves[0].camera_x + VIEW_WIDTH + 150


def generate_level(rng: Random) -> Level:
    """Generate a random level."""
    first_wave_x = rng.randrange(200, 300)
    second_wave_x = first_wave_x + rng.randrange(540, 640)
    station_x = second_wave_x + VIEW_WIDTH + rng.randrange(110, 160)
    third_wave_x = station_x + rng.randrange(70, 130)
    door_x = third_wave_x + VIEW_WIDTH + rng.randrange(120, 200)
    waves = [
        _generate_wave(rng, camera_x, rng.choice(compositions))
        for camera_x, compositions in zip(
            (first_wave_x, second_wave_x, third_wave_x), _WAVE_COMPOSITIONS, strict=True
        )
    ]
    boss_camera_x = door_x + 70
    waves.append(Wave(boss_camera_x, (Spawn(BOSS, boss_camera_x + VIEW_WIDTH + 70, 1.0),)))
    return Level(tuple(waves), station_x, door_x, rng.randrange(_MAX_BACKGROUND_OFFSET))


def _generate_wave(rng: Random, camera_x: float, enemy_types: tuple[EnemyType, ...]) -> Wave:
    spawns = []
    for index, kind in enumerate(enemy_types):
        distance = 50 + index * 170 + rng.uniform(0, 60)
        from_behind = index > 0 and rng.random() < 0.45
        x = camera_x - distance if from_behind else camera_x + VIEW_WIDTH + distance
        spawns.append(Spawn(kind, x, rng.uniform(0.75, 1.1)))
    return Wave(camera_x, tuple(spawns))
