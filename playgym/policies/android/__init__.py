"""Goals and policies for `playgym/Android-v0`."""

from typing import Any

import gymnasium as gym

from playgym.policies.android.goals import GOALS, unwrap_android_env
from playgym.policies.base import FunctionPolicy, Policy
from playgym.policies.goals import parse_goal

__all__ = ["GOALS", "reflex"]


def reflex(env: gym.Env[Any, Any]) -> Policy:
    """Return the policy of the task's goal, or else idle: the device may be a person's."""
    android_env = unwrap_android_env(env)
    if android_env.profile.reflex:
        return parse_goal(android_env.profile.reflex, GOALS).start(env)
    return FunctionPolicy(lambda _: android_env.idle_action)
