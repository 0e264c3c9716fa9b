"""The HUD, laid out in fractions of the frame as ICEY's is."""

from functools import lru_cache

import numpy as np

from playgym.envs.arena.game.combat import COMBO_FRAMES
from playgym.envs.arena.game.player_controller import MAX_HP, MAX_SHIELD
from playgym.envs.arena.game.rendering import palette
from playgym.envs.arena.game.rendering.font import render_text
from playgym.envs.arena.game.rendering.sprite import (
    Box,
    Drawing,
    Image,
    Size,
    Sprite,
    create_tinted_sprite,
    fill_box,
    move_polar,
    to_pixel_box,
)
from playgym.envs.arena.game.world import World

_HP_BOX = (0.075, 0.104, 0.25, 0.117)
_FULL_HP_FRACTION = 0.926
_SHIELD_BOX = (0.075, 0.1203, 0.137, 0.142)
_FULL_SHIELD_FRACTION = 0.176
_COMBO_TIMER_BOX = (0.08, 0.281, 0.15, 0.287)
_BOSS_BAR_BOX = (0.184, 0.904, 0.813, 0.912)
_BAR_BACKGROUND = (44, 40, 50)


def draw_hud(frame: Image, size: Size, world: World) -> None:
    """Draw health, shield, money, the combo counter and the boss bar."""
    player, combat = world.player, world.combat
    _render_status_panel(size).blit(frame)
    x0, y0, x1, y1 = to_pixel_box(size, _HP_BOX)
    full_width = (x1 - x0) * _FULL_HP_FRACTION
    fill_box(frame, (x0, y0, x0 + round(full_width), y1), _BAR_BACKGROUND)
    fill_box(frame, (x0, y0, x0 + round(full_width * player.hp / MAX_HP), y1), palette.HP)
    _render_shield(size, player.shield).blit(frame)
    _render_money_panel(size).blit(frame)
    render_text(size, f"${world.inventory.money}", 9, palette.MONEY).blit_normalized(
        frame, 0.85, 0.063
    )

    if combat.combo:
        digits = render_text(size, str(combat.combo), 10, palette.COMBO, outlined=True)
        digits.blit_normalized(frame, 0.08, 0.229)
        render_text(size, "HITS", 5, palette.SILVER, outlined=True).blit_normalized(
            frame, 0.08, 0.3
        )
        _draw_bar(
            frame, size, _COMBO_TIMER_BOX, combat.combo_frames_left / COMBO_FRAMES, palette.COMBO
        )
    boss_hp = world.boss_hp
    if boss_hp is not None:
        _render_boss_panel(size).blit(frame)
        _draw_bar(frame, size, _BOSS_BAR_BOX, boss_hp, palette.BOSS_BAR)
        render_text(size, "THE WARDEN", 7, palette.SILVER, align="centre").blit_normalized(
            frame, 0.5, 0.935
        )


@lru_cache(maxsize=32)
def render_sword_flash(size: Size, frames_left: int) -> Sprite:
    """Return the blue streak that a finishing move draws across the HP bar."""
    drawing = Drawing()
    x = 140 - 19 * frames_left
    for half_width, brightness in ((17, 0.28), (9, 0.55), (3, 0.8)):
        streak = [(x - 46, 20), (x + half_width, -30), (x + 92, -124), (x - half_width, -30)]
        drawing.add_polygon(
            streak, palette.scale_colour(palette.SWORD_LIGHT, brightness), glows=half_width == 9
        )
    return drawing.render_additive(size)


def _draw_bar(
    frame: Image,
    size: Size,
    box: Box,
    fraction: float,
    colour: palette.Colour,
) -> None:
    x0, y0, x1, y1 = to_pixel_box(size, box)
    fill_box(frame, (x0, y0, x1, y1), _BAR_BACKGROUND)
    fill_box(frame, (x0, y0, x0 + max(1, round((x1 - x0) * fraction)), y1), colour)


@lru_cache(maxsize=8)
def _render_status_panel(size: Size) -> Sprite:
    drawing = Drawing()
    drawing.add_polygon(
        [(22, -14), (76, -14), (84, -22), (132, -22), (120, -41), (22, -41)], palette.PANEL
    )
    divider = [(36, -24), (126, -24), (124.8, -26), (36, -26)]
    drawing.add_polygon(divider, palette.SILVER)
    for x in range(72, 114, 6):
        drawing.add_polygon([(x + 1, -35), (x + 5, -35), (x + 4, -37), (x, -37)], _BAR_BACKGROUND)
    badge = (21.0, -28.0)
    for radius, colour in ((15, palette.PANEL), (13.4, palette.SILVER), (11.6, palette.PANEL)):
        drawing.add_polygon(
            [move_polar(badge, angle, radius) for angle in range(30, 390, 60)], colour
        )
    drawing.add_polygon(
        [(21, -18), (23.4, -22), (22.6, -31), (19.4, -31), (18.6, -22)], (226, 226, 236)
    )
    drawing.add_box((16, -31, 26, -32.8), palette.SILVER)
    drawing.add_box((20, -32, 22, -37.5), palette.SILVER)
    panel = drawing.render_opaque(size)
    x, y, _, _ = to_pixel_box(size, (0.079, 0.059, 1, 1))
    name = render_text(size, "RUNNER", 6, (226, 226, 236))
    name.blit(panel.rgb, x - panel.left, y - panel.top)
    return panel


@lru_cache(maxsize=8)
def _render_money_panel(size: Size) -> Sprite:
    drawing = Drawing()
    drawing.add_polygon([(404, -13), (454, -13), (448, -30), (398, -30)], palette.PANEL)
    drawing.add_polygon([(454, -13), (456, -13), (450, -30), (448, -30)], palette.SILVER)
    return drawing.render_opaque(size)


@lru_cache(maxsize=8)
def _render_boss_panel(size: Size) -> Sprite:
    drawing = Drawing()
    drawing.add_polygon([(80, -245.5), (85, -241.5), (394, -241.5), (399, -245.5)], palette.PANEL)
    drawing.add_polygon([(80, -245.5), (85, -250), (394, -250), (399, -245.5)], palette.PANEL)
    drawing.add_polygon([(196, -249), (284, -249), (276, -262), (204, -262)], palette.PANEL)
    for x in (82, 397):
        drawing.add_polygon(
            [move_polar((x, -245.5), angle, 3) for angle in range(0, 360, 90)], palette.SILVER
        )
    return drawing.render_opaque(size)


@lru_cache(maxsize=64)
def _render_shield(size: Size, shield_points: int) -> Sprite:
    """Return the shield's chevrons, each covering an exact fraction of the box's pixels."""
    x0, y0, x1, y1 = to_pixel_box(size, _SHIELD_BOX)
    width, height = x1 - x0, y1 - y0
    pitch = width // MAX_SHIELD
    y, x = np.mgrid[:height, :pitch]
    centre_offset = abs(y - (height - 1) / 2) / height
    distance = abs(x / pitch - (0.62 - 1.25 * centre_offset)) + 9 * (centre_offset > 0.36)
    pixel_count = round(_FULL_SHIELD_FRACTION * width * height / MAX_SHIELD)
    chevron = np.zeros(height * pitch, np.float32)
    chevron[np.argsort(distance, axis=None, kind="stable")[:pixel_count]] = 1
    row = np.tile(chevron.reshape(height, pitch), MAX_SHIELD)
    sprite = create_tinted_sprite(row, palette.SHIELD, x0, y0)
    sprite.rgb[:, shield_points * pitch :] = create_tinted_sprite(row, (72, 66, 72)).rgb[
        :, shield_points * pitch :
    ]
    return sprite
