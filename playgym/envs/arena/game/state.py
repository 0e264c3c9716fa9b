"""Ground-truth game state, for evaluating readings extracted from pixels."""

from dataclasses import dataclass
from typing import Literal

from playgym.envs.arena.game.world import Interaction, Side

Screen = Literal["play", "pause", "upgrade", "dead", "cleared"]


@dataclass(frozen=True, slots=True)
class EnemyState:
    """One living enemy.

    Attributes:
        kind: `stalker`, `drone`, `brute` or `boss`.
        position: Its torso, as fractions of the frame; x is outside 0 to 1 while off screen.
        hp: From 0 to 1.
        telegraphing: Whether it is winding up an attack.
    """

    kind: str
    position: tuple[float, float]
    hp: float
    telegraphing: bool


@dataclass(frozen=True, slots=True)
class ArenaState:
    """Ground truth of one frame. Positions are (x, y) fractions of the frame from its top left.

    While a menu is open, the other fields describe the paused game.

    Attributes:
        screen: The current screen.
        frame: Ticks so far, menus included.
        hp: From 0 to 1.
        shield: From 0 to 1, in sevenths.
        combo: The hit counter, up to 99; 0 while hidden.
        money: The displayed balance.
        boss_hp: From 0 to 1, or None without a boss bar.
        barrier: Whether the barriers are up.
        enemy_arrow: The side on which the yellow arrow shows.
        execute_prompt: The centre of the L keycap.
        interaction_prompt: The object whose Enter prompt is displayed.
        subtitle: The displayed subtitle.
        question: Whether the subtitle is the narrator's question, which waits for Q or E.
        guide_arrow: Whether the hollow guide arrow is displayed.
        chest: The centre of the chest, while it is unopened and on screen.
        crystals: Whether an execute's crystals are on the floor.
        sword_flash: Whether a blue flash covers the HP bar.
        player: The position of the player's torso.
        facing: The player's direction.
        enemies: The living enemies of the current wave.
        bolts: Positions of the enemy projectiles.
        camera_x: How far the view has scrolled, in frame widths.
        progress: From 0 at the start to 1 when the boss is dead.
        door_open: Whether the locked door has been opened.
        menu_choice: The highlighted entry of the open menu.
        last_move: The name of the latest move started in this life.
        kills: Enemies killed. This and the counts below never decrease.
        deaths: Times the player has died.
        damage_dealt: Health points of damage to enemies.
        damage_taken: Health points lost to enemies, of 100 per life.
        executes_offered: Execute prompts shown.
        executes_taken: Execute prompts answered in time.
        pause_confirms: Presses of Enter in the pause menu.
        upgrade_confirms: Presses of Enter in the upgrade menu.
    """

    screen: Screen
    frame: int
    hp: float
    shield: float
    combo: int
    money: int
    boss_hp: float | None
    barrier: bool
    enemy_arrow: Side | None
    execute_prompt: tuple[float, float] | None
    interaction_prompt: Interaction | None
    subtitle: str | None
    question: bool
    guide_arrow: bool
    chest: tuple[float, float] | None
    crystals: bool
    sword_flash: bool
    player: tuple[float, float]
    facing: Side
    enemies: tuple[EnemyState, ...]
    bolts: tuple[tuple[float, float], ...]
    camera_x: float
    progress: float
    door_open: bool
    menu_choice: str | None
    last_move: str | None
    kills: int
    deaths: int
    damage_dealt: int
    damage_taken: int
    executes_offered: int
    executes_taken: int
    pause_confirms: int
    upgrade_confirms: int
