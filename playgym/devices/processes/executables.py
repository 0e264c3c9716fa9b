"""Find installed programs."""

import os
import shutil
import sys
from collections.abc import Sequence
from pathlib import Path

from playgym.errors import MissingDependencyError

_GAME_DIRECTORIES = ("/usr/games", "/usr/local/games")


def get_search_path() -> str:
    """Return `PATH`, followed on Linux by Debian's games directories."""
    directories = [*os.get_exec_path(), *(_GAME_DIRECTORIES if sys.platform == "linux" else ())]
    return os.pathsep.join(dict.fromkeys(directories))


def find_program(name: str, packages: Sequence[str]) -> str:
    """Return the absolute path of program `name`, or raise with a hint to install `packages`."""
    path = shutil.which(name, path=get_search_path())
    if path is None:
        hint = format_install_hint(packages) if packages else "Install it, or pass its path."
        raise MissingDependencyError(f"No program {name!r} was found", hint=hint)
    return str(Path(path).absolute())


def format_install_hint(packages: Sequence[str]) -> str:
    """Return a hint with the command that installs the Debian `packages`."""
    return f"Run: sudo apt-get install {' '.join(packages)}"
