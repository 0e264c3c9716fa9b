"""Run one fault scenario in a subprocess, with a timeout and a check for orphan processes.

Each target's module in this package defines `FAULTS`, which maps a name to a function that takes
a `FaultContext`, injects the fault and asserts the invariants. A scenario with "disk" in its name
runs in a mount namespace, and may use `FaultContext.mount_small_disk`.
"""

import ctypes
import faulthandler
import os
import random
import signal
import socket
import subprocess
import sys
import tempfile
import threading
import time
from contextlib import contextmanager, suppress
from importlib import import_module
from pathlib import Path

import psutil

from tests.support.paths import ROOT

FAULT_TIMEOUT_S = 120
_SET_CHILD_SUBREAPER = 36


def wait_until(condition, message, timeout_s=20):
    """Poll `condition` and return its first truthy value. `message` may be a callable."""
    deadline = time.monotonic() + timeout_s
    while not (value := condition()):
        assert time.monotonic() < deadline, message() if callable(message) else message
        time.sleep(0.02)
    return value


def find_descendants(*substrings, parent_pid=None):
    """Return the live descendants of `parent_pid` whose command line has all `substrings`."""
    matches = []
    with suppress(psutil.NoSuchProcess):
        for process in psutil.Process(parent_pid).children(recursive=True):
            with suppress(psutil.NoSuchProcess):
                command_line = " ".join(process.cmdline())
                if process.status() != "zombie" and all(
                    substring in command_line for substring in substrings
                ):
                    matches.append(process)
    return matches


def assert_no_orphans(get_allowed_pids=list):
    """Wait until only the processes in `get_allowed_pids()` and their descendants remain."""

    def find_orphans():
        allowed = {
            p.pid for pid in get_allowed_pids() for p in find_descendants(parent_pid=pid)
        } | set(get_allowed_pids())
        return [process for process in find_descendants() if process.pid not in allowed]

    wait_until(
        lambda: not find_orphans(), lambda: f"orphans: {[p.cmdline() for p in find_orphans()]}"
    )


class SmallDisk:
    """A mounted tmpfs of 32 MB."""

    def __init__(self, directory):
        self.directory = directory

    def fill_space(self):
        with suppress(OSError), (self.directory / "ballast").open("ab", buffering=0) as filler:
            while True:
                filler.write(bytes(1 << 20))

    def free_space(self):
        (self.directory / "ballast").unlink(missing_ok=True)


class FaultContext:
    """A scenario's seeded random number generator and its empty working directory."""

    def __init__(self, seed, directory):
        self.random, self.directory = random.Random(seed), directory

    @contextmanager
    def mount_small_disk(self):
        (directory := self.directory / "disk").mkdir()
        subprocess.run(["mount", "-t", "tmpfs", "-o", "size=32m", "none", directory], check=True)
        try:
            yield SmallDisk(directory)
        finally:
            subprocess.run(["umount", "--lazy", directory], check=True)


def load_faults(target):
    return import_module(f"tests.support.faults.{target}").FAULTS


def create_isolated_environment(directory):
    """Return environment variables that isolate the user's files, adb server and Android SDK."""
    with socket.create_server(("127.0.0.1", 0)) as listener:
        variables = {"ANDROID_ADB_SERVER_PORT": str(listener.getsockname()[1])}
    for name in ("TMPDIR", "PLAYGYM_HOME", "ANDROID_HOME"):
        (path := directory / name.lower()).mkdir()
        variables[name] = str(path)
    variables |= dict.fromkeys(("ADB_EMU", "ADB_MDNS", "ADB_USB"), "0")
    return variables | {"PYTHONPATH": str(ROOT)}


def run_fault(target, name, seed):
    """Run the scenario `name`. Return its exit status and output if it fails, else ""."""
    unshare_command = ["unshare", "--map-root-user", "--mount"] if "disk" in name else []
    with tempfile.TemporaryDirectory(prefix="fault-") as root, tempfile.TemporaryFile() as output:
        (directory := Path(root, "pwd")).mkdir()
        result = subprocess.run(
            [*unshare_command, sys.executable, "-m", __name__, target, name, str(seed)],
            env=os.environ | create_isolated_environment(Path(root)),
            cwd=directory,
            stdin=subprocess.DEVNULL,
            stdout=output,
            stderr=output,
        )
        output.seek(0)
        output_tail = output.read().decode(errors="replace")[-6000:]
    return f"exit status {result.returncode}\n{output_tail}" if result.returncode else ""


def _kill_descendants():
    for process in find_descendants():
        with suppress(psutil.NoSuchProcess):
            process.kill()


def _exit_on_timeout():
    print(f"timed out after {FAULT_TIMEOUT_S} s", file=sys.stderr, flush=True)
    faulthandler.dump_traceback()
    _kill_descendants()
    os._exit(1)


def _main(target, name, seed):
    ctypes.CDLL(None).prctl(_SET_CHILD_SUBREAPER, 1)  # orphans are reparented to this process
    signal.signal(signal.SIGINT, signal.default_int_handler)  # background jobs ignore SIGINT
    deadline = threading.Timer(FAULT_TIMEOUT_S, _exit_on_timeout)
    deadline.daemon = True
    deadline.start()
    thread_errors = []
    threading.excepthook = lambda error: (
        thread_errors.append(error),
        threading.__excepthook__(error),
    )
    try:
        load_faults(target)[name](FaultContext(int(seed), Path.cwd()))
        assert_no_orphans()
        assert not thread_errors, "a thread crashed"
        leftovers = list(Path(os.environ["TMPDIR"]).glob("playgym*"))
        assert not leftovers, f"temporary files are left: {leftovers}"
    finally:
        _kill_descendants()


if __name__ == "__main__":
    _main(*sys.argv[1:])
