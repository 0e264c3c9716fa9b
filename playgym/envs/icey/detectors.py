"""Detectors for regions of ICEY's frame. docs/guides/icey.md lists the measurements."""

from collections.abc import Callable

import cv2
import numpy as np

from playgym.vision.colour import (
    ColourFilter,
    compute_coverage,
    mask_above,
    mask_colour,
    measure_bar_fill,
    to_luma,
)
from playgym.vision.frame import Box, Pixels
from playgym.vision.shapes import (
    crop_box,
    detect_arrow_direction,
    find_blobs,
    find_l_key,
    iter_text_bands,
)

_BLACK, _WHITE = (0, 0, 0), (255, 255, 255)

SHIELD_YELLOW = ColourFilter((141, 111, 0), (255, 255, 109), (1, 0, -1, 60), (0, 1, -1, 40))
COMBO_GOLD = ColourFilter((171, 121, 0), (255, 255, 109), (1, 0, -1, 90), (0, 1, -1, 50))

_HP_BLUE = ColourFilter((0, 0, 61), _WHITE, (-1, 0, 1, 25), (-1, 1, 0, 0), (0, -1, 1, -40))
# Sword glare on the empty track also matches `_HP_BLUE`, but is a purer blue than on the bar.
_GLARE = ColourFilter(_BLACK, _WHITE, (-1, 0, 0.46, 0))
_BOSS_RED = ColourFilter((101, 0, 0), (255, 209, 209), (1, -1, 0, 45), (1, 0, -1, 45))
_WARNING_RED = ColourFilter((151, 0, 0), (255, 109, 109), (1, -1, 0, 60))
_CHEST_CYAN = ColourFilter((0, 131, 151), (149, 255, 255), (-1, 0, 1, 50))
_ARROW_YELLOW = (251, 255, 0)
_MAX_HP_BLUE = 200
_HUD_CORNER = (0.32, 0.32)
_UPGRADE_PANE_BOX = (0.46, 0.244, 0.78, 0.534)
_BOSS_BAR_RANGE = (0.034 / 0.71, 0.663 / 0.71)  # start and end, as fractions of its box
_REFERENCE_WIDTH = 480  # the frame width at which text strokes were measured


def _crop_to_matches(
    rgb: Pixels, compute_mask: Callable[[Pixels], Pixels], min_height: float, margin: float
) -> tuple[Pixels, int] | None:
    """Return the crop that contains the matches and its left edge, sampling only some rows.

    `min_height` (of the smallest match to detect) and `margin` are fractions of the width.
    """
    row_stride, padding = max(int(min_height * rgb.shape[1]), 1), int(margin * rgb.shape[1]) + 8
    x, y, width, height = cv2.boundingRect(compute_mask(rgb[::row_stride]))
    box = Box(
        x - padding,
        y * row_stride - padding,
        x + width + padding,
        (y + height) * row_stride + padding,
    )
    return (crop_box(rgb, box), max(box.x0, 0)) if width else None


def measure_hp_fraction(rgb: Pixels) -> float:
    """Return the fraction of the box that the HP bar fills, ignoring sword glare."""
    bar = _HP_BLUE(rgb)
    if rgb[..., 2].max() > _MAX_HP_BLUE:
        bar &= ~_GLARE(rgb)
    end = round(measure_bar_fill(bar) * bar.shape[1])
    return cv2.countNonZero(bar[:, :end]) / bar.size if end else 0.0


def measure_boss_health(rgb: Pixels) -> float | None:
    """Return the fill level of the boss bar, or None if it is absent."""
    red = _BOSS_RED(rgb)
    if cv2.countNonZero(red) < 0.028 * red.shape[1]:
        return None
    start, end = (round(edge * red.shape[1]) for edge in _BOSS_BAR_RANGE)
    row = int(cv2.reduce(red, 1, cv2.REDUCE_SUM, dtype=cv2.CV_32S).argmax())
    filled = measure_bar_fill(red[row : row + 1, start:end])  # ignores sparks beyond the fill
    return filled if filled >= 0.032 else None


def detect_enemy_arrow(rgb: Pixels) -> int:
    """Return -1 or 1 for the side of the frame that has the yellow arrow, else 0."""
    yellow = mask_colour(rgb, _ARROW_YELLOW, 55)  # this tolerance excludes the gold station
    height, width = yellow.shape
    yellow[: round(_HUD_CORNER[1] * height), : round(_HUD_CORNER[0] * width)] = 0
    if not cv2.countNonZero(yellow):
        return 0
    arrows = [
        box
        for box in find_blobs(yellow)
        if 0.01 <= box.size[0] / width <= 0.3 and 0.015 <= box.size[1] / height <= 0.55
    ]
    if not arrows:
        return 0
    widest = max(arrows, key=lambda box: box.size[0])
    return 1 if widest.x0 + widest.x1 > width else -1


def has_barrier(rgb: Pixels) -> bool:
    """Return whether either outer strip is lit cyan."""
    strip = max(round(0.03 * rgb.shape[1]), 1)
    for side in (rgb[:, :strip], rgb[:, -strip:]):
        red, green, blue, _ = cv2.mean(side)
        if green + blue - red >= 110 and min(green, blue) > red + 10:  # `min` excludes grey
            return True
    return False


