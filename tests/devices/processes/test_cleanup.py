"""No process, file or descriptor outlives the Python process that launched a game."""

import os
import signal
import subprocess
import sys
import tempfile
import time
from contextlib import suppress
from pathlib import Path

import psutil
import pytest

from tests.support.probe_helpers import RIGHT, make_window_env, write_probe_profile

pytestmark = pytest.mark.alone  # it lists machine-wide files in /tmp and /dev/shm

PARENT_SCRIPT = """
import sys, time, gymnasium as gym
profile, clock, num_envs = sys.argv[1:]
mode = "sync" if num_envs == "1" else "async"
envs = gym.make_vec("playgym:playgym/Window-v0", int(num_envs), mode, profile=profile, clock=clock)
envs.reset()
envs.step([1] * envs.num_envs)
print("playing", flush=True)
while True:
    envs.step([1] * envs.num_envs)
    time.sleep(0.01)
"""


def filter_running(processes):
    alive = []
    for process in processes:
        with suppress(psutil.NoSuchProcess):
            if process.is_running() and process.status() != "zombie":
                alive.append(process)
    return alive


def wait_for_exit(processes):
    """Return the processes that are still running after the timeout."""
    deadline = time.monotonic() + 20
    while filter_running(processes) and time.monotonic() < deadline:
        time.sleep(0.05)
    return filter_running(processes)


def list_temporary_files(directory):
    shared, sockets = Path("/dev/shm"), Path("/tmp/.X11-unix")
    return {*directory.glob("playgym-*"), *shared.glob("*playgym*"), *sockets.glob("X*")}


@pytest.mark.parametrize(
    ("pacing", "clock", "num_envs", "signal_number"),
    [
        ("daemon", "lockstep", 1, signal.SIGKILL),
        ("daemon", "realtime", 1, signal.SIGKILL),
        ("busy_tick", "lockstep", 1, signal.SIGKILL),
        ("tick", "lockstep", 4, signal.SIGKILL),
        ("tick", "lockstep", 1, signal.SIGINT),
    ],
)
def test_no_process_or_file_outlives_the_parent(tmp_path, pacing, clock, num_envs, signal_number):
    before = list_temporary_files(tmp_path)
    with subprocess.Popen(
        [
            sys.executable,
            "-c",
            PARENT_SCRIPT,
            write_probe_profile(tmp_path, pacing),
            clock,
            str(num_envs),
        ],
        env={**os.environ, "TMPDIR": str(tmp_path)},
        stdout=subprocess.PIPE,
        stderr=subprocess.DEVNULL,
    ) as parent:
        try:
            while parent.stdout.readline() not in (b"playing\n", b""):
                pass
            descendants = psutil.Process(parent.pid).children(recursive=True)
            assert sum(process.name() == "Xvfb" for process in descendants) == num_envs
            created = list_temporary_files(tmp_path) - before
        finally:
            parent.send_signal(signal_number)
    assert not wait_for_exit(descendants)
    assert created and not created & list_temporary_files(tmp_path)


def test_killing_the_subreapers_kills_the_game_and_close_removes_its_files(tmp_path, monkeypatch):
    monkeypatch.setattr(tempfile, "tempdir", str(tmp_path))
    before = list_temporary_files(tmp_path)
    with make_window_env(write_probe_profile(tmp_path)) as env:
        env.reset()
        created = list_temporary_files(tmp_path) - before
        subreapers = [
            p for p in psutil.Process().children() if "subreaper.py" in " ".join(p.cmdline())
        ]
        descendants = [child for subreaper in subreapers for child in subreaper.children()]
        for subreaper in subreapers:
            subreaper.kill()
        assert len(descendants) == 2 and not wait_for_exit(descendants)
    assert created and not created & list_temporary_files(tmp_path)


def test_relaunching_leaks_no_handles_or_threads(tmp_path):
    process = psutil.Process()
    with make_window_env(write_probe_profile(tmp_path, "timerfd")) as env:
        counts = []
        for _ in range(5):
            env.reset()
            env.step(RIGHT)
            counts.append(
                (process.num_fds(), process.num_threads(), len(process.children(recursive=True)))
            )
    assert counts[-1] == counts[1]
