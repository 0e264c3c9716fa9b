"""Find, read and validate profiles, and format their validation errors."""

import os
import re
import tomllib
from collections.abc import Callable, Mapping
from pathlib import Path
from typing import Any, TypeVar

from pydantic import ValidationError

from playgym.envs.profile.fields import KeyedError, normalize_keyword
from playgym.envs.profile.schema import Profile
from playgym.envs.profile.task import Task
from playgym.errors import ProfileError, format_unknown_name

Functions = Mapping[str, Callable[..., Any] | str]
Parser = Callable[[str], dict[str, Any]]
TaskT = TypeVar("TaskT", bound=Task)

_BUILTIN_DIRECTORY = Path(__file__).parents[1] / "window" / "profiles"
_MAX_BYTES = 1 << 20
_MAX_REPORTED_ERRORS = 10
# tomllib takes quadratic time in the depth of a dotted key.
_DEEP_KEY_PATTERN = re.compile(r"""(?:\. *+[\w"'-]++ *+){100}""")


def list_builtin_profiles() -> dict[str, Path]:
    """Return the path of each built-in profile, by name."""
    return {path.stem: path for path in sorted(_BUILTIN_DIRECTORY.glob("*.toml"))}


def load_profile(
    profile: str | os.PathLike[str],
    *,
    readings: Functions | None = None,
    rewards: Functions | None = None,
) -> Profile:
    """Read and validate a profile.

    Args:
        profile: A built-in profile's name, or the path of a TOML file.
        readings: Functions, by name, that override or extend the profile's readings. An override
            keeps the original's `box`, `range` and `requires`.
        rewards: Functions, by name, that override or extend the profile's rewards.
    """
    return load_task(Profile, _find_profile(profile), readings=readings, rewards=rewards)


def load_task(
    schema: type[TaskT],
    path: Path,
    *,
    readings: Functions | None = None,
    rewards: Functions | None = None,
    parse: Parser = tomllib.loads,
) -> TaskT:
    """Read `path` with `parse`, apply the overrides and validate the result against `schema`."""
    text, data = _read_file(path, parse)
    _apply_overrides(
        data, "readings", readings or {}, {"kind": "python"}, ("box", "range", "requires")
    )
    _apply_overrides(data, "rewards", rewards or {}, {}, ())
    try:
        return schema.model_validate(data, context={"path": path, "text": text})
    except ValidationError as error:
        messages = [
            f"{path}: {_format_validation_error(detail)}"
            for detail in error.errors()[:_MAX_REPORTED_ERRORS]
        ]
        raise ProfileError("\n".join(messages)) from None
    except OSError as error:
        raise ProfileError(f"{path}: {error.filename!s:.200}: {error.strerror}.") from None


def _find_profile(profile: str | os.PathLike[str]) -> Path:
    builtin_paths = list_builtin_profiles()
    if isinstance(profile, str) and normalize_keyword(profile) in builtin_paths:
        return builtin_paths[normalize_keyword(profile)]
    path = Path(profile).expanduser()
    if not os.path.isfile(path):  # noqa: PTH113 (never raises on an invalid name)
        sibling_paths = map(str, path.parent.glob("*.toml"))
        raise ProfileError(
            format_unknown_name("profile", str(profile), [*builtin_paths, *sibling_paths])
        )
    return path.absolute()


def _read_file(path: Path, parse: Parser) -> tuple[str, dict[str, Any]]:
    try:
        if path.stat().st_size > _MAX_BYTES:
            raise ProfileError("a profile is at most 1 MB.", hint="Check the path.")
        text = path.read_text(encoding="utf-8-sig")
        if _DEEP_KEY_PATTERN.search(text):
            raise RecursionError
        return text, parse(text)
    except OSError as error:
        raise ProfileError(f"{path}: {error.strerror}.", hint="Make it readable.") from None
    except UnicodeDecodeError:
        raise ProfileError(f"{path}: the text is not UTF-8.", hint="Save it as UTF-8.") from None
    except RecursionError:
        raise ProfileError(f"{path}: lists or keys are nested too deeply.") from None
    except ProfileError as error:
        raise ProfileError(f"{path}: {error.message}", hint=error.hint) from None
    except ValueError as error:
        raise ProfileError(f"{path}: not valid TOML: {error}.", hint="Correct that line.") from None


def _apply_overrides(
    data: dict[str, Any],
    group: str,
    functions: Functions,
    settings: Mapping[str, str],
    preserved_keys: tuple[str, ...],
) -> None:
    tables = data.setdefault(
        next((key for key in data if normalize_keyword(key) == group), group), {}
    )
    if not isinstance(tables, dict):
        return  # validation reports it
    for name, function in functions.items():
        original = tables.get(name)
        preserved = (
            {k: v for k, v in original.items() if normalize_keyword(k) in preserved_keys}
            if isinstance(original, dict)
            else {}
        )
        tables[name] = {**preserved, **settings, "call": function}


def _format_validation_error(error: Mapping[str, Any]) -> str:
    location = [part for part in error["loc"] if part != "[key]"]
    cause = error.get("ctx", {}).get("error")
    if isinstance(cause, KeyedError):
        location.append(cause.key)
    key = "".join(f"[{part}]" if isinstance(part, int) else f".{part}" for part in location)
    if cause is not None:
        message = str(cause)
    elif error["type"] == "missing":
        message = "missing; add it"
    else:
        expected = error["msg"].replace("valid tuple", "list").replace("Input", "it")
        expected = "it should be a table" if error["type"] == "model_type" else expected
        message = f"{expected}, got {error['input']!r:.80}"
    return f"{key.removeprefix('.'):.200}: {message:.1000}"
