"""Combat: melee hits, projectiles, the combo counter and execute prompts."""

import math
from dataclasses import dataclass
from random import Random
from typing import Literal

from playgym.envs.arena.game.enemies import BOSS, Enemy
from playgym.envs.arena.game.moves import EXECUTE, OVERLOAD, SPECIAL_MOVES, Move
from playgym.envs.arena.game.player_controller import CHEST_HEIGHT, PlayerController
from playgym.envs.arena.game.units import VIEW_WIDTH

COMBO_FRAMES = 150
EFFECT_FRAMES = 24
SHOT_HEIGHT = 24

_BODY_HEIGHT = 20
_BODY_GAP = 18
_MAX_COMBO = 99
_FLASH_FRAMES = 4
_EXECUTE_PROMPT_FRAMES = (18, 30)
_EXECUTE_COOLDOWN_FRAMES = (36, 60)
_MAX_EXECUTE_DISTANCE = 180
_MAX_EXECUTE_HP = 20
_EXECUTE_HEAL = 7
_EXECUTE_SHIELD_POINTS = 1
_CRYSTAL_FRAMES = 300
_CHARGE_FRAMES = 48
_BOLT_SPEED = 3.6
_WAVE_SPEED = 7.0
_WAVE_DAMAGE = 5

EffectKind = Literal["hit", "sparks", "blast", "execute", "quake"]


@dataclass(slots=True)
class GameStats:
    """Cumulative counters, which persist across deaths and restarts."""

    kills: int = 0
    deaths: int = 0
    damage_dealt: int = 0
    damage_taken: int = 0
    executes_offered: int = 0
    executes_taken: int = 0
    pause_confirms: int = 0
    upgrade_confirms: int = 0


@dataclass(slots=True)
class Inventory:
    """Money and upgrades. A death restores them from the checkpoint."""

    money: int = 0
    blade_level: int = 0
    shield_level: int = 0
    is_chest_open: bool = False


@dataclass(slots=True)
class Projectile:
    """An enemy's bolt or the player's sword wave."""

    x: float
    y: float
    vx: float
    damage: int
    is_hostile: bool


@dataclass(frozen=True, slots=True)
class Effect:
    """A visual effect. It does not affect gameplay and is rendered from its age."""

    kind: EffectKind
    x: float
    y: float
    created_at: int


@dataclass(frozen=True, slots=True)
class Crystals:
    """Dropped by an execute; holding J absorbs them."""

    x: float
    expires_at: int


