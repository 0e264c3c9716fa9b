"""Recording, reading, audits, reports and exports, on SuperTux and Freedoom gameplay."""

import os
import time
import warnings
from contextlib import contextmanager
from itertools import count
from pathlib import Path
from tempfile import TemporaryDirectory

import gymnasium as gym
import numpy as np

from benchmarks.speed.measurement import (
    Measurement,
    measure_command_s,
    measure_median_s,
    measure_python_s,
)
from playgym import replays
from playgym.agents import make_env
from playgym.envs.profile import load_profile
from playgym.policies import make_policy
from playgym.vision.frame import resize_area
from playgym.wrappers import RecordEpisodes

GAMES = ("supertux", "freedoom")
SIZES = ((160, 120), (320, 240))
STEPS = (600, 6000)
BASELINE = "Minari, uncompressed Arrow"


def collect_steps(game):
    """Return the frame, readings and info of each step of the game's reflex."""
    steps = []
    with make_env(game, render_mode="rgb_array") as env:
        policy = make_policy("reflex", env)
        for seed in count(2000):
            (observation, info), ends = env.reset(seed=seed), ()
            policy.reset(seed)
            while not any(ends):
                # Minari cannot store None.
                readings = {n: np.nan if v is None else v for n, v in info["readings"].items()}
                frame = resize_area(env.render(), SIZES[-1])
                steps.append((frame, observation["readings"], info | {"readings": readings}))
                if len(steps) > STEPS[0]:
                    return steps
                policy.inform(observation, info)
                observation, _, *ends, info = env.step(policy(observation))


class PlaybackEnv(gym.Env):
    """Cycles through `steps` at negligible cost, so that timings measure only the recorder."""

    render_mode = "rgb_array"

    def __init__(self, steps, size, *, infos=True):
        self.steps = [
            (
                {"image": resize_area(frame, size), "readings": readings},
                info if infos else {"one": 1.0},
            )
            for frame, readings, info in steps
        ]
        self.observation_space = gym.spaces.Dict(
            image=gym.spaces.Box(0, 255, (size[1], size[0], 3), np.uint8),
            readings=gym.spaces.Box(-1, 1, steps[0][1].shape),
        )
        self.action_space = gym.spaces.Discrete(4)

    def reset(self, *, seed=None, options=None):
        self.index = 0
        return self.steps[0]

    def step(self, action):
        self.index = (self.index + 1) % len(self.steps)
        return self.steps[self.index][0], 0.0, False, False, self.steps[self.index][1]

    def render(self):
        return self.steps[self.index][0]["image"]


def create_minari_recorder(store="arrow", *, jpeg=False):
    """Return a Minari recorder, called like `RecordEpisodes`. The defaults are the fastest."""
    from minari import DataCollector

    @contextmanager
    def record_dataset(env, directory):
        os.environ["MINARI_DATASETS_PATH"] = str(directory)
        with DataCollector(env, record_infos=True, data_format=store, jpeg_encoding=jpeg) as env:
            yield env
            with warnings.catch_warnings(action="ignore"):
                env.create_dataset("bench-v0")

    return record_dataset


def time_episode(recorder, steps, pause_s=0.0):
    """Record an episode. Return each step's duration, followed by the duration of closing."""
    times = []
    with recorder as env:
        env.reset(seed=0)
        for _ in range(steps):
            start = time.perf_counter()
            env.step(1)
            times.append(time.perf_counter() - start)
            if pause_s:
                time.sleep(pause_s)
        start = time.perf_counter()
    return [*times, time.perf_counter() - start]


def _read_playgym(directory):
    return [observation["image"].max() for observation in replays.load(directory)[0].observations]


def _read_minari(directory):
    from minari import load_dataset

    return [image.max() for image in load_dataset("bench-v0")[0].observations["image"]]


def _measure_write_and_read(recorder, read, env, steps, directory):
    """Return the per-step CPU time to write, and the CPU time and wall time to read."""
    rounds = []
    for _ in range(3 if steps == STEPS[0] else 1):
        with TemporaryDirectory(dir=directory) as path:
            start = time.process_time()
            time_episode(recorder(env, path), steps)
            written, start_s = time.process_time(), time.perf_counter()
            assert len(read(path)) == steps + 1
            reading = time.process_time() - written, time.perf_counter() - start_s
            rounds.append((written - start, *reading))
    return np.median(rounds, axis=0) / steps


def _compare_with_minari(label, env, counts, directory):
    results = [
        {f"{n:,} steps": _measure_write_and_read(recorder, read, env, n, directory) for n in counts}
        for recorder, read in (
            (RecordEpisodes, _read_playgym),
            (create_minari_recorder(), _read_minari),
        )
    ]
    features = ["CPU time to record a step", "CPU time to read a step", "wall time to read a step"]
    for index, feature in enumerate(features):
        playgym_s, baseline_s = (
            {size: times[index] for size, times in side.items()} for side in results
        )
        yield Measurement(
            f"{feature}, {label}",
            "function" if index else "wrapper",
            playgym_s,
            BASELINE,
            baseline_s,
        )
    latencies = []
    for recorder in (RecordEpisodes, create_minari_recorder()):
        with TemporaryDirectory(dir=directory) as path:
            times = time_episode(recorder(env, path), STEPS[0], pause_s=0.001)
        latencies.append({f"{STEPS[0]} steps": sum(times) / STEPS[0]})
    feature = f"recording latency per 1 ms step, including close, {label}"
    yield Measurement(feature, "wrapper", latencies[0], BASELINE, latencies[1])


