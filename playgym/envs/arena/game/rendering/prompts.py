"""Overlays: the execute keycap, the two arrows, Enter prompts and subtitles."""

from functools import lru_cache

import numpy as np

from playgym.envs.arena.game.rendering import palette
from playgym.envs.arena.game.rendering.font import render_text
from playgym.envs.arena.game.rendering.sprite import (
    Drawing,
    Image,
    Size,
    Sprite,
    fill_box,
    to_pixel_box,
)
from playgym.envs.arena.game.units import VIEW_HEIGHT, VIEW_WIDTH
from playgym.envs.arena.game.world import Interaction, World

_ARROW_MARGIN = 0.072
_ARROW_Y = 0.42
_PROMPT_TEXT_COLOUR = (222, 222, 230)
_PROMPTS = {
    "door": ("WARDEN GATE", palette.DOOR_PROMPT),
    "station": ("UPGRADE BAY", palette.STATION),
}


def draw_prompts(frame: Image, size: Size, world: World) -> None:
    """Draw the active overlays."""
    side = world.enemy_arrow
    if side == "left":
        _render_enemy_arrow(size, -1).blit_normalized(frame, _ARROW_MARGIN, _ARROW_Y)
    elif side == "right":
        _render_enemy_arrow(size, 1).blit_normalized(frame, 1 - _ARROW_MARGIN, _ARROW_Y)
    if world.has_guide_arrow:
        _render_guide_arrow(size).blit_normalized(frame, 0.88, 0.45)
    keycap_position = world.execute_prompt
    if keycap_position is not None:
        _render_keycap(size).blit_normalized(frame, *keycap_position)
    interaction = world.interaction_prompt
    if interaction is not None:
        _draw_interaction(frame, size, interaction, (world.player.x - world.camera_x) / VIEW_WIDTH)
    if world.subtitle is not None:
        line = render_text(
            size, world.subtitle, 9, palette.WHITE, weight=1.3, align="centre", outlined=True
        )
        line.blit_normalized(frame, 0.5, 0.908)


def _draw_interaction(frame: Image, size: Size, interaction: Interaction, player_x: float) -> None:
    label, accent = _PROMPTS[interaction]
    x = max(0.405, player_x - 0.07)
    fill_box(frame, to_pixel_box(size, (x, 0.458, x + 0.186, 0.568)), palette.PANEL)
    fill_box(frame, to_pixel_box(size, (x, 0.458, x + 0.008, 0.568)), accent)
    render_text(size, label, 7, _PROMPT_TEXT_COLOUR).blit_normalized(frame, x + 0.016, 0.472)
    fill_box(frame, to_pixel_box(size, (x + 0.016, 0.513, x + 0.092, 0.556)), accent)
    fill_box(frame, to_pixel_box(size, (x + 0.0195, 0.519, x + 0.0885, 0.55)), palette.NEAR_BLACK)
    render_text(size, "ENTER", 6, palette.WHITE, align="centre").blit_normalized(
        frame, x + 0.054, 0.523
    )


@lru_cache(maxsize=8)
def _render_enemy_arrow(size: Size, facing: int) -> Sprite:
    drawing = Drawing()
    drawing.add_polygon([(-4.5, 9), (5, 0), (-4.5, -9)], palette.ENEMY_ARROW, glows=True)
    return drawing.render_opaque(size, facing, outlined=True)


@lru_cache(maxsize=8)
def _render_guide_arrow(size: Size) -> Sprite:
    drawing = Drawing()
    drawing.add_limb([(-10, 9), (11, 0), (-10, -9), (-10, 9)], [1.1] * 4, (108, 106, 114))
    return drawing.render_opaque(size, outlined=True)


@lru_cache(maxsize=8)
def _render_keycap(size: Size) -> Sprite:
    """Return a black key with a white L, with a bright border for contrast."""
    border = max(1, round(2 * size[1] / VIEW_HEIGHT))
    width = round(21 * size[0] / VIEW_WIDTH) + 2 * border
    height = round(22 * size[1] / VIEW_HEIGHT) + 2 * border
    key = np.full((height, width, 3), palette.EXECUTE_RIM, np.uint8)
    key[border:-border, border:-border] = palette.NEAR_BLACK
    letter = render_text(size, "L", 12, palette.WHITE, weight=1.7, align="centre")
    letter.blit(key, width // 2, round(height * 0.27))
    return Sprite(key, np.zeros_like(key), -(width // 2), -(height // 2))
