"""The state and the result of one execution of a goal."""

import time
from collections import deque
from collections.abc import Iterator, Mapping
from dataclasses import dataclass, field
from typing import Any

from playgym.envs.info import decode_readings
from playgym.envs.protocols import get_chat, get_game_time_s, get_refusal
from playgym.policies.base import Outcome, Policy
from playgym.vision.frame import Pixels
from playgym.wrappers.episode_loop import Info

_HEALTH_READINGS = ("hp", "health")
_NOTABLE_LOSS_FRACTION = 0.25
_MAX_EVENTS = 8
_MAX_EVENT_LENGTH = 200


@dataclass(frozen=True, slots=True)
class GoalResult:
    """The result of a finished goal.

    Attributes:
        goal: The goal in text form.
        outcome: How the goal ended.
        account: A short summary, including notable events.
        readings: The readings of the last step.
        steps: The number of env steps taken.
        seconds: The elapsed game time.
        reward: The sum of the steps' rewards.
        end: Why the episode ended, or "" if it continues.
        key_frames: The first frame, the frames of the most recent notable events, and the last.
    """

    goal: str
    outcome: Outcome
    account: str
    readings: Mapping[str, Any]
    steps: int
    seconds: float
    reward: float
    end: str
    key_frames: list[Pixels] = field(repr=False)

    def __str__(self) -> str:
        end_message = self.end and f"the episode ended: {self.end}"
        summary = (
            f"{self.goal}: {self.outcome} after {self.seconds:.1f} s, reward {self.reward:.2f}"
        )
        return "; ".join(filter(None, [summary, self.account, end_message]))


class GoalExecution:
    """The state of a running goal.

    Attributes:
        policy: The policy that executes the goal.
        notable_events: The most recent events to report to the planner.
        event_count: The total number of notable events.
        key_frames: The first frame, and the frames of the most recent notable events.
    """

    def __init__(self, policy: Policy, info: Info) -> None:
        self.policy = policy
        self.steps = self.event_count = 0
        self.reward = self.seconds = 0.0
        self.notable_events: deque[str] = deque(maxlen=_MAX_EVENTS)
        self.key_frames: list[Pixels] = []
        self._start_time, self._start_game_time_s = time.monotonic(), get_game_time_s(info)
        self._last_reported: dict[str, Any] = {
            key: get_refusal(info, key) for key in ("gate", "view")
        }

    @property
    def elapsed_s(self) -> float:
        """The maximum of the elapsed game time and wall-clock time."""
        return max(self.seconds, time.monotonic() - self._start_time)

    def record_step(self, reward: float, info: Info) -> bool:
        """Update the totals with one step. Return whether it produced a notable event."""
        self.steps, self.reward = self.steps + 1, self.reward + reward
        start_s, now_s = self._start_game_time_s, get_game_time_s(info)
        self.seconds = self.elapsed_s if start_s is None or now_s is None else now_s - start_s
        events = [line[:_MAX_EVENT_LENGTH] for line in self._detect_events(info)]
        self.notable_events.extend(events)
        self.event_count += len(events)
        return bool(events)

    def build_result(self, outcome: Outcome, summary: str, info: Info, end: str) -> GoalResult:
        """Return a `GoalResult` with the current totals."""
        readings, totals = decode_readings(info), (self.steps, self.seconds, self.reward)
        return GoalResult(
            self.policy.goal, outcome, summary, readings, *totals, end, self.key_frames
        )

    def _detect_events(self, info: Info) -> Iterator[str]:
        readings = decode_readings(info)
        for name in _HEALTH_READINGS:
            if isinstance(value := readings.get(name), int | float):
                peak = self._last_reported[name] = max(
                    self._last_reported.get(name) or value, value
                )
                if value < peak * (1 - _NOTABLE_LOSS_FRACTION):
                    self._last_reported[name] = value
                    yield f"{name} fell from {peak:.3g} to {value:.3g}"
        for key, description in (("gate", "input is refused"), ("view", "the game cannot be seen")):
            if (state := get_refusal(info, key)) != self._last_reported[key]:
                self._last_reported[key] = state
                if state:
                    yield f"{description}: {state}"
        yield from (f"chat: {line!r}" for line in get_chat(info))
