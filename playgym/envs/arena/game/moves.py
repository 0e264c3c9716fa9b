"""Player move definitions."""

from dataclasses import dataclass
from typing import Literal

Swing = Literal["down", "up", "level", "thrust", "spin", "slam", "rise", "dive", "dash"]


@dataclass(frozen=True, slots=True)
class Move:
    """One move of the player.

    Attributes:
        name: What `ArenaState.last_move` reports.
        swing: The animation.
        frames: Duration.
        hit_frames: The frames on which it hits.
        damage: Damage per hit.
        reach: Forward range.
        rear_reach: Backward range.
        lunge_speed: The player's forward speed during the move.
        rise_speed: The player's initial upward speed; negative values dive.
        push_speed: The target's speed away from the player; negative values pull.
        launch_speed: The upward speed of an unguarded target; negative values slam it down.
        breaks_guard: Whether it staggers brutes.
        pierces: Whether the lunge passes through enemies.
        is_cancellable: Whether a dash can cancel it.
        flashes: Whether it draws a blue flash over the HUD.
        grants_immunity: Whether the player is invulnerable during it.
        fires_wave: Whether each hit also fires a sword wave.
        hp_cost: Health cost.
    """

    name: str
    swing: Swing
    frames: int
    hit_frames: tuple[int, ...] = ()
    damage: int = 0
    reach: float = 52
    rear_reach: float = 6
    lunge_speed: float = 0.7
    rise_speed: float = 0
    push_speed: float = 0.9
    launch_speed: float = 0
    breaks_guard: bool = False
    pierces: bool = False
    is_cancellable: bool = True
    flashes: bool = False
    grants_immunity: bool = False
    fires_wave: bool = False
    hp_cost: int = 0

    def is_in_range(self, forward_offset: float, half_width: float) -> bool:
        """Return whether it hits a target `forward_offset` units in front of the player."""
        return -self.rear_reach - half_width <= forward_offset <= self.reach + half_width


_DIVE = Move(
    "dive", "dive", 20, (8,), 11, rear_reach=30, lunge_speed=0, rise_speed=-12, launch_speed=-9
)

# Keyed by the chain's key sequence. A key that extends no chain starts a new one.
GROUND_MOVES: dict[str, Move] = {
    "j": Move("slash", "down", 12, (4,), 6),
    "jj": Move("backslash", "up", 12, (4,), 6),
    "jjj": Move("cross_cut", "level", 12, (4,), 7),
    "jjjj": Move("twin_cut", "down", 14, (4, 8), 4),
    "jjjjj": Move(
        "flurry", "spin", 24, (5, 10, 15), 5, rear_reach=40, push_speed=2.2, flashes=True
    ),
    "ji": Move("uppercut", "up", 20, (6,), 12, launch_speed=5.6),
    "jji": Move("hook", "level", 14, (5,), 8, reach=66, push_speed=-1.5),
    "jjii": Move("snare", "spin", 16, (7,), 8, reach=76, rear_reach=60, push_speed=-2),
    "jjiii": Move(
        "vortex",
        "spin",
        28,
        (6, 12, 18),
        7,
        100,
        100,
        lunge_speed=0,
        push_speed=-3.5,
        breaks_guard=True,
    ),
    "jjji": Move(
        "phantom",
        "thrust",
        26,
        (6, 12, 18),
        8,
        70,
        70,
        lunge_speed=4,
        pierces=True,
        is_cancellable=False,
    ),
    "jjjji": Move("tremor", "slam", 26, (11,), 22, reach=70, launch_speed=6.2, flashes=True),
    "i": Move("cleave", "slam", 22, (10,), 12, reach=60),
    "ii": Move("sweep", "level", 22, (8,), 13, reach=64),
    "iii": Move(
        "breaker", "slam", 32, (14,), 26, 72, push_speed=4, breaks_guard=True, flashes=True
    ),
    "iiij": Move("skewer", "thrust", 18, (6,), 14, reach=76, lunge_speed=2, push_speed=3),
    "w+j": Move("ascent", "rise", 16, (3,), 9, rise_speed=6.6, launch_speed=6.6),
    "s+j": _DIVE,
}
AIR_MOVES: dict[str, Move] = {
    "j": Move("air_slash", "down", 9, (3,), 5),
    "jj": Move("air_backslash", "up", 9, (3,), 5),
    "jjj": Move("air_cross_cut", "level", 9, (3,), 6),
    "jjjj": Move("air_wheel", "spin", 14, (4, 9), 5, rear_reach=40),
    "i": Move("air_cleave", "slam", 18, (8,), 11),
    "ji": Move(
        "plunge", "dive", 22, (8,), 16, 60, 44, rise_speed=-12, launch_speed=-9, flashes=True
    ),
    "jji": Move("air_hook", "level", 12, (4,), 7, reach=66, push_speed=-1.5),
    "jjii": Move(
        "air_phantom",
        "thrust",
        22,
        (6, 14),
        9,
        70,
        70,
        lunge_speed=4,
        pierces=True,
        is_cancellable=False,
    ),
    "jjji": Move("rebound", "dive", 22, (8,), 18, rear_reach=40, rise_speed=-12, launch_speed=6),
    "s+j": _DIVE,
}
SPECIAL_MOVES: dict[str, Move] = {
    "u": Move("sword_wave", "level", 28, (9,), 3, lunge_speed=0, fires_wave=True),
    "8": Move(
        "whirlwind",
        "spin",
        40,
        (6, 14, 22, 30),
        9,
        84,
        84,
        grants_immunity=True,
        flashes=True,
        hp_cost=12,
    ),
    "9": Move(
        "clone_rush",
        "thrust",
        30,
        (6, 14, 22),
        13,
        70,
        70,
        5,
        pierces=True,
        grants_immunity=True,
        hp_cost=12,
    ),
}
DASH = Move("dash", "dash", 10, lunge_speed=6.7, pierces=True, grants_immunity=True)
UP_DASH = Move("up_dash", "rise", 10, lunge_speed=0, rise_speed=5, grants_immunity=True)
OVERLOAD = Move(
    "overload",
    "spin",
    20,
    (6,),
    30,
    130,
    130,
    lunge_speed=0,
    push_speed=3,
    breaks_guard=True,
    grants_immunity=True,
)
EXECUTE = Move(
    "execute", "thrust", 22, lunge_speed=0, is_cancellable=False, flashes=True, grants_immunity=True
)
