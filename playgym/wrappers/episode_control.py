"""Random starts, a step limit and retries, for training and evaluation."""

import logging
import math
import time
from copy import deepcopy
from typing import Any, SupportsFloat

import gymnasium as gym

from playgym.envs.protocols import get_end, get_refusal
from playgym.errors import PlaygymError, RefusedError, UsageError
from playgym.safety import explain

DEFAULT_RANDOM_START = 8  # up to this length, a random start that ends the episode is halved
_TRANSIENT_REJECTIONS = (
    "not_focused",
    "hands_on",
    "layout",
    "covered",
    "minimised",
    "off_screen",
    "wrong_shape",
)
_IGNORED_REJECTIONS = ("", "pointer_outside")
_RANDOM_START_SEED_OFFSET = 3 << 32  # decorrelates it from the env and policy, which use `seed`
_MAX_RANDOM_START_ATTEMPTS = 20
_RESET_RETRY_DELAYS_S = (0, 0.5, 2, 10)


class EpisodeControlWrapper(gym.Wrapper[Any, Any, Any, Any]):
    """Apply `random_start` and `max_steps`, and repeat steps that a gate temporarily rejects.

    Args:
        env: The env to wrap.
        env_name: Its name in error messages.
        max_steps: The step count at which an episode is truncated, or None for no limit.
        random_start: The maximum number of seeded random actions that `reset` takes.
    """

    def __init__(
        self, env: gym.Env[Any, Any], env_name: str, max_steps: int | None, random_start: int
    ) -> None:
        super().__init__(env)
        self._env_name, self._max_steps, self._random_start = env_name, max_steps, random_start
        self._random_start_space = deepcopy(env.action_space)
        self._step_count, self._pending_reward, self._has_reset = 0, 0.0, False

    def _reset_with_retries(self, **kwargs: Any) -> tuple[Any, dict[str, Any]]:
        """Reset. After one successful reset, retry with backoff, so a crashed game can restart."""
        for delay_s in _RESET_RETRY_DELAYS_S if self._has_reset else ():
            try:
                return self.env.reset(**kwargs)
            except PlaygymError as error:
                if not error.retryable:
                    raise
                logging.getLogger(__name__).warning("Retrying reset after: %s", error)
                time.sleep(delay_s)
        result, self._has_reset = self.env.reset(**kwargs), True
        return result

    def reset(
        self, *, seed: int | None = None, options: dict[str, Any] | None = None
    ) -> tuple[Any, dict[str, Any]]:
        """Reset and take the random actions. Start over if they end the episode."""
        self._step_count = 0
        space, max_actions = self._random_start_space, self._random_start
        space.seed(None if seed is None else seed + _RANDOM_START_SEED_OFFSET)
        for _ in range(_MAX_RANDOM_START_ATTEMPTS):
            observation, info = self._reset_with_retries(seed=seed, options=options)
            self._pending_reward = 0.0
            action_count = max_actions and space.np_random.integers(
                max_actions // 2, max_actions + 1
            )
            for _ in range(action_count):
                observation, reward, *done_flags, info = self._step_until_accepted(space.sample())
                self._pending_reward += reward
                if any(done_flags):
                    max_actions //= 2 if max_actions <= DEFAULT_RANDOM_START else 1
                    break
            else:
                return observation, info
        raise UsageError(
            f"Every episode ended within its random start of up to {max_actions} actions",
            hint="Lower random_start.",
        )

    def _step_until_accepted(self, action: Any) -> tuple[Any, float, bool, bool, dict[str, Any]]:
        """Repeat `step` until the gate delivers `action`, and sum the rewards."""
        total_reward = 0.0
        while True:
            observation, reward, terminated, truncated, info = self.env.step(action)
            if not math.isfinite(total_reward := total_reward + float(reward)):
                raise UsageError(f"{self._env_name}: rewards must be finite, got {reward}.")
            if get_end(info) == "aborted":
                raise KeyboardInterrupt
            if terminated or truncated or (gate := get_refusal(info)) in _IGNORED_REJECTIONS:
                return observation, total_reward, terminated, truncated, info
            if gate not in _TRANSIENT_REJECTIONS:
                raise RefusedError(explain(gate))

    def step(self, action: Any) -> tuple[Any, SupportsFloat, bool, bool, dict[str, Any]]:
        """Step. The first reward includes the random start's, so the score matches a recording."""
        observation, reward, terminated, truncated, info = self._step_until_accepted(action)
        reward, self._pending_reward = reward + self._pending_reward, 0.0
        self._step_count += 1
        if self._step_count == self._max_steps and not (terminated or truncated):
            truncated, info = True, {**info, "end": "max_steps"}
        return observation, reward, terminated, truncated, info
