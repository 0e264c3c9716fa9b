"""Extract the env metadata that a recording stores."""

from collections.abc import Collection
from dataclasses import fields
from typing import Any

import gymnasium as gym
from pydantic import BaseModel

from playgym.envs.protocols import get_names, get_profile
from playgym.redaction import find_secrets, redact_arguments, redact_profile
from playgym.replays.spaces import describe_space
from playgym.version import VERSION

STEP_RATE_RANGE = (0.001, 10_000.0)


def _describe_spec(spec: Any, secret_names: Collection[str]) -> dict[str, Any]:
    values = {field.name: getattr(spec, field.name) for field in fields(spec) if field.init}
    values["kwargs"] = values["kwargs"] and redact_arguments(values["kwargs"], secret_names)
    if "additional_wrappers" in values:
        values["additional_wrappers"] = [_describe_spec(w, ()) for w in spec.additional_wrappers]
    return values


def describe_env(env: gym.Env[Any, Any]) -> dict[str, Any]:
    """Return the fields of `About` that come from the env."""
    unwrapped, spec = env.unwrapped, env.spec
    secret_names = unwrapped.metadata.get("playgym_secret_arguments", ())
    has_same_action_space = env.action_space == unwrapped.action_space
    metadata = {
        "env": spec.id if spec else type(unwrapped).__name__,
        "playgym_version": VERSION,
        "spec": spec and _describe_spec(spec, secret_names),
        "observation_space": describe_space(env.observation_space),
        "action_space": describe_space(env.action_space),
        "steps_per_s": float(
            min(max(env.metadata.get("render_fps") or 30, STEP_RATE_RANGE[0]), STEP_RATE_RANGE[1])
        ),
        "action_names": [*get_names(unwrapped if has_same_action_space else env, "action_names")],
    }
    if (profile := get_profile(unwrapped)) is not None:
        from playgym.envs.profile import Profile  # a slow import, which third-party envs avoid

        metadata["ranges"] = {n: r.range for n, r in profile.readings.items() if not r.is_text}
        metadata["profile"] = {
            "name": profile.path.name,
            # An Android task redacts its own text, which need not be TOML.
            "text": redact_profile(profile.text) if isinstance(profile, Profile) else profile.text,
            "size": profile.size,
            "image_box": profile.observation.box,
        }
    return metadata


def find_env_secrets(env: gym.Env[Any, Any]) -> set[str]:
    """Return the secret values in the env's arguments and in its profile's commands."""
    unwrapped = env.unwrapped
    secrets = find_secrets(unwrapped.spec.kwargs) if unwrapped.spec else set()
    for name, table in get_profile(unwrapped) or ():
        if name in ("launch", "attach") and isinstance(table, BaseModel):
            secrets |= find_secrets(dict(table))
    return secrets
