"""Install Forge, Minescript and the bridge into a game directory, preserving user files."""

import hashlib
import locale
import re
import subprocess
import sys
import urllib.request
from collections.abc import Callable, Iterator
from http.client import HTTPException
from pathlib import Path

from playgym.devices.minecraft import bridge
from playgym.devices.minecraft.mods import scan_mods
from playgym.devices.processes.environment import restrict_process_environment
from playgym.errors import MissingDependencyError, UsageError, require_extra
from playgym.filesystem import convert_write_errors, write_atomically

GAME_VERSION = "1.20.1"
FORGE_VERSION = "47.4.0"
MINESCRIPT_JAR = "minescript-forge-1.20.1-4.0.jar"
MINESCRIPT_URL = f"https://cdn.modrinth.com/data/KcpXWngB/versions/PWcYk7rH/{MINESCRIPT_JAR}"
MINESCRIPT_SHA512 = (
    "8e09a777db7ca5c4e3512422ed5f85a67b7e8a8be08a6097cbeb3abfeab9706f"
    "b0ed577db1577909e9d69075d2f8d3ad2a7cd88ff2bc34c6c5a59531b0b8fbb6"
)
_MAX_JAR_BYTES = 16 << 20
_STARTUP_SCRIPT = """\
# Written by `playgym minecraft install`, which replaces it and playgym_bridge/ each time.
from pathlib import Path

import minescript
from playgym_bridge.server import serve

serve(minescript, Path(__file__).resolve().parents[1])
"""
_AUTORUN = b"autorun[*]=start_playgym 2> log"  # keeps screenshot messages out of the chat
_INITIAL_OPTIONS = b"onboardAccessibility:false\ntutorialStep:none\n"  # skip the intro screens


def install_forge(game_dir: Path, version: str, on_status: Callable[[str], None]) -> str:
    """Install whichever of the game, its Java and Forge is missing. Return the version id."""
    with require_extra("minecraft"):
        from minecraft_launcher_lib import exceptions, install, mod_loader, runtime, types

    callback = types.CallbackDict(setStatus=on_status)
    try:
        install.install_minecraft_version(GAME_VERSION, game_dir, callback)
        # Forge's installer runs Java, and the game's own may be the only one here.
        runtime_info = runtime.get_version_runtime_information(GAME_VERSION, game_dir)
        java = runtime.get_executable_path(runtime_info["name"], game_dir) if runtime_info else None
        forge = mod_loader.get_mod_loader("forge")
        if version not in (versions := forge.get_loader_versions(GAME_VERSION, False)):
            raise UsageError(
                f"Unknown Forge version {version!r}.",
                hint=f"Available versions include: {', '.join(versions[:5])}.",
            )
        with restrict_process_environment():
            return forge.install(
                GAME_VERSION, game_dir, loader_version=version, callback=callback, java=java
            )
    except UsageError:
        raise
    except (
        OSError,
        ValueError,
        AttributeError,
        subprocess.SubprocessError,
        exceptions.SecurityError,
    ) as error:
        raise MissingDependencyError(
            f"Forge could not be installed ({error!s:.300}).",
            hint="Check the network and disk space, then rerun to resume the installation.",
        ) from None


def install_bridge(
    game_dir: Path, jar: Path | None = None, *, overwrite: bool = False
) -> list[str]:
    """Install Minescript, the bridge and their settings. Return status messages.

    Args:
        game_dir: The directory that contains `mods` and `options.txt`.
        jar: A local Minescript jar to use instead of downloading it.
        overwrite: Whether to replace existing settings and other Minescript versions.
    """
    scripts = game_dir / "minescript"
    package = scripts / "playgym_bridge"
    sources = {path.name: path for path in Path(bridge.__file__).parent.glob("*.py")}
    with convert_write_errors(game_dir, "Free disk space, or pass another --game-dir."):
        for directory in (game_dir / "mods", package):
            directory.mkdir(parents=True, exist_ok=True)
        messages = [_add_minescript(game_dir / "mods", jar, overwrite)]
        for name, source in sources.items():
            _write_file(package / name, source.read_bytes())
        _write_file(scripts / "start_playgym.py", _STARTUP_SCRIPT.encode())
        for module in package.glob("*.py"):
            if module.name not in sources:  # installed by another playgym version
                module.unlink()
        return [*messages, f"The bridge is in {scripts}.", *_update_settings(game_dir, overwrite)]


