"""Soak test: play and record every target at once, sampling memory, descriptors and threads."""

import argparse
import multiprocessing
import os
import statistics
import sys
import tempfile
import time
from contextlib import ExitStack, chdir, suppress
from importlib import import_module
from pathlib import Path

import psutil

from playgym.errors import PlaygymError
from tests.support.faults.harness import (
    FaultContext,
    create_isolated_environment,
    find_descendants,
)

EPISODE_STEPS, SAMPLES = 600, 60
GAMES = {"Freedoom": "freedoom", "Arena, with a live page": "arena"}
FAULT_TARGETS = {
    f"{module_name}: {target.__name__}": target
    for module_name in ("window", "desktop", "minecraft", "android")
    for target in import_module(f"tests.support.faults.{module_name}").SOAK
}


def measure_usage(processes):
    megabytes = handles = threads = 0
    for process in processes:
        with suppress(psutil.NoSuchProcess):
            megabytes += process.memory_info().rss / 1e6
            handles, threads = handles + process.num_fds(), threads + process.num_threads()
    return megabytes, handles, threads


def open_target(name, directory, stack):
    """Return a recorded env, its policy, and a function that lists the pids of its fakes."""
    from playgym.agents import make_env
    from playgym.agents.watch import Watched
    from playgym.policies import make_policy
    from playgym.wrappers import RecordEpisodes

    if name in FAULT_TARGETS:
        target = stack.enter_context(FAULT_TARGETS[name](FaultContext(0, directory)))
        env = stack.enter_context(target.make_env(directory / "recording"))
        actions = (target.decode_action(target.action), env.unwrapped.idle_action)
        return env, lambda _, step: actions[step // 4 % 2], target.get_owned_pids
    env = RecordEpisodes(make_env(GAMES[name], render_mode="rgb_array"), directory / "recording")
    env = stack.enter_context(Watched(env) if "page" in name else env)
    reflex = make_policy("reflex", env)
    reflex.reset(0)
    return env, lambda observation, _: reflex(observation), list


def run_soak(name, seconds, step_hz):
    with tempfile.TemporaryDirectory() as root, chdir(root), ExitStack() as stack:
        os.environ |= create_isolated_environment(Path(root))
        env, policy, get_owned_pids = open_target(name, Path(root), stack)
        samples, start, steps, episodes, errors = [], time.monotonic(), 0, 0, 0
        while len(samples) < SAMPLES:
            episodes += 1
            try:
                observation, _ = env.reset()
            except PlaygymError as error:
                print(f"{name}: {error}", file=sys.stderr)
                errors += 1
                assert error.retryable and errors < 100
                continue
            for step in range(EPISODE_STEPS):
                deadline = time.monotonic() + 1 / step_hz
                observation, _, terminated, truncated, info = env.step(policy(observation, step))
                steps, errors = steps + 1, errors + bool(info["error"])
                if info["error"]:
                    print(f"{name}: {info['error']}", file=sys.stderr)
                if terminated or truncated or len(samples) == SAMPLES:
                    break
                if time.monotonic() - start > seconds * (len(samples) + 1) / SAMPLES:
                    support_pids = {
                        p.pid for pid in get_owned_pids() for p in find_descendants(parent_pid=pid)
                    } | set(get_owned_pids())
                    children = [
                        process for process in find_descendants() if process.pid not in support_pids
                    ]
                    samples.append((*measure_usage([psutil.Process()]), *measure_usage(children)))
                    for path in sorted(Path(root, "recording").glob("*.episode"))[:-2]:
                        path.unlink()
                time.sleep(max(0, deadline - time.monotonic()))
    window = SAMPLES // 10
    early, late = (
        [round(statistics.median(column)) for column in zip(*part, strict=True)]
        for part in (samples[window : 2 * window], samples[-window:])
    )
    changes = " | ".join(f"{before} to {after}" for before, after in zip(early, late, strict=True))
    print(f"| {name} | {steps:,} | {episodes} | {errors} | {changes} |", flush=True)


if __name__ == "__main__":
    parser = argparse.ArgumentParser("python -m benchmarks.soak", description=__doc__)
    parser.add_argument("--only", default="", help="run only targets whose name contains this")
    parser.add_argument("--minutes", type=float, default=60)
    parser.add_argument("--hertz", type=float, default=20, help="maximum step rate per target")
    options = parser.parse_args()
    print("| target | steps | episodes | errors | RSS (MB) | fds | threads ", end="")
    print("| child RSS (MB) | child fds | child threads |\n" + "|---" * 10 + "|", flush=True)
    spawn, timing = multiprocessing.get_context("spawn"), (options.minutes * 60, options.hertz)
    names = [name for name in (*GAMES, *FAULT_TARGETS) if options.only in name]
    runs = [spawn.Process(target=run_soak, args=(name, *timing)) for name in names]
    for run in runs:
        run.start()
    for run in runs:
        run.join()
    sys.exit(any(run.exitcode for run in runs))
