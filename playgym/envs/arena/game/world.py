"""World state during one life: camera, waves, station, door and narrator."""

from collections.abc import Set
from dataclasses import dataclass, field, replace
from random import Random
from typing import Literal

from playgym.envs.arena.game.combat import Combat, GameStats, Inventory
from playgym.envs.arena.game.enemies import BOSS, Enemy
from playgym.envs.arena.game.level import START_X, Level
from playgym.envs.arena.game.moves import Move
from playgym.envs.arena.game.player_controller import PlayerController
from playgym.envs.arena.game.units import VIEW_WIDTH, to_screen

Interaction = Literal["door", "station"]
Side = Literal["left", "right"]

DOOR_OPENING_FRAMES = 20
SUBTITLES = (
    "THE CITY SLEEPS BUT ITS MACHINES DO NOT",
    "GOOD. NOW HEAD RIGHT, AND DO NOT LOOK DOWN",
    "SOMEBODY BUILT ALL OF THESE JUST FOR YOU",
    "THE WARDEN WAITS BEHIND THE NEXT LOCKED DOOR",
)
QUESTION = "WOULD YOU RATHER START ALL OVER? Q YES / E NO"
CHEST_MONEY = 16

_GUIDE_ARROW_FRAMES = 240
_CHEST_HALF_WIDTH = 17
_SUBTITLE_FRAMES = 150
_CAMERA_DEAD_ZONE = (0.42 * VIEW_WIDTH, 0.5 * VIEW_WIDTH)
_CAMERA_SPEED = 7.0
_WALL_GAP = 30
_DOOR_GAP = 34
_INTERACTION_DISTANCE = 48
_PROMPT_DELAY_FRAMES = 12
_VICTORY_FRAMES = 40
_SHIELD_RECHARGE_FRAMES = 70


@dataclass(frozen=True, slots=True)
class Checkpoint:
    """The state that a respawn restores."""

    x: float = START_X
    waves_cleared: int = 0
    is_door_open: bool = False
    inventory: Inventory = field(default_factory=Inventory)


