"""Fault scenarios for training and evaluation: workers, their games, the commands and the disk."""

import re
import signal
import subprocess
import sys
import time
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager, suppress
from pathlib import Path

import psutil
import pytest

from playgym.agents.evaluation import evaluate
from playgym.agents.training import Run, resume, train
from playgym.errors import BusyError, OutputError
from playgym.replays import load
from tests.support.faults.harness import assert_no_orphans, find_descendants, wait_until
from tests.support.probe_helpers import write_probe_profile
from tests.support.toy_envs import CUE_ENV_ID, EPISODE_LENGTH, choose_expert_action, read_events

RUN_DIRECTORY, NUM_ENVS = Path("run"), 2
SMALL_SETTINGS = {"width": 24, "hidden": 16, "copies": NUM_ENVS}
WORKER = "workers.subprocess_worker"  # a substring of a worker's command line
KILL, FREEZE = signal.SIGKILL, signal.SIGSTOP


def write_game_profile(context):
    """Return the probe's profile, without the actions that make it crash or hang."""
    path = write_probe_profile(context.directory, launch="timeout_s = 5")
    path.write_text(re.sub(r"(crash|hang) = .*", "", path.read_text()))
    return path


def expect_disk_full():
    return pytest.raises(OutputError, match="No space left")


def get_step_count(directory):
    return (directory / "run.json").exists() and Run.load(directory).progress.steps


@contextmanager
def inject_concurrently(context, is_ready, inject_fault):
    """Call `inject_fault` from a thread, at a random time after `is_ready()` becomes true."""

    def wait_and_inject():
        wait_until(is_ready, "the run did not start", 90)
        time.sleep(context.random.uniform(0, 0.3))
        inject_fault()

    with ThreadPoolExecutor(1) as pool:
        future = pool.submit(wait_and_inject)
        yield
        future.result()


def create_signaller(context, signal_number, pattern):
    def try_signal():
        with suppress(psutil.NoSuchProcess, IndexError):
            context.random.choice(find_descendants(pattern)).send_signal(signal_number)
            return True

    return lambda: wait_until(try_signal, f"no {pattern} is running")


def assert_run_resumes(directory, interruption_count):
    """Assert that the run resumes, losing at most one episode per env per interruption."""
    assert_no_orphans()
    before = Run.load(directory)
    previous_episodes = before.episodes
    run = resume(directory, steps=before.progress.steps + 32, workers=1, checkpoint_s=60)
    episodes = run.episodes
    assert run.progress.finished and episodes[: len(previous_episodes)] == previous_episodes, (
        "an episode was lost"
    )
    assert len({e.seed for e in episodes}) == len(episodes), "an episode was counted twice"
    unfinished = run.progress.steps - sum(episode.length for episode in episodes)
    max_unfinished = (
        (interruption_count + 2) * NUM_ENVS * EPISODE_LENGTH
        if run.recipe.name == CUE_ENV_ID
        else run.progress.steps
    )
    assert 0 <= unfinished <= max_unfinished, f"{unfinished} steps are in no episode"
    assert not list(directory.rglob(".*")), "temporary files are left"
    return episodes


def create_training_fault(signal_number, pattern):
    """Signal a process that matches `pattern`; training must continue until interrupted."""

    def run_scenario(context):
        env = CUE_ENV_ID if pattern == WORKER else write_game_profile(context)
        tuning = context.random.choice([{"n_steps": 16}, {"algorithm": "dqn", "train_freq": 8}])

        def inject_fault():
            try:
                create_signaller(context, signal_number, pattern)()
                steps_at_fault = get_step_count(RUN_DIRECTORY)
                wait_until(
                    lambda: get_step_count(RUN_DIRECTORY) > steps_at_fault + 64,
                    "training makes no progress",
                    60,
                )
            finally:
                psutil.Process().send_signal(signal.SIGINT)

        signal.signal(signal.SIGINT, signal.default_int_handler)
        with (
            inject_concurrently(context, lambda: get_step_count(RUN_DIRECTORY), inject_fault),
            pytest.raises(KeyboardInterrupt),
        ):
            train(
                env,
                RUN_DIRECTORY,
                steps=10**9,
                workers=2,
                checkpoint_s=0.1,
                **SMALL_SETTINGS,
                **tuning,
            )
        ends = [episode.end for episode in assert_run_resumes(RUN_DIRECTORY, interruption_count=1)]
        assert ends.count("target_lost") == (pattern != WORKER), ends

    return run_scenario


@contextmanager
def start_command(*arguments):
    command = [sys.executable, "-m", "playgym", *map(str, arguments), "--workers=2"]
    with subprocess.Popen(command, stderr=subprocess.PIPE, text=True) as process:
        try:
            yield process
        finally:
            process.kill()


