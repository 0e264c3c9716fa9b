"""The practice device's adb services: shell, file transfer and streams."""

import queue
import re
import struct
import threading
import time
from contextlib import suppress
from functools import partial
from pathlib import Path

from playgym.devices.android.practice import shell
from playgym.devices.android.practice.apps import Size
from playgym.devices.android.practice.device import DEFAULT_SIZE, PracticeDevice
from tests.support.android.fake_adbd import AdbStream, FakeAdbd, Service
from tests.support.android.fake_scrcpy_server import FakeScrcpyServer

_WATCHDOG_PATTERN = re.compile(r"trap '' HUP; .* while read .*\[ \$h = 1 \] && (.*)")
_INSTALL_PATTERN = re.compile(r"cmd package '?install'? .*-S'? '?(\d+).*")


class FakeAdbDevice(FakeAdbd):
    """A practice device on the wall clock, reachable with `adb connect` at `address`.

    Attributes:
        lock: Held while `device` is used.
        scrcpy_servers: The running scrcpy servers, by socket name.
    """

    def __init__(self, public_key: Path, port: int = 0, size: Size = DEFAULT_SIZE) -> None:
        self.device, self.lock = PracticeDevice(time.monotonic, size), threading.RLock()
        self.scrcpy_servers: dict[str, FakeScrcpyServer] = {}
        super().__init__(self._find_service, public_key, port)

    def _find_service(self, name: str) -> Service | None:
        kind, _, command = name.partition(":")
        if kind == "sync":
            return self._serve_sync
        if kind == "localabstract":
            return server.accept_socket if (server := self.scrcpy_servers.get(command)) else None
        if kind not in ("exec", "shell"):
            return None
        if match := _WATCHDOG_PATTERN.fullmatch(command):
            return partial(self._serve_watchdog, match[1])
        if match := _INSTALL_PATTERN.fullmatch(command):
            return partial(self._serve_install, int(match[1]))
        long_running = {"logcat": self._serve_logcat, "CLASSPATH": self._serve_scrcpy}
        return partial(long_running.get(re.split("[ =]", command)[0], self._serve_shell), command)

    def _serve_shell(self, command: str, stream: AdbStream) -> None:
        with self.lock:
            output, _ = shell.run_command_line(self.device, command)
        stream.write(output)

    def _serve_watchdog(self, command: str, stream: AdbStream) -> None:
        last_line = b""
        with suppress(EOFError, OSError):
            while True:
                last_line = stream.read(2)
                stream.write(b"\n")
        if last_line == b"1\n":
            self._serve_shell(command, stream)

    def _serve_install(self, size: int, stream: AdbStream) -> None:
        package = stream.read(size).decode().strip()  # a fake APK contains only its package name
        self.device.installed_packages.add(package)
        stream.write(b"Success\n")

    def _serve_logcat(self, command: str, stream: AdbStream) -> None:
        lines: queue.SimpleQueue[bytes] = queue.SimpleQueue()
        with self.lock:
            self.device.log_listeners.append(
                listener := shell.create_log_listener(command, lines.put)
            )
        try:
            while not stream.ended.is_set():
                with suppress(queue.Empty):
                    stream.write(lines.get(timeout=0.1))
        finally:
            with self.lock:
                self.device.log_listeners.remove(listener)

    def _serve_scrcpy(self, command: str, stream: AdbStream) -> None:
        jar, _, _, _, version, *settings = command.removeprefix("CLASSPATH=").split()
        options = dict(setting.split("=") for setting in settings)
        if self.device.files.pop(jar, None) is None or version != FakeScrcpyServer.version:
            return stream.write(b"Aborted\n")
        name = f"scrcpy_{int(options['scid'], 16):08x}"
        self.scrcpy_servers[name] = server = FakeScrcpyServer(
            self.device, self.lock, options, stream
        )
        try:
            server.ended.wait()
        finally:
            del self.scrcpy_servers[name]

    def _serve_sync(self, stream: AdbStream) -> None:
        path, content = "", list[bytes]()
        while True:
            request, size = struct.unpack("<4sI", stream.read(8))
            if request == b"STAT":
                file = self.device.files.get(stream.read(size).decode())
                file_stat = (0, 0, 0) if file is None else (0o100644, len(file), 0)
                stream.write(struct.pack("<4sIII", request, *file_stat))
            elif request == b"SEND":
                path, content = stream.read(size).decode().rpartition(",")[0], []
            elif request == b"DATA":
                content.append(stream.read(size))
            elif request == b"DONE":
                self.device.files[path] = b"".join(content)
                stream.write(b"OKAY\0\0\0\0")
            else:
                return
