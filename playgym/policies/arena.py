"""The reflex selected by `reflex = "arena"`. It relies on Arena-specific colours."""

from itertools import cycle

import numpy as np

from playgym.policies.base import Decision, NumericReadings, Reflex
from playgym.vision.frame import Pixels

_ATTACK_RANGE = 0.10  # fraction of the screen width
_ENEMY_ROWS = (0.35, 0.8)
_ATTACKS = ("light",) * 9 + ("heavy",) * 3


def _find_enemy_columns(image: Pixels) -> list[float]:
    """Return the columns that contain the enemies' magenta, as fractions of the width."""
    top, bottom = (round(edge * len(image)) for edge in _ENEMY_ROWS)
    red, green, blue = image[top:bottom].astype(np.int16).transpose(2, 0, 1)
    magenta = (red - green > 100) & (blue - green > 60) & (red > blue)
    return [(x + 0.5) / image.shape[1] for x in np.flatnonzero(magenta.any(axis=0)).tolist()]


class ArenaReflex(Reflex):
    """Executes when prompted, attacks the nearest enemy, and otherwise moves right."""

    actions = ("left", "right", "light", "heavy", "execute", "confirm")
    readings = ("player_x", "execute", "door", "enemy_left")

    def reset(self, seed: int | None = None) -> None:
        """Reset the per-episode state."""
        self._facing = "right"
        self._player_x = 0.5
        self._attacks = cycle(_ATTACKS)

    def decide(self, image: Pixels, readings: NumericReadings) -> Decision:
        """Return the action of the first matching rule."""
        self._player_x = readings["player_x"] or self._player_x
        if readings["execute"]:
            return "execute", "an execute prompt shows"
        if readings["door"]:
            return "confirm", "a door prompt shows"
        offsets = [x - self._player_x for x in _find_enemy_columns(image)]
        if not offsets:
            self._facing = "left" if readings["enemy_left"] else "right"
            return self._facing, "no enemy in sight"
        nearest = min(offsets, key=abs)
        side = "right" if nearest > 0 else "left"
        if abs(nearest) > _ATTACK_RANGE or (side != self._facing and abs(nearest) > 0.01):
            self._facing = side
            return side, "toward the nearest enemy"
        return next(self._attacks), "an enemy is in reach"
