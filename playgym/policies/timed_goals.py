"""Goals for any env: run a policy or repeat one action for a fixed duration."""

import os
import re
from collections.abc import Callable, Mapping
from typing import Any, Literal

import gymnasium as gym
from pydantic import Field, create_model

from playgym.envs.profile.actions import create_mouse_action
from playgym.envs.protocols import get_action_names, get_refusal
from playgym.envs.registry import METADATA_KEY
from playgym.errors import UsageError
from playgym.policies.base import FunctionPolicy, Outcome, Policy
from playgym.policies.factory import get_default_policy_name, get_goal_types, make_policy
from playgym.policies.goals import Goal

Env = gym.Env[Any, Any]

_SECONDS_DESCRIPTION = "For how long, in seconds of game time."


class _TimeLimitedPolicy(Policy):
    def __init__(self, inner: Policy, seconds: float, env: Env) -> None:
        self._inner = inner
        self._max_steps = max(round(seconds * (env.metadata.get("render_fps") or 30)), 1)

    def reset(self, seed: int | None = None) -> None:
        self._inner.outcome = None
        self._inner.reset(seed)
        self._step_count = self._refused_count = 0
        self._refusal_code = ""

    def inform(self, observation: Any, info: Mapping[str, Any]) -> None:
        self._inner.inform(observation, info)
        if self._step_count and (refusal := get_refusal(info)):
            self._refused_count, self._refusal_code = self._refused_count + 1, refusal
        if self._step_count >= self._max_steps:
            undelivered = (
                Outcome.FAILED if self._refused_count == self._step_count else Outcome.PARTIAL
            )
            self.outcome = undelivered if self._refused_count else Outcome.COMPLETED
        self.outcome = self._inner.outcome or self.outcome

    def __call__(self, observation: Any) -> Any:
        action = self._inner(observation)
        self._step_count, self.reason = self._step_count + 1, self._inner.reason
        return action

    def account(self) -> str:
        parts = [self._inner.account()]
        if self._refused_count:
            parts.append(
                f"{self._refused_count} of {self._step_count} steps were refused: "
                f"{self._refusal_code}"
            )
        return "; ".join(filter(None, parts))


def _create_timed_goal(
    name: str,
    description: str,
    create_inner: Callable[[Any, Env], Policy],
    *,
    default_s: float = 20,
    is_standby: bool = False,
    **fields: Any,
) -> type[Goal]:
    class TimedGoal(Goal):
        seconds: float = Field(default_s, gt=0, le=600, description=_SECONDS_DESCRIPTION)

        def create_policy(self, env: Env) -> Policy:
            return _TimeLimitedPolicy(create_inner(self, env), self.seconds, env)

    TimedGoal.is_standby = is_standby
    return create_model(name, __base__=TimedGoal, __doc__=description, **fields)


def _to_policy(policy_like: Any, env: Env) -> Policy:
    if isinstance(policy_like, Policy):
        return policy_like
    if isinstance(policy_like, str | os.PathLike):
        return make_policy(os.fspath(policy_like), env)
    if hasattr(policy_like, "predict"):  # a Stable-Baselines3 model
        return FunctionPolicy(
            lambda observation: policy_like.predict(observation, deterministic=True)[0]
        )
    if callable(policy_like):
        return FunctionPolicy(policy_like)
    raise UsageError(
        f"Expected a policy, a policy name, a model or a function, got {policy_like!r}."
    )


def _create_basic_goals(env: Env) -> list[type[Goal]]:
    goal_types = []
    if get_default_policy_name(env) == "reflex":
        description = "Let the game's own reflex play."
        goal_types.append(
            _create_timed_goal(
                "play", description, lambda _, e: make_policy("reflex", e), is_standby=True
            )
        )
    if names := get_action_names(env.unwrapped):
        fields: dict[str, Any] = {"action": (Literal[names], Field(description="Which one."))}
        space = env.action_space
        grid = space.nvec[1:].tolist() if isinstance(space, gym.spaces.MultiDiscrete) else []
        for name, count in zip(("column", "row"), grid, strict=False):
            description = (
                f"The mouse's {name}, of {count}. If omitted, the pointer keeps its {name}."
            )
            fields[name] = int | None, Field(None, ge=0, lt=count, description=description)

        def create_press_policy(goal: Any, _: Env) -> Policy:
            index = names.index(goal.action)
            action = create_mouse_action(index, (goal.column, goal.row), grid) if grid else index
            return FunctionPolicy(lambda _: action)

        goal_types.append(
            _create_timed_goal(
                "press", "Repeat one action.", create_press_policy, default_s=0.2, **fields
            )
        )
    return goal_types


def build_goal_types(env: Env, policies: Mapping[str, Any]) -> dict[str, type[Goal]]:
    """Return the env's goal classes by name, extended or overridden by `policies`."""
    basic = [] if METADATA_KEY in env.unwrapped.metadata else _create_basic_goals(env)
    goal_types = {goal_type.get_name(): goal_type for goal_type in (*get_goal_types(env), *basic)}
    for name, policy_like in policies.items():
        if not re.fullmatch(r"[a-z][a-z0-9_]{0,40}", name):
            raise UsageError(f"A goal name must be lowercase letters, digits and _, got {name!r}.")
        overridden, policy = goal_types.get(name), _to_policy(policy_like, env)
        description = overridden.get_description() if overridden else f"Let the {name} policy play."
        goal_types[name] = _create_timed_goal(name, description, lambda *_, policy=policy: policy)
    if not goal_types:
        raise UsageError(f"{env.unwrapped} has no goals.", hint="Pass policies={name: policy}.")
    return goal_types