def measure_recording(steps, directory):
    for game in GAMES:
        for size, counts in zip(SIZES, (STEPS, STEPS[:1]), strict=True):
            label = "{} {}x{}".format(game, *size)
            yield from _compare_with_minari(
                label, PlaybackEnv(steps[game], size), counts, directory
            )
    bare = PlaybackEnv(steps["freedoom"], SIZES[0], infos=False)
    yield next(
        _compare_with_minari("freedoom 160x120 with one number as info", bare, STEPS, directory)
    )
    for frames in (False, True):
        recorder = RecordEpisodes(
            PlaybackEnv(steps["freedoom"], SIZES[1]), directory / "paced", frames=frames
        )
        longest = max(time_episode(recorder, 300, pause_s=1 / 60)[:-1])
        yield Measurement(
            f"the longest step at 60 Hz, frames={frames}", "wrapper", {"300 steps": longest}
        )


def measure_short_episodes(directory):
    from minari import DataCollector

    def measure_cpu_s(steps, wrap):
        envs = gym.make_vec("CartPole-v1", 4, "sync", wrappers=[wrap])
        start = time.process_time()
        envs.reset(seed=0)
        for actions in np.random.default_rng(0).integers(2, size=(steps // 4, 4)):
            envs.step(actions)
        envs.close()
        return (time.process_time() - start) / steps

    os.environ["MINARI_DATASETS_PATH"] = str(directory / "poles")
    playgym_s, baseline_s = (
        {f"{steps:,} steps": measure_cpu_s(steps, wrap) for steps in STEPS}
        for wrap in (
            lambda env: RecordEpisodes(env, directory / "poles"),
            lambda env: DataCollector(env, record_infos=True, data_format="arrow"),
        )
    )
    yield Measurement(
        "CPU time for a recorded step of CartPole, 4 envs",
        "vector env",
        playgym_s,
        BASELINE,
        baseline_s,
    )


def measure_postprocessing(steps, directory):
    os.environ["MINARI_DATASETS_PATH"] = str(directory / "minari")
    paths = {f"{n:,} steps": directory / str(n) for n in STEPS}
    for step_count, path in zip(STEPS, paths.values(), strict=True):
        env = PlaybackEnv(steps, SIZES[0])
        env.profile = load_profile("freedoom")
        time_episode(RecordEpisodes(env, path), step_count)
    ids = (f"export-v{index}" for index in count())
    report_path = directory / "page.html"
    jobs = {
        "open and read one step": (lambda p: replays.load(p)[0].observations[-100], None),
        "audit": (replays.audit, ["audit", "--no-report"]),
        "audit and report": (
            lambda p: replays.write_report(replays.audit(p), report_path),
            ["audit", "--report", report_path],
        ),
        "re-score": (
            lambda p: replays.rescore(p, profile=env.profile),
            ["audit", "--profile", "freedoom"],
        ),
        "export to Minari": (lambda p: replays.export_minari(p, next(ids)), None),
    }
    for kind in ("mp4", "gif", "csv"):
        output = directory / f"out.{kind}"
        jobs[f"export {kind.upper()}"] = (
            lambda p, output=output: replays.export(p, output),
            ["export", output],
        )
    has_findings = bool(replays.audit(path).findings)
    for name, (job, command) in jobs.items():
        job(directory / str(STEPS[0]))  # warm up lazy imports
        times = {
            size: measure_median_s(lambda p=p, job=job: job(p), 1) for size, p in paths.items()
        }
        yield Measurement(name, "function", times)
        if command:
            status = int(has_findings and name.startswith("audit"))
            times = {
                size: measure_command_s(
                    command[0], p, *command[1:], rounds=1, expected_status=status
                )
                for size, p in paths.items()
            }
            yield Measurement(name, "command", times)
    times = {
        size: measure_command_s("export", p, "--minari", next(ids), rounds=1)
        for size, p in paths.items()
    }
    yield Measurement("export to Minari", "command", times)


def run_benchmarks(directory):
    steps = {game: collect_steps(game) for game in GAMES}
    yield from measure_recording(steps, Path(directory))
    yield from measure_short_episodes(Path(directory))
    yield from measure_postprocessing(steps["freedoom"], Path(directory))
    playgym_s, baseline_s = (
        {"once": measure_python_s("-c", f"import {name}")} for name in ("playgym.replays", "minari")
    )
    yield Measurement("import playgym.replays", "function", playgym_s, "import minari", baseline_s)
