"""The shared step loop, which runs a policy in an env and tracks the episode's statistics."""

import time
from collections.abc import Mapping
from dataclasses import dataclass, field
from typing import TYPE_CHECKING, Any, SupportsFloat

from playgym.envs.info import decode_readings
from playgym.envs.protocols import (
    get_end,
    get_error,
    get_game_time_s,
    supports_finish_episode,
)
from playgym.wrappers.wrapper_chain import Env, create_event_callback, iter_wrapper_chain

if TYPE_CHECKING:
    from playgym.policies.base import Policy

Info = dict[str, Any]
Transition = tuple[Any, SupportsFloat, bool, bool, Info]

_NOT_STARTED = "not started"


def get_end_reason(terminated: bool, truncated: bool, info: Mapping[str, Any]) -> str:
    """Return the name of the end that a step reached, or "" if the episode continues."""
    if not (terminated or truncated):
        return ""
    return get_end(info) or ("terminated" if terminated else "truncated")


@dataclass(slots=True)
class EpisodeResult:
    """The statistics of a running or finished episode.

    Attributes:
        seed: The seed passed to `reset`.
        steps: The number of steps taken.
        score: The sum of their rewards.
        end: Why the episode ended, or "" while it runs.
        error: The error message, if the target was lost.
        game_time_s: The game time, if the env reports it.
        wall_time_s: The wall-clock time since `reset` returned.
        readings: The readings of the last step.
    """

    seed: int | None
    steps: int = 0
    score: float = 0.0
    end: str = ""
    error: str = ""
    game_time_s: float | None = None
    wall_time_s: float = 0.0
    readings: Mapping[str, Any] = field(default_factory=dict)


class EpisodeLoop:
    """Steps an env and tracks its episode. The caller selects the policy and the step count.

    Attributes:
        observation: The latest observation.
        info: The latest `info`.
        reward: The reward of the last step.
        terminated: Whether the last step terminated the episode.
        result: The statistics of the current episode.
        record_event: Sends an event to the recorder and the live page.
    """

    def __init__(self, env: Env) -> None:
        self._env, self.record_event = env, create_event_callback(env)
        self.observation: Any = None
        self.info: Info = {}
        self.reward, self.terminated = 0.0, False
        self.result = EpisodeResult(None, end=_NOT_STARTED)

    def reset(self, seed: int | None = None, options: dict[str, Any] | None = None) -> None:
        """Start an episode."""
        self.result = EpisodeResult(seed, end=_NOT_STARTED)
        self.observation, self.info = self._env.reset(seed=seed, options=options)
        self.reward, self.terminated, self._start_time = 0.0, False, time.perf_counter()
        self.result = EpisodeResult(seed, readings=decode_readings(self.info))

    @property
    def idle_s(self) -> float:
        """The wall-clock time since the last step or reset."""
        return time.perf_counter() - self._start_time - self.result.wall_time_s

    def start_policy(self, policy: "Policy", seed: int | None) -> None:
        """Reset `policy` with `seed`, and pass it the current observation and `info`."""
        policy.outcome = None
        policy.reset(seed)
        if policy.goal:
            self.record_event("goal", goal=policy.goal)
        policy.inform(self.observation, self.info)

    def step_policy(self, policy: "Policy") -> None:
        """Step with the action of `policy`, and pass it the new observation and `info`."""
        action = policy(self.observation)
        if policy.reason:
            self.record_event("decision", reason=policy.reason)
        self.step(action)
        policy.inform(self.observation, self.info)

    def step(self, action: Any) -> None:
        """Take one step, and update `result`."""
        self.observation, reward, self.terminated, truncated, info = self._env.step(action)
        self.reward, self.info, result = float(reward), info, self.result
        result.steps += 1
        result.score += self.reward
        result.game_time_s = get_game_time_s(info)
        result.wall_time_s = time.perf_counter() - self._start_time
        result.readings, result.error = decode_readings(info), get_error(info)
        result.end = get_end_reason(self.terminated, truncated, info)

    def finish_episode(self, end: str) -> EpisodeResult:
        """Finish the episode and its recording with reason `end`, unless the env reported one."""
        self.result.end = self.result.end or end
        for wrapper in iter_wrapper_chain(self._env):
            if supports_finish_episode(wrapper):
                wrapper.finish_episode(self.result.end)
        return self.result
