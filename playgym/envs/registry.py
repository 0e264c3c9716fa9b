"""The registry of targets: playgym's own, and those that installed packages declare.

A package declares a target with an entry point in the group `playgym.targets`, whose name is the
target's name and whose value is its `TargetSpec`. Entry points are scanned only for a name or an
environment id that is not registered yet.
"""

import logging
import re
from collections.abc import Mapping
from dataclasses import dataclass, field
from functools import cache
from importlib import import_module
from typing import TYPE_CHECKING, Any

import gymnasium as gym

from playgym.errors import MissingDependencyError, UsageError

if TYPE_CHECKING:
    from importlib.metadata import EntryPoint

ENTRY_POINT_GROUP = "playgym.targets"
METADATA_KEY = "playgym_policies"
WINDOW_ENV_ID = "playgym/Window-v0"

_NAME_PATTERN = "[a-z][a-z0-9-]*"
_log = logging.getLogger(__name__)


@dataclass(frozen=True, kw_only=True)
class TargetSpec:
    """Everything that playgym's commands need to know about a target.

    Code is given as a `"module:attribute"` reference, which is imported on first use. An
    environment selects its target with `metadata["playgym_policies"] = name`.

    Attributes:
        name: The short name on the command line: lowercase letters, digits and hyphens.
        env_id: The Gymnasium id to register.
        env: Reference to the environment class.
        registration: Further keyword arguments of `gymnasium.register`.
        goals: Reference to a sequence of `Goal` classes.
        reflex: Reference to a function `(env) -> Policy`, or to a `Reflex` class.
        playbook: `"package:file.md"`, the game's rules for a language model.
        tools: Reference to a sequence of `Tool` classes.
        checks: Reference to a function `(env) -> list[Check]` that `playgym doctor` calls in
            addition to `env.diagnose()`.
        reading_kinds: Reference to a mapping from a profile's `kind` to a `Reading` class. Each
            key starts with `name` and an underscore.
        training_defaults: Default values of the training `Settings`.
        supports_profiles: Whether `reflex = "<name>"` in a profile selects this target.
        clock_profile: The built-in profile that `name` selects instead when a clock is given.
        accepts_step_hz: Whether the environment takes `step_hz`, up to its profile's frame rate.
        device_argument: The environment's argument that selects one of several devices.
        task_argument: The environment's argument that selects a task file.
        practice_arguments: The environment's arguments that select its practice target.
        screenshot: Reference to a function `(env) -> RGB array`, if `render()` is downscaled.
        success_end: Reference to a function `(env) -> str`, the `info["end"]` of a solved task.
        extras: For each optional extra of the package, a module that it installs.
    """

    name: str
    env_id: str | None = None
    env: str | None = None
    registration: Mapping[str, Any] = field(default_factory=dict)
    goals: str | None = None
    reflex: str | None = None
    playbook: str | None = None
    tools: str | None = None
    checks: str | None = None
    reading_kinds: str | None = None
    training_defaults: Mapping[str, Any] = field(default_factory=dict)
    supports_profiles: bool = False
    clock_profile: str | None = None
    accepts_step_hz: bool = False
    device_argument: str | None = None
    task_argument: str | None = None
    practice_arguments: Mapping[str, Any] = field(default_factory=dict)
    screenshot: str | None = None
    success_end: str | None = None
    extras: Mapping[str, str] = field(default_factory=dict)

    def __post_init__(self) -> None:
        if not re.fullmatch(_NAME_PATTERN, self.name):
            raise UsageError(f"TargetSpec.name must match {_NAME_PATTERN}, got {self.name!r}")
        if (self.env_id is None) != (self.env is None):
            raise UsageError(
                f"TargetSpec needs both env_id and env or neither, got env_id={self.env_id!r} "
                f"and env={self.env!r}"
            )


_targets: dict[str, TargetSpec] = {}


def register_target(target: TargetSpec) -> None:
    """Register `target` with playgym and its `env_id` with Gymnasium. Idempotent."""
    if _targets.setdefault(target.name, target) != target:
        raise UsageError(f"Another target is already registered as {target.name!r}")
    if target.env_id and target.env_id not in gym.registry:
        gym.register(target.env_id, target.env, **target.registration)


def load_reference(reference: str) -> Any:
    """Import and return the object that `"module:attribute"` refers to."""
    module, _, attribute = reference.partition(":")
    try:
        return getattr(import_module(module), attribute)
    except (ImportError, AttributeError) as error:
        raise MissingDependencyError(f"Cannot import {reference!r}: {error}") from error


@cache
def _scan_entry_points() -> dict[str, "EntryPoint"]:
    from importlib.metadata import entry_points

    return {entry.name: entry for entry in entry_points(group=ENTRY_POINT_GROUP)}


