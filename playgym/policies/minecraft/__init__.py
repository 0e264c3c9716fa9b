"""Minecraft's goals, and the reflex that performs the env's task."""

from typing import Any

import gymnasium as gym

from playgym.policies.minecraft import goals
from playgym.policies.minecraft.skill_policy import SkillPolicy

__all__ = ["GOALS", "reflex"]

GOALS = (
    *(goals.Goto, goals.Follow, goals.Collect, goals.Dig, goals.Place, goals.Build, goals.Craft),
    *(goals.Eat, goals.Drop, goals.Deposit, goals.Withdraw, goals.Fight, goals.Survive, goals.Chat),
)


def reflex(env: gym.Env[Any, Any]) -> SkillPolicy:
    """Return the skill policy that performs the env's task."""
    return SkillPolicy(env, None)
