"""The optional capabilities and `info` keys of an env, and the checks that recognize them.

A third-party env may use any of these names for something else. A method therefore counts only if
it accepts the declared arguments, and a value only if it has the declared type.
"""

import inspect
from collections.abc import Mapping
from numbers import Real
from typing import TYPE_CHECKING, Any, Protocol, TypeGuard

from gymnasium import spaces

from playgym.diagnosis import Check
from playgym.safety.refusal_messages import is_refusal_code

if TYPE_CHECKING:
    from playgym.devices.target import Controls
    from playgym.envs.profile import Task

Info = Mapping[str, Any]

_NUMBER_TYPES = (float, Real)  # `float` first: a check against the abstract class is slow


class HasSpaces(Protocol):
    """An env or a recorded episode."""

    @property
    def observation_space(self) -> spaces.Space[Any]:
        """The space of its observations."""

    @property
    def action_space(self) -> spaces.Space[Any]:
        """The space of its actions."""


class SupportsRelease(Protocol):
    """An env that holds input between steps."""

    realtime: bool
    idle_action: Any

    def release(self) -> None:
        """Release all held input."""


class SupportsPause(Protocol):
    """An env whose game can be paused until the next step."""

    realtime: bool

    def pause(self) -> object:
        """Pause the game."""


class SupportsDrive(Protocol):
    """An env that accepts a person's input from the live page."""

    def drive(self, controls: "Controls") -> None:
        """Send `controls` for the duration of one step."""


class SupportsDiagnose(Protocol):
    """An env that can check its target."""

    def diagnose(self) -> list[Check]:
        """Check the target without changing it."""


class SupportsNote(Protocol):
    """A wrapper that stores events."""

    def note(self, kind: str, /, **data: Any) -> None:
        """Store an event."""


class SupportsFinishEpisode(Protocol):
    """A wrapper that must know when the caller ends an episode."""

    def finish_episode(self, end: str) -> None:
        """Finish the episode with the reason `end`."""


def _get_attribute(owner: object, name: str) -> Any:
    try:
        return getattr(owner, name)
    except Exception:  # a third-party property may raise anything, such as before `reset`
        return None


def _has_method(owner: object, name: str, /, *args: Any, **kwargs: Any) -> bool:
    """Return whether `owner.name` is callable with these arguments, without calling it."""
    try:
        inspect.signature(_get_attribute(owner, name)).bind(*args, **kwargs)
    except (TypeError, ValueError):
        return False
    return True


def is_realtime(env: object, default: bool = False) -> bool:
    """Return whether the game runs between steps, or `default` if the env does not declare it."""
    return value if isinstance(value := _get_attribute(env, "realtime"), bool) else default


def _has_realtime_flag(env: object) -> bool:
    return isinstance(_get_attribute(env, "realtime"), bool)


def supports_release(env: object) -> TypeGuard[SupportsRelease]:
    """Return whether `env` has `release()`. Without `realtime`, that may be a robot's gripper."""
    return _has_realtime_flag(env) and _has_method(env, "release")


def supports_pause(env: object) -> TypeGuard[SupportsPause]:
    """Return whether `env` has `realtime` and `pause()`."""
    return _has_realtime_flag(env) and _has_method(env, "pause")


def supports_drive(env: object) -> TypeGuard[SupportsDrive]:
    """Return whether `env` has `drive(controls)`."""
    return _has_method(env, "drive", controls=None)


def _supports_diagnose(env: object) -> TypeGuard[SupportsDiagnose]:
    return _has_method(env, "diagnose")


def supports_note(wrapper: object) -> TypeGuard[SupportsNote]:
    """Return whether `wrapper` has `note(kind, **data)`."""
    return _has_method(wrapper, "note", "kind", any_keyword=None)


def supports_finish_episode(wrapper: object) -> TypeGuard[SupportsFinishEpisode]:
    """Return whether `wrapper` has `finish_episode(end)`."""
    return _has_method(wrapper, "finish_episode", end="")


def run_env_diagnostics(env: object) -> list[Check]:
    """Return the checks of `env.diagnose()`, if it has any."""
    checks = env.diagnose() if _supports_diagnose(env) else None
    return list(checks) if _is_sequence_of(checks, Check) else []


def get_idle_action(env: Any) -> Any:
    """Return the action that sends no input, or None."""
    return _get_attribute(env, "idle_action") if supports_release(env) else None


def get_profile(env: object) -> "Task | None":
    """Return the env's profile or Android task, or None."""
    if (profile := _get_attribute(env, "profile")) is None:
        return None
    from playgym.envs.profile import Task  # a slow import, which most third-party envs avoid

    return profile if isinstance(profile, Task) else None


def _is_sequence_of(value: object, item_type: type) -> TypeGuard[list[Any] | tuple[Any, ...]]:
    return isinstance(value, list | tuple) and all(isinstance(item, item_type) for item in value)


def get_names(env: object, attribute: str) -> tuple[str, ...]:
    """Return an attribute such as `reading_names` if it is a list or tuple of strings, else ()."""
    return tuple(names) if _is_sequence_of(names := _get_attribute(env, attribute), str) else ()


def get_action_names(env: Any) -> tuple[str, ...]:
    """Return `env.action_names` if it has one name for each discrete action, else ()."""
    names, space = get_names(env, "action_names"), env.action_space
    if isinstance(space, spaces.MultiDiscrete):
        return names if space.nvec.flat[0] == len(names) else ()
    return names if isinstance(space, spaces.Discrete) and space.n == len(names) else ()


def get_game_time_s(info: Info) -> float | None:
    """Return `info["game_time_s"]`, or None."""
    return float(time_s) if isinstance(time_s := info.get("game_time_s"), _NUMBER_TYPES) else None


def get_end(info: Info) -> str:
    """Return `info["end"]`, or an empty string."""
    return end if isinstance(end := info.get("end"), str) else ""


def _has_input_keys(info: Info) -> bool:
    """Return whether `info` follows playgym's interface, so that its codes are playgym's."""
    return "sent" in info and "held" in info


def get_error(info: Info) -> str:
    """Return `info["error"]` if it says why the target was lost, else an empty string."""
    if not (isinstance(error := info.get("error"), str) and error):
        return ""
    return error if get_end(info) in ("target_lost", "error") or _has_input_keys(info) else ""


def get_refusal(info: Info, key: str = "gate") -> str:
    """Return the code in `info["gate"]` or `info["view"]`, else an empty string."""
    if not (isinstance(code := info.get(key), str) and code):
        return ""
    return code if is_refusal_code(code) or _has_input_keys(info) else ""


def get_chat(info: Info) -> list[str]:
    """Return the lines in `info["chat"]`."""
    return list(lines) if _is_sequence_of(lines := info.get("chat"), str) else []
