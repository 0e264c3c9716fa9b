"""Detect an occluded first or last digit, from the layout of the number."""

import re
from dataclasses import dataclass
from itertools import pairwise
from typing import Literal

import cv2
import numpy as np

from playgym.vision.digits import GlyphMatcher, join_characters
from playgym.vision.frame import Pixels
from playgym.vision.templates import Template

Alignment = Literal["left", "right"]

# A strong flash leaves so few levels that rounding alone lowers the correlation to about 0.7.
_MIN_CORRELATION, _EXACT_CORRELATION = 0.6, 0.99
_MAX_ROUNDING_VARIANCE = 4.0
_MIN_BACKGROUND_PIXELS = 16
_GLYPH_MARGIN_PX = 2  # a glyph's outline or shadow can extend beyond its template
_PREFIX_OFFSETS_PX = (0, -1, 1, -2, 2, -3, 3)  # glyphs differ in their left bearing
_LEADING_ZERO = re.compile(r"-?0\d")


@dataclass(frozen=True, slots=True)
class NumberLayout:
    """How a game draws a number in its box. A field that is None is not checked.

    Attributes:
        min_digits: The digit count to which the game pads with zeros; 1 if it does not pad.
        align: The edge of the box at which the number stays when its length changes.
        max_gap: The maximum distance in pixels from the number to that edge.
        pitch: The distance in pixels between the right edges of adjacent glyphs.
        background: The box without digits. Transparent pixels are ignored.
        prefix: An image, as high as the box, that is directly to the left of the number.
    """

    min_digits: int | None
    align: Alignment | None
    max_gap: int
    pitch: int | None
    background: Template | None
    prefix: Template | None


def _compute_correlation(actual: Pixels, expected: Pixels) -> float:
    """Return the correlation of two lists of RGB pixels, which a uniform tint does not change."""
    x, y = actual.astype(np.float32), expected.astype(np.float32)
    x -= cv2.mean(actual[None])[:3]
    y -= cv2.mean(expected[None])[:3]
    norm = cv2.norm(x) * cv2.norm(y)
    return float((x * y).sum()) / norm if norm else 0.0


def _matches_background(rgb: Pixels, background: Template, columns: slice) -> bool:
    mask = background.mask[:, columns].view(bool)
    actual, expected = rgb[:, columns][mask], background.rgb[:, columns][mask]
    if len(expected) < _MIN_BACKGROUND_PIXELS or np.array_equal(actual, expected):
        return True
    correlation = _compute_correlation(actual, expected)
    if correlation < _MIN_CORRELATION or correlation >= _EXACT_CORRELATION:
        return correlation >= _EXACT_CORRELATION
    residual_variance = actual.var(axis=0).mean() * (1 - correlation**2)
    return bool(residual_variance <= _MAX_ROUNDING_VARIANCE)


def _has_prefix(rgb: Pixels, prefix: Template, right: int) -> bool:
    """Return whether `prefix` ends at about column `right`."""
    mask, width = prefix.mask.view(bool), prefix.size[0]
    return any(
        _compute_correlation(rgb[:, end - width : end][mask], prefix.rgb[mask]) >= _MIN_CORRELATION
        for offset in _PREFIX_OFFSETS_PX
        if width <= (end := right + offset) <= rgb.shape[1]
    )


class NumberReader:
    """Reads one episode's numbers, and returns None for one that contradicts the layout."""

    def __init__(self, glyphs: GlyphMatcher, threshold: float, layout: NumberLayout) -> None:
        self._glyphs, self._threshold, self._layout = glyphs, threshold, layout
        self._min_seen_digits: int | None = None

    def __call__(self, rgb: Pixels) -> float | None:
        """Return the number in the box's pixels, or None if it is unreadable."""
        start = self._layout.prefix.size[0] if self._layout.prefix else 0
        if not (matches := self._glyphs.find_matches(rgb[:, start:], self._threshold)):
            return None
        if (pitch := self._layout.pitch) and any(
            abs(second.right - first.right - pitch) > _GLYPH_MARGIN_PX
            for first, second in pairwise(matches)
        ):
            return None  # one stroke of a partly covered digit matched a narrow glyph
        text = join_characters(matches)
        left, right = start + matches[0].left, start + matches[-1].right
        is_complete = self._has_valid_surroundings(rgb, left, right) and self._check_padding(text)
        return float(text) if is_complete else None

    def _has_valid_surroundings(self, rgb: Pixels, left: int, right: int) -> bool:
        layout = self._layout
        gap = left if layout.align == "left" else rgb.shape[1] - right
        if layout.align and gap > layout.max_gap:
            return False
        if layout.prefix and not _has_prefix(rgb, layout.prefix, left):
            return False
        if layout.background is None:
            return True
        # The cells that an additional digit would occupy.
        width, left = self._glyphs.max_glyph_size[0], max(left - _GLYPH_MARGIN_PX, 0)
        cells = {
            "left": slice(max(left - width, 0), left),
            "right": slice(right + _GLYPH_MARGIN_PX, right + _GLYPH_MARGIN_PX + width),
        }
        return all(
            _matches_background(rgb, layout.background, columns)
            for side, columns in cells.items()
            if side != layout.align
        )

    def _check_padding(self, text: str) -> bool:
        """Return whether the digit count is possible, and update `_min_seen_digits`."""
        digit_count = len(text.lstrip("-").partition(".")[0])
        is_padded = _LEADING_ZERO.match(text) is not None
        if (min_digits := self._layout.min_digits) is not None:
            return digit_count == min_digits if is_padded else digit_count >= min_digits
        # The padding is unknown, but no earlier number was shorter than it.
        min_seen_digits = self._min_seen_digits or digit_count
        if is_padded and digit_count < min_seen_digits:
            return False
        self._min_seen_digits = min(min_seen_digits, digit_count)
        return True
