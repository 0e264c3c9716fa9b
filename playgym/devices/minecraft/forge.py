"""Connection to a Minecraft client, through playgym's bridge or the dsh-mc-bridge mod."""

import os
import sys
from os import PathLike
from pathlib import Path

from pydantic import BaseModel, Field

from playgym.devices.minecraft.bridge.server import STATUS_FILE
from playgym.devices.minecraft.socket_connection import LOOPBACK, SocketConnection, parse_address
from playgym.diagnosis import Check
from playgym.errors import PlaygymError, TargetNotFoundError
from playgym.filesystem import get_data_directory

MOD_PORT = 25577
MOD_STATUS_FILE = Path("dsh-bridge", "status.json")
_NO_BRIDGE_HINT = (
    "Start the game and enter a world. If it is running, pass its directory as game_dir; "
    "if it has no bridge, run: playgym minecraft install"
)


def get_default_game_dir() -> Path:
    """Return the default game directory of `playgym minecraft install`."""
    return get_data_directory("minecraft")


def _get_launcher_game_dir() -> Path:
    if sys.platform == "win32":
        return Path(os.environ.get("APPDATA", ""), ".minecraft")
    is_macos = sys.platform == "darwin"
    return Path.home() / ("Library/Application Support/minecraft" if is_macos else ".minecraft")


class _BridgeStatus(BaseModel):
    port: int = Field(gt=0, lt=65536)
    token: str | None = None


def _read_status(path: Path) -> tuple[int, str | None] | None:
    """Return the port and token in a bridge's status file, or None if it is unreadable."""
    try:
        status = _BridgeStatus.model_validate_json(path.read_bytes())
    except (OSError, ValueError):
        return None
    return status.port, status.token


class ForgeConnection(SocketConnection):
    """Controls the player that is logged in to a running Minecraft client.

    Args:
        address: `host:port` of a bridge. Defaults to the port in the status file in `game_dir`.
        game_dir: The game directory. By default, playgym's game directory, the launcher's
            `.minecraft` and the mod's default port are tried in order. playgym's bridge takes
            precedence over the mod.
        token: The token of playgym's bridge, for when its status file is not readable.
        timeout_s: Timeout for each reply.
    """

    _reconnects_on_read = True

    def __init__(
        self,
        address: str | None = None,
        game_dir: str | PathLike[str] | None = None,
        token: str | None = None,
        timeout_s: float = 15.0,
    ) -> None:
        super().__init__(timeout_s)
        self._address = None if address is None else parse_address(address, MOD_PORT)
        self._game_dir = None if game_dir is None else Path(game_dir).expanduser()
        self._token = token
        self._mod_name = ""
        self._set_name(*(self._address or (LOOPBACK, MOD_PORT)))

    def _set_name(self, host: str, port: int) -> None:
        self.name = f"the Minecraft client at {host}:{port}"

    def _list_endpoints(self) -> list[tuple[str, int, str | None]]:
        directories = (
            [self._game_dir]
            if self._game_dir
            else [get_default_game_dir(), _get_launcher_game_dir()]
        )
        statuses = [
            directory / status_file
            for directory in directories
            for status_file in (STATUS_FILE, MOD_STATUS_FILE)
        ]
        endpoints = [(LOOPBACK, *status) for path in statuses if (status := _read_status(path))]
        if self._address:  # send a status file's token only to that file's port
            matching = (
                []
                if self._token
                else [endpoint for endpoint in endpoints if endpoint[:2] == self._address]
            )
            return matching or [(*self._address, self._token)]
        return (
            endpoints
            if self._game_dir
            else list(dict.fromkeys([*endpoints, (LOOPBACK, MOD_PORT, None)]))
        )

    def _open_connection(self) -> None:
        errors = []
        for host, port, token in self._list_endpoints():
            try:
                self._mod_name = str(self._connect_to(host, port, token).get("mod"))
            except TargetNotFoundError as error:
                errors.append(str(error))
            else:
                return self._set_name(host, port)
        details = "; ".join(errors) or f"no status file in {self._game_dir} names a port"
        raise TargetNotFoundError(
            f"No Minecraft bridge responds ({details}).", hint=_NO_BRIDGE_HINT
        )

    def diagnose(self) -> list[Check]:
        """Check that a bridge responds, and that the game is in a world and not paused."""
        with self._lock:
            was_connected = self._should_be_connected
            try:
                self.connect()
            except TargetNotFoundError as error:
                return [Check.from_error("bridge", error, "missing")]
            checks = [Check("bridge", "ready", f"{self._mod_name} in {self.name}")]
            if "step" not in self.ops:
                remedy = "To enable them, run: playgym minecraft install --game-dir DIR --no-forge"
                checks.append(Check("keys", "risk", "no keys, voxels or frames", remedy))
            try:
                self.call("inventory")
                if self.call("stats").get("paused"):
                    remedy = "Close the menu. F3+P stops the game pausing when it loses focus."
                    checks.append(Check("world", "blocked", "the game is paused", remedy))
                else:
                    checks.append(Check("world", "ready", "running"))
            except PlaygymError as error:
                checks.append(Check("world", "blocked", str(error), "Enter a world."))
            if not was_connected:
                self.close()
            return checks
