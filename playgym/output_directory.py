"""Directories for results."""

import os
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from itertools import count
from pathlib import Path

from playgym.errors import OutputError, UsageError

PathLike = str | os.PathLike[str]


@contextmanager
def create_output_directory(
    path: PathLike, *, numbered: bool = False, require_empty: bool = False
) -> Iterator[Path]:
    """Create and yield a directory. A new one that is still empty afterwards is removed.

    With `numbered` it is the first of PATH-1, PATH-2 ... that does not exist. With
    `require_empty`, a non-empty directory is an error.
    """
    requested = directory = Path(path).expanduser()
    is_new = not requested.is_dir()
    try:
        requested.parent.mkdir(parents=True, exist_ok=True)
        for number in count(1) if numbered else ():
            with suppress(FileExistsError):
                (directory := requested.with_name(f"{requested.name}-{number}")).mkdir()
                break
        directory.mkdir(exist_ok=True)
        if require_empty and any(directory.iterdir()):
            raise UsageError(f"{directory} is not empty", hint="Choose another directory.")
    except OSError as error:
        raise OutputError(
            f"Cannot create {directory}: {error.strerror}", hint="Choose another directory."
        ) from None
    try:
        yield directory
    finally:
        if is_new or numbered:
            with suppress(OSError):
                directory.rmdir()
