"""The step rate of an env, and the rate at which a policy was trained."""

import json
import math
import tomllib
from collections.abc import Callable
from contextlib import suppress
from copy import copy
from functools import partial
from pathlib import Path
from typing import Any

import gymnasium as gym
import numpy as np

from playgym.envs.profile import Profile
from playgym.envs.profile.fields import normalize_keyword
from playgym.envs.profile.loading import list_builtin_profiles
from playgym.envs.profile.task import StepConfig
from playgym.envs.protocols import get_profile
from playgym.envs.registry import METADATA_KEY

_RATE_TOLERANCE = 0.01
# The defaults of release 0.3.0, whose policy files have no `step_hz`.
_DEFAULT_STEP_HZ = {"arena": 15, "icey": 30}


def get_step_hz(env: gym.Env[Any, Any]) -> float | None:
    """Return the env's steps per second of game time, or None for a third-party env."""
    unwrapped = env.unwrapped
    if (get_profile(unwrapped) or METADATA_KEY in unwrapped.metadata) and unwrapped.metadata.get(
        "render_fps"
    ):
        return float(unwrapped.metadata["render_fps"])
    return None


def is_same_rate(first_hz: float, second_hz: float) -> bool:
    """Return whether two rates are equal within 1%."""
    return math.isclose(first_hz, second_hz, rel_tol=_RATE_TOLERANCE)


def read_run_step_hz(run_file: Path) -> float | None:
    """Return the step rate of the env in a run.json, or None. No code of the run is executed."""
    with suppress(OSError, ValueError, LookupError, TypeError, AttributeError, ArithmeticError):
        env = json.loads(run_file.read_bytes())["env"]
        arguments = env["arguments"]
        name = normalize_keyword(env["name"]).rpartition("playgym/")[2].removesuffix("-v0")
        if name == "minecraft":
            by_keys = arguments.get("actions", "keys") == "keys"
            return 20 / float(arguments.get("ticks") or (1 if by_keys else 20))
        key = "task" if name == "android" else "profile"
        if key in env["files"]:
            path = run_file.parent / "files" / key / Path(env["files"][key]).name
        else:
            path = list_builtin_profiles()[
                normalize_keyword(arguments.get(key, name.replace("window", "freedoom")))
            ]
        tables = {
            normalize_keyword(k): v for k, v in tomllib.loads(path.read_text("utf-8-sig")).items()
        }
        step = StepConfig.model_validate(tables.get("step", {}))
        if name in _DEFAULT_STEP_HZ and not env["clock"]:
            return step.fps / round(
                step.fps / float(arguments.get("step_hz", _DEFAULT_STEP_HZ[name]))
            )
        return step.fps / step.frames
    return None


def create_action_holder(env: gym.Env[Any, Any]) -> Callable[[Any], Any]:
    """Return a function from an action to the one that continues it on the following steps.

    That is the profile's action with the same held keys but no tap and no relative move. Where
    there is none, the action is repeated.
    """
    profile = get_profile(env.unwrapped)
    if not isinstance(profile, Profile) or env.action_space != env.unwrapped.action_space:
        return copy
    actions, mouse = list(profile.actions.values()), profile.mouse
    held_actions = (action.model_copy(update={"tap": (), "move": None}) for action in actions)
    indices = [actions.index(held) if held in actions else i for i, held in enumerate(held_actions)]
    center = [count // 2 for count in mouse.grid] if mouse and mouse.mode == "relative" else []
    return partial(_get_held_action, indices, center)


def _get_held_action(indices: list[int], center: list[int], action: Any) -> Any:
    index, *cell = np.ravel(action).tolist()
    return np.array([indices[index], *(center or cell)]) if cell else indices[index]
