"""Arena, a small side-scrolling brawler: game logic, ground-truth state and renderer."""

from playgym.envs.arena.game.arena import KEYS, Arena
from playgym.envs.arena.game.rendering.renderer import Renderer
from playgym.envs.arena.game.state import ArenaState, EnemyState
from playgym.envs.arena.game.units import FPS

__all__ = ["FPS", "KEYS", "Arena", "ArenaState", "EnemyState", "Renderer"]
