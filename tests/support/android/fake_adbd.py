"""The device side (adbd) of the adb wire protocol, on loopback."""

import base64
import queue
import secrets
import socket
import struct
import threading
from collections.abc import Callable
from contextlib import suppress
from itertools import count
from pathlib import Path

_HEADER = struct.Struct("<4sIIIII")
_VERSION, _MAX_PAYLOAD = 0x01000001, 1 << 20
_BANNER = b"device::ro.product.name=practice;ro.product.model=Practice;features=cmd"
_AUTH_TOKEN, _AUTH_SIGNATURE = 1, 2


class AdbStream:
    """One stream to the host. `read` and `write` raise `EOFError` once it is closed."""

    def __init__(self, send: Callable[[bytes, bytes], None]) -> None:
        self._send = send
        self._incoming: queue.SimpleQueue[bytes] = queue.SimpleQueue()
        self._buffer = b""
        self._write_semaphore = threading.Semaphore(1)
        self.ended = threading.Event()

    def handle_packet(self, command: bytes, payload: bytes = b"") -> None:
        """Handle a WRTE, OKAY or CLSE packet from the host."""
        if command == b"WRTE":
            self._incoming.put(payload)
            return self._send(b"OKAY", b"")
        if command == b"CLSE":
            self.ended.set()
            self._incoming.put(b"")
        self._write_semaphore.release()

    def read(self, size: int) -> bytes:
        """Read exactly `size` bytes."""
        while len(self._buffer) < size:
            if not (chunk := self._incoming.get()):
                raise EOFError
            self._buffer += chunk
        data, self._buffer = self._buffer[:size], self._buffer[size:]
        return data

    def write(self, data: bytes) -> None:
        """Write `data`, waiting for the host to acknowledge each packet before the next."""
        for start in range(0, len(data), _MAX_PAYLOAD):
            if self.ended.is_set() or not self._write_semaphore.acquire() or self.ended.is_set():
                raise EOFError
            self._send(b"WRTE", data[start : start + _MAX_PAYLOAD])

    def close(self) -> None:
        """Close the stream and notify the host."""
        if not self.ended.is_set():
            self.handle_packet(b"CLSE")
            with suppress(OSError):
                self._send(b"CLSE", b"")


Service = Callable[[AdbStream], None]


def _verify_signature(public_key: Path, token: bytes, signature: bytes) -> bool:
    key = base64.b64decode(public_key.read_bytes().split()[0])
    modulus, exponent = int.from_bytes(key[8:264], "little"), int.from_bytes(key[-4:], "little")
    signed = pow(int.from_bytes(signature), exponent, modulus).to_bytes(256)
    return signed.startswith(b"\0\1\xff") and signed.endswith(token)


class FakeAdbd:
    """An adb daemon that authenticates one adb server by its RSA key.

    Args:
        find_service: Returns the handler for a service name, or None.
        public_key: The server's `adbkey.pub`. Other servers stay unauthorized.
        port: The port to listen on, or 0 for any.
    """

    def __init__(
        self, find_service: Callable[[str], Service | None], public_key: Path, port: int
    ) -> None:
        self._service_resolver, self._public_key, self.port = find_service, public_key, port
        self._sockets: list[socket.socket] = []
        self.start_listening()

    @property
    def address(self) -> str:
        """The `host:port` argument for `adb connect`."""
        return f"127.0.0.1:{self.port}"

    def start_listening(self) -> None:
        """Accept connections on `port` in a background thread."""
        self._sockets.append(listener := socket.create_server(("127.0.0.1", self.port)))
        self.port = listener.getsockname()[1]
        threading.Thread(target=self._accept_connections, args=(listener,), daemon=True).start()

    def stop_listening(self) -> None:
        """Close every connection and the listening socket. The device keeps running."""
        while self._sockets:
            with suppress(OSError), self._sockets.pop(0) as open_socket:
                open_socket.shutdown(socket.SHUT_RDWR)

    def _accept_connections(self, listener: socket.socket) -> None:
        with suppress(OSError):
            while True:
                self._sockets.append(host := listener.accept()[0])
                host.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)
                threading.Thread(target=self._handle_connection, args=(host,), daemon=True).start()

    def _handle_connection(self, host: socket.socket) -> None:
        streams: dict[int, AdbStream] = {}
        send_lock, stream_ids = threading.Lock(), count(1)
        token, is_authorized = secrets.token_bytes(20), False

        def send_packet(command: bytes, arg0: int, arg1: int, payload: bytes = b"") -> None:
            magic = int.from_bytes(command, "little") ^ 0xFFFFFFFF
            with send_lock:
                host.sendall(_HEADER.pack(command, arg0, arg1, len(payload), 0, magic) + payload)

        def run_service(service: Service, local_id: int) -> None:
            try:
                with suppress(EOFError, OSError):
                    service(streams[local_id])
            finally:
                streams.pop(local_id).close()

        def open_stream(service: Service, local_id: int, remote_id: int) -> None:
            streams[local_id] = AdbStream(
                lambda command, data: send_packet(command, local_id, remote_id, data)
            )
            send_packet(b"OKAY", local_id, remote_id)
            threading.Thread(target=run_service, args=(service, local_id), daemon=True).start()

        with suppress(OSError, struct.error), host.makefile("rb") as packets:
            while True:
                command, remote_id, local_id, size, _, _ = _HEADER.unpack(
                    packets.read(_HEADER.size)
                )
                payload = packets.read(min(size, _MAX_PAYLOAD))
                if command == b"AUTH" and remote_id == _AUTH_SIGNATURE:
                    is_authorized = _verify_signature(self._public_key, token, payload)
                if not is_authorized:
                    if command == b"CNXN" or remote_id == _AUTH_SIGNATURE:
                        send_packet(b"AUTH", _AUTH_TOKEN, 0, token)
                elif command == b"AUTH":
                    send_packet(b"CNXN", _VERSION, _MAX_PAYLOAD, _BANNER)
                elif command != b"OPEN":
                    if stream := streams.get(local_id):
                        stream.handle_packet(command, payload)
                elif service := self._service_resolver(payload.rstrip(b"\0").decode()):
                    open_stream(service, next(stream_ids), remote_id)
                else:
                    send_packet(b"CLSE", 0, remote_id)
        for stream in list(streams.values()):
            stream.handle_packet(b"CLSE")