class Combat:
    """The player, the enemies and their interactions."""

    def __init__(
        self, player: PlayerController, inventory: Inventory, stats: GameStats, rng: Random
    ) -> None:
        self.player = player
        self.enemies: list[Enemy] = []
        self.projectiles: list[Projectile] = []
        self.effects: list[Effect] = []
        self.clock = 0
        self.combo = 0
        self.combo_frames_left = 0
        self.flash_frames_left = 0
        self.execute_target: Enemy | None = None
        self.crystals: Crystals | None = None
        self._prompt_expires_at = 0
        self._inventory = inventory
        self._stats = stats
        self._rng = rng

    def get_movement_bounds(self) -> tuple[float, float]:
        """Return the x interval in which the player can move without colliding with an enemy."""
        player = self.player
        left, right = -math.inf, math.inf
        for enemy in self.enemies:
            if abs(enemy.y - player.y) < _BODY_HEIGHT:
                gap = enemy.kind.half_width + _BODY_GAP
                if enemy.x > player.x:
                    right = min(right, enemy.x - gap)
                else:
                    left = max(left, enemy.x + gap)
        return min(left, player.x), max(right, player.x)

    def advance(self, camera_x: float) -> None:
        """Advance one frame. Call it after the player has moved."""
        self.clock += 1
        player = self.player
        self.flash_frames_left = max(0, self.flash_frames_left - 1)
        if self.combo:
            self.combo_frames_left -= 1
            if self.combo_frames_left == 0:
                self.combo = 0
        if self.effects and self.clock - self.effects[0].created_at >= EFFECT_FRAMES:
            self.effects = [e for e in self.effects if self.clock - e.created_at < EFFECT_FRAMES]
        if self.crystals is not None:
            self._update_crystals(self.crystals)
        if player.striking_move:
            self._apply_player_attack(player.striking_move)
        for enemy in self.enemies:
            enemy.advance(player.x, camera_x, camera_x + VIEW_WIDTH)
            if enemy.phase == "strike":
                self._apply_enemy_attack(enemy)
        if self.projectiles:
            self.projectiles = [
                projectile
                for projectile in self.projectiles
                if self._advance_projectile(projectile, camera_x)
            ]
        self._update_execute_prompt(camera_x)

    def execute_enemy(self) -> None:
        """Kill `execute_target`, if any, and heal the player."""
        enemy, player = self.execute_target, self.player
        if enemy is None:
            return
        side = 1 if enemy.x >= player.x else -1
        player.x = enemy.x + side * 12
        player.interrupt_with(EXECUTE, side)
        player.restore_health(_EXECUTE_HEAL, _EXECUTE_SHIELD_POINTS)
        self.execute_target = None
        self.flash_frames_left = _FLASH_FRAMES
        self.crystals = Crystals(enemy.x, self.clock + _CRYSTAL_FRAMES)
        self._stats.executes_taken += 1
        self.add_effect("execute", enemy.x, enemy.y + enemy.kind.chest_height)
        self._apply_enemy_damage(enemy, enemy.hp)

    def _update_crystals(self, crystals: Crystals) -> None:
        if self.player.charge_frames >= _CHARGE_FRAMES:
            self.player.interrupt_with(OVERLOAD, self.player.facing)
            self.crystals = None
        elif self.clock >= crystals.expires_at:
            self.crystals = None

    def _apply_player_attack(self, move: Move) -> None:
        player = self.player
        if move.flashes and player.move_age == move.hit_frames[-1]:
            self.flash_frames_left = _FLASH_FRAMES
        if move.fires_wave:
            speed = player.facing * _WAVE_SPEED
            self.projectiles.append(
                Projectile(player.x, player.y + 30, speed, _WAVE_DAMAGE, is_hostile=False)
            )
        for enemy in tuple(self.enemies):
            forward_offset, width = (enemy.x - player.x) * player.facing, enemy.kind.half_width
            overlaps_vertically = -enemy.kind.height - 30 < enemy.y - player.y < 64
            if overlaps_vertically and move.is_in_range(forward_offset, width):
                enemy.apply_knockback(move, 1 if enemy.x > player.x else -1)
                self._apply_enemy_damage(enemy, move.damage + self._inventory.blade_level)

    def _apply_enemy_damage(self, enemy: Enemy, damage: int) -> None:
        # The execute target keeps 1 HP, so that queued attacks cannot end its prompt early.
        damage = min(damage, enemy.hp - (enemy is self.execute_target))
        enemy.hp -= damage
        enemy.last_hit_at = self.clock
        self._stats.damage_dealt += damage
        self.combo = min(self.combo + 1, _MAX_COMBO)
        self.combo_frames_left = COMBO_FRAMES
        chest_y = enemy.y + enemy.kind.chest_height
        if enemy.hp > 0:
            self.add_effect("hit", enemy.x, chest_y)
            return
        self.add_effect("blast", enemy.x, chest_y)
        self.add_effect("sparks", enemy.x, chest_y)
        self.enemies.remove(enemy)
        self._stats.kills += 1
        self._inventory.money += enemy.kind.money
        if enemy.kind.name == BOSS.name:
            self.projectiles.clear()

    def _apply_enemy_attack(self, enemy: Enemy) -> None:
        attack, player = enemy.attack, self.player
        if attack.shot_frames:
            if enemy.phase_age in attack.shot_frames:
                x = enemy.x + enemy.facing * (enemy.kind.half_width + 8)
                speed = enemy.facing * _BOLT_SPEED
                self.projectiles.append(
                    Projectile(x, SHOT_HEIGHT, speed, attack.damage, is_hostile=True)
                )
            return
        if attack.name == "slam" and enemy.phase_age == 1:
            self.add_effect("quake", enemy.x + enemy.facing * attack.reach * 0.7, 0)
        in_reach = -8 < (player.x - enemy.x) * enemy.facing < attack.reach
        if in_reach and player.y < enemy.kind.chest_height and not enemy.has_attack_hit:
            enemy.has_attack_hit = self._apply_player_damage(
                attack.damage, knocks_down=attack.knocks_down
            )

    def _apply_player_damage(self, damage: int, *, knocks_down: bool = False) -> bool:
        player = self.player
        if player.is_immune:
            return False
        if player.shield == 0:
            self.combo = 0
        hp_before = player.hp
        player.take_damage(damage, knocks_down=knocks_down)
        self._stats.damage_taken += hp_before - player.hp
        self.add_effect("sparks", player.x, player.y + CHEST_HEIGHT)
        return True

    def _advance_projectile(self, projectile: Projectile, camera_x: float) -> bool:
        """Move `projectile` and return whether it is still active."""
        projectile.x += projectile.vx
        if projectile.is_hostile:
            collides = abs(projectile.x - self.player.x) < 8 and self.player.y < projectile.y - 6
            if collides and self._apply_player_damage(projectile.damage):
                return False
        else:
            for enemy in self.enemies:
                overlaps_vertically = 0 < projectile.y - enemy.y < enemy.kind.height + 16
                if overlaps_vertically and abs(projectile.x - enemy.x) < enemy.kind.half_width:
                    enemy.apply_knockback(SPECIAL_MOVES["u"], 1 if projectile.vx > 0 else -1)
                    self._apply_enemy_damage(enemy, projectile.damage)
                    return False
        return camera_x < projectile.x < camera_x + VIEW_WIDTH

    def _update_execute_prompt(self, camera_x: float) -> None:
        if self.execute_target is not None:
            if self.clock < self._prompt_expires_at:
                self.execute_target.start_stagger()
            else:
                self.execute_target.next_execute_prompt_at = self.clock + self._rng.randint(
                    *_EXECUTE_COOLDOWN_FRAMES
                )
                self.execute_target = None
            return
        for enemy in self.enemies:
            if (
                enemy.hp <= _MAX_EXECUTE_HP
                and self.clock >= enemy.next_execute_prompt_at
                and abs(enemy.x - self.player.x) < _MAX_EXECUTE_DISTANCE
                and camera_x < enemy.x < camera_x + VIEW_WIDTH
                and self.player.move != EXECUTE
            ):
                self.execute_target = enemy
                self._prompt_expires_at = self.clock + self._rng.randint(*_EXECUTE_PROMPT_FRAMES)
                self._stats.executes_offered += 1
                enemy.start_stagger()
                return

    def add_effect(self, kind: EffectKind, x: float, y: float) -> None:
        """Start a visual effect at (x, y)."""
        self.effects.append(Effect(kind, x, y, self.clock))
