"""Arena, the built-in side-scrolling action game."""

from typing import TYPE_CHECKING

from playgym.lazy_exports import export_lazily

if TYPE_CHECKING:
    from playgym.envs.arena.env import ArenaEnv

__all__ = ["ArenaEnv", "game"]

export_lazily(__name__, {"ArenaEnv": "env"})