def create_trainer_signal_fault(signal_number, *, during_checkpoint=False):
    def run_scenario(context):
        env = CUE_ENV_ID if during_checkpoint else write_game_profile(context)
        tuning = [
            f"--tune={n}={v}"
            for n, v in {**SMALL_SETTINGS, "n_steps": 32, "checkpoint_s": 0}.items()
        ]
        with start_command(
            "train", env, "--out", RUN_DIRECTORY, "--steps", 10**9, *tuning
        ) as trainer:
            saved = wait_until(lambda: get_step_count(RUN_DIRECTORY), "the run did not start", 90)
            with pytest.raises(BusyError):
                resume(RUN_DIRECTORY)
            time.sleep(context.random.uniform(0, 0.5))
            temporary_file_count = context.random.randint(1, 4)
            while (
                during_checkpoint
                and len(list(RUN_DIRECTORY.glob(".playgym-*"))) < temporary_file_count
            ):
                assert trainer.poll() is None
            trainer.send_signal(signal_number)
            output = trainer.stderr.read()
            if signal_number != KILL:
                assert trainer.wait() == 130 and output.endswith("train --resume run\n"), output
        assert get_step_count(RUN_DIRECTORY) >= saved
        assert_run_resumes(RUN_DIRECTORY, interruption_count=0)

    return run_scenario


def fill_disk_during_training(context):
    with context.mount_small_disk() as disk:
        directory, interval_s = disk.directory / "run", context.random.choice([0, 0.3])
        with (
            inject_concurrently(context, lambda: get_step_count(directory), disk.fill_space),
            expect_disk_full(),
        ):
            train(
                CUE_ENV_ID,
                directory,
                steps=10**9,
                workers=2,
                n_steps=32,
                checkpoint_s=interval_s,
                **SMALL_SETTINGS,
            )
        disk.free_space()
        assert_run_resumes(directory, interruption_count=0)


def verify_recorded_seeds(directory):
    """Assert that each episode is complete and recorded once, and return the sorted seeds."""
    episodes = list(load(directory))
    assert all(e.complete and e.score == len(e) == EPISODE_LENGTH for e in episodes), (
        "a recording is incomplete"
    )
    seeds = sorted(episode.seed for episode in episodes)
    assert len({*seeds}) == len(seeds), "an episode was recorded twice"
    return seeds


def create_evaluation_fault(signal_number):
    def run_scenario(context):
        log, output_directory = context.directory / "log.jsonl", Path("out")
        options = {"episodes": 60, "seed": 0, "workers": 2, "arguments": {"log": log}}

        def choose_action_slowly(observation):
            time.sleep(0.002)
            return choose_expert_action(observation)

        def inject_fault():
            psutil.Process(read_events(log)[-1]["pid"]).send_signal(signal_number)
            assert len(read_events(log)) < 60, "the fault was injected after the last episode"

        with inject_concurrently(context, lambda: read_events(log), inject_fault):
            (result,) = evaluate(
                CUE_ENV_ID, choose_action_slowly, output_directory, **options
            ).standings
        assert [(e.seed, e.score) for e in result.episodes] == [
            (n, EPISODE_LENGTH) for n in range(60)
        ]
        assert verify_recorded_seeds(output_directory) == [*range(60)]

    return run_scenario


def kill_evaluation(context):
    def count_recordings():
        return len(list(Path("out").glob("*/*.episode")))

    with start_command(
        "eval",
        CUE_ENV_ID,
        "tests.support.toy_envs:choose_expert_action",
        "--episodes=100000",
        "--out=out",
    ):
        wait_until(count_recordings, "the run did not start", 60)
        time.sleep(context.random.uniform(0, 0.5))
        before = count_recordings()
    assert_no_orphans()
    assert len(verify_recorded_seeds("out")) >= before


def fill_disk_during_evaluation(context):
    with context.mount_small_disk() as disk:
        output_directory = disk.directory / "out"
        with (
            inject_concurrently(
                context, lambda: any(output_directory.glob("*/*.episode")), disk.fill_space
            ),
            expect_disk_full(),
        ):
            evaluate(
                CUE_ENV_ID, choose_expert_action, output_directory, episodes=100_000, workers=2
            )
        assert_no_orphans()
        assert verify_recorded_seeds(output_directory)


FAULTS = {
    "train: a worker is killed": create_training_fault(KILL, WORKER),
    "train: a worker freezes": create_training_fault(FREEZE, WORKER),
    "train: a game is killed": create_training_fault(KILL, "probe.py"),
    "train: a game freezes": create_training_fault(FREEZE, "probe.py"),
    "train: playgym is killed": create_trainer_signal_fault(KILL),
    "train: playgym is killed in a checkpoint": create_trainer_signal_fault(
        KILL, during_checkpoint=True
    ),
    "train: Ctrl+C": create_trainer_signal_fault(signal.SIGINT),
    "train: the disk fills": fill_disk_during_training,
    "eval: a worker is killed": create_evaluation_fault(KILL),
    "eval: a worker freezes": create_evaluation_fault(FREEZE),
    "eval: playgym is killed": kill_evaluation,
    "eval: the disk fills": fill_disk_during_evaluation,
}
