"""Visual effects: sword arcs, bursts, projectiles and attack warnings."""

import math
from collections.abc import Callable
from functools import lru_cache
from random import Random

from playgym.envs.arena.game.rendering.palette import (
    DANGER,
    SWORD_LIGHT,
    Colour,
    mix_colours,
    scale_colour,
)
from playgym.envs.arena.game.rendering.sprite import (
    Drawing,
    Point,
    Size,
    Sprite,
    move_polar,
)

ARC_FRAMES = 8
BURST_FRAMES = {"hit": 8, "sparks": 24, "blast": 18, "execute": 16, "quake": 14}

_PALE_LIGHT: Colour = (150, 190, 220)
# The start angle, end angle and y scale of each swing's arc.
_ARCS = {
    "down": (105, -40, 0.72),
    "up": (-45, 105, 0.72),
    "level": (-150, 55, 0.26),
    "spin": (250, -80, 0.36),
    "slam": (120, -32, 0.9),
    "rise": (-40, 100, 1.0),
    "dive": (80, -38, 0.9),
}


@lru_cache(maxsize=256)
def render_sword_arc(size: Size, swing: str, reach: float, stage: int, facing: int) -> Sprite:
    """Return a swing's trail, anchored at the chest. It thins and fades over stages 0 to 3."""
    drawing = Drawing()
    fade = 1 - stage * 0.22
    for thickness, colour in (
        (15, scale_colour(SWORD_LIGHT, 0.4)),
        (8, SWORD_LIGHT),
        (2.6, _PALE_LIGHT),
    ):
        if swing in _ARCS:
            shape = _compute_crescent(*_ARCS[swing], reach, thickness * fade, stage * 0.16)
        else:
            half_thickness = thickness * fade * 0.4
            shape = [(-34 + 14 * stage, -3), (reach / 2, half_thickness - 3), (reach + 8, -3)]
            shape.append((reach / 2, -half_thickness - 3))
        drawing.add_polygon(shape, scale_colour(colour, fade), glows=colour == SWORD_LIGHT)
    return drawing.render_additive(size, facing)


def _compute_crescent(
    start_angle: float,
    end_angle: float,
    y_scale: float,
    radius: float,
    thickness: float,
    trim_fraction: float,
) -> list[Point]:
    outer, inner = [], []
    for step in range(25):
        t = step / 24
        angle = start_angle + (end_angle - start_angle) * (trim_fraction + (1 - trim_fraction) * t)
        x, y = move_polar((0, 0), angle, radius)
        inner_scale = 1 - thickness * math.sin(math.pi * t**1.8) / radius
        outer.append((x, y * y_scale))
        inner.append((x * inner_scale, y * y_scale * inner_scale))
    return outer + inner[::-1]


@lru_cache(maxsize=256)
def render_burst(size: Size, kind: str, age: int, variant: int) -> Sprite:
    """Return the sprite of a burst effect. `age` must be below `BURST_FRAMES[kind]`."""
    drawing = Drawing()
    _BURST_DRAW_FUNCTIONS[kind](drawing, Random(variant), (age + 1) / (BURST_FRAMES[kind] + 1))
    # Sparks are opaque so that they stay red over any background.
    return drawing.render_opaque(size) if kind == "sparks" else drawing.render_additive(size)


def _draw_shard(
    drawing: Drawing, centre: Point, angle: float, length: float, colour: Colour
) -> None:
    thickness = min(1.6, length / 7)
    diamond = [(-length, 0), (0, thickness), (length, 0), (0, -thickness)]
    drawing.add_rotated(centre, angle, diamond, colour, glows=True)


def _draw_ring(
    drawing: Drawing, radius: float, thickness: float, y_scale: float, colour: Colour
) -> None:
    outer = [move_polar((0, 0), angle, radius) for angle in range(0, 361, 12)]
    inner = [move_polar((0, 0), angle, radius - thickness) for angle in range(360, -1, -12)]
    drawing.add_polygon([(x, y * y_scale) for x, y in outer + inner], colour, glows=True)


def _draw_hit(drawing: Drawing, rng: Random, progress: float) -> None:
    _draw_shard(
        drawing,
        (0, 0),
        rng.uniform(20, 160),
        24 - 12 * progress,
        scale_colour(_PALE_LIGHT, 1 - progress * 0.7),
    )
    for _ in range(6):
        angle = rng.uniform(0, 360)
        position = move_polar((0, 0), angle, 8 + rng.uniform(10, 26) * progress)
        _draw_shard(
            drawing,
            position,
            angle,
            5 * (1 - progress) + 1,
            scale_colour((230, 150, 130), 1 - progress * 0.5),
        )


