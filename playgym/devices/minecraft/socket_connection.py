"""Client side of the protocol: JSON Lines over TCP."""

import json
import selectors
import socket
import threading
import time
from abc import ABC, abstractmethod
from collections.abc import Mapping, Sequence
from contextlib import suppress
from itertools import count
from typing import Any
from urllib.parse import urlsplit

from playgym.devices.minecraft.protocol import (
    BASIC_OPS,
    INVALID_CHAT_MESSAGE,
    READ_OPS,
    TICK_S,
    OpError,
    Reply,
    is_chat_line,
    require_op,
)
from playgym.devices.minecraft.response_schemas import validate_reply
from playgym.diagnosis import Check
from playgym.errors import TargetLostError, TargetNotFoundError, UsageError

LOOPBACK = "127.0.0.1"
MAX_LINE_BYTES = 64 << 20
_TIMEOUT_MULTIPLIERS = {"observe": 2, "find_block": 4, "open_world": 4}  # multiples of timeout_s


def parse_address(address: str, default_port: int) -> tuple[str, int]:
    """Parse `host`, `host:port` or `[ipv6]:port` into a canonical (host, port)."""
    try:
        parts = urlsplit("//" + str(address).strip().replace("\uff1a", ":"))
        if parts.hostname and not parts.path and parts.port != 0:
            host = parts.hostname.encode("idna").decode()
            return LOOPBACK if host == "localhost" else host, parts.port or default_port
    except ValueError:
        pass
    raise UsageError(f"address must be HOST or HOST:PORT, got {address!r}")


def _to_json_value(value: Any) -> Any:
    if hasattr(value, "tolist"):  # NumPy scalars and arrays
        return value.tolist()
    raise TypeError(f"{value!r} is not JSON serializable")


def _encode_request(request: Mapping[str, Any]) -> bytes:
    if request["op"] == "chat" and not is_chat_line(request.get("message")):
        raise OpError("bad-request", INVALID_CHAT_MESSAGE)
    fields = {name: value for name, value in request.items() if value is not None}
    try:
        text = json.dumps(fields, ensure_ascii=False, allow_nan=False, default=_to_json_value)
        return text.encode() + b"\n"
    except (TypeError, ValueError) as error:
        raise OpError("bad-request", f"{request['op']}: invalid argument: {error}") from None


class _JsonLinesSocket:
    """A JSON Lines socket. Raises `OSError` on a disconnect or timeout."""

    def __init__(self, host: str, port: int, timeout_s: float) -> None:
        self._socket = socket.create_connection((host, port), timeout_s)
        self._socket.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)
        self._socket.setblocking(False)
        self._selector = selectors.DefaultSelector()
        self._selector.register(self._socket, selectors.EVENT_READ)
        self._request_ids = count(1)
        self._receive_buffer = bytearray()
        self._send_buffer = bytearray()

    def send_requests(self, requests: Sequence[Mapping[str, Any]], timeout_s: float) -> list[Reply]:
        """Interleave sending and receiving, so that full buffers cannot deadlock."""
        requests_by_id = {next(self._request_ids): request for request in requests}
        self._send_buffer += b"".join(
            _encode_request({**request, "gen": request_id})
            for request_id, request in requests_by_id.items()
        )
        replies: dict[int, Reply] = {}
        deadline = time.monotonic() + timeout_s
        while len(replies) < len(requests_by_id):
            if (remaining_s := deadline - time.monotonic()) <= 0:
                raise TimeoutError(f"no response in {timeout_s:g} s")
            if self._send_buffer:
                with suppress(BlockingIOError):
                    del self._send_buffer[: self._socket.send(self._send_buffer)]
            write_event = selectors.EVENT_WRITE if self._send_buffer else 0
            self._selector.modify(self._socket, selectors.EVENT_READ | write_event)
            is_readable = any(
                events & selectors.EVENT_READ for _, events in self._selector.select(remaining_s)
            )
            for reply in self._receive_replies() if is_readable else ():
                if (request_id := reply["gen"]) in requests_by_id and request_id not in replies:
                    replies[request_id] = validate_reply(requests_by_id[request_id], reply)
                    deadline = time.monotonic() + timeout_s
        return [replies[request_id] for request_id in requests_by_id]

    def _receive_replies(self) -> list[Reply]:
        if not (data := self._socket.recv(1 << 18)):
            raise ConnectionError("the connection was closed")
        self._receive_buffer += data
        if len(self._receive_buffer) > MAX_LINE_BYTES:
            raise ConnectionError(f"a reply exceeds {MAX_LINE_BYTES >> 20} MiB")
        if b"\n" not in data:
            return []
        *lines, self._receive_buffer = self._receive_buffer.split(b"\n")
        replies = []
        for line in lines:
            try:
                reply = json.loads(line.decode(errors="replace"))
            except (ValueError, RecursionError):
                continue
            if isinstance(reply, dict) and type(reply.get("gen")) is int:
                replies.append(reply)
        return replies

    def close(self) -> None:
        self._selector.close()
        self._socket.close()


