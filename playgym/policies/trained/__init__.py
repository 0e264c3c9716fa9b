"""Policies produced by `playgym train`. Inference does not need PyTorch."""

import os
from typing import Any

import gymnasium as gym

from playgym.policies.base import Policy
from playgym.policies.trained.network import TrainedPolicy
from playgym.policies.trained.serialization import is_trained_policy, read_policy

__all__ = ["is_trained_policy", "load_trained_policy"]


def load_trained_policy(path: str | os.PathLike[str], env: gym.Env[Any, Any]) -> Policy:
    """Load the policy of a run directory or checkpoint. It takes `env`'s raw observations."""
    config, weights = read_policy(path)
    config.check_compatibility(env, f"{path} was trained")
    return TrainedPolicy(config, weights, env)
