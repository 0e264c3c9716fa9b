"""The command, environment and files of a game that is isolated from the user's desktop."""

import errno
import os
import re
import sys
from collections.abc import Mapping
from dataclasses import dataclass, field
from pathlib import Path

from playgym.devices.processes.environment import build_private_environment
from playgym.devices.processes.executables import find_program
from playgym.errors import ProfileError

_PRIVATE_VARIABLES = {
    "SDL_VIDEODRIVER": "x11",
    "GDK_BACKEND": "x11",
    "QT_QPA_PLATFORM": "xcb",
    "SDL_AUDIODRIVER": "dummy",
    "ALSOFT_DRIVERS": "null",
    "DBUS_SESSION_BUS_ADDRESS": "disabled:",
    "LC_ALL": "C.UTF-8",  # the same language on every machine
    "SDL_RENDER_DRIVER": "software",  # there is no GPU, and emulating one is slower
    "SDL_FRAMEBUFFER_ACCELERATION": "0",
    "LP_NUM_THREADS": "2",  # software OpenGL otherwise starts a thread per core in every copy
}


@dataclass(frozen=True, slots=True)
class LaunchConfig:
    """How to start a game. Strings may contain `{home}`, `{seed}`, `{profile}` and `{python}`.

    Attributes:
        command: The program and its arguments.
        size: The display's width and height.
        fps: The game's frames per second.
        profile_directory: The value of `{profile}`, and the base of a relative program path.
        cwd: The working directory.
        env: Environment variables, in addition to the inherited allow-list.
        files: Text files to put in the home directory.
        packages: The Debian packages that provide the game.
        timeout_s: The real time that one frame may take in lockstep.
        seeded: Whether the episode's seed reaches the game. Otherwise every launch uses seed 0.
        paced: Whether the game sleeps in every frame, so that lockstep need not watch its reads.
        catches_up: Whether lockstep may advance the clock by a whole step at once.
    """

    command: list[str]
    size: tuple[int, int]
    fps: float
    profile_directory: Path = Path()
    cwd: str = "{home}"
    env: Mapping[str, str] = field(default_factory=dict)
    files: Mapping[str, str] = field(default_factory=dict)
    packages: tuple[str, ...] = ()
    timeout_s: float = 60.0
    seeded: bool = True
    paced: bool = False
    catches_up: bool = False

    def prepare_launch(self, home: Path, seed: int) -> tuple[list[str], dict[str, str], Path]:
        """Create `home`. Return the command, its environment and its working directory."""
        values = {
            "home": home,
            "seed": seed,
            "profile": self.profile_directory,
            "python": sys.executable,
        }

        def expand_text(text: str) -> str:
            return re.sub(r"\{(home|seed|profile|python)\}", lambda m: str(values[m[1]]), text)

        home.mkdir(0o700)
        for name, text in self.files.items():
            try:
                (home / name).parent.mkdir(parents=True, exist_ok=True)
                (home / name).write_text(expand_text(text), encoding="utf-8")
            except OSError as error:
                if error.errno in (errno.ENOSPC, errno.EDQUOT, errno.EFBIG):
                    raise
                raise ProfileError(
                    f"launch.files.{name}: {error.strerror}", hint="Rename it."
                ) from None
        program, *arguments = map(expand_text, self.command)
        if os.sep in program:
            program = str(self.profile_directory / Path(program).expanduser())
        env = {
            **build_private_environment(home),
            **_PRIVATE_VARIABLES,
            **{name: expand_text(value) for name, value in self.env.items()},
            "HOME": str(home),
            "XDG_RUNTIME_DIR": str(home),
        }
        cwd = self.profile_directory / expand_text(self.cwd)
        if not cwd.is_dir():
            raise ProfileError(f"launch.cwd: {cwd} is not a directory")
        return [find_program(program, self.packages), *arguments], env, cwd
