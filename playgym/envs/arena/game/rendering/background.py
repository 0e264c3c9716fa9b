"""The background: a fixed sky and parallax layers of a city."""

from dataclasses import dataclass
from functools import lru_cache
from random import Random

import cv2
import numpy as np
from numpy.typing import ArrayLike

from playgym.envs.arena.game.rendering.font import render_text
from playgym.envs.arena.game.rendering.palette import Colour, mix_colours, scale_colour
from playgym.envs.arena.game.rendering.sprite import Box, Image, Point, Size, fill_box
from playgym.envs.arena.game.units import FLOOR_SCREEN_Y, VIEW_HEIGHT, VIEW_WIDTH

DECK_FRONT_Y = 240

_TILE_WIDTH = 2 * VIEW_WIDTH
_DECK_BACK_Y = FLOOR_SCREEN_Y - 8
_HAZE: Colour = (92, 48, 112)
_VIOLET: Colour = (150, 84, 255)
_AZURE: Colour = (84, 124, 255)
_PEACH: Colour = (236, 160, 140)
_NEON = (_VIOLET, _AZURE, _PEACH)
_SIGN_TEXTS = ("NOVA", "ION", "FLUX", "ZEN", "ORB", "VOLT", "ECHO", "HEX")


@dataclass(frozen=True, slots=True)
class _ParallaxLayer:
    """A horizontally tiled strip. `transparency_mask` is 255 where it is transparent."""

    rgb: Image
    transparency_mask: Image
    top: int
    speed: float


class _LayerBuilder:
    """Builds a parallax layer. Coordinates are game units from the top left of the view."""

    def __init__(self, size: Size) -> None:
        self.size = size
        self._scale = size[0] / VIEW_WIDTH, size[1] / VIEW_HEIGHT
        self._canvas = np.zeros((size[1], 2 * size[0], 3), np.uint8)
        self._glow_canvas = np.zeros((VIEW_HEIGHT, _TILE_WIDTH, 3), np.uint8)

    def draw_box(self, box: Box, colour: Colour, *, glows: bool = False) -> None:
        x0, y0 = self._to_pixel(box[:2])
        x1, y1 = self._to_pixel(box[2:])
        fill_box(self._canvas, (x0, y0, max(x1, x0 + 1), max(y1, y0 + 1)), colour)
        if glows:
            self.draw_glow(box, colour)

    def draw_glow(self, box: Box, colour: Colour) -> None:
        x0, y0, x1, y1 = (round(edge) for edge in box)
        fill_box(self._glow_canvas, (x0 - 1, y0 - 1, x1 + 1, y1 + 1), colour)

    def draw_polygon(self, points: list[Point], colour: Colour) -> None:
        cv2.fillPoly(
            self._canvas, [np.array([self._to_pixel(p) for p in points], np.int32)], colour
        )

    def draw_line(self, points: list[Point], colour: Colour, width: float = 1) -> None:
        pixels = np.array([self._to_pixel(point) for point in points], np.int32)
        cv2.polylines(self._canvas, [pixels], False, colour, max(1, int(width * self._scale[1])))

    def draw_text(self, text: str, position: Point, height: float, colour: Colour) -> None:
        render_text(self.size, text, height, colour, align="centre").blit(
            self._canvas, *self._to_pixel(position)
        )

    def build_layer(self, speed: float, haze_start_y: float, haze_opacity: float) -> _ParallaxLayer:
        """Blend in haze below `haze_start_y`, add the glow and crop empty rows."""
        height, width, _ = self._canvas.shape
        empty_mask = cv2.inRange(self._canvas, np.zeros(3), np.zeros(3))
        transparency_mask = np.asarray(cv2.cvtColor(empty_mask, cv2.COLOR_GRAY2RGB), np.uint8)
        depth = np.interp(
            np.arange(height) / self._scale[1], (haze_start_y, _DECK_BACK_Y), (0, haze_opacity)
        )
        transmittance = _expand_row_colours(np.repeat(255 * (1 - depth)[:, None], 3, axis=1), width)
        rgb = cv2.multiply(self._canvas, transmittance, scale=1 / 255)
        cv2.add(
            rgb,
            cv2.subtract(_expand_row_colours(depth[:, None] * _HAZE, width), transparency_mask),
            rgb,
        )
        halo = cv2.convertScaleAbs(cv2.GaussianBlur(self._glow_canvas, (0, 0), 4), alpha=0.55)
        cv2.add(rgb, cv2.resize(halo, (width, height)), rgb)
        rows = np.flatnonzero(rgb.reshape(height, -1).max(axis=1))
        strip = np.s_[rows[0] : rows[-1] + 1]
        return _ParallaxLayer(
            np.array(rgb[strip], np.uint8), transparency_mask[strip].copy(), int(rows[0]), speed
        )

    def _to_pixel(self, point: Point) -> tuple[int, int]:
        return round(point[0] * self._scale[0]), round(point[1] * self._scale[1])


