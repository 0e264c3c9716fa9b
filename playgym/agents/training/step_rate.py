"""Create an env at the step rate of the trained policies that will play it."""

import os
from collections.abc import Iterable

from playgym.agents.env_config import EnvConfig
from playgym.envs.protocols import get_profile
from playgym.envs.registry import find_target_by_env_id
from playgym.policies.trained.network import TrainedPolicy
from playgym.policies.trained.serialization import is_trained_policy, read_policy


def get_trained_step_hz(policy: object) -> float | None:
    """Return the training rate of a run, a checkpoint or a `TrainedPolicy`, else None."""
    if isinstance(policy, TrainedPolicy):
        return policy.config.step_hz
    if isinstance(policy, str | os.PathLike) and is_trained_policy(
        name := os.fspath(policy).strip()
    ):
        return read_policy(name)[0].step_hz
    return None


def match_step_rate(config: EnvConfig, policies: Iterable[object]) -> EnvConfig:
    """Return `config` with `step_hz` set to the highest training rate among `policies`.

    It is unchanged if it has a `step_hz`, or if its env takes no such argument.
    """
    step_hz = max(filter(None, map(get_trained_step_hz, policies)), default=None)
    if step_hz is None or "step_hz" in config.arguments:
        return config
    with config.make_base_env() as env:
        spec, profile = env.unwrapped.spec, get_profile(env.unwrapped)
    target = find_target_by_env_id(spec.id) if spec else None
    is_supported = (
        target and target.accepts_step_hz and profile and 1 <= step_hz <= profile.step.fps
    )
    return config.with_arguments(step_hz=step_hz) if is_supported else config
