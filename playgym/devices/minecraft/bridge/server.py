"""Serve the ops on loopback, to clients that have the token."""

import json
import math
import secrets
import socket
import threading
from concurrent.futures import ThreadPoolExecutor
from contextlib import suppress
from pathlib import Path
from typing import Any

from .action_operations import ActionOperations
from .minescript_client import MinescriptClient, OpRejectedError
from .query_operations import QueryOperations, Reply

PORT = 25578
STATUS_FILE = Path("playgym-bridge", "status.json")
MAX_LINE_BYTES = 65_536
MAX_TICKS = 72_000


def _parse_finite_float(text: str) -> float:
    if not math.isfinite(value := float(text)):  # a server kicks a player who faces NaN
        raise ValueError(text)
    return value


def _collect_ops(provider: object) -> dict[str, Any]:
    names = [name for name in dir(provider) if not name.startswith(("_", "on_"))]
    return {name: getattr(provider, name) for name in names}


class _BridgeServer:
    """Any number of clients may read. The first to act has control until it disconnects."""

    def __init__(self, api: Any, game_dir: Path) -> None:
        keys: set[str] = set()
        self.minescript = MinescriptClient(api)
        queries = QueryOperations(self.minescript, game_dir, keys)
        self.actions = ActionOperations(self.minescript, queries, keys)
        self.token = secrets.token_hex(16)
        self._action_ops = _collect_ops(self.actions)
        self._ops = {"ping": self._handle_ping, **_collect_ops(queries), **self._action_ops}
        self._clients: set[socket.socket] = set()
        self._controller: socket.socket | None = None

    def _handle_ping(self) -> Reply:
        return {"mod": "playgym-bridge", "ops": list(self._ops)}

    def accept_clients(self, listener: socket.socket) -> None:
        with suppress(OSError):
            while True:
                threading.Thread(
                    target=self._serve_client, args=listener.accept()[:1], daemon=True
                ).start()

    def _serve_client(self, client: socket.socket) -> None:
        """Read requests and run them on a worker thread, so a disconnect is noticed mid-op."""
        worker = ThreadPoolExecutor(1)
        client.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)
        client.settimeout(10)
        with client, client.makefile("rb") as lines:
            with suppress(OSError, ValueError, AttributeError, RecursionError, TypeError):
                while (line := lines.readline(MAX_LINE_BYTES)).endswith(b"\n"):
                    request = json.loads(
                        line, parse_float=_parse_finite_float, parse_constant=_parse_finite_float
                    )
                    token, request_id = str(request.pop("token", "")), request.pop("gen", None)
                    if client not in self._clients:
                        if not secrets.compare_digest(token.encode(), self.token.encode()):
                            rejection = {"error": "bad-token", "message": "invalid token"}
                            _send_reply(client, {"gen": request_id, "ok": False, **rejection})
                            break
                        client.settimeout(None)
                        self._clients.add(client)
                    worker.submit(self._handle_request, client, request_id, request)
            worker.shutdown(wait=False, cancel_futures=True)
            with self.minescript.condition:
                self._clients.discard(client)
                if self._controller is client:
                    self._controller = None
                    self.actions.release()

    def _handle_request(self, client: socket.socket, request_id: object, request: Reply) -> None:
        try:
            with self.minescript.condition:
                reply = {"ok": True, **(self._dispatch_op(client, **request) or {})}
        except OpRejectedError as rejection:
            reply = {"ok": False, "error": rejection.args[0], "message": rejection.args[1]}
        except TimeoutError:
            reply = {"ok": False, "error": "no-answer", "message": "The game is not responding."}
        except Exception as error:  # includes Java errors; none may stop the bridge
            reason = "bad-request" if isinstance(error, TypeError | ValueError) else "failed"
            reply = {"ok": False, "error": reason, "message": str(error)}
        _send_reply(client, {"gen": request_id, **reply})

    def _dispatch_op(self, client: socket.socket, op: str, **arguments: Any) -> Any:
        if op not in self._ops:
            raise OpRejectedError("unknown-op", f"Unknown op {op!r}.")
        if arguments.get("ticks", 0) not in range(MAX_TICKS + 1):
            raise OpRejectedError(
                "bad-request", f"ticks must be from 0 to {MAX_TICKS}, got {arguments['ticks']!r}."
            )
        if op in self._action_ops:
            if client not in self._clients or self._controller not in (None, client):
                raise OpRejectedError("busy", "Another client controls the player. Stop it first.")
            self._controller = client
        return self._ops[op](**arguments)

    def close(self) -> None:
        with self.minescript.condition:
            self._controller = None
            self.actions.release()
        for client in list(self._clients):
            with suppress(OSError):
                client.shutdown(socket.SHUT_RDWR)


def _send_reply(client: socket.socket, reply: Reply) -> None:
    with suppress(OSError):
        client.sendall(json.dumps(reply).encode() + b"\n")


def serve(api: Any, game_dir: Path, port: int = PORT) -> None:
    """Run until Minescript ends the script. `api` is the `minescript` module."""
    bridge = _BridgeServer(api, game_dir)
    try:
        listener = socket.create_server(("127.0.0.1", port))
    except OSError:  # the port is in use by another game instance
        listener = socket.create_server(("127.0.0.1", 0))
    status_path, temporary_path = (
        game_dir / STATUS_FILE,
        (game_dir / STATUS_FILE).with_suffix(".new"),
    )
    status_path.parent.mkdir(0o700, exist_ok=True)
    temporary_path.touch(0o600)
    temporary_path.write_text(
        json.dumps({"port": listener.getsockname()[1], "token": bridge.token})
    )
    temporary_path.replace(status_path)
    threading.Thread(target=bridge.accept_clients, args=(listener,), daemon=True).start()
    try:
        bridge.minescript.run_heartbeat_loop(bridge.actions.on_heartbeat)
    finally:
        status_path.unlink(missing_ok=True)
        bridge.close()
        with listener, suppress(OSError):
            listener.shutdown(socket.SHUT_RDWR)
