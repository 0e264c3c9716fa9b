"""Extract a game's digits from its frames into a directory of RGBA glyphs."""

from collections import Counter
from itertools import combinations, pairwise
from pathlib import Path

import cv2
import numpy as np
from numpy.typing import NDArray

from playgym.errors import UsageError
from playgym.vision.colour import Colour, mask_colour
from playgym.vision.digits import GLYPH_FILES
from playgym.vision.frame import Pixels
from playgym.vision.templates import read_image, write_png

GLYPH_STRIP_FILE = "found.png"  # unnamed glyphs in a row, with transparent columns between them
_SKIP_CHARACTER = "?"
_MAX_STRIP_GLYPHS = 20
_MAX_STORED_PX = 4_000_000  # a scrolling background yields an unbounded number of shapes
_IDENTICAL_THRESHOLD = 0.005
_SIMILAR_THRESHOLD = 0.07  # the 0 and 8 of a seven-segment font differ by 0.1
_BORDER_KERNEL = np.ones((3, 3), np.uint8)


def _find_column_spans(mask: Pixels) -> list[list[int]]:
    edges = np.flatnonzero(np.diff(mask.any(axis=0), prepend=False, append=False))
    return list(edges.reshape(-1, 2).tolist())


def _split_at_gaps(rgb: Pixels, text_colour: Colour, tolerance: int) -> list[Pixels]:
    """Return an RGBA glyph per run of text columns, opaque on the text and a 1-pixel border."""
    mask = mask_colour(rgb, text_colour, tolerance)
    regions = (np.s_[:, max(left - 1, 0) : right + 1] for left, right in _find_column_spans(mask))
    return [
        np.dstack([rgb[region], cv2.dilate(mask[region], _BORDER_KERNEL)]) for region in regions
    ]


def split_glyphs(
    rgb: Pixels, glyph_count: int, text_colour: Colour | None, tolerance: int
) -> list[Pixels]:
    """Split a number into glyphs: at the gaps in `text_colour`, or else into equal opaque cells."""
    if text_colour:
        return _split_at_gaps(rgb, text_colour, tolerance)
    rgba = np.asarray(cv2.cvtColor(rgb, cv2.COLOR_RGB2RGBA), np.uint8)
    edges = np.linspace(0, rgb.shape[1], glyph_count + 1).round().astype(int)
    return [rgba[:, left:right] for left, right in pairwise(edges) if right - left > 1]


def _compute_difference(first: Pixels, second: Pixels) -> float:
    """Return the fraction of differing pixels, ignoring the borders, which show background."""
    pair = np.zeros((2, *np.maximum(first.shape, second.shape)), np.uint8)
    for canvas, glyph in zip(pair, (first, second), strict=True):
        canvas[: len(glyph), : glyph.shape[1]] = glyph
    interior = cv2.erode(pair[..., 3].max(axis=0), _BORDER_KERNEL) > 0
    return (
        float((np.ptp(pair, axis=0).max(axis=2)[interior] > 64).mean()) if interior.any() else 1.0
    )


class GlyphCollector:
    """Collects the distinct glyphs that appear in a box over many frames."""

    def __init__(self, text_colour: Colour, tolerance: int) -> None:
        self._text_colour, self._tolerance = text_colour, tolerance
        self._counts: Counter[bytes] = Counter()
        self._sums: dict[bytes, NDArray[np.float64]] = {}
        self._stored_px = 0

    def add_image(self, rgb: Pixels) -> None:
        """Add one image of the box."""
        for glyph in _split_at_gaps(rgb, self._text_colour, self._tolerance):
            shape = mask_colour(glyph[..., :3], self._text_colour, self._tolerance).tobytes()
            self._stored_px += len(shape) * (shape not in self._sums)
            if shape in self._sums or self._stored_px < _MAX_STORED_PX:
                self._counts[shape] += 1
                self._sums[shape] = self._sums.get(shape, 0.0) + glyph.astype(np.float64)

    def build_strip(self) -> Pixels:
        """Return the most frequent glyphs in a row, each averaged over its backgrounds."""
        glyphs: list[Pixels] = []
        for shape, count in self._counts.most_common():
            # Shapes with a lower count are glyphs with noise on them.
            if len(glyphs) == _MAX_STRIP_GLYPHS or (glyphs and count < 3):
                break
            glyph = (self._sums[shape] / count).round().astype(np.uint8)
            if all(_compute_difference(glyph, other) > _SIMILAR_THRESHOLD for other in glyphs):
                glyphs.append(glyph)
        if not glyphs:
            raise UsageError(
                f"No pixel in the box matched the colour {list(self._text_colour)}",
                hint="Correct --box or --ink.",
            )
        return np.hstack([np.pad(glyph, ((0, 0), (2, 2), (0, 0))) for glyph in glyphs])


def split_strip(strip: Pixels) -> list[Pixels]:
    """Split the result of `GlyphCollector.build_strip` into glyphs."""
    return [strip[:, left:right] for left, right in _find_column_spans(strip[..., 3])]


def save_glyphs(glyphs: list[Pixels], text: str, directory: Path) -> list[Path]:
    """Save each glyph under its character in `text`. Existing files are not overwritten."""
    text = "".join(text.split())
    if not set(text) <= {*GLYPH_FILES, _SKIP_CHARACTER}:
        raise UsageError(f"text must contain only digits, '-', '.' or '?' to skip, got {text!r}")
    if len(glyphs) != len(text):
        raise UsageError(
            f"There are {len(glyphs)} glyphs, but {len(text)} characters in {text!r}",
            hint="Correct the text, fit the box to the number, or change the ink or its tolerance.",
        )
    paths = {character: directory / f"{stem}.png" for character, stem in GLYPH_FILES.items()}
    existing_glyphs = {
        character: read_image(path) for character, path in paths.items() if path.exists()
    }
    labelled_glyphs = [
        pair for pair in zip(text, glyphs, strict=True) if pair[0] != _SKIP_CHARACTER
    ]
    for (name, glyph), (other_name, other) in combinations(
        [*existing_glyphs.items(), *labelled_glyphs], 2
    ):
        if name != other_name and _compute_difference(glyph, other) < _IDENTICAL_THRESHOLD:
            raise UsageError(
                f"The same glyph is labelled both {name} and {other_name}",
                hint=f"Correct the text, or delete the wrong file from {directory}.",
            )
    new_glyphs = {
        character: glyph
        for character, glyph in reversed(labelled_glyphs)
        if character not in existing_glyphs
    }
    for character, glyph in new_glyphs.items():
        write_png(paths[character], glyph)
    return sorted(paths[character] for character in new_glyphs)


def find_missing_digits(directory: Path) -> list[str]:
    """Return the digits that have no glyph file in `directory`."""
    return [digit for digit in "0123456789" if not (directory / f"{digit}.png").exists()]
