"""A wrapper whose actions are goals, each executed by a policy over many env steps."""

from collections import deque
from collections.abc import Mapping, Sequence
from contextlib import suppress
from typing import Any

import gymnasium as gym
import numpy as np

from playgym.envs.protocols import (
    get_chat,
    get_error,
    get_idle_action,
    get_refusal,
    is_realtime,
    supports_pause,
)
from playgym.errors import UsageError
from playgym.policies.base import Outcome
from playgym.policies.goals import Goal, parse_goal
from playgym.policies.timed_goals import build_goal_types
from playgym.replays.episode import find_image
from playgym.vision.frame import Pixels
from playgym.vision.thumbnails import downscale_to_fit
from playgym.wrappers.episode_loop import EpisodeLoop, Info, Transition
from playgym.wrappers.goal_execution import GoalExecution, GoalResult
from playgym.wrappers.wrapper_chain import Env, release_input

GoalLike = Goal | str | Mapping[str, Any]

_KEY_FRAME_WIDTH_PX = 800
_MAX_OBSERVATION_AGE_S = 0.1
_MAX_CHAT_LINES = 10


class GoalSpace(gym.Space[Any]):
    """The space of an env's goals: `Goal` objects, "NAME field=value" or {"goal": NAME, ...}."""

    def __init__(self, kinds: Mapping[str, type[Goal]]) -> None:
        super().__init__()
        self.kinds = kinds

    def parse_goal(self, goal: GoalLike) -> Goal:
        """Convert `goal` to a `Goal`. Raise `UsageError` if it is invalid."""
        if isinstance(goal, str | Mapping):
            return parse_goal(goal, self.kinds.values())
        if not isinstance(goal, Goal):
            raise UsageError(f"{goal!r} is not a goal", hint=f"Use one of {', '.join(self.kinds)}.")
        return goal

    def contains(self, x: Any) -> bool:
        """Return whether `x` is a valid goal."""
        with suppress(UsageError):
            return self.parse_goal(x).get_name() in self.kinds
        return False

    def sample(self, mask: Any = None, probability: Any = None) -> str:
        """Return the name of a random goal that has no required fields."""
        if not (names := [name for name in self.kinds if name in self]):
            raise UsageError(
                "Cannot sample: every goal has required fields",
                hint="Pass a list of goals to GoalWrapper.",
            )
        return names[self.np_random.integers(len(names))]

    def __eq__(self, other: object) -> bool:
        return isinstance(other, GoalSpace) and list(other.kinds) == list(self.kinds)

    def __repr__(self) -> str:
        return f"GoalSpace({', '.join(self.kinds)})"


