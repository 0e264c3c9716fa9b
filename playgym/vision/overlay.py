"""Draw labelled boxes and rulers around a frame."""

from collections.abc import Mapping, Sequence

import cv2
import numpy as np

from playgym.vision.frame import Box, Pixels, resize_area

_COLOURS = [(0, 255, 255), (255, 220, 0), (120, 255, 80), (255, 130, 255), (255, 150, 60)]
_BACKGROUND, _FOREGROUND = (24, 24, 28), (220, 220, 220)
_MARGIN, _LEGEND_WIDTH, _LINE_HEIGHT = 40, 330, 22
_MIN_WIDTH = 960
_THUMBNAILS_PER_ROW = 6


def _draw_text(canvas: Pixels, text: str, origin: tuple[int, int], colour: Sequence[int]) -> None:
    (width, height), _ = cv2.getTextSize(text, cv2.FONT_HERSHEY_SIMPLEX, 0.5, 1)
    cv2.rectangle(
        canvas,
        (origin[0] - 1, origin[1] - height),
        (origin[0] + width, origin[1] + 2),
        _BACKGROUND,
        -1,
    )
    cv2.putText(canvas, text, origin, cv2.FONT_HERSHEY_SIMPLEX, 0.5, colour, 1, cv2.LINE_AA)


def draw_annotations(rgb: Pixels, labels: Sequence[tuple[str, Box]]) -> Pixels:
    """Return an enlarged copy with numbered boxes, their legend, and rulers in pixels."""
    height, width = rgb.shape[:2]
    scale = -(-_MIN_WIDTH // max(width, height))
    right, bottom = _MARGIN + width * scale, _MARGIN + height * scale
    canvas_height = max(bottom, _MARGIN + _LINE_HEIGHT * len(labels)) + _MARGIN // 2
    canvas = np.full((canvas_height, right + _LEGEND_WIDTH, 3), _BACKGROUND, np.uint8)
    canvas[_MARGIN:bottom, _MARGIN:right] = rgb.repeat(scale, axis=0).repeat(scale, axis=1)
    tick_spacing = 10 * -(-5 // scale)
    for x in range(0, width + 1, tick_spacing):
        canvas[_MARGIN - 8 : _MARGIN, _MARGIN + x * scale] = _FOREGROUND
        _draw_text(canvas, str(x), (_MARGIN + x * scale - 4, _MARGIN - 14), _FOREGROUND)
    for y in range(0, height + 1, tick_spacing):
        canvas[_MARGIN + y * scale, _MARGIN - 8 : _MARGIN] = _FOREGROUND
        _draw_text(canvas, str(y), (2, _MARGIN + y * scale + 4), _FOREGROUND)
    for index, (label, box) in enumerate(labels):
        colour = _COLOURS[index % len(_COLOURS)]
        x0, y0, x1, y1 = (_MARGIN + edge * scale for edge in box)
        cv2.rectangle(canvas, (x0 - 1, y0 - 1), (x1, y1), colour, 1)
        same_corner_count = sum(other[:2] == box[:2] for _, other in labels[:index])
        _draw_text(canvas, str(index + 1), (x0 + _LINE_HEIGHT * same_corner_count, y0 - 4), colour)
        _draw_text(
            canvas,
            f"{index + 1}  {label}",
            (right + 16, _MARGIN + 12 + _LINE_HEIGHT * index),
            colour,
        )
    return canvas


def append_thumbnails(canvas: Pixels, frames_by_step: Mapping[int, Pixels]) -> Pixels:
    """Return `canvas` with thumbnails appended below, each labelled with its step."""
    width, rows = canvas.shape[1] // _THUMBNAILS_PER_ROW, []
    for index, (step, rgb) in enumerate(frames_by_step.items()):
        size = width - 4, max((width - 4) * len(rgb) // rgb.shape[1], 1)
        if not (left := index % _THUMBNAILS_PER_ROW * width):
            rows.append(
                np.full((size[1] + _LINE_HEIGHT, canvas.shape[1], 3), _BACKGROUND, np.uint8)
            )
        rows[-1][_LINE_HEIGHT:, left : left + size[0]] = resize_area(rgb, size)
        _draw_text(rows[-1], f"step {step}", (left + 2, _LINE_HEIGHT - 5), _FOREGROUND)
    return np.vstack([canvas, *rows])


def render_glyph_preview(rgba: Pixels) -> Pixels:
    """Return an upscaled RGB copy of `rgba`, on a background colour that is rare in glyphs."""
    rgb = np.where(rgba[..., 3:] > 0, rgba[..., :3], np.array((70, 110, 130), np.uint8))
    scale = -(-_MIN_WIDTH // max(rgb.shape[:2]))
    return rgb.repeat(scale, axis=0).repeat(scale, axis=1)
