"""The `TargetSpec` of an existing environment, and the diagnostics that it contributes."""

from collections.abc import Iterable
from typing import Any

import gymnasium as gym

from playgym.diagnosis import LEVELS, Check
from playgym.envs.protocols import get_profile, run_env_diagnostics
from playgym.envs.registry import (
    METADATA_KEY,
    TargetSpec,
    find_target,
    get_policy_references,
    load_reference,
)


def find_env_target(env: gym.Env[Any, Any]) -> TargetSpec | None:
    """Return the target that `env.metadata` or else its profile's `reflex` key names, or None.

    A name in `metadata` that is not registered refers to a package in `playgym.policies`.
    """
    if name := env.unwrapped.metadata.get(METADATA_KEY):
        return find_target(name) or TargetSpec(name="unregistered", **get_policy_references(name))
    profile = get_profile(env.unwrapped)
    target = find_target(profile.reflex) if profile and profile.reflex else None
    return target if target and target.supports_profiles else None


def sort_by_severity(checks: Iterable[Check]) -> list[Check]:
    """Return `checks` with the most severe first."""
    return sorted(checks, key=lambda check: -LEVELS.index(check.level))


def diagnose_env(env: gym.Env[Any, Any]) -> list[Check]:
    """Return the checks of `env.diagnose()` and of its target, with the most severe first."""
    checks = run_env_diagnostics(env.unwrapped)
    if (target := find_env_target(env)) and target.checks:
        checks += load_reference(target.checks)(env.unwrapped)
    return sort_by_severity(
        checks or [Check("environment", "ready", "it needs nothing outside Python")]
    )