def _load_entry_point(entry: "EntryPoint") -> None:
    description = f"The {ENTRY_POINT_GROUP} entry point {entry.name} = {entry.value!r}"
    try:
        target = entry.load()
    except Exception as error:  # third-party code can raise anything
        raise MissingDependencyError(
            f"{description} failed to load: {error!r}", hint="Reinstall or uninstall its package."
        ) from error
    if not (isinstance(target, TargetSpec) and target.name == entry.name):
        raise UsageError(
            f"{description} must be a TargetSpec with name={entry.name!r}, got {target!r:.80}"
        )
    register_target(target)


def find_target(name: str) -> TargetSpec | None:
    """Return the target called `name`, loading its entry point if needed, or None."""
    is_unloaded = name not in _targets and re.fullmatch(_NAME_PATTERN, name)
    if is_unloaded and (entry := _scan_entry_points().get(name)):
        _load_entry_point(entry)
    return _targets.get(name)


def find_target_by_env_id(env_id: str | None) -> TargetSpec | None:
    """Return the registered target with this Gymnasium id, or None. Loads no entry point."""
    return next((spec for spec in _targets.values() if env_id and spec.env_id == env_id), None)


def load_targets() -> list[TargetSpec]:
    """Load every entry point and return all targets. One that fails is logged and skipped."""
    for name in _scan_entry_points():
        try:
            find_target(name)
        except (MissingDependencyError, UsageError) as error:
            _log.warning("%s", error)
    return list(_targets.values())


def get_policy_references(name: str) -> dict[str, Any]:
    """Return `goals`, `reflex` and `playbook` for the package `playgym.policies.<name>`."""
    package = f"playgym.policies.{name}"
    return {
        "goals": f"{package}:GOALS",
        "reflex": f"{package}:reflex",
        "playbook": f"{package}:playbook.md",
    }


# Gymnasium's passive checker fails permanently once the first `reset` has raised.
_REAL_GAME = {"nondeterministic": True, "disable_env_checker": True}

BUILTIN_TARGETS = (
    TargetSpec(
        name="window",
        env_id=WINDOW_ENV_ID,
        env="playgym.envs.window.env:WindowEnv",
        registration=_REAL_GAME,
    ),
    TargetSpec(
        name="icey",
        env_id="playgym/Icey-v0",
        env="playgym.envs.icey.env:IceyEnv",
        registration=_REAL_GAME,
        **get_policy_references("icey"),
        reading_kinds="playgym.envs.icey.readings:ICEY_KINDS",
        training_defaults={"width": 40, "last_action": True},
        supports_profiles=True,
        accepts_step_hz=True,
    ),
    TargetSpec(
        name="minecraft",
        env_id="playgym/Minecraft-v0",
        env="playgym.envs.minecraft.env:MinecraftEnv",
        registration=_REAL_GAME,
        **get_policy_references("minecraft"),
        tools="playgym.policies.minecraft.tools:TOOLS",
        training_defaults={"steps": 100_000, "stack": 1},
        device_argument="address",
        success_end="playgym.policies.minecraft.skill_policy:get_success_end",
        extras={"minecraft": "minecraft_launcher_lib"},
    ),
    TargetSpec(
        name="android",
        env_id="playgym/Android-v0",
        env="playgym.envs.android.env:AndroidEnv",
        registration=_REAL_GAME,
        **get_policy_references("android"),
        tools="playgym.policies.android.tools:TOOLS",
        training_defaults={"steps": 50_000, "colour": True, "stack": 1},
        device_argument="device",
        task_argument="task",
        practice_arguments={"device": "practice"},
        screenshot="playgym.policies.android.tools:capture_screenshot",
        extras={"android": "adbutils"},
    ),
    TargetSpec(  # `ArenaEnv` selects "icey"; this reflex is for a profile that names it
        name="arena",
        env_id="playgym/Arena-v0",
        env="playgym.envs.arena.env:ArenaEnv",
        reflex="playgym.policies.arena:ArenaReflex",
        training_defaults={"steps": 100_000, "width": 40, "last_action": True},
        supports_profiles=True,
        clock_profile="arena",
        accepts_step_hz=True,
        extras={"arena-window": "pygame"},
    ),
    TargetSpec(
        name="circus", reflex="playgym.policies.circus:CircusReflex", supports_profiles=True
    ),
    TargetSpec(
        name="freedoom",
        reflex="playgym.policies.freedoom:FreedoomReflex",
        training_defaults={"steps": 100_000, "inputs": ["image"], "width": 40},
        supports_profiles=True,
    ),
    TargetSpec(
        name="supertux",
        reflex="playgym.policies.supertux:SuperTuxReflex",
        training_defaults={"steps": 50_000, "inputs": ["image"], "width": 40, "copies": 4},
        supports_profiles=True,
    ),
)

for _target in BUILTIN_TARGETS:
    register_target(_target)
