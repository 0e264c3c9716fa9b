"""Saved states, and their file format."""

import json
import os
from collections.abc import Mapping
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any, Self

from playgym.errors import StateError
from playgym.filesystem import validate_output, write_atomically

# An action as plain data, or the name of a method that was called between steps.
HistoryEntry = int | str | tuple[int | float | None, ...]

FORMAT_VERSION = 1
SUFFIX = ".state"
MAX_ACTIONS = 2_000_000
_MAX_FILE_BYTES = 64 << 20


def _parse_entry(entry: object) -> HistoryEntry:
    if type(entry) is int or type(entry) is str:
        return entry
    if isinstance(entry, list | tuple) and all(
        value is None or type(value) in (int, float) for value in entry
    ):
        return tuple(entry)
    raise ValueError(f"invalid action {entry!r:.40}")


@dataclass(frozen=True)
class EnvState:
    """A point in an episode, from `clone_state`. It can be pickled, saved and restored repeatedly.

    Attributes:
        game: The name of the game, profile or task.
        seed: The seed of the episode.
        actions: The actions since the reset, and the names of calls such as `release`.
        frame_hash: The hash of the frame, which a restore must reproduce.
        is_replayable: False if the episode had input other than `actions`, such as manual control.
        key: Identifies its memory snapshot in the env that cloned it.
    """

    game: str
    seed: int
    actions: tuple[HistoryEntry, ...] = field(repr=False)
    frame_hash: str
    is_replayable: bool = True
    key: str = field(default="", repr=False, compare=False)

    def to_dict(self) -> dict[str, Any]:
        """Return the contents of a state file."""
        return {
            "playgym_state": FORMAT_VERSION,
            "game": self.game,
            "seed": self.seed,
            "frame_hash": self.frame_hash,
            "is_replayable": self.is_replayable,
            "actions": self.actions,
        }

    @classmethod
    def from_dict(cls, data: object, source: object = "The state") -> Self:
        """Validate the result of `to_dict`. `source` names it in errors."""
        if not (isinstance(data, Mapping) and type(version := data.get("playgym_state")) is int):
            raise StateError(f"{source} is not a playgym state")
        if version > FORMAT_VERSION:
            raise StateError(f"{source} has format {version}", hint="Upgrade playgym.")
        types = {"game": str, "seed": int, "frame_hash": str, "is_replayable": bool}
        try:
            for name, expected_type in types.items():
                if type(data.get(name)) is not expected_type:
                    raise ValueError(f"{name} must be of type {expected_type.__name__}")
            if data["seed"] < 0:
                raise ValueError("seed must not be negative")
            actions = data.get("actions")
            if not isinstance(actions, list | tuple) or len(actions) > MAX_ACTIONS:
                raise ValueError(f"actions must be a list of at most {MAX_ACTIONS:,} items")
            entries = tuple(map(_parse_entry, actions))
        except ValueError as error:
            raise StateError(f"{source} is damaged: {error}") from None
        key = f"{data['frame_hash']} {hash((data['seed'], entries))}"
        return cls(actions=entries, key=key, **{name: data[name] for name in types})

    def require_replayable(self) -> None:
        """Raise `StateError` unless the seed and the actions reproduce this state."""
        if not self.is_replayable:
            raise StateError(
                "The state's episode had input outside step(), such as manual control, a phone "
                "method or a Minecraft goal, so it exists only as a snapshot in its own env",
                hint="Restore it there, before close().",
            )

    def save(self, path: str | os.PathLike[str]) -> None:
        """Write a JSON file, whose name must end in `.state`."""
        self.require_replayable()
        text = json.dumps(self.to_dict(), separators=(",", ":"))
        if len(self.actions) > MAX_ACTIONS or len(text) > _MAX_FILE_BYTES:
            raise StateError(f"A state file holds at most {MAX_ACTIONS:,} actions and 64 MiB")
        with write_atomically(validate_output(path, [SUFFIX])) as temporary_path:
            temporary_path.write_text(text)

    @classmethod
    def load(cls, path: str | os.PathLike[str]) -> Self:
        """Read a file that `save` wrote."""
        try:
            with Path(path).expanduser().open("rb") as file:
                content = file.read(_MAX_FILE_BYTES + 1)
            if len(content) > _MAX_FILE_BYTES:
                raise ValueError("it is over 64 MiB")
            data = json.loads(content)
        except OSError as error:
            raise StateError(f"Cannot read the state {path}: {error.strerror}") from None
        except (ValueError, RecursionError) as error:
            raise StateError(f"{path} is not a playgym state: {error}") from None
        return cls.from_dict(data, path)
