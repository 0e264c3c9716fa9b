"""A reflex policy for Freedoom."""

import random
from collections import deque

import numpy as np
from numpy.typing import NDArray

from playgym.policies.base import Decision, NumericReadings, Reflex
from playgym.vision.frame import Pixels, resize_area

Mask = NDArray[np.bool_]

_IMAGE_SIZE = (160, 120)  # coordinates below are pixels at this size; the FOV is 90 degrees
_CHEST_ROWS, _FLOOR_ROWS = slice(24, 51), slice(54, 100)
_GREY_PANEL = (slice(104, 110), slice(91, 100))
_BLOCKED_MOTION_THRESHOLD = 0.3  # minimum fraction of the view that a free step changes
_AIM_TIMEOUT_STEPS = 25  # a target that is still red after this many steps is scenery


def _compute_red_mask(image: Pixels) -> Mask:
    """Return the mask of the monsters' red, after subtracting the damage flash's tint."""
    red, green, _ = image[_GREY_PANEL].mean(axis=(0, 1))
    tint = red - green
    reds = image[..., 0] - tint
    return np.asarray((reds > 50 * (1 - tint / 255)) & (reds > 3.5 * image[..., 1:].max(axis=2)))


def _find_nearest_offset(mask: Mask) -> float | None:
    """Return the x offset from the crosshair to the nearest blob, or None."""
    offsets = np.nonzero(mask)[1] - (_IMAGE_SIZE[0] - 1) / 2
    if len(offsets) < 2:
        return None
    nearest = offsets[np.abs(offsets).argmin()]
    return float(offsets[np.abs(offsets - nearest) < 12].mean())


class FreedoomReflex(Reflex):
    """Shoots red targets at chest height, collects ammo from dead monsters, and explores."""

    actions = (
        *("forward", "forward_left", "forward_right", "left", "right", "use"),
        *("fire", "fire_left", "fire_right"),
    )
    readings = ("health", "ammo", "motion")

    def reset(self, seed: int | None = None) -> None:
        """Reset the per-episode state."""
        self._random = random.Random(seed)
        self._plan: deque[Decision] = deque()
        self._health = 0.0
        self._blocked_steps = self._aiming_steps = 0

    def decide(self, image: Pixels, readings: NumericReadings) -> Decision:
        """Return the action of the first matching rule."""
        red_mask = _compute_red_mask(resize_area(image, _IMAGE_SIZE))
        health = readings["health"] or self._health
        took_damage, self._health = health < self._health, health
        target = _find_nearest_offset(red_mask[_CHEST_ROWS]) if readings["ammo"] else None
        self._aiming_steps = max(self._aiming_steps + (-2 if target is None else 1), 0)
        if target is not None and self._aiming_steps < _AIM_TIMEOUT_STEPS:
            self._plan.clear()
            side = "right" if target > 0 else "left"
            if abs(target) < 3:
                return "fire", "a monster is in the sights"
            return f"fire_{side}" if abs(target) < 14 else side, f"a monster is to the {side}"
        if took_damage and not self._plan:
            self._queue_turn(26, "hurt: turning all the way round, to find who it was")
        return self._plan.popleft() if self._plan else self._choose_movement(red_mask, readings)

    def _choose_movement(self, red_mask: Mask, readings: NumericReadings) -> Decision:
        blocked = (readings["motion"] or 0.0) < _BLOCKED_MOTION_THRESHOLD
        self._blocked_steps = self._blocked_steps + 1 if blocked else 0
        if self._blocked_steps > 1 or self._random.random() < 0.03:
            cause = "blocked" if self._blocked_steps > 1 else "exploring"
            self._blocked_steps = 0
            self._queue_turn(self._random.randint(3, 10), f"{cause}: turning")
            return "use", f"{cause}: it may be a door"
        corpse_offset = _find_nearest_offset(red_mask[_FLOOR_ROWS])
        if corpse_offset is not None and abs(corpse_offset) > 10:
            side = "right" if corpse_offset > 0 else "left"
            return f"forward_{side}", "a fallen monster may have left ammo"
        return "forward", "the way is free"

    def _queue_turn(self, step_count: int, reason: str) -> None:
        self._plan.extend([(self._random.choice(["left", "right"]), reason)] * step_count)
