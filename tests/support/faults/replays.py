"""Faults of the recorder's output directory, and of the commands that read a recording."""

import hashlib
import os
import shutil
import signal
import subprocess
import sys
import time
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import pytest

from playgym.cli import app
from playgym.errors import OutputError
from playgym.replays import load
from playgym.wrappers import RecordEpisodes
from tests.support.faults.harness import wait_until
from tests.support.kill_helpers import run_and_kill
from tests.support.recording_helpers import CounterEnv, create_image, is_identical, record_episode

COMMANDS = {
    "report": (["audit", "runs", "--report", "{}/out.html"], "out.html"),
    **{k: (["export", "runs", f"{{}}/out.{k}"], f"out.{k}") for k in ("mp4", "gif", "csv")},
    "Minari": (["export", "runs", "--minari", "out-v0"], "out-v0"),
}


def _verify_steps(episode):
    """Assert that every intact step has the expected values, and return the step numbers."""
    steps = list(episode.steps_seen())
    assert all(
        step.reward == step.number and is_identical(observation, create_image(step.number))
        for step, observation in steps
    )
    return [step.number for step, _ in steps]


def _start_recorder(context, directory):
    frames = context.random.choice([False, "lossless"])
    env = RecordEpisodes(CounterEnv(render_mode="rgb_array"), directory, frames=frames)
    env.reset(seed=7)
    return env


def _run_steps(env, duration_s):
    deadline = time.monotonic() + duration_s
    while time.monotonic() < deadline:
        env.step(1)
        time.sleep(0.001)


def delete_directory(context):
    with _start_recorder(context, directory := context.directory / "a" / "runs") as env:
        _run_steps(env, context.random.uniform(0, 1))
        shutil.rmtree(directory.parent, ignore_errors=True)
        first, last = env.unwrapped.step_count, (_run_steps(env, 0.5), env.unwrapped.step_count)[1]
        env.reset()
        env.step(1)
    affected, next_episode = load(directory)
    assert affected.finished and affected.seed == 7 and next_episode.complete
    intact_steps = set(_verify_steps(affected))
    assert intact_steps >= set(range(first + 1, last + 1)), "steps after the deletion are lost"
    assert intact_steps | {row for region in affected.damage for row in region.rows} == set(
        range(last + 1)
    )


def create_write_failure_fault(inject_fault, clear_fault):
    def run_fault(context):
        with (
            context.mount_small_disk() as disk,
            _start_recorder(context, disk.directory / "runs") as env,
        ):
            _run_steps(env, context.random.uniform(0, 0.6))
            inject_fault(disk)
            with pytest.raises(OutputError):
                _run_steps(env, 20)
            steps = env.unwrapped.step_count
            for call in (env.reset, lambda: env.step(1), env.flush):
                with pytest.raises(OutputError):
                    call()
            assert env.unwrapped.step_count == steps
            clear_fault(disk)
            env.step(1)
            env.close()
            (episode,) = load(disk.directory)
            assert episode.complete and _verify_steps(episode) == list(range(steps + 2))
            frames = enumerate(episode.frames[100:], 100)  # the earlier ones have another size
            assert all(is_identical(frame, create_image(index)) for index, frame in frames)
            assert not list(disk.directory.rglob("*.part"))

    return run_fault


def create_remount_action(mode):
    # The remount fails while a file is open for writing.
    command = ["mount", "-o", f"remount,bind,{mode}"]
    return lambda disk: wait_until(lambda: not subprocess.call([*command, disk.directory]), "busy")


def interrupt_recorder(context):
    """Raise `KeyboardInterrupt` repeatedly at random points inside the recorder."""

    def raise_interrupt(_, frame):
        if "playgym" in frame.f_code.co_filename:
            raise KeyboardInterrupt

    signal.signal(signal.SIGALRM, raise_interrupt)
    env = CounterEnv(
        size=(128, 96), make_image=lambda index: index % 256, make_info=lambda n: {"n": n}
    )
    with RecordEpisodes(env, context.directory) as env:
        env.reset()
        rewards, interrupt_count = [], 0
        signal.setitimer(signal.ITIMER_REAL, *[context.random.uniform(2e-4, 4e-4)] * 2)
        while interrupt_count < 2000:
            try:
                rewards.append(env.step(1)[1])
            except KeyboardInterrupt:
                interrupt_count += 1
        signal.setitimer(signal.ITIMER_REAL, 0)
    (episode,) = load(context.directory)
    assert episode.complete and set(rewards) <= set(episode.rewards)
    for step, observation in episode.steps_seen():
        assert (
            observation.min() == observation.max() == step.reward % 256
            and step.info["n"] == step.reward
        )


