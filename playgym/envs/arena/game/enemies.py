"""Enemy type definitions and their shared state machine."""

from dataclasses import dataclass
from typing import Literal

from playgym.envs.arena.game.moves import Move
from playgym.envs.arena.game.units import GRAVITY

Phase = Literal["approach", "windup", "strike", "recover", "stagger"]

_STAGGER_FRAMES = 15
_FRICTION = 0.84
_ENTRY_SPEED = 3.4


@dataclass(frozen=True, slots=True)
class Attack:
    """An enemy attack: a telegraphed wind-up, the strike, then recovery.

    Attributes:
        name: The animation.
        distance: Distance to the player at which the wind-up starts.
        windup_frames: Duration of the wind-up.
        strike_frames: Duration of the strike.
        recovery_frames: Duration of the recovery.
        damage: Damage to an unshielded player.
        reach: Forward melee range.
        speed: The enemy's forward speed while striking.
        shot_frames: Strike frames that fire a projectile. If any, there is no melee hit.
        knocks_down: Whether a hit knocks the player down.
    """

    name: Literal["swipe", "shoot", "slam", "charge"]
    distance: float
    windup_frames: int
    strike_frames: int
    recovery_frames: int
    damage: int
    reach: float = 0
    speed: float = 0
    shot_frames: tuple[int, ...] = ()
    knocks_down: bool = False


@dataclass(frozen=True, slots=True)
class EnemyType:
    """An enemy type. It cycles through `attacks` in order."""

    name: Literal["stalker", "drone", "brute", "boss"]
    hp: int
    speed: float
    half_width: float
    chest_height: float
    height: float
    money: int
    guard: Literal["none", "breakable", "solid"]
    attacks: tuple[Attack, ...]


STALKER = EnemyType(
    "stalker", 58, 1.7, 10, 32, 50, 2, "none", (Attack("swipe", 42, 24, 8, 34, 8, 48, 1),)
)
DRONE = EnemyType(
    "drone", 40, 1.4, 12, 38, 52, 3, "none", (Attack("shoot", 170, 36, 8, 76, 6, shot_frames=(1,)),)
)
BRUTE = EnemyType(
    "brute",
    120,
    1.1,
    18,
    40,
    64,
    4,
    "breakable",
    (Attack("slam", 52, 42, 8, 60, 14, 66, knocks_down=True),),
)
BOSS = EnemyType(
    "boss",
    370,
    1.3,
    24,
    58,
    96,
    25,
    "solid",
    (
        Attack("shoot", 230, 40, 30, 56, 5, shot_frames=(1, 13, 25)),
        Attack("slam", 66, 46, 8, 70, 14, 88, knocks_down=True),
        Attack("charge", 200, 44, 28, 70, 10, 30, speed=5.5),
    ),
)


class Enemy:
    """One enemy. `distance_scale` scales its attack distance, so that enemies spread out."""

    def __init__(self, kind: EnemyType, x: float, distance_scale: float) -> None:
        self.kind = kind
        self.x = x
        self.y = 0.0
        self.facing = 1
        self.hp = kind.hp
        self.phase: Phase = "approach"
        self.phase_age = 0
        self.attack = kind.attacks[0]
        self.has_attack_hit = False
        self.last_hit_at = -_STAGGER_FRAMES
        self.next_execute_prompt_at = 0
        self._distance_scale = distance_scale
        self._attack_count = 0
        self._has_entered = False
        self._vx = 0.0
        self._vy = 0.0

    def advance(self, player_x: float, left: float, right: float) -> None:
        """Advance one frame. Enemies enter through the barriers but cannot leave."""
        self.phase_age += 1
        attack = self.attack
        wall_margin = 36 + 3 * self.kind.half_width
        left, right = left + wall_margin, right - wall_margin
        if self.phase == "approach" and not self._has_entered:
            self.facing = 1 if self.x < left else -1
            self.x += self.facing * _ENTRY_SPEED
        elif self.phase == "approach":
            self._update_approach(player_x)
        elif self.phase == "windup":
            if self.phase_age >= attack.windup_frames:
                self.has_attack_hit = False
                self._set_phase("strike")
        elif self.phase == "strike":
            self.x += self.facing * attack.speed
            if self.phase_age >= attack.strike_frames:
                self._set_phase("recover")
        elif self.phase == "recover":
            if self.phase_age >= attack.recovery_frames:
                self._attack_count += 1
                self.attack = self.kind.attacks[self._attack_count % len(self.kind.attacks)]
                self._set_phase("approach")
        else:
            self._update_stagger()

        clamped_x = min(max(self.x, left), right)
        self._has_entered = self._has_entered or clamped_x == self.x
        if self._has_entered:
            self.x = clamped_x

    def apply_knockback(self, move: Move, direction: int) -> None:
        """Apply the knockback of `move`, unless the enemy's guard blocks it."""
        if self.kind.guard == "none":
            self._vy = move.launch_speed or (1.2 if self.y > 0 else 0.0)
        elif self.kind.guard == "solid" or not move.breaks_guard:
            return
        self._vx = direction * move.push_speed
        self.start_stagger()

    def start_stagger(self) -> None:
        """Cancel the current attack and enter the stagger phase."""
        self._set_phase("stagger")

    def _set_phase(self, phase: Phase) -> None:
        self.phase = phase
        self.phase_age = 0

    def _update_approach(self, player_x: float) -> None:
        self.facing = 1 if player_x > self.x else -1
        attack_distance = self.attack.distance * self._distance_scale
        if abs(player_x - self.x) <= attack_distance:
            self._set_phase("windup")
        else:
            self.x += self.facing * self.kind.speed

    def _update_stagger(self) -> None:
        self.x += self._vx
        self._vx *= _FRICTION
        self.y = max(0.0, self.y + self._vy)
        self._vy = self._vy - GRAVITY if self.y > 0 else 0.0
        if self.y == 0 and self.phase_age >= _STAGGER_FRAMES:
            self._set_phase("approach")
