"""The shared `info` keys, and values that give `info` the same structure on every step.

Vector envs choose an array's dtype from the first value, and Minari requires every step's `info`
to have the same tree of dicts, lists and tuples, with no `None`. Inside playgym an unreadable
reading is `None`; `encode_readings` and `decode_readings` convert at the env's boundary.
"""

import json
import math
from collections.abc import Container, Iterable, Mapping
from typing import Any, TypedDict

import numpy as np
from numpy.typing import NDArray

TARGET_LOST = "target_lost"


class Info(TypedDict):
    """The keys that every env's `info` has after each reset and step. An env may add others.

    Attributes:
        readings: Each reading in its own units. An unreadable one is NaN, or "" for text.
        game_time_s: Game time since reset, including the frames that late steps missed.
        overruns: The number of steps in this episode that were called too late.
        sent: The inputs that this step delivered, separated by spaces.
        held: The inputs that are still down, separated by spaces.
        gate: The code of the reason why input was refused, or "".
        view: The code of the reason why the frame is unreadable, or "".
        end: The name of the end that was reached, "target_lost", or "".
        error: Why the target was lost, or "".
        restore: How a saved state was just restored: "snapshot" or "replay". Otherwise "".
    """

    readings: dict[str, float | str]
    game_time_s: float
    overruns: int
    sent: str
    held: str
    gate: str
    view: str
    end: str
    error: str
    restore: str


def build_info(
    readings: dict[str, float | str],
    *,
    game_time_s: float,
    overruns: int,
    sent: Iterable[str],
    held: Iterable[str],
    gate: str,
    view: str = "",
    end: str,
    error: str,
) -> dict[str, Any]:
    """Return a new `Info`, typed as Gymnasium requires, to which an env can add its own keys."""
    info: Info = {
        "readings": readings,
        "game_time_s": game_time_s,
        "overruns": overruns,
        "sent": " ".join(sent),
        "held": " ".join(held),
        "gate": gate,
        "view": view,
        "end": end,
        "error": error,
        "restore": "",
    }
    return info  # type: ignore[return-value]


def _is_nan(value: object) -> bool:
    return isinstance(value, float) and math.isnan(value)


class _ComparableNaN(np.float64):
    """A NaN for which `== nan` is true, because `check_env` compares two infos with `==`.

    `math.isnan(value)` and `value != value` are true, as for any NaN. It is falsy, so that
    `value or default` replaces it. Vector envs batch subclasses of `np.float64` as floats.
    """

    def __eq__(self, other: object) -> bool:
        return _is_nan(other)

    def __hash__(self) -> int:
        return 0

    def __bool__(self) -> bool:
        return False

    def __repr__(self) -> str:
        return "nan"

    def __reduce__(self) -> str:
        return "NAN"

    def __deepcopy__(self, memo: object) -> "_ComparableNaN":
        return self


NAN: float = _ComparableNaN("nan")


def encode_readings(
    readings: Mapping[str, float | str | None], text_names: Container[str] = ()
) -> dict[str, float | str]:
    """Return `info["readings"]`: an unreadable number is NaN and an unreadable text is ""."""
    return {
        name: value if value is not None else "" if name in text_names else NAN
        for name, value in readings.items()
    }


def decode_readings(info: Mapping[str, Any]) -> dict[str, Any]:
    """Return the readings in `info`, if it has any, with `None` for each unreadable one."""
    if not isinstance(readings := info.get("readings"), dict):
        return {}
    return {
        name: None if _is_nan(value) or (isinstance(value, str) and not value) else value
        for name, value in readings.items()
    }


class _JsonLeaf:
    """A collection of varying size that array storage such as Minari's sees as one JSON string."""

    __slots__ = ()
    shape = (1,)

    def __array__(self, dtype: object = None, copy: object = None) -> NDArray[np.bytes_]:
        return np.array([json.dumps(self).encode()])


class InfoDict(_JsonLeaf, dict[str, Any]):
    """A dict in `info` whose keys vary between steps."""


class InfoList(_JsonLeaf, tuple[Any, ...]):
    """A sequence in `info` whose length varies between steps. It equals a list of its items.

    It is not a `list`, because Minari would append later steps to it.
    """

    __slots__ = ()
    __hash__ = tuple.__hash__

    def __eq__(self, other: object) -> bool:
        return isinstance(other, list | tuple) and list(self) == list(other)

    def __ne__(self, other: object) -> bool:
        return not self == other
