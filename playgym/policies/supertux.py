"""A reflex policy for SuperTux."""

import random

import cv2
import numpy as np

from playgym.policies.base import Decision, NumericReadings, Reflex
from playgym.vision.frame import Pixels, resize_area

_IMAGE_SIZE = (160, 120)  # distances below are pixels at this size; a tile is 8
_TUX_COLUMNS = slice(20, 76)  # the camera keeps Tux left of the centre
_JUMP_STEPS = (5, 8)
_STUCK_STEPS = 10


class SuperTuxReflex(Reflex):
    """Runs right, and jumps at detected edges, at gaps and when stuck."""

    actions = ("right", "right_jump")
    readings = ("progress",)

    def reset(self, seed: int | None = None) -> None:
        """Reset the per-episode state."""
        self._random = random.Random(seed)
        self._tux_position = (28, 63)
        self._jump_steps = self._stuck_steps = 0
        self._max_progress = 0.0

    def decide(self, image: Pixels, readings: NumericReadings) -> Decision:
        """Return "right", with or without the jump key."""
        image = resize_area(image, _IMAGE_SIZE)
        self._track_tux(image)
        progress = readings["progress"] or 0.0
        self._stuck_steps = 0 if progress > self._max_progress + 2 else self._stuck_steps + 1
        self._max_progress = max(self._max_progress, progress)
        if self._jump_steps:
            self._jump_steps -= 1
            if self._jump_steps:
                return "right_jump", "holding the jump for height"
            return "right", "letting the jump key up"
        if reason := self._get_jump_reason(image):
            self._jump_steps = self._random.randint(*_JUMP_STEPS)
            return "right_jump", reason
        return "right", "the way is free"

    def _track_tux(self, image: Pixels) -> None:
        # Signposts also show penguins, so prefer the black blob nearest to the last position.
        black = (image[:, _TUX_COLUMNS].max(axis=2) < 60).astype(np.uint8)
        _, _, stats, centres = cv2.connectedComponentsWithStats(black)
        blobs = [
            (round(x) + _TUX_COLUMNS.start, round(y))
            for (x, y), area in zip(centres[1:], stats[1:, cv2.CC_STAT_AREA], strict=True)
            if area >= 5
        ]
        last_x, last_y = self._tux_position
        self._tux_position = min(
            blobs,
            key=lambda position: 3 * abs(position[0] - last_x) + abs(position[1] - last_y),
            default=self._tux_position,
        )

    def _get_jump_reason(self, image: Pixels) -> str:
        x, y = self._tux_position
        red = image[..., 0].astype(np.int16)
        outlines = np.abs(np.diff(red[max(y - 1, 0) : y + 3, x + 7 : x + 22], axis=1)) > 45
        ground = np.abs(np.diff(red[y + 3 : y + 12, x + 6 : x + 9], axis=0)) > 30
        if outlines.sum() >= 3:
            return "something is in the way"
        if not ground.any():
            return "no ground ahead"
        return "stuck" if self._stuck_steps > _STUCK_STEPS else ""
