"""Rewards and episode ends from readings."""

import math
import re
from typing import NamedTuple

from playgym.envs.profile import Task
from playgym.envs.profile.conditions import Readings, evaluate_conditions
from playgym.envs.profile.task import RewardConfig
from playgym.errors import UsageError

# Games often draw no score until it is nonzero. Other readings, such as health, have no known
# initial value.
_ZERO_START_READINGS = re.compile("score|^points|kills", re.IGNORECASE)


class StepScore(NamedTuple):
    """The reward and termination of one step. `end` names the end that was reached, or is ""."""

    reward: float
    end: str
    terminated: bool
    truncated: bool


class _RewardTerm:
    """One term of the reward, with its state between steps."""

    def __init__(self, config: RewardConfig, initial_readings: Readings, is_hidden: bool) -> None:
        self._config = config
        self._is_condition_met = bool(config.when) and evaluate_conditions(
            config.when, initial_readings
        )
        self._baseline: float | None = None
        if config.reading:
            if isinstance(value := initial_readings[config.reading], float):
                self._baseline = value
            elif isinstance(config.start, float):
                self._baseline = config.start
            elif not (config.start or is_hidden) and _ZERO_START_READINGS.search(config.reading):
                self._baseline = 0.0

    def compute_reward(self, previous: Readings, current: Readings) -> float:
        config = self._config
        amount = self._compute_from_reading(current) if config.reading else 1.0
        was_condition_met = self._is_condition_met
        self._is_condition_met = evaluate_conditions(config.when, current)
        if not self._is_condition_met or (config.once and was_condition_met):
            return 0.0
        if config.call:
            result = config.call(dict(previous), dict(current))
            if not hasattr(result, "__float__") or not math.isfinite(amount := float(result)):
                raise UsageError(
                    f"Reward function {config.call!r} returned {result!r}",
                    hint="Return a finite number.",
                )
        return amount * config.scale

    def _compute_from_reading(self, readings: Readings) -> float:
        mode, value = self._config.on, readings[self._config.reading or ""]
        if not isinstance(value, float):
            return 0.0  # the baseline stays, so a change across an unreadable gap still counts
        if mode == "value":
            return value
        change = 0.0 if self._baseline is None else value - self._baseline
        if mode != "record" or change >= 0:
            self._baseline = value
        if abs(change) > (self._config.ignore_above or math.inf):
            return 0.0
        return change if mode == "change" else max(-change if mode == "decrease" else change, 0.0)


class Scorer:
    """Scores the steps of one episode.

    Args:
        profile: The profile that defines the rewards and ends.
        initial_readings: The readings at reset.
        is_hidden: Whether the game was not visible at reset.
    """

    def __init__(
        self, profile: Task, initial_readings: Readings, *, is_hidden: bool = False
    ) -> None:
        self._profile = profile
        self._terms = [
            _RewardTerm(reward, initial_readings, is_hidden) for reward in profile.rewards.values()
        ]
        self._end_frame_counts = dict.fromkeys(profile.ends, 0)
        self._frame_count = 0
        self._previous_readings = initial_readings

    def score_step(
        self, readings: Readings, time_s: float | None = None, *, is_hidden: bool = False
    ) -> StepScore:
        """Score the step that led to these readings.

        Args:
            readings: The readings after the step.
            time_s: Game time since reset, including missed frames. None means one step later.
            is_hidden: Whether the game was not visible. Only time limits apply to such a step,
                because an occluded game must not be mistaken for a death or a menu.
        """
        step, reward, previous_count = self._profile.step, 0.0, self._frame_count
        self._frame_count = (
            previous_count + step.frames if time_s is None else step.to_frames(time_s)
        )
        if not is_hidden:
            reward = sum(
                (term.compute_reward(self._previous_readings, readings) for term in self._terms),
                0.0,
            )
            self._previous_readings = readings
        for name, end in self._profile.ends.items():
            if not end.when:
                self._end_frame_counts[name] = self._frame_count
            elif is_hidden:
                continue
            elif not evaluate_conditions(end.when, readings):
                self._end_frame_counts[name] = 0
                continue
            elif self._end_frame_counts[name]:
                self._end_frame_counts[name] += self._frame_count - previous_count
            else:  # the condition may have been false during the frames that this step missed
                self._end_frame_counts[name] = step.frames
            if self._end_frame_counts[name] >= step.to_frames(end.for_s):
                truncated = end.truncate or not end.when
                return StepScore(reward + end.reward, name, not truncated, truncated)
        return StepScore(reward, "", False, False)
