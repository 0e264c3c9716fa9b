"""The results of `playgym doctor`. An env returns them from its `diagnose()` method."""

from dataclasses import dataclass
from typing import Literal, Self, get_args

from playgym.errors import MissingDependencyError, PlaygymError

Level = Literal["ready", "risk", "missing", "blocked"]
LEVELS: tuple[Level, ...] = get_args(Level)


@dataclass(frozen=True, slots=True)
class Check:
    """The result of one diagnostic check.

    Attributes:
        name: What was checked.
        level: From "ready" to "blocked".
        detail: What was found.
        remedy: What to do about it, unless it is ready.
    """

    name: str
    level: Level
    detail: str
    remedy: str = ""

    @classmethod
    def from_error(cls, name: str, error: PlaygymError, level: Level | None = None) -> Self:
        """Return the check for an error, with its hint as the remedy."""
        level = level or ("missing" if isinstance(error, MissingDependencyError) else "blocked")
        return cls(name, level, error.message, error.hint or "Try again.")
