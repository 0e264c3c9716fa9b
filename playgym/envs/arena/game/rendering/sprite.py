"""Sprites, and the vector drawings from which they are rasterised."""

import math
from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from functools import lru_cache
from itertools import pairwise

import cv2
import numpy as np
from numpy.typing import NDArray

from playgym.envs.arena.game.rendering.palette import NEAR_BLACK, Colour
from playgym.envs.arena.game.units import VIEW_HEIGHT, VIEW_WIDTH
from playgym.vision.frame import Box as PixelBox

Image = NDArray[np.uint8]
Size = tuple[int, int]
Point = tuple[float, float]
Box = tuple[float, float, float, float]

_SUBPIXEL_BITS = 4
_GLOW_RADIUS = 3.0
_OUTLINE_WIDTH = 0.8


@dataclass(frozen=True, slots=True)
class Sprite:
    """An image to composite onto a frame.

    Attributes:
        rgb: Colour premultiplied by opacity, plus any glow. It is added to the frame.
        transparency: 255 minus the opacity, or None for a purely additive sprite.
        left: The x offset of the first column from the anchor.
        top: The y offset of the first row from the anchor.
    """

    rgb: Image
    transparency: Image | None
    left: int = 0
    top: int = 0

    def blit(self, frame: Image, x: int = 0, y: int = 0) -> None:
        """Draw onto a frame with the anchor at pixel (x, y), clipped to the frame."""
        x += self.left
        y += self.top
        height, width, _ = self.rgb.shape
        x0, y0 = max(x, 0), max(y, 0)
        x1, y1 = min(x + width, frame.shape[1]), min(y + height, frame.shape[0])
        if x0 >= x1 or y0 >= y1:
            return
        target = frame[y0:y1, x0:x1]
        visible = np.s_[y0 - y : y1 - y, x0 - x : x1 - x]
        if self.transparency is not None:
            cv2.multiply(target, self.transparency[visible], target, 1 / 255)
        cv2.add(target, self.rgb[visible], target)

    def blit_normalized(self, frame: Image, x: float, y: float) -> None:
        """Draw with the anchor at (x, y) in fractions of the frame."""
        self.blit(frame, round(x * frame.shape[1]), round(y * frame.shape[0]))


def create_tinted_sprite(
    opacity: NDArray[np.floating], colour: Colour, left: int = 0, top: int = 0
) -> Sprite:
    """Return a sprite of one colour from its opacity, which runs from 0 to 1."""
    alpha = np.repeat(opacity[..., None], 3, axis=2)
    rgb = np.rint(alpha * colour).astype(np.uint8)
    return Sprite(rgb, np.rint(255 - alpha * 255).astype(np.uint8), left, top)


@lru_cache(maxsize=256)
def to_pixel_box(size: Size, box: Box) -> tuple[int, int, int, int]:
    """Return the pixels (x0, y0, x1, y1) under a box of frame fractions, rounded outward."""
    return PixelBox.from_float_edges(
        edge * extent for edge, extent in zip(box, size * 2, strict=True)
    )


def fill_box(frame: Image, box: tuple[int, int, int, int], colour: Colour) -> None:
    """Fill the pixels from (x0, y0) inclusive to (x1, y1) exclusive."""
    x0, y0, x1, y1 = box
    if x1 > x0 and y1 > y0:
        cv2.rectangle(frame, (x0, y0), (x1 - 1, y1 - 1), colour, cv2.FILLED)


def move_polar(origin: Point, degrees: float, length: float) -> Point:
    """Return the point at an angle from `origin`: 0 is ahead and 90 is up."""
    angle = math.radians(degrees)
    return origin[0] + length * math.cos(angle), origin[1] + length * math.sin(angle)


def compute_joint(start: Point, end: Point, bone_length: float) -> Point:
    """Return the joint between two equal bones; a negative length bends it the other way."""
    dx, dy = end[0] - start[0], end[1] - start[1]
    distance = math.hypot(dx, dy) or 1.0
    offset_ratio = (
        math.copysign(math.sqrt(max(bone_length**2 - distance**2 / 4, 0)), bone_length) / distance
    )
    return start[0] + dx / 2 - dy * offset_ratio, start[1] + dy / 2 + dx * offset_ratio


def transform_points(origin: Point, degrees: float, points: Iterable[Point]) -> list[Point]:
    """Rotate `points` anticlockwise about (0, 0), then translate them by `origin`."""
    cos, sin = math.cos(math.radians(degrees)), math.sin(math.radians(degrees))
    return [(origin[0] + x * cos - y * sin, origin[1] + x * sin + y * cos) for x, y in points]


