"""Render game state to an RGB frame."""

import cv2
import numpy as np

from playgym.envs.arena.game.arena import Arena
from playgym.envs.arena.game.enemies import Enemy
from playgym.envs.arena.game.player_controller import CHEST_HEIGHT
from playgym.envs.arena.game.rendering import effects, props
from playgym.envs.arena.game.rendering.background import DECK_FRONT_Y, add_rain, render_background
from playgym.envs.arena.game.rendering.enemy_sprites import get_enemy_pose, render_enemy
from playgym.envs.arena.game.rendering.hud import draw_hud, render_sword_flash
from playgym.envs.arena.game.rendering.player_sprites import (
    get_player_pose,
    get_strike_frame,
    render_afterimage,
    render_player,
)
from playgym.envs.arena.game.rendering.prompts import draw_prompts
from playgym.envs.arena.game.rendering.screens import draw_screen
from playgym.envs.arena.game.rendering.sprite import Image, Size, Sprite
from playgym.envs.arena.game.units import FLOOR_SCREEN_Y, VIEW_HEIGHT, VIEW_WIDTH
from playgym.envs.arena.game.world import DOOR_OPENING_FRAMES, World

MIN_SIZE = (160, 90)

_PROP_MARGIN = 50
_BURST_VARIANTS = 3
_REFLECTIVITY = 0.24


