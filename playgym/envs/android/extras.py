"""android_env's extras: named values that an app writes to its log."""

import ast
import json
import re
from collections.abc import Callable, Iterable, Sequence
from contextlib import suppress
from typing import Any

_MAX_VALUES_PER_NAME = 100  # per step


def read_extras(
    patterns: Sequence[re.Pattern[str]], messages: Iterable[str], redact: Callable[[str], str]
) -> dict[str, list[Any]]:
    """Parse the extras in `messages` and group them by name, skipping malformed values."""
    extras: dict[str, list[Any]] = {}
    for message in messages:
        for match in filter(None, (pattern.match(message) for pattern in patterns)):
            with suppress(ValueError, TypeError, SyntaxError, MemoryError, RecursionError):
                if "json_extra" in match.re.groupindex:
                    values = dict(json.loads(match["json_extra"]))
                else:
                    values = {match["name"]: ast.literal_eval(match["extra"] or "1")}
                for name, value in json.loads(json.dumps(values)).items():  # JSON types only
                    serialized = json.dumps(value, ensure_ascii=False)
                    extras.setdefault(name, []).append(
                        value if redact(serialized) == serialized else redact(serialized)
                    )
    return {name: values[-_MAX_VALUES_PER_NAME:] for name, values in extras.items()}
