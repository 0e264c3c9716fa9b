"""Load a directory of recorded episodes."""

import os
from collections.abc import Iterator, Sequence
from pathlib import Path
from typing import overload

from playgym.errors import UsageError
from playgym.replays.chunks import SUFFIX
from playgym.replays.episode import Episode, format_episode_table
from playgym.replays.notebook_html import MAX_TABLE_ROWS
from playgym.replays.writer import flush_writers


class Recording(Sequence[Episode]):
    """A sequence of episodes, sorted by start time. Each file is opened on first use."""

    def __init__(self, paths: Sequence[Path]) -> None:
        self._paths = paths
        self._cached_episode: Episode | None = None

    def __len__(self) -> int:
        return len(self._paths)

    def __iter__(self) -> Iterator[Episode]:
        return map(Episode, self._paths)

    @overload
    def __getitem__(self, index: int) -> Episode: ...
    @overload
    def __getitem__(self, index: slice) -> "Recording": ...
    def __getitem__(self, index: int | slice) -> "Episode | Recording":
        if isinstance(index, slice):
            return Recording(self._paths[index])
        # A one-item cache makes `recording[0].rewards[i]` in a loop fast, with constant memory.
        if self._cached_episode is None or self._cached_episode.path != self._paths[index]:
            self._cached_episode = Episode(self._paths[index])
        return self._cached_episode

    def __repr__(self) -> str:
        return f"Recording({len(self)} episodes)"

    def _repr_html_(self) -> str:
        return format_episode_table(self[:MAX_TABLE_ROWS], len(self))


EpisodeSource = str | os.PathLike[str] | Episode | Sequence[Episode]


def load(directory: str | os.PathLike[str]) -> Recording:
    """Load the episodes in `directory` and its subdirectories, or a single `.episode` file."""
    flush_writers()
    path = Path(directory).expanduser().absolute()
    if path.is_file():
        if path.suffix.lower() != SUFFIX:
            raise UsageError(
                f"{path} is not a recording", hint=f"Pass a directory or an {SUFFIX} file."
            )
        return Recording([path])
    if not path.is_dir():
        raise UsageError(f"There is no directory {path}", hint="Pass the recording directory.")
    paths = (
        Path(parent, name)
        for parent, _, names in os.walk(path)
        for name in names
        if name.lower().endswith(SUFFIX) and not name.startswith("._")  # AppleDouble files
    )
    return Recording(sorted(paths, key=lambda file: (file.name, file)))


def list_episodes(source: EpisodeSource) -> Sequence[Episode]:
    """Resolve `source` to a sequence of episodes. Raise `UsageError` if it is empty."""
    if isinstance(source, Episode):
        return [source]
    episodes = load(source) if isinstance(source, str | os.PathLike) else source
    if not episodes:
        raise UsageError(
            f"{source} contains no episodes", hint="Record some with playgym play --record."
        )
    return episodes
