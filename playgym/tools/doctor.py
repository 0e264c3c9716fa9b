"""The diagnostics that `playgym doctor` reports."""

import os
import sys
from collections.abc import Callable
from contextlib import closing
from importlib.util import find_spec
from typing import TYPE_CHECKING, Any

from playgym.agents.episode_runner import Env, make_env
from playgym.devices.desktop.window_matching import describe_window
from playgym.devices.desktop_factory import open_desktop
from playgym.devices.launch_config import LaunchConfig
from playgym.diagnosis import Check
from playgym.envs.profile.env import ProfileEnv
from playgym.envs.registry import load_targets
from playgym.envs.target_lookup import diagnose_env, sort_by_severity
from playgym.envs.window.diagnostics import check_anticheat
from playgym.errors import PlaygymError, ProfileError, TargetLostError, UsageError

if TYPE_CHECKING:
    from playgym.devices.private_game import PrivateGame

_MODULE_BY_EXTRA = {
    "gamepad": "vgamepad",
    "llm": "openai",
    "mcp": "mcp",
    "minari": "minari",
    "ocr": "rapidocr",
    "ray": "ray",
    "train": "stable_baselines3",
}


def run_diagnostics(env_name: str | os.PathLike[str] | None, **arguments: Any) -> list[Check]:
    """Check an env's target, or this machine if `env_name` is None. Sorted by severity.

    A game for a private display is launched, played briefly and closed. No other target is started.
    """
    if not env_name:
        return sort_by_severity(_run_machine_checks())
    try:
        with closing(make_env(env_name, **arguments)) as env:
            checks = diagnose_env(env)
            if find_private_game(env):
                checks += _check_launch(checks, lambda: _step_env(env))
                if (checks[-1].name, checks[-1].level) == ("launch", "ready"):
                    checks += _check_lockstep(env)
            return sort_by_severity(checks)
    except (UsageError, ProfileError):
        raise
    except PlaygymError as error:
        return [Check.from_error("environment", error)]


def _check_lockstep(env: Env) -> list[Check]:
    from playgym.tools.repeatability import check_repeatability  # imports on Linux only

    game = env.unwrapped
    return check_repeatability(game) if isinstance(game, ProfileEnv) and not game.realtime else []


def find_private_game(env: Env) -> "PrivateGame | None":
    """Return the environment's target if it runs on a private display, else None."""
    if sys.platform != "linux" or not isinstance(env.unwrapped, ProfileEnv):
        return None
    from playgym.devices.private_game import PrivateGame

    return target if isinstance(target := env.unwrapped.target, PrivateGame) else None


def _check_launch(prerequisites: list[Check], launch: Callable[[], str]) -> list[Check]:
    """Report the result of `launch`, which is skipped if a prerequisite has failed."""
    if any(check.level in ("missing", "blocked") for check in prerequisites):
        return []
    try:
        return [Check("launch", "ready", launch())]
    except TargetLostError as error:
        return [Check("launch", "blocked", str(error), "Fix that error and run doctor again.")]
    except PlaygymError as error:
        return [Check.from_error("launch", error)]
    except Exception as error:  # a diagnostic reports any failure, including an unexpected one
        detail = f"{type(error).__name__}: {error}"
        return [Check("launch", "blocked", detail, "Run playgym play for the traceback.")]


def _step_env(env: Env) -> str:
    env.reset(seed=0)
    env.action_space.seed(0)
    idle_action = env.unwrapped.idle_action if isinstance(env.unwrapped, ProfileEnv) else None
    info = env.step(env.action_space.sample() if idle_action is None else idle_action)[-1]
    if info["error"]:
        raise TargetLostError(info["error"])
    return "the game started, completed reset() and ran one step"


def _step_probe_game() -> str:
    from playgym.devices.private_game import PrivateGame
    from playgym.devices.x11 import probe_game

    launch_config = LaunchConfig(
        ["{python}", "-P", probe_game.__file__], (64, 64), fps=50, timeout_s=20
    )
    with closing(PrivateGame(launch_config, lockstep=True)) as game:
        game.launch(seed=0)
        game.prepare_episode()
        game.advance_frames(4)
    return "a test game ran in lockstep on a private display"


def _run_machine_checks() -> list[Check]:
    modules = dict(_MODULE_BY_EXTRA)
    for target in load_targets():
        modules |= target.extras
    installed = [extra for extra in sorted(modules) if find_spec(modules[extra])]
    not_installed = ", ".join(extra for extra in sorted(modules) if extra not in installed)
    detail = (
        f"installed: {', '.join(installed) or 'none'}; not installed: {not_installed or 'none'}"
    )
    checks = [check_anticheat(), Check("extras", "ready", detail)]
    try:
        with closing(open_desktop()) as desktop:
            windows = "\n".join(map(describe_window, desktop.list_windows())) or "none is open"
            checks += [*desktop.run_diagnostics(), Check("windows", "ready", windows)]
    except PlaygymError as error:  # only attaching needs a desktop
        checks.append(Check.from_error("desktop", error, "risk"))
    if sys.platform == "linux":
        from playgym.devices.private_game import check_host_requirements

        prerequisites = check_host_requirements(lockstep=True)
        checks += [*prerequisites, *_check_launch(prerequisites, _step_probe_game)]
    return checks