class SocketConnection(ABC):
    """A `Link` over TCP. Subclasses implement `_open_connection`.

    A connection that breaks or times out is closed. Only read-only ops are ever retried.
    """

    name: str
    _reconnects_on_read = False

    def __init__(self, timeout_s: float) -> None:
        self.ops: frozenset[str] = frozenset()
        self._timeout_s = timeout_s
        self._socket: _JsonLinesSocket | None = None
        self._should_be_connected = False
        self._lock = threading.RLock()

    @abstractmethod
    def _open_connection(self) -> None:
        """Locate the peer and call `_connect_to`, or raise."""

    @abstractmethod
    def diagnose(self) -> list[Check]:
        """Check the connection's prerequisites, without side effects or exceptions."""

    def _disconnect(self) -> str:
        """Close the socket. Return the peer's reason for disconnecting, or ""."""
        if self._socket is not None:
            self._socket.close()
        self._socket = None
        return ""

    def _connect_to(self, host: str, port: int, token: str | None) -> Reply:
        """Connect, and return the reply to `ping`."""
        try:
            self._socket = _JsonLinesSocket(host, port, self._timeout_s)
            [reply] = self._socket.send_requests([{"op": "ping", "token": token}], self._timeout_s)
            problem = "" if reply.get("ok") else reply.get("message") or "ping was rejected"
        except OSError as error:
            problem = error.strerror or str(error)
        if problem:
            raise TargetNotFoundError(f"{host}:{port}: {self._disconnect() or problem!s:.500}")
        self._last_endpoint = host, port, token
        self.ops = frozenset(reply.get("ops") or BASIC_OPS)
        return reply

    def connect(self) -> None:
        """Connect, unless connected and alive. Raises `TargetNotFoundError`."""
        with self._lock:
            try:
                self._send_requests([{"op": "ping"}], self._timeout_s)
            except TargetLostError:
                self._open_connection()
            self._should_be_connected = True

    def call(self, op: str, **arguments: Any) -> Reply:
        """Run one op and return its reply, or raise `OpError`."""
        [reply] = self.call_many(op, [arguments])
        if not reply.get("ok"):
            raise OpError.from_reply(reply)
        return reply

    def call_many(self, op: str, requests: Sequence[Mapping[str, Any]]) -> list[Reply]:
        """Pipeline `requests` and return their replies in order, including failed ones."""
        if self.ops:
            require_op(self, op)
        op_requests = [{**request, "op": op} for request in requests]
        ticks = max(
            (request["ticks"] for request in op_requests if type(request.get("ticks")) is int),
            default=0,
        )
        timeout_s = self._timeout_s * _TIMEOUT_MULTIPLIERS.get(op, 1) + ticks * TICK_S
        with self._lock:
            try:
                return self._send_requests(op_requests, timeout_s)
            except TargetLostError as error:
                timed_out = isinstance(error.__cause__, TimeoutError)
                if timed_out or not (
                    self._reconnects_on_read and self._should_be_connected and op in READ_OPS
                ):
                    raise
                try:
                    self._connect_to(*self._last_endpoint)  # rediscovery could pick another game
                except TargetNotFoundError:
                    raise error from None
            return self._send_requests(op_requests, timeout_s)

    def _send_requests(
        self, requests: Sequence[Mapping[str, Any]], timeout_s: float
    ) -> list[Reply]:
        if self._socket is None:
            raise TargetLostError(
                f"{self.name} is not connected.", hint="Connect, or reset the env."
            )
        try:
            return self._socket.send_requests(requests, timeout_s)
        except OSError as error:
            reason = self._disconnect() or error.strerror or error
            raise TargetLostError(
                f"Lost {self.name} during {requests[0]['op']!r} ({reason}).",
                hint="Reset to reconnect.",
            ) from error

    def close(self) -> None:
        """Disconnect, which releases all keys. Idempotent."""
        with self._lock:
            self._should_be_connected = False
            self._disconnect()
