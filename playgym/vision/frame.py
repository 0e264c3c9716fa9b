"""Captured frames, with pixel format conversion deferred until a region is cropped."""

import math
from collections.abc import Iterable
from dataclasses import dataclass, field
from typing import NamedTuple, cast

import cv2
import numpy as np
from numpy.typing import NDArray

Pixels = NDArray[np.uint8]

_MIN_OVERSAMPLING = 3
_MAX_ASPECT_ERROR = 0.02


class Box(NamedTuple):
    """A pixel rectangle. `x1` and `y1` are exclusive."""

    x0: int
    y0: int
    x1: int
    y1: int

    @classmethod
    def from_float_edges(cls, edges: Iterable[float]) -> "Box":
        """Return the smallest box that contains the fractional `edges`."""
        x0, y0, x1, y1 = (round(edge, 6) for edge in edges)  # 0.075 * 480 must stay 36
        return cls(math.floor(x0), math.floor(y0), math.ceil(x1), math.ceil(y1))

    @property
    def size(self) -> tuple[int, int]:
        """Width and height."""
        return self.x1 - self.x0, self.y1 - self.y0


def has_same_aspect_ratio(size: tuple[int, int], other: tuple[int, int]) -> bool:
    """Return whether two sizes have nearly the same ratio of width to height."""
    return abs(size[0] * other[1] / (size[1] * other[0]) - 1) <= _MAX_ASPECT_ERROR


def _downscale_by_three(pixels: Pixels) -> Pixels:
    """Average the 3x3 blocks of a four-channel image: OpenCV's result, in a third of its time."""
    rows = pixels[0::3].astype(np.uint16, order="C")
    rows += pixels[1::3]
    rows += pixels[2::3]
    # One uint64 holds a pixel's four 16-bit sums, which are too small to carry into each other.
    columns = rows.view(np.uint64).reshape(len(rows), -1, 3)
    sums = columns[..., 0] + columns[..., 1] + columns[..., 2]
    channels = sums.view(np.uint16).reshape(len(rows), -1, 4)
    return cast(Pixels, cv2.convertScaleAbs(channels, alpha=1 / 9))


def resize_area(pixels: Pixels, size: tuple[int, int]) -> Pixels:
    """Resize with area interpolation. Return `pixels` itself if it already has `size`."""
    while (current_size := (pixels.shape[1], pixels.shape[0])) != (next_size := (size[0], size[1])):
        if pixels.shape == (3 * size[1], 3 * size[0], 4) and pixels.dtype == np.uint8:
            return _downscale_by_three(pixels)
        # OpenCV downscales by 2 much faster than by other factors. Halving first gives the same
        # averages when the sizes divide, and nearly the same while enough pixels remain.
        if all(
            side % (2 * target_side) == 0
            or (side % 2 == 0 and side >= 2 * _MIN_OVERSAMPLING * target_side)
            for side, target_side in zip(current_size, size, strict=True)
        ):
            next_size = (current_size[0] // 2, current_size[1] // 2)
        pixels = cast(Pixels, cv2.resize(pixels, next_size, interpolation=cv2.INTER_AREA))
    return pixels


def resize_nearest(pixels: Pixels, size: tuple[int, int]) -> Pixels:
    """Resize with nearest-neighbour interpolation, whose cost is independent of the input size."""
    return cast(Pixels, cv2.resize(pixels, size, interpolation=cv2.INTER_NEAREST))


@dataclass(frozen=True, slots=True)
class Frame:
    """An image in its source's pixel format: RGB, or BGRX if it has four channels.

    Attributes:
        pixels: The image array.
        owns_pixels: Whether the source will never overwrite `pixels`.
    """

    pixels: Pixels
    owns_pixels: bool = field(default=False, kw_only=True)

    def to_owned(self) -> "Frame":
        """Return a frame that owns its pixels, copying them if necessary."""
        return self if self.owns_pixels else Frame(self.pixels.copy(), owns_pixels=True)

    @property
    def size(self) -> tuple[int, int]:
        """Width and height."""
        return self.pixels.shape[1], self.pixels.shape[0]

    def to_rgb(self, size: tuple[int, int] | None = None) -> Pixels:
        """Return a new RGB array of the whole frame, resized to `size` if given."""
        return self.crop(Box(0, 0, *self.size), size)

    def crop(self, box: Box, size: tuple[int, int] | None = None) -> Pixels:
        """Return a new RGB array of `box`, resized to `size` if given."""
        region = resize_area(self.pixels[box.y0 : box.y1, box.x0 : box.x1], size or box.size)
        if region.shape[2] == 4:
            return cast(Pixels, cv2.cvtColor(region, cv2.COLOR_BGRA2RGB))
        return region.copy()
