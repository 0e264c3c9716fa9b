"""Start an installed Forge client."""

import hashlib
import re
import subprocess
import sys
import uuid
from collections.abc import Callable
from dataclasses import dataclass, field
from pathlib import Path

from playgym.devices.minecraft.install import GAME_VERSION
from playgym.devices.minecraft.mineflayer_connection import DEFAULT_PORT, validate_login
from playgym.devices.minecraft.node import sign_in
from playgym.devices.minecraft.socket_connection import parse_address
from playgym.devices.processes.environment import build_desktop_environment
from playgym.errors import MissingDependencyError, UsageError, format_unknown_name, require_extra
from playgym.redaction import mask_values

_TOKEN_PLACEHOLDER = "<token>"


@dataclass(frozen=True, slots=True)
class LaunchCommand:
    """The command that starts the game.

    Attributes:
        game_dir: The working directory.
        command: The argument list, with the access token replaced by `<token>`.
    """

    game_dir: Path
    command: list[str]
    _token: str = field(repr=False)

    def run(self, on_line: Callable[[str], None]) -> int:
        """Run the game, calling `on_line` for each output line. Return its exit status."""
        command = [
            self._token if argument == _TOKEN_PLACEHOLDER else argument for argument in self.command
        ]
        try:
            process = subprocess.Popen(
                command,
                cwd=self.game_dir,
                env=build_desktop_environment(),
                stdout=subprocess.PIPE,
                stderr=subprocess.STDOUT,
                errors="replace",
            )
        except OSError as error:
            raise MissingDependencyError(
                f"Cannot execute {command[0]} ({error.strerror}).", hint="Pass Java 17 as --java."
            ) from None
        with process:
            try:
                for line in process.stdout or ():
                    on_line(mask_values(line.rstrip("\n"), [self._token], _TOKEN_PLACEHOLDER))
            except BaseException:
                # The game saves its world on SIGTERM. On Windows, terminate() would kill it
                # mid-save, and it has already received the Ctrl+C.
                if sys.platform != "win32":
                    process.terminate()
                raise
        return process.returncode


def _find_newest_forge(game_dir: Path) -> str:
    versions = [
        directory.name
        for directory in game_dir.glob(f"versions/{GAME_VERSION}-[fF]orge*")
        if (directory / f"{directory.name}.json").is_file()
    ]
    if not versions:
        raise MissingDependencyError(
            f"{game_dir} has no Forge for {GAME_VERSION}.", hint="Run: playgym minecraft install"
        )
    return max(versions, key=lambda name: [int(part) for part in re.findall(r"\d+", name)])


def _find_save(game_dir: Path, world: str) -> str:
    saves = [level.parent.name for level in sorted(game_dir.glob("saves/*/level.dat"))]
    matches = [name for name in saves if name.casefold() == world.strip().casefold()]
    if not matches:
        raise UsageError(
            format_unknown_name("world", world, saves),
            hint="To create a world, launch without --world.",
        )
    return world if world in matches else matches[0]


def _create_offline_account(name: str) -> dict[str, str]:
    """Derive the UUID as offline-mode servers do, so that the player keeps their inventory."""
    digest = hashlib.md5(f"OfflinePlayer:{name}".encode(), usedforsecurity=False).digest()
    return {"name": name, "uuid": uuid.UUID(bytes=digest, version=3).hex, "token": uuid.uuid4().hex}


def build_launch_command(
    game_dir: Path,
    *,
    world: str | None = None,
    server: str | None = None,
    username: str = "playgym",
    auth: str = "microsoft",
    memory_gb: int = 4,
    java: str | None = None,
) -> LaunchCommand:
    """Sign in and build the launch command for the newest Forge in `game_dir`.

    The game opens `world` (a directory in `saves`), joins `server`, or else shows the main menu.
    """
    with require_extra("minecraft"):
        from minecraft_launcher_lib import command, types

    validate_login(username, auth)
    if world and server:
        raise UsageError("--world and --server are mutually exclusive.")
    game_dir = game_dir.absolute()
    version = _find_newest_forge(game_dir)
    options = types.MinecraftOptions(token=_TOKEN_PLACEHOLDER, jvmArguments=[f"-Xmx{memory_gb}G"])
    if world:
        options["quickPlaySingleplayer"] = _find_save(game_dir, world)
    if server:
        host, port = parse_address(server, DEFAULT_PORT)
        options["quickPlayMultiplayer"] = f"[{host}]:{port}" if ":" in host else f"{host}:{port}"
    if java:
        options["executablePath"] = java
    account = sign_in(username) if auth == "microsoft" else _create_offline_account(username)
    options["username"], options["uuid"] = account["name"], account["uuid"]
    try:
        arguments = command.get_minecraft_command(version, game_dir, options)
    except (OSError, ValueError, LookupError) as error:
        raise MissingDependencyError(
            f"{version} is incomplete ({error}).", hint="Run: playgym minecraft install"
        ) from None
    return LaunchCommand(game_dir, arguments, account["token"])