def render_background(size: Size, scroll_x: float) -> Image:
    """Return a new background image, scrolled by `scroll_x` game units."""
    sky, layers = _render_layers(size)
    image = sky.copy()
    width = size[0]
    for layer in layers:
        start = round(scroll_x * layer.speed * width / VIEW_WIDTH) % (2 * width)
        seam = min(width, 2 * width - start)
        rows = image[layer.top : layer.top + len(layer.rgb)]
        for target, source in ((rows[:, :seam], start), (rows[:, seam:], 0)):
            if target.size:
                columns = np.s_[:, source : source + target.shape[1]]
                cv2.bitwise_and(target, layer.transparency_mask[columns], target)
                cv2.add(target, layer.rgb[columns], target)
    return image


def add_rain(background: Image, clock: int) -> Image:
    """Return a copy of `background` with the rain overlay for frame `clock`."""
    height, width, _ = background.shape
    start = height - clock * 5 * height // VIEW_HEIGHT % height
    return np.asarray(
        cv2.add(background, _render_rain((width, height))[start : start + height]), np.uint8
    )


def _expand_row_colours(colour_per_row: ArrayLike, width: int) -> Image:
    column = np.rint(colour_per_row).astype(np.uint8)[:, None]
    return np.asarray(cv2.repeat(column, 1, width), np.uint8)


