"""An angular stroke font of capitals, snapped to whole pixels so that it is crisp at any size."""

from functools import lru_cache
from itertools import pairwise
from typing import Literal

import cv2
import numpy as np
from numpy.typing import NDArray

from playgym.envs.arena.game.rendering.palette import Colour
from playgym.envs.arena.game.rendering.sprite import Size, Sprite, create_tinted_sprite
from playgym.envs.arena.game.units import VIEW_HEIGHT, VIEW_WIDTH

_COLUMNS, _ROWS = 4, 6
# Strokes are separated by commas. A point is two digits: its column, then its row from the top.
_STROKES = {
    " ": "",
    "A": "06 01 10 30 41 46,03 43",
    "B": "06 00 30 41 42 33 44 45 36 06,03 33",
    "C": "40 10 01 05 16 46",
    "D": "00 30 41 45 36 06 00",
    "E": "40 00 06 46,03 33",
    "F": "40 00 06,03 33",
    "G": "40 10 01 05 16 46 43 23",
    "H": "00 06,40 46,03 43",
    "I": "10 30,20 26,16 36",
    "J": "40 45 36 16 05",
    "K": "00 06,40 13 46,03 13",
    "L": "00 06 46",
    "M": "06 00 23 40 46",
    "N": "06 00 46 40",
    "O": "10 30 41 45 36 16 05 01 10",
    "P": "06 00 30 41 42 33 03",
    "Q": "10 30 41 44 26 16 05 01 10,24 46",
    "R": "06 00 30 41 42 33 03,23 45 46",
    "S": "40 10 01 02 13 33 44 45 36 06",
    "T": "00 40,20 26",
    "U": "00 05 16 36 45 40",
    "V": "00 03 26 43 40",
    "W": "00 06 23 46 40",
    "X": "00 01 45 46,40 41 05 06",
    "Y": "00 01 23 41 40,23 26",
    "Z": "00 40 41 05 06 46",
    "0": "10 30 41 45 36 16 05 01 10",
    "1": "01 20 26,06 46",
    "2": "01 10 30 41 42 05 06 46",
    "3": "00 30 41 42 33 44 45 36 06,13 33",
    "4": "36 30 03 04 44",
    "5": "40 00 02 32 43 45 36 06",
    "6": "30 10 01 05 16 36 45 44 33 03",
    "7": "00 40 41 24 26",
    "8": "13 02 01 10 30 41 42 33 13 04 05 16 36 45 44 33",
    "9": "16 36 45 41 30 10 01 02 13 43",
    "$": "41 11 02 13 33 44 35 05,20 26",
    ".": "16 16",
    ",": "15 06",
    "/": "40 06",
    "?": "01 10 30 41 42 23 24,26 26",
    "+": "03 43,21 25",
}


@lru_cache(maxsize=512)
def render_text(
    size: Size,
    text: str,
    height: float,
    colour: Colour,
    *,
    weight: float = 1.0,
    align: Literal["left", "centre"] = "left",
    outlined: bool = False,
) -> Sprite:
    """Return a line of text, anchored at its top. `height` and `weight` are in game units."""
    scale = size[1] / VIEW_HEIGHT
    rows = max(5, round(height * scale))
    columns = max(3, round(height * 0.7 * size[0] / VIEW_WIDTH))
    stroke = max(1.0, weight * scale)
    border = max(1, round(0.7 * scale))
    gap = max(1, round(columns * 0.28))
    glyphs = [_render_glyph(letter, columns, rows, stroke, gap) for letter in text]
    opacity = np.pad(np.hstack(glyphs)[:, :-gap], border)
    left = -border if align == "left" else -(opacity.shape[1] // 2)
    sprite = create_tinted_sprite(opacity, colour, left, -border)
    if not outlined:
        return sprite
    dilated = cv2.dilate(opacity, np.ones((2 * border + 1, 2 * border + 1), np.uint8))
    outline = create_tinted_sprite(np.asarray(dilated, np.float32), (0, 0, 0))
    return Sprite(sprite.rgb, outline.transparency, left, -border)


@lru_cache(maxsize=1024)
def _render_glyph(
    character: str, columns: int, rows: int, stroke_width: float, gap: int
) -> NDArray[np.float32]:
    stroke_pixels = round(stroke_width)
    inset = (stroke_pixels - 1) / 2
    y, x = np.mgrid[:rows, : columns + gap].astype(np.float32)
    distance = np.full(x.shape, np.inf, np.float32)
    for path in _STROKES[character].split(","):
        points = [
            (
                inset + round(int(column) * (columns - stroke_pixels) / _COLUMNS),
                inset + round(int(row) * (rows - stroke_pixels) / _ROWS),
            )
            for column, row in (tuple(point) for point in path.split())
        ]
        for (x0, y0), (x1, y1) in pairwise(points):
            dx, dy = x1 - x0, y1 - y0
            t = np.clip(((x - x0) * dx + (y - y0) * dy) / (dx * dx + dy * dy or 1), 0, 1)
            distance = np.minimum(distance, np.hypot(x - x0 - t * dx, y - y0 - t * dy))
    opacity = np.clip((stroke_width / 2 + 0.5 - distance) * 1.25, 0, 1).astype(np.float32)
    opacity[:, columns:] = 0
    return opacity