def _draw_sparks(drawing: Drawing, rng: Random, progress: float) -> None:
    # Few and thick: many thin red streaks would be detected as the pause menu's red text.
    for spark in range(8):
        vx, vy = rng.uniform(8, 60) * (-1) ** spark, rng.uniform(-50, 80)
        x, y = math.copysign(10, vx) + vx * progress, vy * progress - 105 * progress**2
        heading = math.degrees(math.atan2(vy - 210 * progress, vx))
        tail = move_polar((x, y), heading, -rng.uniform(4, 7) * (1.1 - progress))
        drawing.add_limb([tail, (x, y)], [0.9, 1.9 - 0.3 * progress], DANGER, glows=True)


def _draw_blast(drawing: Drawing, rng: Random, progress: float) -> None:
    fade = 1 - progress
    _draw_ring(
        drawing, 8 + 34 * progress**0.5, 5 * fade + 0.4, 1, scale_colour((150, 96, 230), fade)
    )
    drawing.add_circle((0, 0), 15 * fade**2 + 0.5, scale_colour((190, 150, 170), fade), glows=True)
    for _ in range(9):
        angle = rng.uniform(0, 360)
        position = move_polar((0, 0), angle, rng.uniform(22, 48) * progress**0.6)
        _draw_shard(drawing, position, angle, 9 * fade + 1, scale_colour((190, 140, 220), fade))


def _draw_execute(drawing: Drawing, rng: Random, progress: float) -> None:
    fade = 1 - progress
    for angle in (rng.uniform(12, 26), rng.uniform(140, 160)):
        length = 60 + 40 * progress
        for thickness, colour in ((6, SWORD_LIGHT), (2, _PALE_LIGHT)):
            slash = [(-length, 0), (0, thickness * fade), (length, 0), (0, -thickness * fade)]
            drawing.add_rotated((0, 0), angle, slash, scale_colour(colour, fade**0.5), glows=True)


def _draw_quake(drawing: Drawing, rng: Random, progress: float) -> None:
    colour = scale_colour((230, 110, 120), 1 - progress)
    _draw_ring(drawing, 10 + 34 * progress**0.6, 6, 0.16, colour)
    for _ in range(8):
        angle = rng.uniform(35, 145)
        _draw_shard(
            drawing, move_polar((0, 0), angle, 6 + rng.uniform(14, 34) * progress), angle, 7, colour
        )


_BURST_DRAW_FUNCTIONS: dict[str, Callable[[Drawing, Random, float], None]] = {
    "hit": _draw_hit,
    "sparks": _draw_sparks,
    "blast": _draw_blast,
    "execute": _draw_execute,
    "quake": _draw_quake,
}


@lru_cache(maxsize=16)
def render_projectile(size: Size, facing: int, *, is_hostile: bool) -> Sprite:
    """Return an enemy's bolt or the player's sword wave."""
    drawing = Drawing()
    if not is_hostile:
        wave = [(x - 14, y) for x, y in _compute_crescent(-75, 75, 1.1, 20, 7, 0)]
        drawing.add_polygon(wave, SWORD_LIGHT, glows=True)
        return drawing.render_additive(size, facing)
    drawing.add_limb([(-15, 0), (0, 0)], [0.4, 3], DANGER, glows=True)
    drawing.add_limb([(-4, 0), (0, 0)], [0.5, 1.4], mix_colours(DANGER, (255, 255, 255), 0.55))
    return drawing.render_opaque(size, facing)


@lru_cache(maxsize=8)
def render_warning_mark(size: Size) -> Sprite:
    """Return the exclamation mark over an enemy that is winding up."""
    drawing = Drawing()
    drawing.add_polygon([(-2.6, 15), (2.6, 15), (1.4, 5.5), (-1.4, 5.5)], DANGER, glows=True)
    drawing.add_circle((0, 2), 2, DANGER, glows=True)
    return drawing.render_opaque(size)


@lru_cache(maxsize=32)
def render_danger_zone(size: Size, length: float, facing: int) -> Sprite:
    """Return the stripes that mark the floor area of an imminent attack."""
    drawing = Drawing()
    drawing.add_polygon([(0, 2), (length, 2), (length - 3, -3), (-3, -3)], (72, 14, 22))
    for x in range(6, round(length) - 6, 10):
        drawing.add_polygon([(x, 2), (x + 4, 2), (x + 1, -3), (x - 3, -3)], (148, 34, 28))
    return drawing.render_opaque(size, facing)
