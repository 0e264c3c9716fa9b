"""Environments, and the registry of targets."""

from playgym.envs.registry import TargetSpec, register_target
from playgym.envs.state import EnvState
from playgym.lazy_exports import export_lazily

__all__ = [
    "EnvState",
    "TargetSpec",
    "android",
    "arena",
    "icey",
    "minecraft",
    "profile",
    "register_target",
    "window",
]

export_lazily(__name__)
