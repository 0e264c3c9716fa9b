"""Menus and end screens, drawn over a darkened image of the level."""

import cv2

from playgym.envs.arena.game.arena import MENUS, UPGRADE_PRICE, Arena
from playgym.envs.arena.game.rendering import palette
from playgym.envs.arena.game.rendering.effects import render_sword_arc
from playgym.envs.arena.game.rendering.font import render_text
from playgym.envs.arena.game.rendering.hud import draw_hud
from playgym.envs.arena.game.rendering.palette import Colour
from playgym.envs.arena.game.rendering.player_sprites import Pose, render_player
from playgym.envs.arena.game.rendering.sprite import Box, Image, Size, fill_box, to_pixel_box
from playgym.envs.arena.game.units import FPS

_BANNER_BOX = (0.06, 0.28, 0.94, 0.5)
_PREVIEW_BOX = (0.46, 0.244, 0.78, 0.534)
_PAUSE_WARNING = "WARNING / PROGRESS SINCE THE LAST CHECKPOINT IS NOT SAVED"
_DEATH_TITLES = ("SIGNAL LOST", "UNIT OFFLINE", "BLADE BROKEN")
_UPGRADE_DESCRIPTIONS = {
    "blade": "+1 DAMAGE ON EVERY STRIKE",
    "shield": "THE SHIELD REFILLS FASTER",
    "repair": "FULL HEALTH AND SHIELD",
}
_MUTED: Colour = (124, 118, 146)


def draw_screen(frame: Image, size: Size, arena: Arena) -> None:
    """Draw `arena.screen` onto `frame`, a darkened image of the level."""
    draw_functions = {
        "pause": _draw_pause_menu,
        "upgrade": _draw_upgrade_menu,
        "dead": _draw_death_screen,
        "cleared": _draw_cleared_screen,
    }
    draw_functions[arena.screen](frame, size, arena)


def _draw_box(frame: Image, size: Size, box: Box, colour: Colour) -> None:
    fill_box(frame, to_pixel_box(size, box), colour)


def _draw_centred_text(
    frame: Image, size: Size, text: str, y: float, height: float, colour: Colour
) -> None:
    render_text(size, text, height, colour, weight=height / 8, align="centre").blit_normalized(
        frame, 0.5, y
    )


def _draw_menu_entries(frame: Image, size: Size, arena: Arena, left: float, top: float) -> None:
    for index, entry in enumerate(MENUS[arena.screen]):
        y, is_selected = top + 0.1 * index, entry == arena.menu_choice
        _draw_box(
            frame,
            size,
            (left, y, left + 0.26, y + 0.075),
            (52, 44, 84) if is_selected else palette.PANEL,
        )
        if is_selected:
            _draw_box(frame, size, (left, y, left + 0.006, y + 0.075), palette.SILVER)
        label = render_text(
            size, entry.upper(), 9, palette.SILVER if is_selected else _MUTED, align="centre"
        )
        label.blit_normalized(frame, left + 0.13, y + 0.022)


def _draw_banner(
    frame: Image, size: Size, title: str, colour: Colour, border_colour: Colour
) -> None:
    left, top, right, bottom = _BANNER_BOX
    _draw_box(frame, size, (left, top - 0.006, right, bottom + 0.006), border_colour)
    _draw_box(frame, size, _BANNER_BOX, colour)
    _draw_centred_text(frame, size, title, 0.345, 24, palette.WHITE)


def _draw_pause_menu(frame: Image, size: Size, arena: Arena) -> None:
    _draw_centred_text(frame, size, "PAUSED", 0.24, 20, palette.SILVER)
    _draw_menu_entries(frame, size, arena, 0.37, 0.42)
    _draw_box(frame, size, (0, 0.72, 1, 0.785), (26, 8, 14))
    warning = render_text(size, _PAUSE_WARNING, 7, (236, 44, 44))
    period = warning.rgb.shape[1] + size[0] // 4
    scroll_offset = arena.frame * size[0] // (8 * FPS) % period
    for x in range(-scroll_offset, size[0], period):
        warning.blit(frame, x, round(0.74 * size[1]))


def _draw_upgrade_menu(frame: Image, size: Size, arena: Arena) -> None:
    render_text(size, "UPGRADE BAY", 12, palette.SILVER, weight=1.5).blit_normalized(
        frame, 0.46, 0.165
    )
    _draw_menu_entries(frame, size, arena, 0.16, 0.345)
    left, top, right, bottom = _PREVIEW_BOX
    _draw_box(
        frame, size, (left - 0.004, top - 0.007, right + 0.004, bottom + 0.007), palette.SILVER
    )
    for band in range(12):
        y = top + (bottom - top) * band / 12
        colour = palette.mix_colours((92, 100, 168), (150, 136, 196), band / 11)
        _draw_box(frame, size, (left, y, right, bottom), colour)
    _draw_box(frame, size, (left, 0.505, right, bottom), (70, 68, 124))
    stage = arena.frame // 6 % 6
    if stage < 4:
        render_sword_arc(size, "level", 52, stage, 1).blit_normalized(frame, 0.6, 0.4)
    pose = (
        Pose(hip_y=21, lean=20, front_x=14, back_x=-16, arm=-10, sword=0) if stage < 4 else Pose()
    )
    render_player(size, pose, 1).blit_normalized(frame, 0.6, 0.515)
    description = _UPGRADE_DESCRIPTIONS[str(arena.menu_choice)]
    render_text(size, description, 7, palette.SILVER).blit_normalized(frame, 0.46, 0.575)
    render_text(size, f"COST ${UPGRADE_PRICE}", 7, palette.MONEY).blit_normalized(
        frame, 0.46, 0.625
    )
    _draw_centred_text(frame, size, "ENTER TO BUY / ESC TO CLOSE", 0.84, 7, _MUTED)
    draw_hud(frame, size, arena.world)


def _draw_death_screen(frame: Image, size: Size, arena: Arena) -> None:
    cv2.multiply(frame, (1.0, 0.45, 0.2, 0), frame)
    cv2.add(frame, (20, 4, 2, 0), frame)
    title = _DEATH_TITLES[arena.world.combat.clock % len(_DEATH_TITLES)]
    _draw_banner(frame, size, title, palette.DEAD_BANNER, (140, 60, 44))
    _draw_menu_entries(frame, size, arena, 0.37, 0.58)


def _draw_cleared_screen(frame: Image, size: Size, arena: Arena) -> None:
    state = arena.state()
    _draw_banner(frame, size, "LEVEL CLEARED", palette.CLEARED_BANNER, (120, 200, 180))
    summary = f"{state.kills} KILLS / {state.executes_taken} EXECUTES / ${state.money}"
    _draw_centred_text(frame, size, summary, 0.57, 9, palette.SILVER)