@lru_cache(maxsize=4)
def _render_rain(size: Size) -> Image:
    width, height = size
    rng = Random(5)
    rain = np.zeros((3 * height, width, 3), np.uint8)
    for _ in range(70):
        x, y = rng.randrange(width), rng.randrange(height)
        length = round(rng.uniform(0.02, 0.05) * height)
        colour = scale_colour((26, 24, 40), rng.uniform(0.4, 1))
        for top in range(y, 3 * height, height):
            fill_box(rain, (x, top, x + max(1, width // 900), top + length), colour)
    return rain[height:].copy()


@lru_cache(maxsize=4)
def _render_layers(size: Size) -> tuple[Image, tuple[_ParallaxLayer, ...]]:
    return _render_sky(size), (
        _render_skyline(size),
        _render_towers(size),
        _render_viaduct(size),
        _render_deck(size),
    )


def _render_sky(size: Size) -> Image:
    width, height = size
    rng = Random(1)
    y, x = np.mgrid[:VIEW_HEIGHT, :VIEW_WIDTH].astype(np.float32)
    stops = np.array([(10, 8, 30), (26, 16, 60), (66, 30, 98), (128, 58, 124), (150, 78, 128)])
    gradient = np.dstack([np.interp(y, (0, 50, 110, 165, 210), channel) for channel in stops.T])
    noise = np.random.default_rng(1).random((26, 7), np.float32)
    clouds = cv2.resize(noise, (VIEW_WIDTH, VIEW_HEIGHT), interpolation=cv2.INTER_CUBIC)
    gradient *= (0.88 + 0.26 * clouds)[..., None]
    moon_x, moon_y, radius = 322, 58, 34
    gradient += np.exp(-np.hypot(x - moon_x, y - moon_y) / 42)[..., None] * (74, 40, 70)
    sky = np.asarray(cv2.resize(gradient.clip(0, 255).astype(np.uint8), size), np.uint8)

    star_size = max(1, round(width / 800))
    for _ in range(110):
        column, row = rng.randrange(width), int(rng.random() ** 1.6 * 0.36 * height)
        colour = mix_colours((50, 40, 90), (140, 130, 190), rng.random() ** 2)
        fill_box(sky, (column, row, column + star_size, row + star_size), colour)

    moon_u = ((np.arange(width) + 0.5) * VIEW_WIDTH / width - moon_x) / radius
    moon_v = ((np.arange(height) + 0.5) * VIEW_HEIGHT / height - moon_y) / radius
    moon_region = np.ix_(abs(moon_v) < 1.1, abs(moon_u) < 2)
    u, v = np.meshgrid(moon_u[moon_region[1][0]], moon_v[moon_region[0][:, 0]])
    tilted = v + 0.28 * u
    sharpness = radius * height / VIEW_HEIGHT
    disc_mask = np.clip((1 - np.hypot(u, v)) * sharpness, 0, 1)
    illumination = np.clip(np.hypot(u - 0.6, v - 0.5) * 0.72 - 0.15, 0, 1) ** 1.5
    illumination *= 0.9 + 0.1 * np.sin(tilted * 15) * np.cos(tilted * 6)
    surface = (56, 30, 92) + illumination[..., None] * (170, 120, 100)
    patch = sky[moon_region] + (surface - sky[moon_region]) * disc_mask[..., None]
    orbit = np.hypot(u, tilted * 5.2)
    ring = np.clip((0.26 - abs(orbit - 1.6)) * 9, 0, 1) * (0.5 + 0.14 * np.sin(orbit * 34))
    ring *= np.where(tilted < 0, 1 - disc_mask, 1)
    sky[moon_region] = patch + ((206, 150, 206) - patch) * ring[..., None]
    return sky


def _draw_windows(
    layer: _LayerBuilder,
    rng: Random,
    wall: Box,
    pitch: float,
    colour: Colour,
    lit_fraction: float,
) -> None:
    left, top, right, bottom = wall
    width_fraction = rng.choice((0.4, 0.6, 1.0))
    for y in np.arange(top, bottom, pitch).tolist():
        lit_probability = lit_fraction * rng.choice((0.15, 0.6, 1.9))
        for x in np.arange(left, right - pitch * width_fraction, pitch).tolist():
            if rng.random() < lit_probability:
                pane = (x, y, x + pitch * width_fraction, y + pitch * 0.3)
                layer.draw_box(pane, mix_colours((44, 30, 84), colour, rng.uniform(0.25, 1)))


def _render_skyline(size: Size) -> _ParallaxLayer:
    layer, rng = _LayerBuilder(size), Random(2)
    x = 0
    while x < _TILE_WIDTH - 12:
        width = min(rng.randrange(12, 30), _TILE_WIDTH - x)
        top = rng.randrange(92, 150)
        wall = mix_colours((44, 26, 84), (62, 34, 100), rng.random())
        layer.draw_box((x, top, x + width, _DECK_BACK_Y), wall)
        layer.draw_box((x + width * 0.25, top - rng.randrange(9), x + width * 0.7, top), wall)
        if rng.random() < 0.4:
            layer.draw_box(
                (x + width / 2, top - rng.randrange(12, 28), x + width / 2 + 0.8, top), wall
            )
        _draw_windows(layer, rng, (x + 2, top + 4, x + width - 1, 190), 4, (170, 110, 170), 0.25)
        x += width + rng.randrange(-3, 5)
    return layer.build_layer(0.15, 115, 0.95)


def _render_towers(size: Size) -> _ParallaxLayer:
    layer, rng = _LayerBuilder(size), Random(11)
    signs = iter(_SIGN_TEXTS * 2)
    x = 10
    while x < _TILE_WIDTH - 64:
        width, top = rng.randrange(34, 58), rng.randrange(48, 134)
        right, neon = x + width, rng.choice(_NEON)
        wall = mix_colours((20, 15, 48), (30, 20, 62), rng.random())
        layer.draw_box((x, top, right, _DECK_BACK_Y), wall)
        layer.draw_box((right - 8, top, right, _DECK_BACK_Y), scale_colour(wall, 0.72))
        layer.draw_box((x, top, x + 1, _DECK_BACK_Y), (66, 42, 112))
        if rng.random() < 0.5:
            layer.draw_polygon(
                [(x, top), (x + 6, top - 13), (x + 16, top - 13), (right - 1, top)], wall
            )
        else:
            layer.draw_box((x + 7, top - 7, right - 12, top), wall)
        mast = top - rng.randrange(18, 32)
        layer.draw_box((x + 10, mast, x + 11, top), wall)
        layer.draw_box((x + 9.7, mast - 1, x + 11.3, mast + 0.6), neon, glows=True)
        _draw_windows(
            layer,
            rng,
            (x + 4, top + 7, right - 8, 196),
            5,
            scale_colour(rng.choice(_NEON), 0.8),
            0.34,
        )
        if rng.random() < 0.5:
            layer.draw_box((x, top + 2, right, top + 3), scale_colour(neon, 0.85), glows=True)
        if top < 108 and rng.random() < 0.75:
            _draw_sign(layer, next(signs), (right - 3, top + 12), neon)
        x = right + rng.randrange(10, 44)
    return layer.build_layer(0.35, 120, 0.66)


def _draw_sign(layer: _LayerBuilder, label: str, top_centre: Point, neon: Colour) -> None:
    x, y = top_centre
    board = (x - 6, y, x + 6, y + 10 * len(label) + 5)
    layer.draw_box(board, scale_colour(neon, 0.7))
    layer.draw_box((board[0] + 1, board[1] + 1, board[2] - 1, board[3] - 1), (16, 10, 36))
    layer.draw_glow(board, scale_colour(neon, 0.42))
    for index, letter in enumerate(label):
        layer.draw_text(letter, (x, y + 4 + 10 * index), 7, scale_colour(neon, 0.9))


def _render_viaduct(size: Size) -> _ParallaxLayer:
    layer, rng = _LayerBuilder(size), Random(4)
    steel, edge = (22, 16, 46), (54, 38, 96)
    x = 0
    while x < _TILE_WIDTH - 30:
        width, top = rng.randrange(18, 48), rng.randrange(178, 198)
        layer.draw_box((x, top, x + width, _DECK_BACK_Y), steel)
        layer.draw_box((x, top, x + width, top + 1), edge)
        for vent in range(x + 4, x + width - 4, rng.randrange(4, 9)):
            layer.draw_box((vent, top + 4, vent + 1.5, top + 8), (42, 30, 78))
        x += width + rng.randrange(0, 30)
    for x in range(90, _TILE_WIDTH, 320):
        layer.draw_box((x - 8, 0, x - 5, _DECK_BACK_Y), steel)
        layer.draw_box((x + 5, 0, x + 8, _DECK_BACK_Y), steel)
        layer.draw_line(
            [(x + (6 if y % 28 else -6), y) for y in range(0, _DECK_BACK_Y, 14)], steel, 1.4
        )
        layer.draw_box((x - 8, 0, x - 7.2, _DECK_BACK_Y), edge)
        layer.draw_box((x - 13, 96, x + 13, 104), steel)
        layer.draw_box((x - 9, 99.5, x + 9, 100.5), _AZURE, glows=True)
    for x in range(90 - 320, _TILE_WIDTH, 320):
        for start, sag in ((6, 26), (14, 34)):
            spans = [step / 16 for step in range(17)]
            layer.draw_line(
                [(x + 320 * t, start + 4 * sag * t * (1 - t)) for t in spans], (13, 10, 32)
            )
    return layer.build_layer(0.62, 150, 0.3)


def _render_deck(size: Size) -> _ParallaxLayer:
    layer, rng = _LayerBuilder(size), Random(6)
    iron, highlight = (15, 12, 34), (74, 56, 124)
    layer.draw_box((0, 190, _TILE_WIDTH, 192.5), iron)
    layer.draw_box((0, 190, _TILE_WIDTH, 190.8), highlight)
    layer.draw_box((0, 199, _TILE_WIDTH, 200), iron)
    for x in range(0, _TILE_WIDTH, 32):
        layer.draw_box((x + 8, 192, x + 10, _DECK_BACK_Y), iron)
    for y in range(_DECK_BACK_Y, DECK_FRONT_Y):
        depth_fraction = (y - _DECK_BACK_Y) / (DECK_FRONT_Y - _DECK_BACK_Y)
        layer.draw_box(
            (0, y, _TILE_WIDTH, y + 1), mix_colours((50, 34, 80), (22, 17, 44), depth_fraction**0.7)
        )
    for _ in range(420):
        x, y = rng.randrange(_TILE_WIDTH), rng.randrange(_DECK_BACK_Y + 1, DECK_FRONT_Y)
        puddle = mix_colours((28, 20, 52), (58, 42, 94), rng.random())
        layer.draw_box((x, y, x + rng.randrange(3, 22), y + 0.7), puddle)
    for x in range(16, _TILE_WIDTH, 64):
        layer.draw_line([(x + 16, _DECK_BACK_Y), (x - 8, DECK_FRONT_Y)], (19, 14, 38))
    layer.draw_box((0, _DECK_BACK_Y, _TILE_WIDTH, _DECK_BACK_Y + 1), highlight)

    for x, neon in ((120, _VIOLET), (370, _AZURE), (590, _VIOLET), (830, _AZURE)):
        layer.draw_box((x, 128, x + 2.5, _DECK_BACK_Y), iron)
        layer.draw_box((x - 2, 196, x + 4.5, _DECK_BACK_Y), iron)
        layer.draw_polygon(
            [(x, 128), (x + 6, 122), (x + 24, 122), (x + 24, 124), (x + 2, 129)], iron
        )
        layer.draw_box(
            (x + 9, 125, x + 23, 126.5), mix_colours(neon, (200, 190, 255), 0.5), glows=True
        )
        layer.draw_glow((x + 8, 124, x + 24, 129), neon)
        layer.draw_glow((x - 6, 211, x + 38, 216), scale_colour(neon, 0.4))
    _draw_girder(layer, rng)
    return layer.build_layer(1.0, 0, 0)


def _draw_girder(layer: _LayerBuilder, rng: Random) -> None:
    """Draw the deck's front as panels of random width, so that its scroll is unambiguous."""
    layer.draw_box((0, DECK_FRONT_Y, _TILE_WIDTH, VIEW_HEIGHT), (9, 8, 22))
    layer.draw_box((0, DECK_FRONT_Y, _TILE_WIDTH, DECK_FRONT_Y + 1), (96, 66, 170))
    x = 0
    while x < _TILE_WIDTH:
        right = min(x + rng.randrange(22, 64), _TILE_WIDTH)
        plate = mix_colours((18, 15, 38), (30, 24, 56), rng.random())
        layer.draw_box((x + 1, DECK_FRONT_Y + 4, right - 1, VIEW_HEIGHT - 2), plate)
        layer.draw_box((x + 1, DECK_FRONT_Y + 4, right - 1, DECK_FRONT_Y + 5), (44, 34, 78))
        style_sample = rng.random()
        if style_sample < 0.4:
            for slot in range(x + 5, right - 6, rng.randrange(3, 6)):
                layer.draw_box((slot, 252, slot + 1.5, 263), (8, 7, 20))
        elif style_sample < 0.7:
            layer.draw_box(
                (x + 6, 260, right - 8, 261), scale_colour(rng.choice(_NEON[:2]), 0.6), glows=True
            )
        else:
            layer.draw_line(
                [(x + 4, 265), ((x + right) / 2, 248), (right - 4, 265)], (44, 34, 78), 1.5
            )
        x = right
