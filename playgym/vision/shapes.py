"""Shape detection in masks: blobs, text lines, an L key prompt and a hollow arrow."""

from collections.abc import Iterator
from typing import NamedTuple

import cv2
import numpy as np

from playgym.vision.colour import compute_coverage, mask_above
from playgym.vision.frame import Box, Pixels

_LETTER_HEIGHT_RANGE = (0.009, 0.045)  # of the frame's width
_LETTER_LUMA_THRESHOLD = 215
_MIN_KEY_SIZE = 0.022


def find_blobs(mask: Pixels, min_height: float = 0) -> list[Box]:
    """Return the bounding box of each outermost 8-connected component of at least `min_height`."""
    # On a sparse mask, tracing contours is several times faster than labelling every pixel.
    left, top, width, height = cv2.boundingRect(mask)
    if not width:
        return []
    region = mask[top : top + height, left : left + width]
    contours, _ = cv2.findContours(
        region, cv2.RETR_EXTERNAL, cv2.CHAIN_APPROX_SIMPLE, offset=(left, top)
    )
    rectangles = map(cv2.boundingRect, contours)
    return [Box(x, y, x + w, y + h) for x, y, w, h in rectangles if h >= min_height]


def crop_box(pixels: Pixels, box: Box) -> Pixels:
    """Return a view of `box`, clipped to the image."""
    return pixels[max(box.y0, 0) : box.y1, max(box.x0, 0) : box.x1]


class TextBand(NamedTuple):
    """A range of rows with thin strokes, and their mean horizontal run length in pixels."""

    top: int
    bottom: int
    mean_run_length: float


def iter_text_bands(mask: Pixels, min_pixels: float, max_pixels: float) -> Iterator[TextBand]:
    """Yield each band of rows with `min_pixels` to `max_pixels` set, bridging small gaps."""
    counts = cv2.reduce(mask, 1, cv2.REDUCE_SUM, dtype=cv2.CV_32S).ravel() // 255
    rows = np.flatnonzero((counts >= min_pixels) & (counts <= max_pixels))
    for band in np.split(rows, np.flatnonzero(np.diff(rows) > 2) + 1) if len(rows) else ():
        region = mask[band]
        run_count = np.count_nonzero(region[:, 1:] > region[:, :-1]) + np.count_nonzero(
            region[:, 0]
        )
        yield TextBand(int(band[0]), int(band[-1]) + 1, float(counts[band].sum() / run_count))


def find_l_key(grey: Pixels, frame_width: int) -> Box | None:
    """Return the box of the letter in a key prompt with a white L on black, or None.

    The letter is detected first, so a dark background is handled, and a U or an E is rejected.
    """
    white = mask_above(grey, _LETTER_LUMA_THRESHOLD)
    min_height, max_height = (max(limit * frame_width, 5) for limit in _LETTER_HEIGHT_RANGE)
    for box in find_blobs(white, min_height):
        width, height = box.size
        if not (height <= max_height and 0.35 * height <= width <= height):
            continue
        letter = crop_box(white, box)
        stem, foot = letter[:, : (width + 2) // 3], letter[-((height + 3) // 4) :]
        if letter[: height * 3 // 5, width * 3 // 5 :].any():
            continue
        if not (stem.any(axis=1).all() and foot.any(axis=0).all()):
            continue
        radius = round(max(0.75 * height, _MIN_KEY_SIZE * frame_width / 2))
        x, y = (box.x0 + box.x1) // 2, (box.y0 + box.y1) // 2
        key = Box(x - radius, y - radius, x + radius, y + radius)
        is_isolated = cv2.countNonZero(crop_box(white, key)) == cv2.countNonZero(letter)
        if is_isolated and compute_coverage(mask_above(crop_box(grey, key), 61)) < 0.25:
            return box
    return None


def detect_arrow_direction(outline: Pixels) -> int:
    """Return 1 or -1 if a mask is a hollow triangle that points right or left, else 0."""
    height, width = outline.shape
    if not (0.75 <= width / height <= 1.9 and 0.12 <= compute_coverage(outline) <= 0.55):
        return 0
    edge_width = max(width // 4, 1)
    left, right = (
        cv2.boundingRect(region)[3]
        for region in (outline[:, :edge_width], outline[:, -edge_width:])
    )
    if max(left, right) < 1.35 * min(left, right):
        return 0
    template = np.zeros_like(outline)
    corners = np.array([(0, 0), (width - 1, height // 2), (0, height - 1)], np.int32)
    cv2.polylines(template, [corners], True, 255, max(width // 8, 2))
    oriented = outline if left > right else outline[:, ::-1]
    if cv2.matchTemplate(oriented, template, cv2.TM_CCOEFF_NORMED)[0, 0] < 0.45:
        return 0
    return 1 if left > right else -1