class World:
    """The mutable state of a level during one life."""

    def __init__(self, level: Level, checkpoint: Checkpoint, stats: GameStats, rng: Random) -> None:
        self.level = level
        self.checkpoint = checkpoint
        self.inventory = replace(checkpoint.inventory)
        self.player = PlayerController(checkpoint.x)
        self.combat = Combat(self.player, self.inventory, stats, rng)
        self.camera_x = max(0.0, checkpoint.x - _CAMERA_DEAD_ZONE[1])
        self.waves_cleared = checkpoint.waves_cleared
        self.is_fighting = False
        self.door_opened_at = -DOOR_OPENING_FRAMES if checkpoint.is_door_open else None
        self.subtitle = SUBTITLES[0] if checkpoint.x == START_X else None
        self._fight_ended_at = 0
        self._has_asked = False

    @property
    def is_won(self) -> bool:
        """Whether the boss is dead and its explosion over."""
        return (
            self.waves_cleared == len(self.level.waves)
            and self.combat.clock - self._fight_ended_at >= _VICTORY_FRAMES
        )

    @property
    def boss_hp(self) -> float | None:
        """The boss's health from 0 to 1, while it is in the fight."""
        enemies = self.combat.enemies
        return enemies[0].hp / BOSS.hp if enemies and enemies[0].kind.name == BOSS.name else None

    @property
    def enemy_arrow(self) -> Side | None:
        """The side of the nearest enemy that is off screen."""
        centre_x = self.camera_x + VIEW_WIDTH / 2
        offsets = [
            e.x - centre_x for e in self.combat.enemies if abs(e.x - centre_x) > VIEW_WIDTH / 2
        ]
        if not offsets:
            return None
        return "right" if min(offsets, key=abs) > 0 else "left"

    @property
    def execute_prompt(self) -> tuple[float, float] | None:
        """The centre of the keycap, clamped to stay on screen and below the HUD."""
        enemy = self.combat.execute_target
        if enemy is None:
            return None
        x, y = to_screen(enemy.x, enemy.y + enemy.kind.height + 20, self.camera_x)
        return min(max(x, 0.06), 0.94), max(y, 0.37)

    @property
    def is_awaiting_answer(self) -> bool:
        """Whether the game waits for an answer to the narrator's question."""
        return self.subtitle == QUESTION

    @property
    def has_guide_arrow(self) -> bool:
        """Whether the guide arrow is displayed: for `_GUIDE_ARROW_FRAMES` after a wave."""
        between_waves = 0 < self.waves_cleared < len(self.level.waves) and not self.is_fighting
        return between_waves and self.combat.clock - self._fight_ended_at < _GUIDE_ARROW_FRAMES

    @property
    def chest_position(self) -> tuple[float, float] | None:
        """The centre of the chest, while it is unopened and on screen."""
        x, y = to_screen(self.level.chest_x, 23, self.camera_x)
        return (x, y) if -0.05 < x < 1.05 and not self.inventory.is_chest_open else None

    @property
    def available_interaction(self) -> Interaction | None:
        """The object that Enter would activate."""
        player = self.player
        if self.is_fighting or player.y > 0:
            return None
        if abs(player.x - self.level.station_x) < _INTERACTION_DISTANCE:
            return "station"
        at_door = self.level.door_x - _DOOR_GAP - player.x < _INTERACTION_DISTANCE
        return "door" if at_door and self.door_opened_at is None else None

    @property
    def interaction_prompt(self) -> Interaction | None:
        """The displayed prompt, which appears once the player is stationary."""
        return (
            self.available_interaction
            if self.player.stationary_frames >= _PROMPT_DELAY_FRAMES
            else None
        )

    @property
    def progress(self) -> float:
        """The mean of camera progress and wave progress, from 0 to 1."""
        waves = self.level.waves
        wave_progress = float(self.waves_cleared)
        if self.is_fighting:
            full_hp = sum(spawn.kind.hp for spawn in waves[self.waves_cleared].spawns)
            wave_progress += 1 - sum(enemy.hp for enemy in self.combat.enemies) / full_hp
        return (self.camera_x / waves[-1].camera_x + wave_progress / len(waves)) / 2

    def advance(self, pressed: Set[str], held: Set[str]) -> None:
        """Advance one frame."""
        player, combat = self.player, self.combat
        if pressed:
            player.handle_input(pressed, held)
            if "l" in pressed:
                combat.execute_enemy()
        left, right = self.camera_x + _WALL_GAP, self.camera_x + VIEW_WIDTH - _WALL_GAP
        if self.door_opened_at is None:
            right = min(right, self.level.door_x - _DOOR_GAP)
        player.advance(held, (left, right), combat.get_movement_bounds())
        player.update_shield(_SHIELD_RECHARGE_FRAMES // (1 + self.inventory.shield_level))
        combat.advance(self.camera_x)
        if player.striking_move and not self.inventory.is_chest_open:
            self._check_chest_hit(player.striking_move)
        if not self.is_fighting:
            self._update_exploration()
        elif not combat.enemies:
            self._end_fight()

    def open_door(self) -> None:
        """Open the door and save a checkpoint."""
        self.door_opened_at = self.combat.clock
        self.save_checkpoint()

    def save_checkpoint(self) -> None:
        """Save the current position, progress and inventory as the checkpoint."""
        door_open = self.door_opened_at is not None
        inventory = replace(self.inventory)
        self.checkpoint = Checkpoint(self.player.x, self.waves_cleared, door_open, inventory)

    def _check_chest_hit(self, move: Move) -> None:
        if move.is_in_range(
            (self.level.chest_x - self.player.x) * self.player.facing, _CHEST_HALF_WIDTH
        ):
            self.inventory.is_chest_open = True
            self.inventory.money += CHEST_MONEY
            self.combat.add_effect("blast", self.level.chest_x, 23)

    def _update_exploration(self) -> None:
        if self.waves_cleared == len(self.level.waves):
            return
        if self.combat.clock - self._fight_ended_at >= _SUBTITLE_FRAMES:
            self.subtitle = None
        x = self.player.x
        if x <= _WALL_GAP and self.waves_cleared and not self._has_asked:
            self._has_asked, self.subtitle = True, QUESTION
        if self.checkpoint.x < self.level.station_x <= x:
            self.save_checkpoint()
        wave = self.level.waves[self.waves_cleared]
        target_x = min(max(self.camera_x, x - _CAMERA_DEAD_ZONE[1]), x - _CAMERA_DEAD_ZONE[0])
        step = min(max(target_x - self.camera_x, -_CAMERA_SPEED), _CAMERA_SPEED)
        self.camera_x = min(max(self.camera_x + step, 0.0), wave.camera_x)
        if self.camera_x == wave.camera_x:
            self.is_fighting = True
            self.subtitle = None
            self.combat.enemies = [
                Enemy(spawn.kind, spawn.x, spawn.distance_scale) for spawn in wave.spawns
            ]

    def _end_fight(self) -> None:
        self.is_fighting = False
        self.waves_cleared += 1
        self._fight_ended_at = self.combat.clock
        if self.waves_cleared < len(SUBTITLES):
            self.subtitle = SUBTITLES[self.waves_cleared]
