"""The exception hierarchy."""

from collections.abc import Iterable, Iterator
from contextlib import contextmanager
from difflib import get_close_matches
from typing import ClassVar


class PlaygymError(Exception):
    """Base class of every error that playgym raises. `str(error)` is the message and the hint.

    Attributes:
        message: The cause.
        hint: What to do next, or an empty string.
        code: A stable identifier of the error class.
        retryable: Whether the same call can succeed with nothing changed.
    """

    code: ClassVar[str] = "error"
    retryable: ClassVar[bool] = False

    def __init__(self, message: str, *, hint: str = "") -> None:
        super().__init__(message)
        self.message, self.hint = message, hint

    def __str__(self) -> str:
        if not self.hint:
            return self.message
        return f"{self.message}{'' if self.message.endswith(('.', '?')) else '.'} {self.hint}"


class UsageError(PlaygymError, ValueError):
    """An argument or the order of calls is wrong."""

    code = "usage"


class ProfileError(PlaygymError, ValueError):
    """A profile, or a file that it names, is wrong."""

    code = "bad_profile"


class MissingDependencyError(PlaygymError):
    """A program, extra or kernel feature is not available."""

    code = "missing_dependency"


class TargetLostError(PlaygymError):
    """The game or its display exited or hung. Envs turn this into a truncation or `ResetError`."""

    code = "target_lost"
    retryable = True


class ResetError(PlaygymError):
    """The game did not reach the start of an episode."""

    code = "reset_failed"
    retryable = True


class TargetNotFoundError(PlaygymError):
    """The window, device or server to attach to is not available."""

    code = "target_not_found"
    retryable = True


class ConsentError(UsageError):
    """Input to the user's desktop, phone or server needs `control="live"` or `"dry-run"`."""

    code = "no_consent"


class BusyError(PlaygymError):
    """Another controller has the target."""

    code = "target_busy"
    retryable = True


class RefusedError(PlaygymError):
    """A gate or a missing permission blocked an action."""

    code = "refused"


class UnsupportedError(PlaygymError):
    """The backend does not support the operation."""

    code = "unsupported"


class RecordingError(PlaygymError):
    """A recording is damaged, or is not one that this release can read."""

    code = "bad_recording"


class StateError(PlaygymError):
    """A saved state is damaged, is from another game, or was not reproduced."""

    code = "bad_state"


class OutputError(PlaygymError):
    """A file could not be written."""

    code = "output_failed"


@contextmanager
def require_extra(extra: str) -> Iterator[None]:
    """Turn a failed import in the block into an error that names the extra."""
    try:
        yield
    except ImportError as error:
        raise MissingDependencyError(
            f"The {extra!r} extra is not installed ({error})",
            hint=f"In playgym's source directory, run: pip install '.[{extra}]'",
        ) from None


def format_unknown_name(kind: str, name: object, valid_names: Iterable[str]) -> str:
    """Return a message that `name` is an unknown `kind`, with the nearest valid name."""
    name, names = name[:80] if isinstance(name, str) else name, list(valid_names)
    nearest = get_close_matches(str(name)[:80].lower(), names, n=1, cutoff=0)
    if not nearest:
        return f"unknown {kind} {name!r}; none is defined"
    choices = f" Valid: {', '.join(names)}." if 1 < len(names) <= 12 else ""
    return f"unknown {kind} {name!r}; did you mean {nearest[0]!r}?{choices}"
