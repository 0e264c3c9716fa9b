"""Detect and track moving objects, with compensation for camera motion."""

import math
from collections.abc import Iterable
from dataclasses import dataclass, replace
from itertools import count, pairwise
from typing import NamedTuple

import cv2
import numpy as np

from playgym.vision import motion
from playgym.vision.colour import mask_colour
from playgym.vision.frame import Pixels

Point = tuple[float, float]

_MAX_BANDS = 4
_FOREGROUND_THRESHOLD = 40  # minimum channel difference from the background
_MAX_EDGE_MAGNITUDE = 12
_MIN_CHANGED_FRACTION = 0.2  # of a band's pixels, for camera motion to be estimated
_MIN_CONFIDENCE = 0.2
_MAX_CAMERA_STEP = 0.2  # of the width
_SCENE_CUT_FRACTION = 0.35  # a larger foreground fraction means a scene cut
_MAX_DETECTIONS = 64
_MAX_MISSES = 3
_MAX_MATCH_DISTANCE = 0.08  # between a detection and a track's predicted position
_MAX_BULLET_SIZE, _MIN_BULLET_SPEED = 0.06, 0.25


class Detection(NamedTuple):
    """A blob: its centre and its longer side, as fractions of the image width."""

    x: float
    y: float
    size: float


def spots(mask: Pixels, min_pixels: int = 2) -> list[Detection]:
    """Return the largest blobs of `mask` with at least `min_pixels`, merging adjacent ones."""
    if not cv2.countNonZero(mask):
        return []
    width, detections = mask.shape[1], []
    dilated = cv2.dilate(mask, np.ones((3, 3), np.uint8))
    contours, _ = cv2.findContours(dilated, cv2.RETR_EXTERNAL, cv2.CHAIN_APPROX_SIMPLE)
    for x, y, w, h in map(cv2.boundingRect, contours):
        if (pixel_count := cv2.countNonZero(mask[y : y + h, x : x + w])) >= min_pixels:
            detection = Detection((x + w / 2) / width, (y + h / 2) / width, (max(w, h) - 2) / width)
            detections.append((pixel_count, detection))
    return [detection for _, detection in sorted(detections, reverse=True)[:_MAX_DETECTIONS]]


