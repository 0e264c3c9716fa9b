"""Fault scenarios that apply to every target, and the invariants asserted after them."""

import json
import signal
import subprocess
import sys
import threading
import time
from contextlib import ExitStack, suppress

import gymnasium as gym

from playgym.errors import OutputError, PlaygymError
from playgym.replays import load
from playgym.wrappers import RecordEpisodes
from tests.support.faults.harness import assert_no_orphans, wait_until


class FaultTarget(ExitStack):
    """A target under fault injection. Subclasses start its supporting processes in `__init__`.

    Attributes:
        env_id: The Gymnasium id of the env.
        arguments: JSON-serializable keyword arguments of `gym.make`.
        action: A JSON-serializable action that presses a key or a finger; see `decode_action`.
    """

    env_id: str
    arguments: dict
    action: object

    def __init__(self, context):
        super().__init__()
        self.context = context

    @staticmethod
    def decode_action(action):
        return action

    def get_pressed_keys(self):
        """Return the keys that the game reports as pressed, or None if it has exited."""
        raise NotImplementedError

    def get_owned_pids(self):
        """Return the pids of the supporting processes, which may outlive the env."""
        return []

    def recover_target(self):
        """Restart whatever the env does not restart itself after a fault, as a user would."""

    def make_env(self, directory):
        return RecordEpisodes(gym.make(f"playgym:{self.env_id}", **self.arguments), directory)


def assert_keys_released(target):
    wait_until(lambda: not target.get_pressed_keys(), lambda: f"stuck: {target.get_pressed_keys()}")


def _assert_env_recovers(target, env):
    """Assert that `reset` succeeds and the game receives input. Return the step count."""
    env.reset()
    steps = 0
    while not (steps >= 3 and target.get_pressed_keys()):
        *_, terminated, truncated, info = env.step(target.decode_action(target.action))
        assert not info["error"], info["error"]
        steps += 1
        assert steps < 300, "the game gets no input"
        if terminated or truncated:
            env.reset()
    return steps


def _assert_recording_complete(directory, expected_steps):
    episodes = list(load(directory))
    assert all(episode.complete for episode in episodes), "a recording is incomplete"
    assert sum(map(len, episodes)) == expected_steps, (
        f"expected {expected_steps} steps, recorded {list(map(len, episodes))}"
    )
    assert all(len(list(episode.observations)) == len(episode) + 1 for episode in episodes)


def _assert_clean_close(target, env):
    env.close()
    assert_keys_released(target)
    assert_no_orphans(target.get_owned_pids)


def create_injected_fault(target_type, inject_fault, *, fatal=True):
    """Call `inject_fault(target, env)` from a thread, during a step or reset or between steps.

    With `fatal`, the episode must end with an error. Otherwise it may also continue.
    """

    def run_scenario(context):
        with (
            target_type(context) as target,
            target.make_env(context.directory / "recording") as env,
        ):
            steps, rng = _assert_env_recovers(target, env), context.random
            injected, with_resets = threading.Event(), rng.random() < 0.25
            timer = threading.Timer(
                rng.uniform(0, 0.4), lambda: (inject_fault(target, env), injected.set())
            )
            timer.start()
            error_message, steps_since_fault = "", 0
            while not error_message and ((fatal and not with_resets) or steps_since_fault < 10):
                steps_since_fault += injected.is_set()
                *_, terminated, truncated, info = env.step(target.decode_action(target.action))
                steps += 1
                if error_message := info["error"]:
                    assert truncated and info["end"] == "target_lost" and not info["held"], info
                elif terminated or truncated or (with_resets and not injected.is_set()):
                    try:
                        env.reset()  # may recover from the fault
                    except PlaygymError as error:
                        error_message = str(error)
                    with_resets = True
                time.sleep(rng.choice([0, 0, 0.01]))
            timer.join()
            assert injected.is_set(), "inject_fault raised an exception"
            target.recover_target()
            if error_message:
                assert_keys_released(target)
            steps += _assert_env_recovers(target, env)
            _assert_clean_close(target, env)
            _assert_recording_complete(context.directory / "recording", steps)

    return run_scenario


def create_signal_fault(target_type, signal_number=signal.SIGKILL):
    """Signal the process that runs the env: usually with a key pressed, else during startup."""

    def run_scenario(context):
        directory, log = context.directory / "recording", context.directory / "steps.log"
        directory.mkdir()
        with target_type(context) as target:
            config = [
                target_type.__module__,
                target_type.__name__,
                target.env_id,
                target.arguments,
                target.action,
            ]
            command = [
                sys.executable,
                "-m",
                "tests.support.faults.workload_process",
                directory,
                json.dumps(config),
            ]
            with log.open("w") as output, subprocess.Popen(command, stdout=output) as workload:
                try:
                    wait_until(lambda: log.stat().st_size, "the workload did not start", 60)
                    if context.random.random() < 0.75:
                        wait_until(target.get_pressed_keys, "the game gets no input", 60)
                    time.sleep(context.random.uniform(0, 1.5))
                    assert workload.poll() is None, "the workload exited before the signal"
                finally:
                    workload.send_signal(signal_number)
                    killed_at = time.monotonic()
            assert_keys_released(target)
            assert_no_orphans(target.get_owned_pids)
            stepped_at = list(map(float, log.read_text().split("\n")[1:-1]))
            episodes = list(load(directory))
            assert not any(episode.damage for episode in episodes)
            lost = stepped_at[sum(map(len, episodes)) :]
            assert not lost or killed_at - lost[0] < 1, f"lost {killed_at - lost[0]:.1f} s"
            assert not (lost and signal_number == signal.SIGINT), "Ctrl+C lost steps"
            with target.make_env(context.directory / "later") as env:
                _assert_env_recovers(target, env)
                _assert_clean_close(target, env)

    return run_scenario


def create_disk_full_fault(target_type):
    """Fill the disk that holds the recording, then free it."""

    def run_scenario(context):
        with (
            context.mount_small_disk() as disk,
            target_type(context) as target,
            target.make_env(disk.directory) as env,
        ):
            steps = _assert_env_recovers(target, env)
            timer = threading.Timer(context.random.uniform(0, 0.4), disk.fill_space)
            timer.start()
            with suppress(OutputError):
                while True:
                    *_, terminated, truncated, _ = env.step(target.decode_action(target.action))
                    steps += 1
                    if terminated or truncated:
                        env.reset()
            timer.join()
            disk.free_space()
            if env.unwrapped.realtime:  # in lockstep the game is paused, so held keys are harmless
                assert_keys_released(target)
            steps += _assert_env_recovers(target, env)
            _assert_clean_close(target, env)
            _assert_recording_complete(disk.directory, steps)

    return run_scenario


def create_common_faults(label, target_type):
    return {
        f"{label}: playgym is killed": create_signal_fault(target_type),
        f"{label}: Ctrl+C": create_signal_fault(target_type, signal.SIGINT),
        f"{label}: the disk fills": create_disk_full_fault(target_type),
    }
