"""Profiles: one TOML file that describes a game."""

from playgym.envs.profile.loading import list_builtin_profiles, load_profile
from playgym.envs.profile.schema import Profile
from playgym.envs.profile.task import Task

__all__ = ["Profile", "Task", "list_builtin_profiles", "load_profile"]
