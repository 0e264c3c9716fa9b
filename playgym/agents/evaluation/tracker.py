"""A wrapper that records what the env itself reported during an episode."""

import zlib
from collections.abc import Mapping
from typing import Any

import gymnasium as gym
import numpy as np

from playgym.wrappers.episode_loop import Info, Transition


def _update_checksum(value: Any, checksum: int) -> int:
    if isinstance(value, Mapping | tuple):
        for item in value.values() if isinstance(value, Mapping) else value:
            checksum = _update_checksum(item, checksum)
        return checksum
    data = value.tobytes() if isinstance(value, np.ndarray) else ascii(value).encode()
    return zlib.crc32(data, checksum)


class EpisodeTracker(gym.Wrapper[Any, Any, Any, Any]):
    """Tracks the current episode independently of the policy.

    Attributes:
        checksum: CRC-32 of its observations and rewards.
        is_done: Whether the env terminated or truncated it.
    """

    checksum, is_done = 0, False

    def reset(
        self, *, seed: int | None = None, options: dict[str, Any] | None = None
    ) -> tuple[Any, Info]:
        """Start an episode."""
        observation, info = self.env.reset(seed=seed, options=options)
        self.checksum, self.is_done = _update_checksum(observation, 0), False
        return observation, info

    def step(self, action: Any) -> Transition:
        """Take one step."""
        observation, reward, terminated, truncated, _ = transition = self.env.step(action)
        self.checksum = _update_checksum((observation, reward), self.checksum)
        self.is_done = terminated or truncated
        return transition