def kill_concurrent_writers(context):
    lengths, kill_delays_s = (2, 4, 10**6), [context.random.uniform(0.5, 1.5) for _ in range(3)]
    with ThreadPoolExecutor() as pool:
        runs = [
            pool.submit(run_and_kill, context.directory, seconds, 0.005, length)
            for seconds, length in zip(kill_delays_s, lengths, strict=True)
        ]
    episodes = list(load(context.directory))
    assert all(not e.damage and _verify_steps(e) == list(range(len(e) + 1)) for e in episodes)
    assert sum(not episode.complete for episode in episodes) <= len(lengths)
    steps = [(line.split(), run.result()[1]) for run in runs for line in run.result()[0][:-1]]
    min_step_count = sum(killed_at - float(line[2]) > 1 for line, killed_at in steps)
    assert sum(map(len, episodes)) >= min_step_count and {2, 4} <= {
        len(e) for e in episodes if e.complete
    }


class OutputCommand:
    """A command that writes an output file, with a recording as its input."""

    def __init__(self, kind, directory):
        record_episode(CounterEnv(make_info=lambda index: {"text": f"{index}" * 200}), "runs", 300)
        self.initial_hashes, self.directory = self.hash_recording(), directory
        arguments, name = COMMANDS[kind]
        self.command = [sys.executable, "-m", "playgym", *(a.format(directory) for a in arguments)]
        self.output = directory / name
        os.environ["MINARI_DATASETS_PATH"] = str(directory)

    @staticmethod
    def hash_recording():
        return {path: hashlib.sha1(path.read_bytes()).digest() for path in Path("runs").iterdir()}

    def get_output_sizes(self):
        return [path.stat().st_size for path in [self.output, *self.output.rglob("*")]]

    def assert_rerun_succeeds(self):
        """Assert that a rerun succeeds, and that any output left by the fault was complete."""
        assert self.hash_recording() == self.initial_hashes, "the recording changed"
        assert {path.name for path in self.directory.glob("[!.]*")} <= {self.output.name, "ballast"}
        leftover_sizes = self.output.exists() and self.get_output_sizes()
        shutil.rmtree(self.output, ignore_errors=True)
        assert not app(self.command[3:], standalone_mode=False)
        assert self.get_output_sizes() == (leftover_sizes or self.get_output_sizes()), (
            "a partial output was left"
        )


def create_kill_fault(kind):
    def run_fault(context):
        (directory := context.directory / "out").mkdir()
        job, signal_number = (
            OutputCommand(kind, directory),
            context.random.choice([signal.SIGKILL, signal.SIGINT]),
        )
        with subprocess.Popen(job.command) as process:
            wait_until(lambda: any(directory.iterdir()), "nothing is written", 60)
            time.sleep(context.random.uniform(0, 0.1))
            process.send_signal(signal_number)
        assert signal_number == signal.SIGKILL or not list(directory.glob(".*")), (
            "Ctrl+C left a temporary file"
        )
        job.assert_rerun_succeeds()

    return run_fault


def create_disk_full_fault(kind):
    def run_fault(context):
        with context.mount_small_disk() as disk:
            job = OutputCommand(kind, disk.directory)
            disk.fill_space()
            free_bytes = context.random.randrange(2_500_000 if kind == "Minari" else 100_000)
            os.truncate(filler := disk.directory / "ballast", filler.stat().st_size - free_bytes)
            result = subprocess.run(job.command, capture_output=True, text=True)
            assert result.returncode == 1 and result.stderr.count("\n") == 1, result
            assert "Cannot write" in result.stderr and "No space left" in result.stderr, (
                result.stderr
            )
            assert list(disk.directory.iterdir()) == [filler]
            disk.free_space()
            job.assert_rerun_succeeds()

    return run_fault


FAULTS = {
    "the directory is deleted": delete_directory,
    "the disk fills": create_write_failure_fault(
        lambda disk: disk.fill_space(), lambda disk: disk.free_space()
    ),
    "the disk turns read-only": create_write_failure_fault(
        create_remount_action("ro"), create_remount_action("rw")
    ),
    "Ctrl+C inside the recorder": interrupt_recorder,
    "writers that share a directory are killed": kill_concurrent_writers,
    **{f"{kind}: the command is killed": create_kill_fault(kind) for kind in COMMANDS},
    **{f"{kind}: the disk fills": create_disk_full_fault(kind) for kind in COMMANDS},
}