class Drawing:
    """Polygons in game units around an anchor, y upward, drawn in insertion order."""

    def __init__(self) -> None:
        self._shapes: list[tuple[NDArray[np.float64], Colour, bool]] = []

    def add_polygon(self, points: Sequence[Point], colour: Colour, *, glows: bool = False) -> None:
        """Add a filled polygon. With `glows`, it adds a halo around the drawing."""
        self._shapes.append((np.array(points, np.float64), colour, glows))

    def add_rotated(
        self,
        origin: Point,
        angle: float,
        points: Iterable[Point],
        colour: Colour,
        *,
        glows: bool = False,
    ) -> None:
        """Add a filled polygon, rotated by `angle` degrees and translated by `origin`."""
        self.add_polygon(transform_points(origin, angle, points), colour, glows=glows)

    def add_box(self, box: Box, colour: Colour, *, glows: bool = False) -> None:
        """Add a rectangle between two corners."""
        x0, y0, x1, y1 = box
        self.add_polygon([(x0, y0), (x1, y0), (x1, y1), (x0, y1)], colour, glows=glows)

    def add_circle(
        self, centre: Point, radius: float, colour: Colour, *, glows: bool = False
    ) -> None:
        """Add a filled circle."""
        self.add_polygon(
            [move_polar(centre, a, radius) for a in range(0, 360, 15)], colour, glows=glows
        )

    def add_limb(
        self,
        joints: Sequence[Point],
        radii: Sequence[float],
        colour: Colour,
        *,
        glows: bool = False,
    ) -> None:
        """Add rounded segments through `joints`, tapering from each one's radius to the next."""
        for (start, start_radius), (end, end_radius) in pairwise(zip(joints, radii, strict=True)):
            heading = math.degrees(math.atan2(end[1] - start[1], end[0] - start[0]))
            rear = [
                move_polar(start, heading + angle, start_radius) for angle in range(90, 271, 45)
            ]
            front = [move_polar(end, heading + angle, end_radius) for angle in range(-90, 91, 45)]
            self.add_polygon(rear + front, colour, glows=glows)

    def render_opaque(self, size: Size, facing: int = 1, *, outlined: bool = False) -> Sprite:
        """Rasterise as an opaque sprite. Glow stays outside it, so its colours are exact."""
        rgb, opacity, halo, left, top = self._render_layers(size, facing)
        transparency = cv2.cvtColor(255 - opacity, cv2.COLOR_GRAY2RGB)
        if outlined:
            width = 2 * max(1, round(_OUTLINE_WIDTH * size[1] / VIEW_HEIGHT)) + 1
            dilated = cv2.dilate(
                opacity, cv2.getStructuringElement(cv2.MORPH_ELLIPSE, (width, width))
            )
            outline = cv2.cvtColor(cv2.subtract(dilated, opacity), cv2.COLOR_GRAY2RGB)
            cv2.add(rgb, cv2.multiply(outline, (*NEAR_BLACK, 0), scale=1 / 255), rgb)
            transparency = cv2.subtract(transparency, outline)
        if halo is not None:
            cv2.add(rgb, cv2.multiply(halo, transparency, scale=1 / 255), rgb)
        return Sprite(rgb, np.asarray(transparency, np.uint8), left, top)

    def render_additive(self, size: Size, facing: int = 1) -> Sprite:
        """Rasterise as an additive sprite."""
        rgb, _, halo, left, top = self._render_layers(size, facing)
        if halo is not None:
            cv2.add(rgb, halo, rgb)
        return Sprite(rgb, None, left, top)

    def _render_layers(
        self, size: Size, facing: int
    ) -> tuple[Image, Image, Image | None, int, int]:
        scale = np.array([facing * size[0] / VIEW_WIDTH, -size[1] / VIEW_HEIGHT])
        zoom = size[1] / VIEW_HEIGHT
        corners = np.concatenate([points for points, _, _ in self._shapes]) * scale
        has_glow = any(glows for _, _, glows in self._shapes)
        margin = math.ceil(zoom * (2.4 * _GLOW_RADIUS if has_glow else 1.5))
        origin = np.floor(corners.min(axis=0)).astype(int) - margin
        width, height = (np.ceil(corners.max(axis=0)).astype(int) + margin - origin).tolist()

        oversampling = 4 if zoom < 1.2 else 3 if zoom < 1.6 else 2
        canvas = np.zeros((height * oversampling, width * oversampling, 4), np.uint8)
        # The glow is blurred, so one pixel per game unit is enough.
        glow_canvas = np.zeros((math.ceil(height / zoom), math.ceil(width / zoom), 3), np.uint8)
        for points, colour, glows in self._shapes:
            pixels = points * scale - origin
            _fill_polygon(canvas, pixels * oversampling, (*colour, 255))
            if glows:
                _fill_polygon(glow_canvas, pixels / zoom, colour)
        downsampled = cv2.resize(canvas, (width, height), interpolation=cv2.INTER_AREA)
        rgb = np.asarray(cv2.cvtColor(downsampled, cv2.COLOR_RGBA2RGB), np.uint8)
        halo = None
        if has_glow:
            blurred = cv2.convertScaleAbs(
                cv2.GaussianBlur(glow_canvas, (0, 0), _GLOW_RADIUS), alpha=0.7
            )
            halo = np.asarray(cv2.resize(blurred, (width, height)), np.uint8)
        return rgb, np.array(downsampled[..., 3], np.uint8), halo, int(origin[0]), int(origin[1])


def _fill_polygon(canvas: Image, vertices: NDArray[np.float64], colour: tuple[int, ...]) -> None:
    fixed_point = np.rint((vertices - 0.5) * 2**_SUBPIXEL_BITS).astype(np.int32)
    cv2.fillPoly(canvas, [fixed_point], colour, cv2.LINE_8, _SUBPIXEL_BITS)
