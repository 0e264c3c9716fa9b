"""Top-level game state machine: advances gameplay and menus one frame at a time."""

import operator
from collections.abc import Set
from random import Random

from playgym.envs.arena.game.combat import GameStats
from playgym.envs.arena.game.level import generate_level
from playgym.envs.arena.game.player_controller import CHEST_HEIGHT, MAX_HP, MAX_SHIELD
from playgym.envs.arena.game.state import ArenaState, EnemyState, Screen
from playgym.envs.arena.game.units import VIEW_WIDTH, to_screen
from playgym.envs.arena.game.world import Checkpoint, World

KEYS = frozenset({*"wasdjilouqe89", "space", "enter", "escape", "left", "right", "up", "down"})
MENUS: dict[Screen, tuple[str, ...]] = {
    "pause": ("resume", "restart"),
    "upgrade": ("blade", "shield", "repair"),
    "dead": ("fight again", "restart"),
}
UPGRADE_PRICE = 8


class Arena:
    """Arena's game logic, without rendering. Deterministic given `seed`, and picklable.

    Args:
        seed: Seeds level generation and all in-game randomness.
    """

    def __init__(self, seed: int) -> None:
        self._rng = Random(operator.index(seed))
        self._stats = GameStats()
        self._held_keys: frozenset[str] = frozenset()
        self._menu_index = 0
        self.frame = 0
        self.screen: Screen = "play"
        self.world = World(generate_level(self._rng), Checkpoint(), self._stats, self._rng)

    @property
    def menu_choice(self) -> str | None:
        """The highlighted entry of the open menu."""
        return MENUS[self.screen][self._menu_index] if self.screen in MENUS else None

    def tick(self, keys: Set[str]) -> None:
        """Advance one frame with `keys` held. Names outside `KEYS` are ignored."""
        held = frozenset(keys)
        pressed = held - self._held_keys
        self._held_keys = held
        self.frame += 1
        if self.screen == "play":
            self._update_gameplay(pressed, held)
        elif pressed and self.screen in MENUS:
            self._handle_menu_input(pressed)

    def state(self) -> ArenaState:
        """Return the ground-truth state of the current frame."""
        world, stats = self.world, self._stats
        player, combat, camera_x = world.player, world.combat, world.camera_x
        return ArenaState(
            screen=self.screen,
            frame=self.frame,
            hp=player.hp / MAX_HP,
            shield=player.shield / MAX_SHIELD,
            combo=combat.combo,
            money=world.inventory.money,
            boss_hp=world.boss_hp,
            barrier=world.is_fighting,
            enemy_arrow=world.enemy_arrow,
            execute_prompt=world.execute_prompt,
            interaction_prompt=world.interaction_prompt,
            subtitle=world.subtitle,
            question=world.is_awaiting_answer,
            guide_arrow=world.has_guide_arrow,
            chest=world.chest_position,
            crystals=combat.crystals is not None,
            sword_flash=combat.flash_frames_left > 0,
            player=to_screen(player.x, player.y + CHEST_HEIGHT, camera_x),
            facing="right" if player.facing > 0 else "left",
            enemies=tuple(
                EnemyState(
                    enemy.kind.name,
                    to_screen(enemy.x, enemy.y + enemy.kind.chest_height, camera_x),
                    enemy.hp / enemy.kind.hp,
                    enemy.phase == "windup",
                )
                for enemy in combat.enemies
            ),
            bolts=tuple(
                to_screen(projectile.x, projectile.y, camera_x)
                for projectile in combat.projectiles
                if projectile.is_hostile
            ),
            camera_x=camera_x / VIEW_WIDTH,
            progress=world.progress,
            door_open=world.door_opened_at is not None,
            menu_choice=self.menu_choice,
            last_move=player.last_move,
            kills=stats.kills,
            deaths=stats.deaths,
            damage_dealt=stats.damage_dealt,
            damage_taken=stats.damage_taken,
            executes_offered=stats.executes_offered,
            executes_taken=stats.executes_taken,
            pause_confirms=stats.pause_confirms,
            upgrade_confirms=stats.upgrade_confirms,
        )

    def _update_gameplay(self, pressed: Set[str], held: Set[str]) -> None:
        world = self.world
        if "escape" in pressed:
            self._set_screen("pause")
            return
        if world.is_awaiting_answer:
            self._handle_question_input(pressed)
            return
        if "enter" in pressed:
            world.subtitle = None
            if world.available_interaction == "station":
                self._set_screen("upgrade")
                return
            if world.available_interaction == "door":
                world.open_door()
        world.advance(pressed, held)
        if world.player.hp == 0:
            self._stats.deaths += 1
            self._set_screen("dead")
        elif world.is_won:
            self._set_screen("cleared")

    def _handle_question_input(self, pressed: Set[str]) -> None:
        if "q" in pressed:
            self.world = World(self.world.level, Checkpoint(), self._stats, self._rng)
        elif "e" in pressed:
            self.world.subtitle = None

    def _handle_menu_input(self, pressed: Set[str]) -> None:
        step = len(pressed & {"down", "right"}) - len(pressed & {"up", "left"})
        self._menu_index = (self._menu_index + step) % len(MENUS[self.screen])
        if "escape" in pressed and self.screen != "dead":
            self._set_screen("play")
        elif "enter" in pressed and self.screen == "upgrade":
            self._stats.upgrade_confirms += 1
            self._apply_upgrade()
        elif "enter" in pressed:
            self._stats.pause_confirms += self.screen == "pause"
            if self.menu_choice != "resume":
                checkpoint = (
                    Checkpoint() if self.menu_choice == "restart" else self.world.checkpoint
                )
                self.world = World(self.world.level, checkpoint, self._stats, self._rng)
            self._set_screen("play")

    def _apply_upgrade(self) -> None:
        inventory = self.world.inventory
        if inventory.money < UPGRADE_PRICE:
            return
        inventory.money -= UPGRADE_PRICE
        if self.menu_choice == "blade":
            inventory.blade_level += 1
        elif self.menu_choice == "shield":
            inventory.shield_level += 1
        else:
            self.world.player.restore_health(MAX_HP, MAX_SHIELD)
        self.world.save_checkpoint()

    def _set_screen(self, screen: Screen) -> None:
        self.screen = screen
        self._menu_index = 0
