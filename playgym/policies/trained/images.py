"""Recognize image observations in any layout, and convert them to channel-first planes."""

import math
from typing import Any

import cv2
import numpy as np
from gymnasium import spaces
from numpy.typing import NDArray

from playgym.vision.frame import resize_area

_MIN_IMAGE_SIDE = 16  # a smaller uint8 array is a table of values, unless it is RGB


def _is_rgb(shape: tuple[int, ...]) -> bool:
    return len(shape) > 2 and shape[-1] == 3


def _is_channel_last(shape: tuple[int, ...]) -> bool:
    return _is_rgb(shape) or (len(shape) > 2 and shape[-1] < shape[-3])


def get_image_size(shape: tuple[int, ...]) -> tuple[int, ...]:
    """Return (height, width) of an image of shape HW, CHW, HWC, NCHW or NHWC."""
    return shape[-3:-1] if _is_channel_last(shape) else shape[-2:]


def count_planes(space: spaces.Space[Any] | None, *, colour: bool) -> int:
    """Return the number of planes that `extract_planes` returns, or 0 if `space` is no image."""
    if not (isinstance(space, spaces.Box) and space.dtype == np.uint8):
        return 0
    if not 2 <= len(shape := space.shape) <= 4:
        return 0
    size = get_image_size(shape)
    if min(size) < (1 if shape[2:] == (3,) else _MIN_IMAGE_SIDE):
        return 0
    return math.prod(shape) // math.prod(size) // (3 if _is_rgb(shape) and not colour else 1)


def extract_planes(image: Any, size: tuple[int, int], *, colour: bool) -> list[NDArray[np.uint8]]:
    """Return the 2-D planes of an image, each resized to `size` (width, height).

    A last axis of length 3 is RGB, and is converted to grayscale unless `colour` is true. Any other
    channel axis may be a frame stack, so all of its planes are kept.
    """
    image = np.asarray(image)
    if _is_rgb(image.shape):
        frames = image.reshape(-1, *image.shape[-3:])
        if colour:
            return [plane for rgb in frames for plane in resize_area(rgb, size).transpose(2, 0, 1)]
        return [
            resize_area(np.asarray(cv2.cvtColor(rgb, cv2.COLOR_RGB2GRAY)), size) for rgb in frames
        ]
    planes = np.moveaxis(image, -1, -3) if _is_channel_last(image.shape) else image
    return [resize_area(plane, size) for plane in planes.reshape(-1, *planes.shape[-2:])]