class GoalWrapper(gym.Wrapper[Any, Any, Any, Any], gym.utils.RecordConstructorArgs):
    """An env whose actions are goals. `step` runs the goal's policy and sums the rewards.

    Adds `goal`, `outcome`, `account` and `key_frames` to `info`.

    Args:
        env: A playgym env, or any other env if `policies` is set.
        goals: A fixed list of goals, which makes the action space `Discrete`.
        policies: Policy overrides by goal name: a policy, a policy name, a run directory, a
            Stable-Baselines3 model or a function. A new name adds a goal.
        time_limit_s: The limit on one goal's game time and wall-clock time.
        key_frames: The maximum number of frames in `info["key_frames"]`.
        segments: Whether to pause a real-time game between goals.

    Attributes:
        goals: The `GoalSpace`, even if the action space is `Discrete`.
        loop: The `EpisodeLoop` of the inner env, with its latest observation and episode score.
        chat: The most recent lines from `info["chat"]`.
    """

    def __init__(
        self,
        env: Env,
        goals: Sequence[GoalLike] | None = None,
        *,
        policies: Mapping[str, Any] | None = None,
        time_limit_s: float = 600.0,
        key_frames: int = 3,
        segments: bool = False,
    ) -> None:
        gym.utils.RecordConstructorArgs.__init__(
            self,
            _disable_deepcopy=True,
            goals=goals,
            policies=policies,
            segments=segments,
            time_limit_s=time_limit_s,
            key_frames=key_frames,
        )
        gym.Wrapper.__init__(self, env)
        self._unwrapped_env = env.unwrapped
        self.realtime = is_realtime(self._unwrapped_env)
        if not time_limit_s > 0:
            raise UsageError(f"time_limit_s must be greater than 0, got {time_limit_s!r}.")
        if key_frames < 0:
            raise UsageError(f"key_frames must be at least 0, got {key_frames!r}.")
        if isinstance(goals, str) or goals in ([], ()):
            raise UsageError(f"goals must be a non-empty list, got {goals!r}.")
        if segments and self.realtime and not supports_pause(self._unwrapped_env):
            raise UsageError(
                f"{self._unwrapped_env} cannot be paused", hint="Omit segments, or use lockstep."
            )
        self.goals = GoalSpace(build_goal_types(env, policies or {}))
        self._fixed_goals = [self.goals.parse_goal(goal) for goal in goals or ()]
        self.action_names = list(map(str, self._fixed_goals))
        self.action_space = gym.spaces.Discrete(len(self._fixed_goals)) if goals else self.goals
        self.segments, self._time_limit_s, self._max_key_frames = segments, time_limit_s, key_frames
        self.loop = EpisodeLoop(env)
        self.chat: deque[Any] = deque(maxlen=_MAX_CHAT_LINES)

    @property
    def info(self) -> Info:
        """The inner env's latest `info`."""
        return self.loop.info

    @property
    def end(self) -> str:
        """Why no episode is running, or "" during an episode."""
        return self.loop.result.end

    def reset(
        self, *, seed: int | None = None, options: dict[str, Any] | None = None
    ) -> tuple[Any, Info]:
        """Start an episode."""
        self.loop.reset(seed, options)
        self._pause_between_goals()
        return self.loop.observation, self._build_info("", "", "", [])

    def _build_info(self, *values: Any) -> Info:
        keys = ("goal", "outcome", "account", "key_frames")
        return self.info | dict(zip(keys, values, strict=True))

    def step(self, action: Any) -> Transition:
        """Run the goal `action` until it has an outcome."""
        if self._fixed_goals and not isinstance(action, Goal | str | Mapping):
            if np.asarray(action) not in self.action_space:
                raise UsageError(
                    f"action must be an index into {self.action_names}, got {action!r}."
                )
            action = self._fixed_goals[int(action)]
        loop, initial_score = self.loop, self.loop.result.score
        execution = self.start_goal(action)
        try:
            while self.step_goal(execution):
                pass
        except BaseException:
            release_input(self)
            raise
        result = self.finish_goal(execution)
        info = self._build_info(
            result.goal, result.outcome.value, result.account, result.key_frames
        )
        truncated = bool(self.end) and not loop.terminated
        return loop.observation, loop.result.score - initial_score, loop.terminated, truncated, info

    def refresh_observation(self) -> None:
        """Take an idle step if the last observation of a real-time game is stale."""
        idle_action = get_idle_action(self._unwrapped_env)
        if (
            self.realtime
            and idle_action is not None
            and not self.end
            and self.loop.idle_s > _MAX_OBSERVATION_AGE_S
        ):
            self.loop.step(idle_action)
            self.chat.extend(get_chat(self.info))
            release_input(self)

    def get_image(self) -> Pixels | None:
        """Return the rendered frame if the env renders, else the observation's image, if any."""
        can_render = self.render_mode == "rgb_array" and self.loop.observation is not None
        rendered = self.env.render() if can_render else None
        return find_image(self.loop.observation if rendered is None else rendered)

    def start_goal(self, goal: GoalLike) -> GoalExecution:
        """Start `goal`. `step` is this method, repeated `step_goal`, and then `finish_goal`."""
        policy = self.goals.parse_goal(goal).start(self.env)
        if self.end:
            raise UsageError(f"No episode is running ({self.end})", hint="Call reset().")
        self.refresh_observation()
        self.loop.start_policy(policy, int(self.np_random.integers(2**31)))
        execution = GoalExecution(policy, self.info)
        self._store_key_frame(execution, self._max_key_frames - 1)
        return execution

    def update_goal(self, execution: GoalExecution, goal: GoalLike) -> bool:
        """Steer `execution` to `goal` from its next step. Return whether its policy accepts it."""
        goal = self.goals.parse_goal(goal)
        if (steered := goal.steer(execution.policy)) and not goal.is_concurrent:
            execution.policy.goal = str(goal)
            self.loop.record_event("goal", goal=str(goal))
        return steered

    def step_goal(self, execution: GoalExecution) -> bool:
        """Take one env step unless the goal has an outcome. Return whether a step was taken."""
        if self._get_outcome(execution):
            return False
        loop = self.loop
        loop.step_policy(execution.policy)
        self.chat.extend(get_chat(loop.info))
        if execution.record_step(loop.reward, loop.info):
            self._store_key_frame(execution, self._max_key_frames - 1)
        return True

    @property
    def ending_outcome(self) -> Outcome:
        """The outcome of the episode's end: completed if it terminated with a positive reward."""
        if self.loop.terminated:
            return Outcome.COMPLETED if self.loop.reward > 0 else Outcome.FAILED
        return Outcome.FAILED if get_error(self.info) else Outcome.TIMEOUT

    def _get_outcome(self, execution: GoalExecution) -> tuple[Outcome, str] | None:
        info, end = self.loop.info, self.loop.result.end
        if get_refusal(info) == "takeover" or end == Outcome.ABORTED:
            return Outcome.ABORTED, "a person stopped it"
        if end and (error := get_error(info)):
            return Outcome.FAILED, error
        if execution.policy.outcome:
            return execution.policy.outcome, ""
        if end:
            return self.ending_outcome, ""
        if execution.elapsed_s >= self._time_limit_s:
            return Outcome.TIMEOUT, f"a goal has at most {self._time_limit_s:g} s"
        return None

    def _store_key_frame(self, execution: GoalExecution, max_frames: int) -> None:
        if max_frames > 0 and (rgb := self.get_image()) is not None:
            execution.key_frames.append(downscale_to_fit(rgb, _KEY_FRAME_WIDTH_PX))
            del execution.key_frames[
                min(max_frames - 1, 1) : len(execution.key_frames) - max(max_frames - 1, 1)
            ]

    def finish_goal(
        self,
        execution: GoalExecution,
        default_outcome: tuple[Outcome, str] | None = None,
        *,
        release_and_pause: bool = True,
    ) -> GoalResult:
        """Finish `execution` with its own outcome, else `default_outcome`, and release input."""
        if release_and_pause:
            release_input(self)
        outcome, reason = self._get_outcome(execution) or default_outcome or (Outcome.ABORTED, "")
        account = "; ".join(
            filter(None, [reason, execution.policy.account(), *execution.notable_events])
        )
        self._store_key_frame(execution, self._max_key_frames)  # before a pause menu covers it
        self.loop.record_event("outcome", outcome=outcome.value, account=account)
        if release_and_pause:
            self._pause_between_goals()
        return execution.build_result(outcome, account, self.info, self.end)

    def _pause_between_goals(self) -> None:
        if self.segments and self.realtime and not self.end and supports_pause(self._unwrapped_env):
            self._unwrapped_env.pause()
