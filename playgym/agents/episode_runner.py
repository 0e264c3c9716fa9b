"""Create an environment by name, and run one episode."""

import os
import re
from collections.abc import Callable
from pathlib import Path
from typing import Any

import gymnasium as gym

from playgym.envs.desktop_target import DesktopTarget
from playgym.envs.profile import list_builtin_profiles
from playgym.envs.profile.env import ProfileEnv
from playgym.envs.profile.fields import normalize_keyword
from playgym.envs.registry import BUILTIN_TARGETS, WINDOW_ENV_ID, find_target, load_targets
from playgym.errors import MissingDependencyError, PlaygymError, UsageError
from playgym.policies import Policy
from playgym.wrappers.episode_loop import EpisodeLoop
from playgym.wrappers.episode_loop import EpisodeResult as EpisodeResult
from playgym.wrappers.wrapper_chain import Env as Env
from playgym.wrappers.wrapper_chain import release_input

_BUILTIN_NAMES = frozenset(target.name for target in BUILTIN_TARGETS)


def _resolve_env_name(name: str, clock: str | None) -> tuple[str, str | None]:
    """Return the Gymnasium id that `name` selects, and the profile if it selects one."""
    if re.search(r"-v\d+$", name):
        if name not in gym.registry and ":" not in name:  # Gymnasium imports "module:id" itself
            load_targets()
        return name, None
    keyword = normalize_keyword(name)
    is_profile = keyword in list_builtin_profiles() or os.path.isfile(name)  # noqa: PTH113
    if is_profile and keyword not in _BUILTIN_NAMES:
        return WINDOW_ENV_ID, name
    target = find_target(keyword)
    if target is None or target.env_id is None or target.env_id == WINDOW_ENV_ID:
        return WINDOW_ENV_ID, name
    if clock is not None and target.clock_profile:
        return WINDOW_ENV_ID, target.clock_profile
    return target.env_id, None


def make_env(
    name: str | os.PathLike[str],
    /,
    *,
    clock: str | None = None,
    render_mode: str | None = None,
    **arguments: Any,
) -> Env:
    """Create an environment from a target name, a profile's name or path, or a Gymnasium id.

    "arena" runs in process, or as a real window if `clock` is set. `arguments` are passed to the
    environment's constructor.
    """
    if not isinstance(name, str | os.PathLike):
        raise UsageError(f"name must be a str or os.PathLike, got {name!r}.")
    if not isinstance(name, str) and os.path.isfile(name):  # noqa: PTH113 never raises
        name, arguments["profile"] = WINDOW_ENV_ID, str(Path(name).absolute())
    name, profile = _resolve_env_name(os.fspath(name), clock)
    if profile is not None:
        arguments["profile"] = profile
    if clock is not None:
        if not name.endswith(WINDOW_ENV_ID):
            raise UsageError(f"clock={clock!r} requires a profile, got {name}", hint="Omit clock.")
        arguments["clock"] = clock
    try:
        return gym.make(name, render_mode=render_mode, **arguments)
    except PlaygymError:
        raise
    except (TypeError, ValueError, LookupError, AttributeError, AssertionError) as error:
        if unexpected := re.search(r"unexpected keyword argument ('\w+')", str(error)):
            raise UsageError(
                f"{name} takes no argument {unexpected[1]}.", hint="Omit it."
            ) from None
        cause = str(error).partition(" was raised from")[0]  # Gymnasium adds every argument's value
        raise UsageError(f"Invalid arguments for {name}: {cause}") from error
    except gym.error.DependencyNotInstalled as error:
        raise MissingDependencyError(str(error)) from None
    except (gym.error.Error, ModuleNotFoundError) as error:
        raise UsageError(str(error)) from None


def find_desktop_target(env: Env) -> DesktopTarget | None:
    """Return the environment's target if it is a window on the user's desktop, else None."""
    target = env.unwrapped.target if isinstance(env.unwrapped, ProfileEnv) else None
    return target if isinstance(target, DesktopTarget) else None


def is_attached(env: Env) -> bool:
    """Return whether the environment's game is a window on the user's desktop."""
    return find_desktop_target(env) is not None


def play(
    env: Env,
    policy: Policy,
    *,
    seed: int | None = None,
    max_steps: int | None = None,
    watch: Callable[[EpisodeResult], None] = lambda _: None,
) -> EpisodeResult:
    """Run `policy` for one episode of at most `max_steps` steps, then release all input.

    `watch` is called with the result so far after the reset and after each step.
    """
    loop = EpisodeLoop(env)
    loop.reset(seed)
    result = loop.result
    try:
        loop.start_policy(policy, seed)
        while True:
            truncation = "max_steps" if max_steps is not None and result.steps >= max_steps else ""
            result.end = result.end or policy.outcome or truncation
            watch(result)
            if result.end:
                break
            loop.step_policy(policy)
    finally:
        release_input(env)
    if policy.goal:
        loop.record_event("outcome", outcome=policy.outcome or result.end, account=policy.account())
    return loop.finish_episode(result.end)
