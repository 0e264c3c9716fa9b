"""The base class and lifecycle of every environment."""

from abc import ABC, abstractmethod
from collections.abc import Callable, Mapping
from contextlib import suppress
from copy import deepcopy
from typing import Any, ClassVar, Self

import gymnasium as gym
import numpy as np
from numpy.typing import NDArray

from playgym.devices.processes.cleanup import ProcessOwnership
from playgym.envs.info import TARGET_LOST
from playgym.errors import (
    PlaygymError,
    ResetError,
    TargetLostError,
    UsageError,
    format_unknown_name,
)

Observation = dict[str, NDArray[Any]]
ResetResult = tuple[Observation, dict[str, Any]]
StepResult = tuple[Observation, float, bool, bool, dict[str, Any]]

# `minari.DataCollector` passes its own option on to the env.
_WRAPPER_OPTIONS = ("minari_autoseed",)
_SEED_COUNT = 2**53  # every smaller integer is exact in JSON
_COPIED_ATTRIBUTES = ("spec", "action_space", "observation_space", "_np_random", "_np_random_seed")


def _construct_env(
    env_type: type["BaseEnv"], args: tuple[Any, ...], kwargs: dict[str, Any]
) -> "BaseEnv":
    return env_type(*args, **kwargs)


class BaseEnv(gym.Env[Observation, Any], ABC):
    """The lifecycle that all playgym environments share.

    `reset`, `step`, `release` and `close` are template methods, and a subclass implements the
    abstract hooks. A subclass declares its per-episode state in one block of class-level
    annotations, and assigns all of it in `_start_episode`.

    A copy (`copy.copy`, `copy.deepcopy` or `pickle`) of an env that is not open is constructed
    again from the same arguments. A forked child cannot use its parent's open target.

    Args:
        game_name: The name that `repr` and `str` show.
        render_mode: None or `"rgb_array"`.
        steps_per_second: The value of `metadata["render_fps"]`.

    Attributes:
        reset_flags: The names of the boolean options that `reset` accepts.
        value_options: The names of its other options.
        target_errors: The errors that mean a lost target. They truncate the episode in `step`,
            and become a `ResetError` in `reset`.
    """

    metadata = {"render_modes": ["rgb_array"]}  # noqa: RUF012
    reset_flags: ClassVar[tuple[str, ...]] = ()
    value_options: ClassVar[tuple[str, ...]] = ()
    target_errors: ClassVar[tuple[type[PlaygymError], ...]] = (TargetLostError,)

    _constructor_arguments: tuple[tuple[Any, ...], dict[str, Any]]
    _ownership: ProcessOwnership
    _game_name = ""
    _is_running = False  # true from a successful reset until a close or a failure

    def __new__(cls, *args: Any, **kwargs: Any) -> Self:
        """Store the constructor's arguments for `__reduce__`."""
        env = super().__new__(cls)
        env._constructor_arguments, env._ownership = (args, kwargs), ProcessOwnership()
        return env

    def __init__(self, game_name: str, *, render_mode: str | None, steps_per_second: float) -> None:
        if render_mode not in (None, *(render_modes := self.metadata["render_modes"])):
            raise UsageError(format_unknown_name("render_mode", render_mode, render_modes))
        self._game_name, self.render_mode = game_name, render_mode
        self.metadata = {**self.metadata, "render_fps": steps_per_second}

    def __repr__(self) -> str:
        env_id = f"<{self.spec.id}>" if self.spec else ""
        return f"<{type(self).__name__}{env_id} game={self._game_name!r}>"

    __str__ = __repr__

    def __reduce__(self) -> tuple[Any, ...]:
        if self._ownership.is_claimed:
            raise UsageError(
                f"Cannot copy or pickle an open {type(self).__name__}: the copy would share its "
                "game",
                hint="Copy it before reset() or after close(), or call env.spec.make().",
            )
        state = {name: deepcopy(getattr(self, name)) for name in _COPIED_ATTRIBUTES}
        return _construct_env, (type(self), *self._constructor_arguments), state

    def reset(
        self, *, seed: int | None = None, options: dict[str, Any] | None = None
    ) -> ResetResult:
        """Start an episode, first opening the target if it is closed or was lost.

        Without `seed`, one is drawn from the env's generator. `np_random_seed` is the seed used.

        Raises:
            UsageError: `options` is invalid, or another process has the env open.
            ResetError: The target did not reach the start of an episode.
        """
        self._ownership.check_owner()
        self._validate_options(options)
        super().reset(seed=int(self.np_random.integers(_SEED_COUNT)) if seed is None else seed)
        return self._open_episode(lambda: self._begin_episode(options or {}))

    def _open_episode(self, begin_episode: Callable[[], ResetResult]) -> ResetResult:
        self._ownership.claim()
        try:
            result = begin_episode()
        except self.target_errors as error:
            self._abort_episode(is_target_lost=True)
            raise self._create_reset_error(error) from None
        except BaseException:
            self._abort_episode(is_target_lost=False)
            raise
        self._is_running = True
        return result

    def step(self, action: Any) -> StepResult:
        """Apply `action` for one step.

        A lost target truncates the episode, with `"target_lost"` in `info["end"]` and the cause in
        `info["error"]`. Any other exception during the step releases all input and propagates.
        Call `reset` after either.

        Raises:
            UsageError: No episode is running, or `action` is invalid. After an invalid action the
                episode continues.
        """
        self._require_running()
        decoded_action = self._decode_action(action)
        try:
            return self._take_step(action, decoded_action)
        except self.target_errors as error:
            self._abort_episode(is_target_lost=True)
            cause = TargetLostError(error.message, hint=error.hint or "Call reset() to try again.")
            observation, info = self._build_lost_result(TARGET_LOST, str(cause))
            return observation, 0.0, False, True, info
        except BaseException:
            self._abort_episode(is_target_lost=False)  # a partial step cannot be resumed
            raise

    def _begin_episode(self, options: Mapping[str, Any]) -> ResetResult:
        return self._start_episode(options)

    def _take_step(self, action: Any, decoded_action: Any) -> StepResult:
        return self._run_step(decoded_action)

    def get_game_version(self) -> str:
        """Return the version of the game, or "" if it is unknown or is part of playgym."""
        return ""

    def release(self) -> None:
        """Release all held input. The episode continues, and the next step is not an overrun."""
        if not self._ownership.is_inherited:
            with suppress(*self.target_errors):  # the next step reports it
                self._release_input()

    def close(self) -> None:
        """Release all input and close the target. Idempotent; `reset` opens the target again."""
        if not self._ownership.is_inherited:
            self._is_running = False
            self._ownership.release()
            self._close_target()

    def _validate_options(self, options: object) -> None:
        if options is None:
            return
        if not isinstance(options, Mapping):
            raise UsageError(f"options must be a dict or None, got {options!r:.80}.")
        for name, value in options.items():
            if name in _WRAPPER_OPTIONS or name in self.value_options:
                continue
            if name not in self.reset_flags:
                names = self.reset_flags + self.value_options
                message = format_unknown_name("reset option", name, names)
                raise UsageError(message, hint="" if names else "Remove it.")
            if not isinstance(value, bool | np.bool_):
                raise UsageError(f"Reset option {name!r} must be a bool, got {value!r:.80}.")

    def _require_running(self) -> None:
        """Raise `UsageError` unless this process has a running episode."""
        self._ownership.check_owner()
        if not self._is_running:
            raise UsageError("No episode is running", hint="Call reset().")

    def _abort_episode(self, *, is_target_lost: bool) -> None:
        self._is_running = False
        self._clean_up_after_failure(is_target_lost=is_target_lost)

    def _clean_up_after_failure(self, *, is_target_lost: bool) -> None:
        """Leave no input held after a failed `reset` or `step`. By default, close the target."""
        self.close()

    @abstractmethod
    def _start_episode(self, options: Mapping[str, Any]) -> ResetResult:
        """Open the target if needed and start an episode. `_is_running` has its previous value."""

    @abstractmethod
    def _create_reset_error(self, cause: PlaygymError) -> ResetError:
        """Return the error that `reset` raises for one of `target_errors`, after the cleanup."""

    @abstractmethod
    def _decode_action(self, action: Any) -> Any:
        """Validate `action`, and return the argument of `_run_step`."""

    @abstractmethod
    def _run_step(self, decoded_action: Any, /) -> StepResult:
        """Send the input, advance the game, and score the result."""

    @abstractmethod
    def _build_lost_result(self, end: str, error: str) -> ResetResult:
        """Return a copy of the last observation, and an `info` whose readings are unreadable."""

    @abstractmethod
    def _release_input(self) -> None:
        """Release all held input. The target may be closed."""

    @abstractmethod
    def _close_target(self) -> None:
        """Close the target, which may be closed already."""