def _write_file(path: Path, data: bytes) -> None:
    """Write atomically, so that a full disk cannot truncate a user's settings."""
    with write_atomically(path.resolve()) as temporary_path:
        temporary_path.write_bytes(data)


def _add_minescript(mods_directory: Path, jar: Path | None, overwrite: bool) -> str:
    installed = [mod for mod in scan_mods(mods_directory)[0] if mod.id == "minescript"]
    files = {mod.file for mod in installed} | {
        file.name for file in mods_directory.glob(MINESCRIPT_JAR)
    }
    if [mod.version for mod in installed] == ["4.0"]:
        return f"Minescript 4.0 is already installed as {installed[0].file}."
    if files and not overwrite:
        return f"Kept {', '.join(sorted(files))}. The bridge needs Minescript 4.0: add --overwrite."
    data = _read_minescript_jar(jar)
    for name in files:
        (mods_directory / name).replace(mods_directory / f"{name}.disabled")
    _write_file(mods_directory / MINESCRIPT_JAR, data)
    return f"Added {MINESCRIPT_JAR}." + "".join(f" Renamed {name} to *.disabled." for name in files)


def _read_minescript_jar(jar: Path | None) -> bytes:
    try:
        with jar.open("rb") if jar else urllib.request.urlopen(MINESCRIPT_URL, timeout=60) as file:
            data: bytes = file.read(_MAX_JAR_BYTES)
        if hashlib.sha512(data).hexdigest() == MINESCRIPT_SHA512:
            return data
        problem = "its SHA-512 checksum does not match the release"
    except (OSError, HTTPException) as error:
        problem = str(error)
    raise MissingDependencyError(
        f"{jar or MINESCRIPT_URL}: {problem}.",
        hint=f"Download {MINESCRIPT_JAR} from https://modrinth.com/mod/minescript "
        "and pass it as --minescript.",
    )


def _update_settings(game_dir: Path, overwrite: bool) -> Iterator[str]:
    config, options = game_dir / "minescript/config.txt", game_dir / "options.txt"
    # Java 17 reads config.txt in the system's encoding.
    python = f'python="{sys.executable}"'.encode(locale.getencoding())
    if not options.exists():
        _write_file(options, _INITIAL_OPTIONS)
    for path, line, pattern in (
        (config, python, rb"python[ \t]*=.*?"),
        (config, _AUTORUN, rb"autorun\[\*\][ \t]*=[ \t]*\\?start_playgym\b.*?"),
        (options, b"pauseOnLostFocus:false", rb"pauseOnLostFocus:.*?"),
    ):
        text = path.read_bytes() if path.exists() else b""
        matches = list(
            re.finditer(rb"(?m)^(?:\xef\xbb\xbf)?[ \t]*(" + pattern + rb")[ \t\r]*$", text)
        )
        expected = line.decode(errors="replace")
        if not matches:
            newline = b"\r\n" if b"\r\n" in text else b"\n"
            _write_file(
                path,
                text + (newline if text and not text.endswith(b"\n") else b"") + line + newline,
            )
            yield f"Added {expected} to {path.name}."
            continue
        last_match, actual = matches[-1], matches[-1][1].decode(errors="replace")
        if last_match[1] != line and overwrite:
            _write_file(path, text[: last_match.start(1)] + line + text[last_match.end(1) :])
            yield f"Changed {actual} to {expected} in {path.name}."
        elif last_match[1] != line:
            yield f"Kept {actual} in {path.name}. --overwrite sets {expected}."