class Renderer:
    """Renders an `Arena` at a fixed size. The frame is a pure function of the game state.

    Args:
        size: Width and height in pixels. The view is stretched to fit unless they are 16:9.

    Raises:
        ValueError: If the size is below 160x90.
    """

    def __init__(self, size: Size) -> None:
        width, height = size
        if width < MIN_SIZE[0] or height < MIN_SIZE[1]:
            raise ValueError(f"size must be at least {MIN_SIZE}, got {size!r}")
        self.size = (width, height)
        # The camera is fixed during a fight, so cache the latest background.
        self._background_cache: tuple[float, Image] | None = None
        # The world is frozen while a menu is open, so cache its darkened image.
        self._menu_backdrop_cache: tuple[tuple[World, int], Image] | None = None

    def draw(self, arena: Arena) -> Image:
        """Return a new RGB array of shape (height, width, 3), owned by the caller."""
        world = arena.world
        if arena.screen != "play":
            cache_key = world, world.combat.clock
            if self._menu_backdrop_cache is None or self._menu_backdrop_cache[0] != cache_key:
                level = self._draw_level(world)
                self._menu_backdrop_cache = (
                    cache_key,
                    np.asarray(cv2.convertScaleAbs(level, level, 0.3), np.uint8),
                )
            draw_screen(frame := self._menu_backdrop_cache[1].copy(), self.size, arena)
            return frame
        frame = self._draw_level(world)
        draw_hud(frame, self.size, world)
        if world.combat.flash_frames_left:
            render_sword_flash(self.size, world.combat.flash_frames_left).blit(frame)
        self._draw_bursts(frame, world, sparks=True)
        draw_prompts(frame, self.size, world)
        return frame

    def _draw_level(self, world: World) -> Image:
        size, combat = self.size, world.combat
        scroll_x = world.camera_x + world.level.background_offset_x
        if self._background_cache is None or self._background_cache[0] != scroll_x:
            self._background_cache = scroll_x, render_background(size, scroll_x)
        frame = add_rain(self._background_cache[1], combat.clock)
        self._draw_props(frame, world)
        # Effects are drawn behind the characters, so that character colours stay exact.
        self._draw_trails(frame, world)
        self._draw_bursts(frame, world, sparks=False)
        for enemy in combat.enemies:
            self._draw_enemy(frame, world, enemy)
        player = world.player
        player_sprite = render_player(size, get_player_pose(player, combat.clock), player.facing)
        self._draw_sprite(frame, world, player_sprite, player.x, player.y)
        for projectile in combat.projectiles:
            sprite = effects.render_projectile(
                size, 1 if projectile.vx > 0 else -1, is_hostile=projectile.is_hostile
            )
            self._draw_sprite(frame, world, sprite, projectile.x, projectile.y)
        self._draw_reflection(frame)
        return frame

    def _draw_sprite(self, frame: Image, world: World, sprite: Sprite, x: float, y: float) -> None:
        column = round((x - world.camera_x) * self.size[0] / VIEW_WIDTH)
        sprite.blit(frame, column, round((FLOOR_SCREEN_Y - y) * self.size[1] / VIEW_HEIGHT))

    def _draw_props(self, frame: Image, world: World) -> None:
        size, level, clock = self.size, world.level, world.combat.clock
        if -_PROP_MARGIN < level.station_x - world.camera_x < VIEW_WIDTH + _PROP_MARGIN:
            self._draw_sprite(frame, world, props.render_station(size), level.station_x, 0)
        if -_PROP_MARGIN < level.door_x - world.camera_x < VIEW_WIDTH + _PROP_MARGIN:
            frames_open = 0 if world.door_opened_at is None else clock - world.door_opened_at
            stage = min(props.DOOR_STAGES, frames_open * props.DOOR_STAGES // DOOR_OPENING_FRAMES)
            self._draw_sprite(frame, world, props.render_door(size, stage), level.door_x, 0)
        if world.chest_position:
            self._draw_sprite(frame, world, props.render_chest(size), level.chest_x, 0)
        if world.combat.crystals:
            self._draw_sprite(frame, world, props.render_crystals(size), world.combat.crystals.x, 0)
        if world.is_fighting:
            phase = clock // 3 % props.BARRIER_PHASES
            props.render_barrier(size, phase, on_right=False).blit(frame)
            props.render_barrier(size, phase, on_right=True).blit(frame)

    def _draw_trails(self, frame: Image, world: World) -> None:
        player, move = world.player, world.player.move
        if move is None:
            return
        if move.pierces:
            pose = get_player_pose(player, world.combat.clock)
            for lag, brightness in ((3, 0.7), (6, 0.35)):
                x = player.x - player.facing * move.lunge_speed * min(lag, player.move_age)
                afterimage = render_afterimage(self.size, pose, player.facing, brightness)
                self._draw_sprite(frame, world, afterimage, x, player.y)
        if move.swing == "dash":
            return
        arc_start_frames = [
            hit_frame - 1
            for hit_frame in move.hit_frames or (get_strike_frame(move),)
            if hit_frame - 1 <= player.move_age
        ]
        if arc_start_frames and player.move_age - arc_start_frames[-1] < effects.ARC_FRAMES:
            stage = (player.move_age - arc_start_frames[-1]) // 2
            arc = effects.render_sword_arc(self.size, move.swing, move.reach, stage, player.facing)
            self._draw_sprite(frame, world, arc, player.x, player.y + CHEST_HEIGHT - 2)

    def _draw_bursts(self, frame: Image, world: World, *, sparks: bool) -> None:
        for effect in world.combat.effects:
            age = world.combat.clock - effect.created_at
            if (effect.kind == "sparks") == sparks and age < effects.BURST_FRAMES[effect.kind]:
                variant = effect.created_at % _BURST_VARIANTS
                sprite = effects.render_burst(self.size, effect.kind, age - age % 2, variant)
                self._draw_sprite(frame, world, sprite, effect.x, effect.y)

    def _draw_enemy(self, frame: Image, world: World, enemy: Enemy) -> None:
        size, attack = self.size, enemy.attack
        if enemy.phase == "windup":
            self._draw_sprite(
                frame, world, effects.render_warning_mark(size), enemy.x, enemy.kind.height + 8
            )
            if attack.reach:
                length = attack.reach + attack.speed * attack.strike_frames
                self._draw_sprite(
                    frame, world, effects.render_danger_zone(size, length, enemy.facing), enemy.x, 0
                )
        pose = get_enemy_pose(enemy, world.combat.clock)
        sprite = render_enemy(size, enemy.kind.name, pose, enemy.facing)
        self._draw_sprite(frame, world, sprite, enemy.x, enemy.y)

    def _draw_reflection(self, frame: Image) -> None:
        """Blend a vertical reflection of the scene into the floor."""
        floor = round(FLOOR_SCREEN_Y * self.size[1] / VIEW_HEIGHT)
        depth = round(DECK_FRONT_Y * self.size[1] / VIEW_HEIGHT) - floor
        deck = frame[floor : floor + depth]
        mirrored = cv2.flip(frame[floor - depth : floor], 0)
        cv2.addWeighted(deck, 0.9, mirrored, _REFLECTIVITY, 0, deck)
