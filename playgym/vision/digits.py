"""Read a number by template matching with the game's glyphs."""

import re
from bisect import bisect_right
from collections.abc import Mapping
from itertools import pairwise, starmap
from typing import NamedTuple

import cv2
import numpy as np
from numpy.lib.stride_tricks import sliding_window_view
from numpy.typing import NDArray

from playgym.vision.frame import Pixels
from playgym.vision.templates import Template

GLYPH_FILES = {**{digit: digit for digit in "0123456789"}, "-": "minus", ".": "point"}

# Next to a digit, a match within this margin below the threshold is a partly occluded digit.
_OCCLUDED_SCORE_MARGIN = 0.4
_NUMBER_PATTERN = re.compile(r"-?\d+(\.\d+)?")


class GlyphMatch(NamedTuple):
    """A glyph matched in the columns from `left` to `right`."""

    left: int
    right: int
    character: str
    score: float


def join_characters(matches: list[GlyphMatch]) -> str:
    """Return the characters of `matches` as a string."""
    return "".join(match.character for match in matches)


class GlyphMatcher:
    """Matches a font by normalized correlation, which is invariant to a tint or flash."""

    def __init__(self, templates: Mapping[str, Template]) -> None:
        self._characters = list(templates)
        self._widths = [template.size[0] for template in templates.values()]
        self.max_glyph_size = (
            max(self._widths),
            max(template.size[1] for template in templates.values()),
        )
        self._max_overlap = max(min(self._widths) // 3, min(2, min(self._widths) - 1))
        kernels = np.zeros(
            (len(templates), 3, self.max_glyph_size[1], self.max_glyph_size[0]), np.float32
        )
        masks = np.zeros_like(kernels[:, 0])
        for index, template in enumerate(templates.values()):
            width, height = template.size
            centred = template.rgb - template.rgb[template.mask == 1].mean(axis=0)
            centred = centred.transpose(2, 0, 1) * template.mask
            kernels[index, :, :height, :width] = centred / np.linalg.norm(centred)
            masks[index, :height, :width] = template.mask
        self._kernels = kernels.transpose(1, 0, 3, 2).reshape(3, 1, len(templates), -1)
        self._masks = masks.transpose(0, 2, 1).reshape(len(templates), -1)
        self._areas = self._masks.sum(axis=1)

    def _compute_correlations(self, rgb: Pixels) -> tuple[NDArray[np.float32], NDArray[np.float32]]:
        """Return each glyph's best correlation in each column, and the variance it explains."""
        width, height = self.max_glyph_size
        padded = cv2.copyMakeBorder(rgb, 0, 0, 0, width - min(self._widths), cv2.BORDER_REPLICATE)
        # Subtracting the mean first preserves float32 precision when a flash lowers the contrast.
        centred = padded.transpose(2, 0, 1) - np.array(cv2.mean(padded)[:3], "f4")[:, None, None]
        planes = np.concatenate([centred, (centred**2).sum(axis=0, keepdims=True)])
        # With the column as the first axis, a window is contiguous and needs no copy.
        columns = planes.transpose(0, 2, 1)
        scores, products = [], []
        for top in range(len(padded) - height + 1):
            strip = columns[..., top : top + height].reshape(4, -1)
            windows = sliding_window_view(strip, width * height, axis=1)[:, ::height, None]
            # Avoids matmul: BLAS threads would busy-wait, taking CPU time from the game.
            products.append(np.vecdot(windows[:3], self._kernels).sum(axis=0))
            sums = np.vecdot(windows, self._masks)
            energy = sums[3] - (sums[:3] ** 2).sum(axis=0) / self._areas
            scores.append(products[-1] / np.sqrt(np.maximum(energy, self._areas)))
        if len(scores) == 1:
            return scores[0], products[0] ** 2
        best = np.take_along_axis(np.array(products), np.argmax(scores, axis=0)[None], axis=0)
        return np.max(scores, axis=0), best[0] ** 2

    def _find_best_sequence(self, rgb: Pixels, min_score: float) -> tuple[GlyphMatch, ...]:
        """Return the non-overlapping glyph sequence that explains the most variance.

        Correlation alone is ambiguous: a transparent 1 or 3 matches an 8 perfectly.
        """
        scores, explained = self._compute_correlations(rgb)
        lefts, glyphs = np.nonzero(scores >= min_score)
        rights = lefts + np.take(self._widths, glyphs)
        candidates = (rights, lefts, glyphs, scores[lefts, glyphs], explained[lefts, glyphs])
        ends, totals = [-1], [0.0]  # the best sequences so far, by end column
        sequences: list[tuple[GlyphMatch, ...]] = [()]
        for right, left, glyph, score, gain in sorted(
            zip(*(a.tolist() for a in candidates), strict=True)
        ):
            predecessor = bisect_right(ends, left + self._max_overlap) - 1
            if totals[predecessor] + gain > totals[-1]:
                ends.append(right)
                totals.append(totals[predecessor] + gain)
                sequences.append(
                    (
                        *sequences[predecessor],
                        GlyphMatch(left, right, self._characters[glyph], score),
                    )
                )
        return sequences[-1]

    def _is_adjacent(self, first: GlyphMatch, second: GlyphMatch) -> bool:
        min_width = min(first.right - first.left, second.right - second.left)
        # In a monospaced font, a narrow glyph occupies a full-width cell.
        return second.left - first.right <= max(
            0.6 * self.max_glyph_size[0], 1.2 * self.max_glyph_size[0] - min_width
        )

    def find_matches(self, rgb: Pixels, threshold: float) -> list[GlyphMatch]:
        """Return the glyphs of the number in `rgb`, or [] if it is absent or partly occluded."""
        sequence = self._find_best_sequence(rgb, threshold - _OCCLUDED_SCORE_MARGIN)
        matches = [match for match in sequence if match.score >= threshold]
        if not all(starmap(self._is_adjacent, pairwise(matches))):
            return []  # a digit in the middle is occluded
        for first, second in pairwise(sequence):
            if (first in matches) != (second in matches) and self._is_adjacent(first, second):
                return []
        return matches if _NUMBER_PATTERN.fullmatch(join_characters(matches)) else []

    def read_number(self, rgb: Pixels, threshold: float) -> float | None:
        """Return the number that `find_matches` finds, or None."""
        matches = self.find_matches(rgb, threshold)
        return float(join_characters(matches)) if matches else None
