"""Parse and evaluate conditions such as "health <= 0", without `eval`."""

import operator
import re
from collections.abc import Callable, Iterable, Mapping
from dataclasses import dataclass
from typing import Annotated, Any

from pydantic import BeforeValidator, FailFast, PlainValidator

from playgym.envs.profile.fields import to_list
from playgym.errors import format_unknown_name

ReadingValue = float | str | None
Readings = Mapping[str, ReadingValue]

_COMPARISONS: dict[str, Callable[[Any, Any], bool]] = {
    "<": operator.lt,
    "<=": operator.le,
    ">": operator.gt,
    ">=": operator.ge,
    "==": operator.eq,
    "!=": operator.ne,
}
_KEYWORD_OPERATORS = ("contains", "readable", "unreadable")
_CONDITION_PATTERN = re.compile(r"(\w+)\s*([<>=!]+|(?<=\s)\w+)\s*(.*)", re.DOTALL)
_NUMBER_PATTERN = re.compile(r"[-+]?(\d+(\.\d*)?|\.\d+)(e[-+]?\d{1,2})?", re.IGNORECASE)
_MAX_LENGTH = 500


@dataclass(frozen=True, slots=True)
class Condition:
    """A predicate on one reading."""

    reading: str
    test: str
    operand: float | str = ""

    def __str__(self) -> str:
        return f"{self.reading} {self.test} {self.operand}".strip()

    def is_met(self, readings: Readings) -> bool:
        """Evaluate the predicate. An unreadable value satisfies only "unreadable"."""
        value = readings[self.reading]
        if value is None:
            return self.test == "unreadable"
        if self.test in _COMPARISONS:
            return _COMPARISONS[self.test](value, self.operand)
        if self.test == "contains":
            return _normalize_text(self.operand) in _normalize_text(value)
        return self.test == "readable"


def _normalize_text(text: object) -> str:
    return "".join(str(text).casefold().split())  # OCR is unreliable for case and spaces


def parse_condition(text: Any) -> Condition:
    """Parse "NAME < 3", "NAME contains TEXT", "NAME readable" or "NAME unreadable"."""
    if isinstance(text, str) and len(text) > _MAX_LENGTH:
        raise ValueError(f"a condition has at most {_MAX_LENGTH} characters, got {len(text)}")
    if not (parts := isinstance(text, str) and _CONDITION_PATTERN.fullmatch(text.strip())):
        raise ValueError(f"expected a condition such as 'health <= 0', got {text!r}")
    reading, test, operand = parts[1], parts[2].lower(), parts[3]
    if test in _COMPARISONS:
        if not _NUMBER_PATTERN.fullmatch(operand):
            raise ValueError(
                f"expected one number after {test!r}, got {operand!r}; "
                "to join conditions, put them in a list"
            )
        return Condition(reading, test, float(operand))
    if test not in _KEYWORD_OPERATORS:
        raise ValueError(
            format_unknown_name("test", parts[2], [*_COMPARISONS, *_KEYWORD_OPERATORS])
        )
    operand = operand.strip("'\"")
    if bool(operand.strip()) != (test == "contains"):
        raise ValueError(f"'contains' requires an operand, other keywords take none; got {text!r}")
    return Condition(reading, test, operand)


def evaluate_conditions(conditions: Iterable[Condition], readings: Readings) -> bool:
    """Return whether every condition is met."""
    for condition in conditions:  # noqa: SIM110 (twice as fast, and called for every reading)
        if not condition.is_met(readings):
            return False
    return True


Conditions = Annotated[
    tuple[Annotated[Condition, PlainValidator(parse_condition)], ...],
    FailFast(),
    BeforeValidator(to_list),
]
