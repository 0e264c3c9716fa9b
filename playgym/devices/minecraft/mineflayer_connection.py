"""Connection to a Minecraft server through the mineflayer sidecar."""

import re
import secrets
import socket
from collections.abc import Mapping
from os import PathLike
from pathlib import Path
from typing import Annotated, Any, Literal

from pydantic import Field, TypeAdapter, ValidationError

from playgym.devices.minecraft import node
from playgym.devices.minecraft.socket_connection import LOOPBACK, SocketConnection, parse_address
from playgym.diagnosis import Check
from playgym.errors import (
    MissingDependencyError,
    TargetNotFoundError,
    UsageError,
    format_unknown_name,
)

DEFAULT_PORT = 25565
AUTH_MODES = ("offline", "microsoft")
MAX_REGISTRY_BYTES = 64 << 20
_JOIN_TIMEOUT_S = 60

_Registry = dict[
    Literal["blocks", "items", "entities"],
    dict[
        Annotated[int, Field(ge=0)], Annotated[str, Field(pattern=r"^[\w.-]+:[\w./-]+(\[.*\])?$")]
    ],
]


def validate_login(username: str, auth: str) -> None:
    """Raise `UsageError` unless `auth` is known and `username` is valid for it."""
    if auth not in AUTH_MODES:
        raise UsageError(format_unknown_name("auth", auth, AUTH_MODES))
    if auth == "offline" and not re.fullmatch(r"\w{1,16}", username, re.ASCII):
        raise UsageError(
            f"username must be 1 to 16 letters, digits or underscores, got {username!r}"
        )


class MineflayerConnection(SocketConnection):
    """Joins a Minecraft server as a separate player.

    Args:
        address: `host` or `host:port`.
        username: The player's name; with a Microsoft login, the cache key of the account.
        auth: "offline" or "microsoft", which logs a device code to enter on first use.
        registry: A modded server's numeric ids mapped to names, or the path of such a JSON file:
            `{"blocks": {"24135": "create:cogwheel"}, "items": {}, "entities": {}}`.
        timeout_s: Timeout for each reply. The server's idle timeout is twice this.
    """

    def __init__(
        self,
        address: str = "localhost",
        username: str = "playgym",
        auth: str = "offline",
        registry: Mapping[str, Any] | str | PathLike[str] | None = None,
        timeout_s: float = 15.0,
    ) -> None:
        super().__init__(timeout_s)
        self._host, self._port = parse_address(address, DEFAULT_PORT)
        self._username, self._auth = str(username).strip(), str(auth).strip().lower()
        validate_login(self._username, self._auth)
        self._registry = registry
        self._sidecar: node.NodeScript | None = None
        self.name = f"{self._username} on the Minecraft server {self._host}:{self._port}"

    def _read_registry(self) -> _Registry:
        registry, adapter = self._registry or {}, TypeAdapter(_Registry)
        try:
            if isinstance(registry, Mapping):
                return adapter.validate_python(registry)
            if (path := Path(registry).expanduser()).stat().st_size > MAX_REGISTRY_BYTES:
                raise ValueError(f"larger than {MAX_REGISTRY_BYTES >> 20} MiB")
            return adapter.validate_json(path.read_text("utf-8-sig"))
        except ValidationError as error:
            first_error = error.errors()[0]
            problem = f"{first_error['msg']}, at {list(first_error['loc'])}"
        except (OSError, ValueError) as error:
            problem = str(error)
        raise UsageError(
            f"Invalid registry map ({problem}).",
            hint='Pass JSON such as {"blocks": {"24135": "create:cogwheel"}}.',
        )

    def _open_connection(self) -> None:
        token = secrets.token_hex(16)
        config = {
            "host": self._host,
            "port": self._port,
            "username": self._username,
            "auth": self._auth,
            "cache": str(node.get_logins_directory()),
            "registry": self._read_registry(),
            "token": token,
            "idleTimeoutMs": self._timeout_s * 2000,
        }
        self._sidecar = node.NodeScript(node.SCRIPTS_DIRECTORY / "main.js")
        try:
            self._connect_to(
                LOOPBACK, self._sidecar.send_request(config, _JOIN_TIMEOUT_S)["port"], token
            )
        except TargetNotFoundError as error:
            hint = "Check the address, and that the server runs 1.20.1."
            if re.search("forge|fml|mods", str(error), re.IGNORECASE):
                hint = 'The server requires a modded client: use backend="forge".'
            elif self._auth == "offline" and re.search("verif|online", str(error), re.IGNORECASE):
                hint = 'The server requires an account: pass auth="microsoft".'
            raise TargetNotFoundError(
                f"Could not join as {self.name}: {error.message}.", hint=hint
            ) from None

    def _disconnect(self) -> str:
        super()._disconnect()
        return self._sidecar.stop() if self._sidecar else ""

    def diagnose(self) -> list[Check]:
        """Check Node, its packages, the registry map and the server's port, without joining."""
        checks = []
        try:
            checks.append(Check("Node.js", "ready", node.find_node()))
        except MissingDependencyError as error:
            checks.append(Check("Node.js", "missing", "no supported version found", str(error)))
        if node.has_current_packages():
            checks.append(Check("mineflayer", "ready", str(node.get_packages_directory())))
        else:
            remedy = "Run: playgym minecraft setup"
            checks.append(Check("mineflayer", "missing", "not installed, or out of date", remedy))
        try:
            self._read_registry()
        except UsageError as error:
            checks.append(Check("registry map", "blocked", "unreadable", str(error)))
        address = f"{self._host}:{self._port}"
        try:
            socket.create_connection((self._host, self._port), 3).close()
            checks.append(Check("server", "ready", f"{address} accepts connections"))
        except OSError as error:
            remedy = "Start the server, or pass its address as HOST:PORT."
            # Joining also resolves the host's SRV record, which may name another address.
            may_use_srv = self._port == DEFAULT_PORT and self._host[-1].isalpha()
            checks.append(
                Check("server", "risk" if may_use_srv else "missing", f"{address}: {error}", remedy)
            )
        return checks
