"""Motion and scroll estimation from two frames."""

import cv2
import numpy as np
from numpy.typing import NDArray

from playgym.vision.colour import compute_coverage, mask_colour
from playgym.vision.frame import Pixels

Edges = NDArray[np.float32]


def measure_motion(before: Pixels, after: Pixels, threshold: int) -> float:
    """Return the fraction of pixels in which a channel changed by more than `threshold`."""
    difference = np.asarray(cv2.absdiff(before, after), np.uint8)
    return 1 - compute_coverage(mask_colour(difference, (0, 0, 0), threshold))


def compute_edges(rgb: Pixels) -> Edges:
    """Return the Laplacian of `rgb`, the input of `estimate_scroll`.

    Without it, phase correlation treats the box's border as a strong static feature. The usual
    remedy, a window function, is biased toward the smallest shift that fits a tiled background.
    """
    return np.asarray(cv2.Laplacian(cv2.cvtColor(rgb, cv2.COLOR_RGB2GRAY), cv2.CV_32F), np.float32)


def estimate_scroll(
    before: Edges, after: Edges, min_confidence: float
) -> tuple[float, float] | None:
    """Return the view's shift `(right, down)` in pixels, or None below `min_confidence`."""
    if not (before.any() and after.any()):
        return None
    if np.array_equal(before, after):
        return 0.0, 0.0
    (right, down), confidence = cv2.phaseCorrelate(after, before)
    return (right, down) if confidence >= min_confidence else None
