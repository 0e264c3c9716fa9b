"""A picklable description of an env, from which any process can create an instance."""

import os
from collections.abc import Callable, Mapping
from dataclasses import dataclass, field, replace
from pathlib import Path
from typing import Any, Self

import gymnasium as gym
from gymnasium.envs.registration import EnvSpec

from playgym.agents.episode_runner import Env, make_env
from playgym.agents.file_bundle import FileBundle
from playgym.errors import UsageError
from playgym.redaction import REDACTED, get_public_arguments
from playgym.wrappers.episode_control import EpisodeControlWrapper

WrapperFactory = Callable[[Env], Env]

MAX_STEPS = 20_000  # the default `max_steps` of an evaluation episode
PROFILE_KEY = "profile"  # the key in `files` of the profile that `name` refers to
_FILE_ARGUMENTS = (PROFILE_KEY, "task", "blueprint", "registry")


@dataclass(frozen=True)
class EnvConfig:
    """The options that define an env.

    Attributes:
        name: A short name, a profile's path or a Gymnasium id, as for `make_env`.
        clock: The clock of a profile env.
        arguments: Keyword arguments for the env's constructor.
        max_steps: The step count at which an episode is truncated.
        random_start: The maximum number of seeded random actions at the start of an episode.
        files: Snapshots of the files that `name` and `arguments` refer to, by argument name.
        spec: The Gymnasium registration of `name`, which other processes may lack.
        view_wrapper: A wrapper that displays the env.
    """

    name: str
    clock: str | None = None
    arguments: Mapping[str, Any] = field(default_factory=dict)
    max_steps: int | None = None
    random_start: int | None = None
    files: Mapping[str, FileBundle] = field(default_factory=dict)
    spec: EnvSpec | None = None
    view_wrapper: WrapperFactory | None = None

    @classmethod
    def from_name(
        cls,
        name: str | os.PathLike[str],
        clock: str | None,
        arguments: Mapping[str, Any] | None,
        max_steps: int | None = None,
        random_start: int | None = None,
    ) -> Self:
        """Return the config for the options of a public function, with paths as strings."""
        if not isinstance(name, str | os.PathLike):
            raise UsageError(
                f"env must be a name, an id or a path, got a {type(name).__name__}",
                hint="Pass its name or id with arguments={...}, so that workers can create it.",
            )
        arguments = {
            key: os.fspath(value) if isinstance(value, os.PathLike) else value
            for key, value in (arguments or {}).items()
        }
        return cls(os.fspath(name), clock, arguments, max_steps, random_start)

    def bundle_dependencies(self) -> Self:
        """Check that the env can be created, and return the config with `files` and `spec` set."""
        self.make_base_env().close()
        files = {
            key: FileBundle.from_path(Path(value).expanduser().absolute())
            for key, value in {PROFILE_KEY: self.name, **self.arguments}.items()
            if key in _FILE_ARGUMENTS and isinstance(value, str) and "." in value
            if os.path.isfile(os.path.expanduser(value))  # noqa: PTH111, PTH113 never raise
        }
        return replace(self, files=files, spec=gym.registry.get(self.name))

    def with_arguments(self, **arguments: Any) -> Self:
        """Return a copy with `arguments` added or overridden."""
        files = {key: file for key, file in self.files.items() if key not in arguments}
        name = self.name
        if PROFILE_KEY in arguments and PROFILE_KEY in self.files.keys() - self.arguments.keys():
            # `name` is the path of the profile.
            name = str(Path(arguments.pop(PROFILE_KEY)).expanduser().absolute())
        return replace(self, name=name, arguments={**self.arguments, **arguments}, files=files)

    @property
    def short_name(self) -> str:
        """The env's name without path or namespace, usable as a directory name."""
        return Path(self.name.rpartition(":")[2]).stem

    @property
    def is_exclusive(self) -> bool:
        """Whether the target is a real desktop or device, which supports only one env."""
        backends = (str(self.arguments.get(name)).strip().lower() for name in ("device", "backend"))
        return bool(self.arguments.get("control")) and "practice" not in backends

    @property
    def public_arguments(self) -> dict[str, Any]:
        """`arguments` without secrets and consent, safe to store."""
        return get_public_arguments(self.arguments)

    def make_base_env(self, **overrides: Any) -> Env:
        """Create the env without wrappers of ours. It opens nothing until `reset`."""
        for key in self.arguments.keys() & {"name", "clock", "id"}:
            raise UsageError(f"{key} is reserved and cannot be an env argument", hint="Remove it.")
        for key, value in self.arguments.items():
            if REDACTED in repr(value):
                raise UsageError(
                    f"The argument {key} was stored with {REDACTED} in place of a secret",
                    hint=f"Pass it again with --set {key}=VALUE.",
                )
        for key, file in self.files.items():
            if file.redacted_names:
                originals = ", ".join(str(file.path.parent / name) for name in file.redacted_names)
                raise UsageError(
                    f"The run stores {originals} without secrets, and the original is "
                    f"missing or lacks them",
                    hint=f"Restore it, or pass --set {key}=PATH.",
                )
        if self.spec:
            gym.registry.setdefault(self.name, self.spec)
        paths = {key: str(file.resolve_local_path()) for key, file in self.files.items()}
        name = self.name if PROFILE_KEY in self.arguments else paths.pop(PROFILE_KEY, self.name)
        return make_env(name, clock=self.clock, **{**self.arguments, **paths, **overrides})

    def make_env(
        self, wrap: WrapperFactory = lambda env: env, *, enable_rendering: bool = False
    ) -> Env:
        """Create the wrapped env. `wrap` is innermost, so a recorder there sees every step."""
        renders = enable_rendering or self.view_wrapper
        env = wrap(self.make_base_env(**({"render_mode": "rgb_array"} if renders else {})))
        if self.view_wrapper:
            env = self.view_wrapper(env)
        return EpisodeControlWrapper(env, self.name, self.max_steps, self.random_start or 0)
