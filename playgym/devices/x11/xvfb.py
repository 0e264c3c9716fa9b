"""A private X server whose screen is mapped into our memory."""

import mmap
import os
import secrets
import select
import shutil
import socket
import struct
import tempfile
import threading
from collections.abc import Callable
from contextlib import ExitStack, suppress
from pathlib import Path

import numpy as np
from Xlib.display import Display
from Xlib.error import ConnectionClosedError, DisplayConnectionError

from playgym.devices.processes.environment import build_private_environment
from playgym.devices.processes.executables import find_program
from playgym.devices.processes.memory_file import create_memory_file
from playgym.devices.processes.supervised import SupervisedProcess
from playgym.devices.stopwatch import Stopwatch
from playgym.errors import TargetLostError
from playgym.vision.frame import Pixels

DISPLAY_ERRORS = (ConnectionClosedError, DisplayConnectionError, ConnectionError)

_START_ATTEMPTS = 3
_PING_INTERVAL_S = 1.0
_POLL_INTERVAL_S = 0.2
_GET_INPUT_FOCUS = struct.pack("=BxH", 43, 1)
_environment_lock = threading.Lock()


def _build_authority_entry(display_number: int) -> bytes:
    local_family = 256
    fields = (
        os.uname().nodename.encode(),
        b"%d" % display_number,
        b"MIT-MAGIC-COOKIE-1",
        os.urandom(16),
    )
    encoded = b"".join(struct.pack(">H", len(field)) + field for field in fields)
    return struct.pack(">H", local_family) + encoded


def _close_display_socket(display: Display) -> None:
    display.display.socket.close()  # `Display.close` would first talk to a server that may be gone


class Xvfb:
    """An X server that requires its cookie. Closing `cleanup` stops it.

    It is also stopped after `timeout_s` without a reply, because python-xlib would block forever
    on a server that is suspended, or grabbed by a hung game.

    Attributes:
        name: The value for `DISPLAY`.
        authority_path: The value for `XAUTHORITY`.
        process: The server.
        screen: Its live pixels, as (height, width, BGRX).
        has_timed_out: Whether it was stopped after `timeout_s` without a reply.
        ping_lock: Held while a ping is unanswered.
    """

    def __init__(self, size: tuple[int, int], cleanup: ExitStack, timeout_s: float = 60.0) -> None:
        self._cleanup, self._timeout_s, self.has_timed_out = cleanup, timeout_s, False
        self.ping_lock = threading.Lock()
        program = find_program("Xvfb", ["xvfb"])
        # An anonymous file needs no disk writes and no cleanup.
        with os.fdopen(create_memory_file("screen"), "rb") as screen_file:
            for _ in range(_START_ATTEMPTS):  # another server may take our number first
                if self._start_server(program, size, screen_file.fileno()):
                    break
                failure = self.process.stop_and_describe_exit()
            else:
                raise TargetLostError(f"Xvfb did not start ({failure})")
            dump = mmap.mmap(screen_file.fileno(), 0, access=mmap.ACCESS_READ)
        header = struct.unpack_from(">20I", dump)  # XWD
        header_bytes, row_bytes, colour_count = header[0], header[12], header[19]
        self.screen: Pixels = np.ndarray(
            (size[1], size[0], 4),
            np.uint8,
            dump,
            header_bytes + 12 * colour_count,
            (row_bytes, 4, 1),
        )

    def _start_server(self, program: str, size: tuple[int, int], screen_fd: int) -> bool:
        # By default, Xvfb starts at :0 and can replace the socket of a desktop that is shared
        # into a container.
        while True:
            number = 10_000 + secrets.randbelow(49_000)  # its length affects the stack address
            lock_paths = [Path(f"/tmp/.X{number}-lock"), Path(f"/tmp/.X11-unix/X{number}")]
            if not any(path.exists() for path in lock_paths):
                break
        directory = Path(tempfile.mkdtemp(prefix="playgym-display-"))
        self._cleanup.callback(shutil.rmtree, directory, ignore_errors=True)  # if the launch fails
        self.name = f":{number}"
        self.authority_path = directory / "authority"
        self.authority_path.write_bytes(_build_authority_entry(number))
        (directory / "Xvfb_screen0").symlink_to(f"/proc/self/fd/{screen_fd}")
        read_fd, write_fd = os.pipe()
        with os.fdopen(read_fd, "rb") as pipe:
            with os.fdopen(write_fd, "wb"):
                self.process = SupervisedProcess(
                    [
                        *(program, self.name, "-screen", "0", f"{size[0]}x{size[1]}x24"),
                        *("-fbdir", str(directory), "-auth", str(self.authority_path)),
                        *("-displayfd", str(write_fd), "-nolisten", "tcp"),
                        *("-noreset", "-nocursor", "-s", "0"),
                    ],
                    env=build_private_environment(directory),
                    cwd=directory,
                    cleanup_paths=[directory, *lock_paths],
                    pass_fds=[screen_fd, write_fd],
                )
            self._cleanup.callback(self.process.stop)
            connected = threading.Event()
            threading.Thread(target=self._enforce_timeout, args=(connected.wait,)).start()
            try:
                if not pipe.readline():
                    return False
                connection = self._open_display().display.socket
            finally:
                connected.set()
        closing = threading.Event()
        self._cleanup.callback(closing.set)
        threading.Thread(
            target=self._run_ping_loop, args=(connection, closing), daemon=True
        ).start()
        return True

    def _run_ping_loop(self, connection: socket.socket, closing: threading.Event) -> None:
        poll = select.poll()
        poll.register(connection, select.POLLIN)
        with connection, suppress(ConnectionError):
            while not closing.wait(_PING_INTERVAL_S):
                with self.ping_lock:
                    connection.sendall(_GET_INPUT_FOCUS)
                    self._enforce_timeout(lambda timeout_s: bool(poll.poll(1000 * timeout_s)))
                    connection.recv(1 << 16)

    def _enforce_timeout(self, wait_for_reply: Callable[[float], bool]) -> None:
        """Stop the server unless `wait_for_reply(timeout_s)` succeeds within the timeout."""
        stopwatch = Stopwatch()
        while not wait_for_reply(_POLL_INTERVAL_S):
            if stopwatch.read_elapsed_s() > self._timeout_s:
                self.has_timed_out = True
                self.process.stop()
                return

    def connect(self) -> Display:
        """Open a connection."""
        display = self._open_display()
        self._cleanup.callback(_close_display_socket, display)
        return display

    def _open_display(self) -> Display:
        # python-xlib takes the cookie's location from the environment only.
        with _environment_lock:
            previous = os.environ.get("XAUTHORITY")
            os.environ["XAUTHORITY"] = str(self.authority_path)
            try:
                return Display(self.name)
            finally:
                del os.environ["XAUTHORITY"]
                if previous is not None:
                    os.environ["XAUTHORITY"] = previous
