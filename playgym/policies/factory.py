"""Create policies by name."""

import os
from pathlib import Path
from typing import Any, cast

import gymnasium as gym

from playgym.envs.profile import Profile
from playgym.envs.profile.actions import encode_action
from playgym.envs.profile.fields import import_callable
from playgym.envs.protocols import get_action_names, get_profile
from playgym.envs.registry import load_reference, load_targets
from playgym.envs.target_lookup import find_env_target
from playgym.errors import ProfileError, UsageError, format_unknown_name
from playgym.policies.base import FunctionPolicy, Policy, RandomPolicy, Reflex
from playgym.policies.generic_reflex import GenericReflex
from playgym.policies.goals import Goal, parse_goal
from playgym.policies.trained import is_trained_policy, load_trained_policy


def get_goal_types(env: gym.Env[Any, Any]) -> tuple[type[Goal], ...]:
    """Return the goal classes of the environment's target."""
    target = find_env_target(env)
    return tuple(load_reference(target.goals)) if target and target.goals else ()


def get_default_policy_name(env: gym.Env[Any, Any]) -> str:
    """Return "reflex" if the environment has one, else "random"."""
    profile, target = get_profile(env.unwrapped), find_env_target(env)
    has_reflex = (
        (target and target.reflex)
        or (profile and profile.reflex)
        or (isinstance(profile, Profile) and profile.reflexes)
    )
    return "reflex" if has_reflex else "random"


def _create_target_reflex(reference: str, env: gym.Env[Any, Any]) -> Policy:
    factory = load_reference(reference)
    if not (isinstance(factory, type) and issubclass(factory, Reflex)):
        return cast(Policy, factory(env))
    if not isinstance(profile := get_profile(env.unwrapped), Profile):
        raise UsageError(f"{reference} is a Reflex class, but {env.unwrapped} has no profile")
    return factory(profile)


def _get_named_actions(env: gym.Env[Any, Any], profile: Profile | None) -> dict[str, Any]:
    current_env = env
    while not (names := get_action_names(current_env)) and isinstance(current_env, gym.Wrapper):
        current_env = current_env.env
    if isinstance(env.action_space, gym.spaces.Discrete) and names:
        return {name: index for index, name in enumerate(names)}
    return {name: encode_action(profile, name) for name in profile.actions} if profile else {}


def make_policy(name: str | os.PathLike[str], env: gym.Env[Any, Any]) -> Policy:
    """Create the policy `name` for `env`.

    Args:
        name: "random"; "reflex", the profile's or target's reflex; "reflexes", the profile's
            `[reflexes]` table; a goal; an action name, to repeat it; a trained model's path; or
            "file.py:name" or "module:name", a function of the observation or a `Reflex` class.
        env: The environment in which the policy acts.
    """
    name, task = os.fspath(name), get_profile(env.unwrapped)
    profile = task if isinstance(task, Profile) else None
    goals = [goal.get_name() for goal in get_goal_types(env)]
    actions = _get_named_actions(env, profile)
    if name == "random":
        return RandomPolicy(env.action_space)
    if name == "reflex" and (target := find_env_target(env)) and target.reflex:
        return _create_target_reflex(target.reflex, env)
    if name.partition(" ")[0].lower() in goals:
        return parse_goal(name, get_goal_types(env)).start(env)
    if name == "reflex" and profile and profile.reflex:
        if ":" not in profile.reflex:
            names = sorted(spec.name for spec in load_targets() if spec.supports_profiles)
            message = format_unknown_name("reflex", profile.reflex, names)
            raise ProfileError(f"{profile.path}: reflex: {message}")
        return _import_policy(profile.reflex, profile.path.parent, profile)
    if name in ("reflex", "reflexes") and profile and profile.reflexes:
        return GenericReflex(profile)
    if name in actions:
        return FunctionPolicy(lambda _: actions[name])
    if is_trained_policy(name):
        return load_trained_policy(name, env)
    if ":" in name:
        return _import_policy(name, Path(), profile)
    valid_names = {"random", get_default_policy_name(env), *actions, *goals}
    raise UsageError(format_unknown_name("policy", name, sorted(valid_names)))


def _import_policy(reference: str, directory: Path, profile: Profile | None) -> Policy:
    factory = import_callable(reference, directory)
    if profile and isinstance(factory, type) and issubclass(factory, Reflex):
        return factory(profile)
    return FunctionPolicy(factory)
