"""A virtual X11 desktop that runs programs natively or under Wine."""

import json
import os
import queue
import shutil
import subprocess
import sys
import threading
import time
from contextlib import ExitStack, suppress
from pathlib import Path

import psutil

from playgym.devices.x11.xvfb import Xvfb
from tests.support.paths import ROOT

TEST_DIRECTORY = Path(__file__).parent
WINE_TEMPLATE = ROOT / ".venv" / "wine"
WINE, WINESERVER = "/usr/lib/wine/wine64", "/usr/lib/wine/wineserver64"
DEVNULL_STREAMS = dict.fromkeys(("stdin", "stdout", "stderr"), subprocess.DEVNULL)
TIMEOUT_S = 60


def wait_until(condition, timeout_s=TIMEOUT_S):
    deadline = time.monotonic() + timeout_s
    while not (result := condition()):
        assert time.monotonic() < deadline, f"the condition is still false after {timeout_s} s"
        time.sleep(0.01)
    return result


def read_last_json_line(log):
    """Return the last complete record of a JSON Lines file that is being written, or None."""
    with log.open("rb") as file:
        file.seek(max(log.stat().st_size - 16384, 0))
        lines = file.read().split(b"\n")[:-1]
    return json.loads(lines[-1]) if lines else None


class RemoteError(Exception):
    pass


class RemoteProcess:
    """A process on the virtual desktop. Calling it requires that it serves `execute_line`."""

    def __init__(self, command, env):
        pipes = {"stdin": subprocess.PIPE, "stdout": subprocess.PIPE, "stderr": subprocess.STDOUT}
        self.process = subprocess.Popen(command, env=env, encoding="utf-8", **pipes)
        self.events, self.output, self._responses = [], [], queue.SimpleQueue()
        threading.Thread(target=self._read_output, daemon=True).start()

    def _read_output(self):
        with self.process.stdout:
            for line in self.process.stdout:
                if line.startswith('{"name"'):
                    self.events.append({**json.loads(line), "time": time.perf_counter()})
                elif line.startswith('{"done"'):
                    self._responses.put(json.loads(line))
                else:
                    self.output.append(line)
        self._responses.put({"error": "the process exited: " + "".join(self.output)})

    def send_code(self, code):
        self.process.stdin.write(json.dumps(code) + "\n")
        self.process.stdin.flush()

    def __call__(self, code):
        """Execute `code` in the process. Return its JSON-decoded value if it is an expression."""
        self.send_code(code)
        return self.receive_result()

    def receive_result(self):
        response = self._responses.get(timeout=TIMEOUT_S)
        if "error" in response:
            raise RemoteError(response["error"])
        return response["done"]

    @property
    def presses(self):
        return [event["name"] for event in self.events if event["down"]]

    @property
    def held(self):
        return {name for name, down in {e["name"]: e["down"] for e in self.events}.items() if down}

    def stop(self):
        self.process.kill()
        self.process.wait()
        with suppress(BrokenPipeError):
            self.process.stdin.close()


class VirtualDesktop(ExitStack):
    """Xvfb and Openbox. Closing it stops every process started on it."""

    def __init__(self, directory, *, wine=False, size=(1280, 720), window_manager=True):
        super().__init__()
        self.wine, self.directory, self.server_pids = wine, directory, []
        self.server = Xvfb(size, self)
        self.env = {
            **os.environ,
            "DISPLAY": self.server.name,
            "XAUTHORITY": str(self.server.authority_path),
            "XMODIFIERS": "",
            "SDL_RENDER_DRIVER": "software",
            "SDL_FRAMEBUFFER_ACCELERATION": "0",
            "SDL_MOUSE_FOCUS_CLICKTHROUGH": "1",
            "PYTHONUTF8": "1",
            "LC_ALL": "C.UTF-8",
            "PYTHONPATH": self.to_native_path(ROOT),
            "PLAYGYM_HOME": self.to_native_path(directory / "playgym"),
        }
        if window_manager:
            ready = directory / "openbox-ready"
            self._start_server("openbox", "--sm-disable", "--startup", f"touch '{ready}'")
            wait_until(ready.exists)
        if wine:
            assert WINE_TEMPLATE.exists(), "run scripts/test"
            self.env |= {
                "WINEPREFIX": str(self._create_wine_prefix()),
                "WINEDEBUG": "-all",
                # numpy needs Microsoft's C runtime, which is next to python.exe.
                "WINEDLLOVERRIDES": "ucrtbase=n,b;mscoree,mshtml,winemenubuilder.exe,winedbg.exe=d",
            }
            self._start_server(WINESERVER, "-f", "-p")
            # Wine's services start now, or they would inherit a later program's pipes.
            wait_until(
                lambda: not subprocess.call([WINESERVER, "-k0"], env=self.env, **DEVNULL_STREAMS)
            )
            subprocess.run(
                [WINE, "cmd", "/c", "exit"], env=self.env, timeout=TIMEOUT_S, **DEVNULL_STREAMS
            )
            subprocess.run(["cp", "-as", WINE_TEMPLATE / "python", directory], check=True)
            self._python = directory / "python" / "python.exe"
        else:
            self._python = directory / "python"
            self._python.symlink_to(sys.executable)
            self.env["PYTHONPATH"] = os.pathsep.join(filter(None, [str(ROOT), *sys.path]))

    def get_python_path(self, name):
        """Return the path of a Python interpreter whose file name is `name`."""
        if not (path := self._python.with_name(name)).exists():
            shutil.copy(self._python, path) if self.wine else path.symlink_to(self._python)
        return path

    def _create_wine_prefix(self):
        """Return a new prefix of symlinks to the template: each wineserver needs its own."""
        prefix = self.directory / "prefix"
        subprocess.run(["cp", "-as", WINE_TEMPLATE / "prefix", prefix], check=True)
        for name in (*(path.name for path in prefix.glob("*.reg")), ".update-timestamp"):
            (prefix / name).unlink()
            (prefix / name).write_bytes((WINE_TEMPLATE / "prefix" / name).read_bytes())
        return prefix

    def _start_server(self, *command):
        server = subprocess.Popen(command, env=self.env, **DEVNULL_STREAMS)
        self.server_pids.append(server.pid)
        self.callback(server.wait)
        self.callback(server.send_signal, 2)  # on SIGINT, wineserver also stops its services

    def to_native_path(self, path):
        """Return `path` as programs on this desktop see it (drive Z: under Wine)."""
        return f"Z:{path}" if self.wine else str(path)

    def start_python(self, *arguments, name="python.exe", **env):
        """Start Python with the executable name `name`."""
        command = [WINE] * self.wine + [self.get_python_path(name)]
        process = RemoteProcess([*command, *map(str, arguments)], self.env | env)
        self.callback(process.stop)
        return process

    def find_input_processes(self):
        return [
            process
            for process in psutil.process_iter(["cmdline", "environ"])
            if "playgym.safety.input_process" in (process.info["cmdline"] or ())
            and (process.info["environ"] or {}).get("DISPLAY") == self.server.name
        ]

    def send_user_input(self, *arguments):
        """Simulate user input with xdotool, and return its output."""
        command = ["xdotool", *map(str, arguments)]
        result = subprocess.run(command, env=self.env, capture_output=True, timeout=TIMEOUT_S)
        return result.stdout.decode().strip()
