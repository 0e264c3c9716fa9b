"""Tools: commands that a language model or an MCP host runs directly on the environment."""

from abc import abstractmethod
from typing import Any, ClassVar

import gymnasium as gym

from playgym.policies.goals import Command


class Tool(Command):
    """A command that returns at once, without a policy. No field may grant a permission.

    Attributes:
        sends_input: Whether it can change the game. A tool that cannot is read-only.
    """

    sends_input: ClassVar[bool] = True

    @classmethod
    def is_available(cls, env: gym.Env[Any, Any]) -> bool:
        """Return whether the tool is offered for this unwrapped environment."""
        return True

    @abstractmethod
    def apply_to_env(self, env: gym.Env[Any, Any]) -> object:
        """Run on the unwrapped environment, in its thread. Return JSON-compatible data."""
