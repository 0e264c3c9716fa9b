"""Utilities that traverse an env's wrapper chain."""

from collections.abc import Callable, Iterator
from typing import Any, TypeVar

import gymnasium as gym

from playgym.envs.protocols import supports_note, supports_release

Env = gym.Env[Any, Any]
WrapperT = TypeVar("WrapperT")
EventCallback = Callable[..., None]


def iter_wrapper_chain(env: Env) -> Iterator[Env]:
    """Yield `env` and each env that it wraps, outermost first."""
    yield env
    if isinstance(env, gym.Wrapper):
        yield from iter_wrapper_chain(env.env)


def find_wrapper(env: Env, wrapper_type: type[WrapperT]) -> WrapperT | None:
    """Return the outermost wrapper of type `wrapper_type`, or None."""
    return next(
        (wrapper for wrapper in iter_wrapper_chain(env) if isinstance(wrapper, wrapper_type)), None
    )


def release_input(env: Env) -> None:
    """Release all input, if the env holds input between steps."""
    if supports_release(unwrapped_env := env.unwrapped):
        unwrapped_env.release()


def create_event_callback(env: Env) -> EventCallback:
    """Return a `(kind, **data)` callback that calls `note` on each wrapper that has it."""
    listeners = [wrapper.note for wrapper in iter_wrapper_chain(env) if supports_note(wrapper)]

    def record_event(kind: str, /, **data: Any) -> None:
        for listener in listeners:
            listener(kind, **data)

    return record_event
