"""Start a game on the user's desktop, detached so that it outlives this process."""

import os
import re
import subprocess
import sys
import threading
from collections.abc import Sequence
from contextlib import suppress
from pathlib import Path
from typing import Any

from playgym.devices.processes.environment import build_desktop_environment
from playgym.devices.processes.executables import find_program
from playgym.errors import MissingDependencyError

_MAX_MANIFEST_LENGTH, _MAX_LIBRARIES = 8 << 20, 256
_OPEN_URL_SCRIPT = "import os, sys; os.startfile(sys.argv[1])"


def spawn_detached(command: str | Sequence[str], **options: Any) -> subprocess.Popen[bytes]:
    """Start a process that Ctrl+C and a closing terminal do not reach."""
    if sys.platform != "win32":
        return subprocess.Popen(command, start_new_session=True, **options)
    flags = subprocess.CREATE_NEW_PROCESS_GROUP | subprocess.CREATE_NO_WINDOW
    with suppress(PermissionError):  # a job object, such as an IDE's, may forbid breakaway
        breakaway = flags | subprocess.CREATE_BREAKAWAY_FROM_JOB
        return subprocess.Popen(command, creationflags=breakaway, **options)
    return subprocess.Popen(command, creationflags=flags, **options)


def start_directly(command: Sequence[str], profile_directory: Path, steam_id: int | None) -> None:
    """Run `command` in its program's directory. A relative program is in `profile_directory`."""
    placeholders = {"profile": profile_directory, "python": sys.executable}
    if any("{steam}" in text for text in command):
        placeholders["steam"] = _find_steam_game_directory(steam_id)
    program, *arguments = (
        re.sub(r"\{(profile|python|steam)\}", lambda match: str(placeholders[match[1]]), text)
        for text in command
    )
    path = profile_directory / os.path.expanduser(program)  # noqa: PTH111 (pathlib's can raise)
    program = find_program(str(path) if os.path.isfile(path) else program, ())  # noqa: PTH113
    null_streams = dict.fromkeys(("stdin", "stdout", "stderr"), subprocess.DEVNULL)
    try:
        game = spawn_detached(
            [program, *arguments],
            cwd=Path(program).parent,
            env=build_desktop_environment(),
            **null_streams,
        )
    except OSError as error:
        raise MissingDependencyError(
            f"{program} did not start ({error.strerror})", hint="Start the game yourself."
        ) from None
    threading.Thread(target=game.wait, daemon=True).start()


def start_through_steam(steam_id: int) -> None:
    """Ask Steam to run a game."""
    url = f"steam://rungameid/{steam_id}"
    try:
        if sys.platform == "win32":
            # `os.startfile` has no `env` parameter, so it runs in a child process.
            command = [sys.executable, "-I", "-c", _OPEN_URL_SCRIPT, url]
            launcher = spawn_detached(
                command, env=build_desktop_environment(), stderr=subprocess.DEVNULL
            )
            if launcher.wait():
                raise FileNotFoundError(url)
        else:
            start_directly([find_program("steam", ()), url], Path(), None)
    except (OSError, MissingDependencyError):
        raise MissingDependencyError(
            "Steam was not found", hint="Start the game yourself."
        ) from None


def _find_steam_game_directory(steam_id: int | None) -> Path:
    """Return the installation directory of the Steam game `steam_id`."""
    steam_directory = Path.home() / ".steam" / "steam"
    if sys.platform == "win32":
        import winreg

        registry_path = winreg.HKEY_CURRENT_USER, r"Software\Valve\Steam"
        with suppress(OSError), winreg.OpenKey(*registry_path) as key:
            steam_directory = Path(winreg.QueryValueEx(key, "SteamPath")[0])
    for library in _read_vdf_values(steam_directory / "steamapps" / "libraryfolders.vdf", "path"):
        manifest = Path(library, "steamapps", f"appmanifest_{steam_id}.acf")
        for name in _read_vdf_values(manifest, "installdir"):
            return manifest.with_name("common") / name
    raise MissingDependencyError(
        f"Steam has no game with the id {steam_id} installed",
        hint="Pass program= with the game's path.",
    )


def _read_vdf_values(file: Path, key: str) -> list[str]:
    """Return the values of `key` in a Steam VDF file, or [] if the file is unreadable."""
    with suppress(OSError), file.open(encoding="utf-8", errors="replace") as text:
        pattern = rf'"{key}"\s+"([^"\0]{{1,255}})"'
        values = re.findall(pattern, text.read(_MAX_MANIFEST_LENGTH), re.IGNORECASE)
        return [value.replace("\\\\", "\\") for value in values[:_MAX_LIBRARIES]]
    return []
