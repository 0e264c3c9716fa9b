"""Level props: barriers, the upgrade station, the chest, crystals and the door."""

from functools import lru_cache

import numpy as np

from playgym.envs.arena.game.rendering.palette import NEAR_BLACK, STATION, Colour, scale_colour
from playgym.envs.arena.game.rendering.sprite import Drawing, Size, Sprite, move_polar
from playgym.envs.arena.game.units import VIEW_HEIGHT, VIEW_WIDTH

BARRIER_PHASES = 8
DOOR_STAGES = 5

_BARRIER_WIDTH = 30
_BARRIER_BOTTOM_Y = 232
_BARRIER_COLOUR = (0, 190, 220)
_CRYSTAL: Colour = (60, 200, 235)
_STEEL: Colour = (44, 38, 78)
_BRIGHT_STEEL: Colour = (92, 80, 140)


@lru_cache(maxsize=64)
def render_barrier(size: Size, phase: int, *, on_right: bool) -> Sprite:
    """Return a wall of cyan light, anchored at the frame's top left corner."""
    columns = round(_BARRIER_WIDTH * size[0] / VIEW_WIDTH)
    rows = round(_BARRIER_BOTTOM_Y * size[1] / VIEW_HEIGHT)
    x = (np.arange(columns)[None] + 0.5) * VIEW_WIDTH / size[0]
    y = (np.arange(rows)[:, None] + 0.5) * VIEW_HEIGHT / size[1]
    wave_phase = (y + abs(x - 6.5) * 0.9) / 16 + phase / BARRIER_PHASES
    field = (x < 13) * (0.09 + 0.2 * (1 - wave_phase % 1) ** 3)
    edge = 0.62 * np.exp(-(((x - 13) / 0.9) ** 2)) + 0.2 * np.exp(-abs(x - 13) / 4.5)
    fade = np.clip(y / 50 + 0.2, 0, 1) * np.clip((_BARRIER_BOTTOM_Y - y) / 12, 0, 1)
    rgb = (np.clip((field + edge) * fade, 0, 1)[..., None] * _BARRIER_COLOUR).astype(np.uint8)
    if on_right:
        return Sprite(rgb[:, ::-1].copy(), None, size[0] - columns)
    return Sprite(rgb, None)


@lru_cache(maxsize=8)
def render_station(size: Size) -> Sprite:
    """Return the upgrade station, a gold machine on four legs."""
    drawing = Drawing()
    for side in (-1, 1):
        legs = [(side * 5, 28), (side * 13, 24), (side * 11, 5)]
        drawing.add_limb(legs, [2.4, 2.2, 1.2], scale_colour(STATION, 0.5))
        legs = [(side * 9, 30), (side * 22, 27), (side * 26, 3)]
        drawing.add_limb(legs, [3, 2.8, 1.3], scale_colour(STATION, 0.78))
        drawing.add_circle(legs[1], 3.4, _BRIGHT_STEEL)
    drawing.add_polygon([(-7, 19), (7, 19), (12, 27), (-12, 27)], _STEEL)
    drawing.add_limb([(8, 50), (11, 62)], [0.9, 0.5], _BRIGHT_STEEL)
    drawing.add_polygon(
        [move_polar((0, 39), angle, 16) for angle in range(0, 360, 60)], STATION, glows=True
    )
    drawing.add_polygon(
        [move_polar((0, 39), angle, 10.5) for angle in range(0, 360, 60)], NEAR_BLACK
    )
    for y in (33, 38.5):
        chevron = [(-5, y), (0, y + 4), (5, y), (5, y + 2.6), (0, y + 6.6), (-5, y + 2.6)]
        drawing.add_polygon(chevron, (110, 170, 255))
    return drawing.render_opaque(size, outlined=True)


@lru_cache(maxsize=8)
def render_chest(size: Size) -> Sprite:
    """Return the chest: a dark panel with a cyan border and a dollar sign."""
    drawing = Drawing()
    drawing.add_box((-17, 0, 17, 46), _CRYSTAL, glows=True)
    drawing.add_box((-14.5, 2.5, 14.5, 43.5), NEAR_BLACK)
    sign = [(7, 33), (-4, 33), (-7, 28), (-4, 23), (4, 23), (7, 18), (4, 13), (-7, 13)]
    drawing.add_limb(sign, [1.2] * len(sign), _CRYSTAL)
    drawing.add_box((-1, 8, 1, 38), _CRYSTAL)
    return drawing.render_opaque(size)


@lru_cache(maxsize=8)
def render_crystals(size: Size) -> Sprite:
    """Return the shards that an execute leaves on the floor."""
    drawing = Drawing()
    for x, top in ((-9, 7), (0, 11), (8, 6)):
        drawing.add_polygon(
            [(x, 0), (x + 2.5, top / 2), (x, top), (x - 2.5, top / 2)], _CRYSTAL, glows=True
        )
    return drawing.render_opaque(size)


@lru_cache(maxsize=24)
def render_door(size: Size, stage: int) -> Sprite:
    """Return the door, from closed at `stage` 0 to open at `DOOR_STAGES`."""
    drawing = Drawing()
    lamp_colour = (236, 150, 140) if stage == 0 else (110, 170, 255)
    lift = 88 * stage / DOOR_STAGES
    drawing.add_box((-18, 0, 18, 100), (14, 11, 32))
    for y in range(round(lift), 96, 12):
        drawing.add_box((-17, y + 0.5, 17, y + 11.5), (62, 54, 102))
        drawing.add_box((-17, y + 10, 17, y + 11.5), _BRIGHT_STEEL)
    if lift < 44:
        drawing.add_circle((0, 42 + lift), 10, NEAR_BLACK)
        drawing.add_circle((0, 44.5 + lift), 3.6, lamp_colour)
        drawing.add_circle((0, 44.5 + lift), 2, NEAR_BLACK)
        drawing.add_box((-4.6, 37 + lift, 4.6, 44 + lift), lamp_colour)
    drawing.add_box((-15, 100, 15, 220), (26, 21, 52))
    drawing.add_box((-15, 100, -13.5, 220), _BRIGHT_STEEL)
    for y in range(124, 216, 16):
        drawing.add_box((-8, y, 10, y + 9), (16, 13, 36))
    for side in (-1, 1):
        post = [(17, -3), (28, -3), (25, 12), (25, 92), (17, 100)]
        drawing.add_polygon([(side * x, y) for x, y in post], _STEEL)
        drawing.add_box((side * 20.3, 16, side * 21.7, 86), lamp_colour, glows=True)
    drawing.add_polygon([(-28, 92), (28, 92), (28, 104), (19, 115), (-19, 115), (-28, 104)], _STEEL)
    drawing.add_box((-28, 92, 28, 93.5), _BRIGHT_STEEL)
    drawing.add_box((-12, 102, 12, 105), lamp_colour, glows=True)
    return drawing.render_opaque(size, outlined=True)