def find_white_text(
    rgb: Pixels, luma_threshold: int, min_fraction: float, frame_width: float
) -> Pixels | None:
    """Return the bright-pixel mask if it covers `min_fraction` and contains white text.

    Coverage alone gives false positives on grass, flowers and sword glare.
    """
    bright = mask_above(to_luma(rgb), luma_threshold)
    if compute_coverage(bright) < min_fraction:
        return None
    white, scale = mask_colour(rgb, _WHITE, 295 - luma_threshold), frame_width / _REFERENCE_WIDTH
    bands = iter_text_bands(white & bright, 10 * scale, 0.35 * frame_width)
    return bright if any(band.mean_run_length <= 2.6 * scale for band in bands) else None


def has_red_line(rgb: Pixels) -> bool:
    """Return whether the frame has a line of thin red strokes, as the pause menu does."""
    width = rgb.shape[1]
    scale = width / _REFERENCE_WIDTH
    bright_rows = rgb.reshape(len(rgb), -1).max(axis=1) > 150  # skips most rows of a menu
    if not bright_rows.any():
        return False
    red = np.zeros(rgb.shape[:2], np.uint8)
    red[bright_rows] = _WARNING_RED(rgb[bright_rows])
    return any(
        band.bottom - band.top >= max(2, round(width / 256))
        and band.mean_run_length <= 2.4 * max(scale, 1)
        for band in iter_text_bands(red, 18 * scale, 0.32 * width)
    )


def _compute_dark_fraction(grey: Pixels) -> float:
    return 1 - compute_coverage(mask_above(grey, 59))


def is_upgrade_screen(rgb: Pixels) -> bool:
    """Return whether the frame is dark around a bright pane."""
    sides = rgb.shape[1::-1] * 2
    x0, y0, x1, y1 = (
        round(edge * side) for edge, side in zip(_UPGRADE_PANE_BOX, sides, strict=True)
    )
    pane = to_luma(rgb[y0:y1, x0:x1])
    return cv2.mean(pane)[0] >= 90 and _compute_dark_fraction(to_luma(rgb)) >= 0.78


def is_death_screen(rgb: Pixels) -> bool:
    """Return whether the frame is dark red-brown, which a black transition is not."""
    red, green, blue, _ = cv2.mean(rgb)
    return (
        red >= 8 and red >= 1.3 * max(green, blue) and _compute_dark_fraction(to_luma(rgb)) >= 0.8
    )


def detect_guide_arrow(rgb: Pixels) -> int:
    """Return -1 or 1 for where a dim, hollow, grey triangle points, else 0."""
    red, green, blue = cv2.split(rgb)
    channel_max, channel_min = (
        cv2.max(cv2.max(red, green), blue),
        cv2.min(cv2.min(red, green), blue),
    )
    brightness = to_luma(rgb)
    grey = mask_above(brightness, 69) & ~mask_above(brightness, 125)
    grey &= np.asarray(
        cv2.compare(channel_min, cv2.convertScaleAbs(channel_max, alpha=0.78), cv2.CMP_GE), np.uint8
    )
    for box in find_blobs(grey):
        if 0.03 <= box.size[0] / rgb.shape[1] <= 0.07 and (
            direction := detect_arrow_direction(crop_box(grey, box))
        ):
            return direction
    return 0


def find_keycap_x(rgb: Pixels) -> float | None:
    """Return the x position, from 0 to 1, of a black keycap with a white L, or None."""
    if not (
        match := _crop_to_matches(rgb, lambda rows: mask_above(to_luma(rows), 215), 0.009, 0.08)
    ):
        return None
    box = find_l_key(to_luma(match[0]), rgb.shape[1])
    return box and (match[1] + (box.x0 + box.x1) / 2) / rgb.shape[1]


def find_chest_x(image: Pixels) -> float | None:
    """Return the x position, from 0 to 1, of a dark panel with a cyan border and symbol."""
    if not (match := _crop_to_matches(image, _CHEST_CYAN, 0.05, 0.06)):
        return None
    (rgb, left), frame_width = match, int(image.shape[1])
    cyan = _CHEST_CYAN(rgb)
    for box in find_blobs(cyan):
        width, height = box.size
        if not (0.05 <= width / frame_width <= 0.13 and 0.55 <= width / height <= 0.9):
            continue
        frame, border = crop_box(cyan, box), max(width // 7, 1)
        sides = (frame[:border], frame[-border:], frame[:, :border].T, frame[:, -border:].T)
        panel = Box(box.x0 + border, box.y0 + border, box.x1 - border, box.y1 - border)
        has_border = all(side.any(axis=0).mean() > 0.75 for side in sides)
        if (
            has_border
            and crop_box(cyan, panel).any()
            and _compute_dark_fraction(to_luma(crop_box(rgb, panel))) > 0.5
        ):
            return (left + (box.x0 + box.x1) / 2) / frame_width
    return None
