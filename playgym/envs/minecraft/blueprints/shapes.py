"""Parametric shape blueprints."""

from collections.abc import Sequence

import numpy as np

from playgym.envs.minecraft.blueprints.blueprint import (
    Blueprint,
    BlueprintError,
    make_palette,
    validate_volume,
)
from playgym.envs.minecraft.names import AIR
from playgym.errors import format_unknown_name

# Each shape's size shorthands and their expansions to width, height and length.
# `^` is a pyramid's natural height.
SHAPES = {
    "wall": {"WH": "WH1"},
    "floor": {"W": "W1W", "WL": "W1L"},
    "box": {"W": "WWW"},
    "hollow_box": {"W": "WWW"},
    "tower": {"WH": "WHW"},
    "pyramid": {"W": "W^W", "WL": "W^L"},
}


def make_shape(shape: str, size: Sequence[int], block: str) -> Blueprint:
    """Return a `shape` made of `block`. `size` is (width, height, length) or a shorthand."""
    if shape not in SHAPES:
        raise BlueprintError(format_unknown_name("shape", shape, SHAPES))
    forms = {**SHAPES[shape], "WHL": "WHL"}
    form = next((form for form in forms if len(form) == len(size)), None)
    if form is None:
        valid_forms = " or ".join("x".join(form) for form in forms)
        raise BlueprintError(f"the size of a {shape} must be {valid_forms}, got {list(size)}.")
    dimensions = {**dict(zip(form, size, strict=True)), "1": 1, "^": (min(size) + 1) // 2}
    size = [dimensions[symbol] for symbol in forms[form]]
    blocks = np.ones(validate_volume(size), np.uint8).reshape(size)
    if shape == "hollow_box":
        blocks[1:-1, 1:-1, 1:-1] = 0
    elif shape == "tower":
        blocks[1:-1, :, 1:-1] = 0
    elif shape == "pyramid":
        x, y, z = np.ogrid[: size[0], : size[1], : size[2]]
        blocks &= (y <= np.minimum(x, x[::-1])) & (y <= np.minimum(z, z[..., ::-1]))
    return Blueprint(make_palette([AIR, block]), blocks)
