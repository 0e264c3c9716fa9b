"""Colour masks, and measurements on them: coverage, position and bar fill."""

from typing import Any, Literal, cast

import cv2
import numpy as np

from playgym.vision.frame import Pixels

Colour = tuple[int, int, int]
Direction = Literal["right", "left", "up", "down"]


def mask_colour(rgb: Pixels, colour: Colour, tolerance: int) -> Pixels:
    """Return 255 where every channel is within `tolerance` of the colour, and 0 elsewhere."""
    red, green, blue = colour
    low: Any = red - tolerance, green - tolerance, blue - tolerance
    high: Any = red + tolerance, green + tolerance, blue + tolerance
    return cast(Pixels, cv2.inRange(rgb, low, high))


def to_luma(rgb: Pixels) -> Pixels:
    """Return the BT.601 luma of each pixel."""
    return cast(Pixels, cv2.cvtColor(rgb, cv2.COLOR_RGB2GRAY))


def mask_above(grey: Pixels, threshold: int) -> Pixels:
    """Return 255 where a pixel is greater than `threshold`, and 0 elsewhere."""
    return cast(Pixels, cv2.threshold(grey, threshold, 255, cv2.THRESH_BINARY)[1])


class ColourFilter:
    """A pixel filter made of per-channel bounds and linear inequalities.

    Args:
        low: The minimum of each channel.
        high: The maximum of each channel.
        inequalities: Up to three `(r, g, b, limit)`, each meaning r*R + g*G + b*B > limit.
    """

    def __init__(
        self, low: Colour, high: Colour, *inequalities: tuple[float, float, float, float]
    ) -> None:
        self._bounds = np.array(low, np.uint8), np.array(high, np.uint8)
        rows = [(r, g, b, -limit) for r, g, b, limit in inequalities]
        self._weights = np.array((rows * 3)[:3], np.float32)  # OpenCV has a fast path for 3 rows
        self._positive_bounds = np.full(3, 1, np.uint8), np.full(3, 255, np.uint8)

    def __call__(self, rgb: Pixels) -> Pixels:
        """Return 255 where a pixel passes, and 0 elsewhere."""
        mask = cast(Pixels, cv2.inRange(rgb, *self._bounds))
        x, y, width, height = cv2.boundingRect(mask)
        if width:
            region = np.s_[y : y + height, x : x + width]
            satisfied = cv2.inRange(
                cv2.transform(rgb[region], self._weights), *self._positive_bounds
            )
            mask[region] &= cast(Pixels, satisfied)
        return mask


def compute_coverage(mask: Pixels) -> float:
    """Return the fraction of nonzero pixels in `mask`."""
    return cv2.countNonZero(mask) / mask.size


def compute_median_position(mask: Pixels, axis: int) -> float | None:
    """Return the median x (`axis=0`) or y (1) of the nonzero pixels, from 0 to 1, or None."""
    points = cv2.findNonZero(mask)
    if points is None:
        return None
    positions = np.sort(points.reshape(-1, 2)[:, axis])
    return (int(positions[len(positions) // 2]) + 0.5) / int(mask.shape[1 - axis])


def measure_bar_fill(mask: Pixels, direction: Direction = "right") -> float:
    """Return the filled fraction of a bar that grows toward `direction`.

    The result is the best-fitting step function's edge, so it is robust to a label across the
    bar or a particle beyond its end.
    """
    axis = int(direction in ("up", "down"))
    fill_profile = cv2.reduce(mask, axis, cv2.REDUCE_AVG, dtype=cv2.CV_64F).ravel() / 255 - 0.5
    if direction in ("left", "up"):
        fill_profile = fill_profile[::-1]
    agreement = np.concatenate([[0.0], np.cumsum(fill_profile)])
    return int(agreement.argmax()) / len(fill_profile)