class Camera:
    """Estimates camera motion over a stream of images, and segments the moving foreground.

    Attributes:
        shift: The last `(right, down)` shift of the nearest parallax layer, in image widths.
    """

    def __init__(self) -> None:
        self._has_parallax = False
        self._edges: motion.Edges | None = None
        self._history: list[tuple[Pixels, Point]] = []
        self.shift: Point = (0.0, 0.0)

    def update(self, rgb: Pixels) -> None:
        """Update `shift` from the next image."""
        # Clipping keeps a small bright object from outweighing a low-contrast background.
        before, self._edges = (
            self._edges,
            np.clip(motion.compute_edges(rgb), -_MAX_EDGE_MAGNITUDE, _MAX_EDGE_MAGNITUDE),
        )
        height, width = self._edges.shape
        # Parallax layers form horizontal bands, and the nearest one moves furthest.
        band_edges = (
            np.linspace(0, height, min(_MAX_BANDS, height // 16 or 1) + 1).astype(int).tolist()
        )
        shifts = [
            (0.0, 0.0)
            if before is None
            else _estimate_band_shift(before[top:end], self._edges[top:end])
            for top, end in pairwise(band_edges)
        ]
        right, down = max(shifts, key=lambda shift: math.hypot(*shift))
        self._has_parallax = any(math.dist(shift, (right, down)) > 1 for shift in shifts)
        self.shift = right / width, down / width

    def movers(self, rgb: Pixels) -> Pixels:
        """Call `update`, and return a mask of the pixels that differ from both previous images.

        Differencing with only one image would also mark each object's previous position.
        """
        self.update(rgb)
        right, down = (component * rgb.shape[1] for component in self.shift)
        history = [(old, (x + right, y + down)) for old, (x, y) in self._history]
        self._history = [*history[-1:], (rgb, (0.0, 0.0))]
        mask = np.full(rgb.shape[:2], 255 if len(history) == 2 else 0, np.uint8)
        for old, shift in history:
            mask &= self._compute_foreground_mask(old, rgb, shift)
        return (
            mask
            if cv2.countNonZero(mask) < _SCENE_CUT_FRACTION * mask.size
            else np.zeros_like(mask)
        )

    def _compute_foreground_mask(self, old: Pixels, new: Pixels, shift: Point) -> Pixels:
        """Return a mask of the pixels outside the value range of their possible sources."""
        x, y = map(round, shift)
        margin = int(any(shift))  # covers the rounding of the shift
        kernel = np.zeros((abs(y) + 1 + 2 * margin, abs(x) + 1 + 2 * margin), np.uint8)
        anchor = max(-x, 0) + margin, max(-y, 0) + margin
        source = anchor[0] + x, anchor[1] + y
        # With parallax, a layer can have moved by any fraction of the shift.
        cv2.line(kernel, anchor if self._has_parallax else source, source, 1, 1 + margin)
        lighter = cv2.subtract(new, cv2.dilate(old, kernel, anchor=anchor))
        darker = cv2.subtract(cv2.erode(old, kernel, anchor=anchor), new)
        mask = ~mask_colour(
            np.asarray(cv2.max(lighter, darker), np.uint8), (0, 0, 0), _FOREGROUND_THRESHOLD
        )
        height, width = mask.shape
        overlap = np.zeros_like(mask)  # excludes pixels that have just scrolled in
        overlap[anchor[1] : height - max(y, 0) - margin, anchor[0] : width - max(x, 0) - margin] = (
            255
        )
        return mask & overlap


def _estimate_band_shift(before: motion.Edges, after: motion.Edges) -> Point:
    if (
        np.count_nonzero(cv2.absdiff(before, after) > _MAX_EDGE_MAGNITUDE / 2)
        < _MIN_CHANGED_FRACTION * after.size
    ):
        return 0.0, 0.0
    shift = motion.estimate_scroll(before, after, _MIN_CONFIDENCE) or (0.0, 0.0)
    return shift if 0.3 < math.hypot(*shift) < _MAX_CAMERA_STEP * after.shape[1] else (0.0, 0.0)


@dataclass(slots=True)
class Track:
    """A tracked object. Lengths are fractions of the image width, from the top left corner.

    Attributes:
        number: The track id.
        x: The x coordinate of the centre.
        y: The y coordinate of the centre.
        size: The longer side.
        vx: The velocity to the right in widths per second, compensated for camera motion.
        vy: The downward velocity, in the same units.
        hit_count: The number of detections matched to the track.
        miss_count: The number of images since the last match.
    """

    number: int
    x: float
    y: float
    size: float
    vx: float = 0.0
    vy: float = 0.0
    hit_count: int = 1
    miss_count: int = 0

    @property
    def is_bullet(self) -> bool:
        """Whether the object is small and fast."""
        return self.size <= _MAX_BULLET_SIZE and math.hypot(self.vx, self.vy) >= _MIN_BULLET_SPEED


class Tracker:
    """Greedily matches detections to tracks, by distance from the predicted position."""

    def __init__(self) -> None:
        self._tracks: list[Track] = []
        self._track_ids = count()

    def update(
        self, detections: Iterable[Detection], step_s: float, shift: Point = (0, 0)
    ) -> list[Track]:
        """Advance by `step_s` and the camera's `shift`. Return the matched, confirmed tracks."""
        unmatched = dict(enumerate(detections))
        for track in self._tracks:
            track.x += track.vx * step_s - shift[0]
            track.y += track.vy * step_s - shift[1]
            track.miss_count += 1
        pairs = sorted(
            (distance, index, key)
            for index, track in enumerate(self._tracks)
            for key, detection in unmatched.items()
            if (distance := math.hypot(detection.x - track.x, detection.y - track.y))
            <= _MAX_MATCH_DISTANCE
        )
        for _, index, key in pairs:
            if key in unmatched and (track := self._tracks[index]).miss_count:
                detection = unmatched.pop(key)
                weight = (1 if track.hit_count == 1 else 0.5) / (track.miss_count * step_s)
                track.vx += (detection.x - track.x) * weight
                track.vy += (detection.y - track.y) * weight
                track.x, track.y, track.size = detection
                track.hit_count, track.miss_count = track.hit_count + 1, 0
        self._tracks = [track for track in self._tracks if track.miss_count <= _MAX_MISSES]
        self._tracks += [
            Track(next(self._track_ids), *detection) for detection in unmatched.values()
        ]
        return [replace(t) for t in self._tracks if t.hit_count > 1 and not t.miss_count]
