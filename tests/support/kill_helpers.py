"""Kill a recording process, and measure the data loss."""

import subprocess
import sys
import threading
import time
from pathlib import Path

from playgym.replays import load
from tests.support.recording_helpers import create_image, is_identical


def run_and_kill(directory, after_s, pause_s, length):
    """Return the process's output lines, and the monotonic time of the kill."""
    command = [
        sys.executable,
        Path(__file__).with_name("recording_process.py"),
        directory,
        pause_s,
        length,
    ]
    killed_at = []
    with subprocess.Popen(list(map(str, command)), stdout=subprocess.PIPE, text=True) as child:
        lines = [child.stdout.readline()]
        timer = threading.Timer(after_s, lambda: (killed_at.append(time.monotonic()), child.kill()))
        timer.start()
        lines += child.stdout.readlines()
    return lines, killed_at[0]


def measure_loss_on_kill(directory, after_s, pause_s, length):
    """Return the new episodes, and the age in seconds of the oldest lost step at the kill."""
    initial_count = len(load(directory))
    lines, killed_at = run_and_kill(directory, after_s, pause_s, length)
    episodes = list(load(directory)[initial_count:])
    for episode in episodes:
        assert not episode.damage and len(episode.observations) == len(episode) + 1
        assert list(episode.rewards) == list(range(1, len(episode) + 1))
        assert all(
            is_identical(observation, create_image(i))
            for i, observation in enumerate(episode.observations)
        )
        assert len(episode.frames) in (0, len(episode) + 1)
    lengths = dict(enumerate(map(len, episodes)))
    completed_steps = [line.split() for line in lines if line.endswith("\n")]
    lost_times = [
        float(timestamp)
        for episode_index, step, timestamp in completed_steps
        if int(step) > lengths.get(int(episode_index), 0)
    ]
    return episodes, killed_at - min(lost_times, default=killed_at)
