"""Any desktop game, through its window."""

from playgym.envs.window.env import WindowEnv

__all__ = ["WindowEnv"]
