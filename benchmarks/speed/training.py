"""Training, evaluation and trained policies, against a plain Stable-Baselines3 script."""

import json
from contextlib import closing
from functools import partial

import gymnasium as gym
import numpy as np
import torch

from benchmarks import sb3_baseline
from benchmarks.speed.measurement import (
    Measurement,
    measure_command_s,
    measure_median_s,
    measure_python_s,
)
from playgym.agents import make_env
from playgym.agents.env_config import EnvConfig
from playgym.agents.evaluation import record
from playgym.agents.training import train
from playgym.agents.training.rollout_worker import RolloutWorker
from playgym.agents.training.settings import Settings
from playgym.agents.training.vec_env import WorkerVecEnv
from playgym.agents.workers.pool import WorkerConfig, WorkerPool

IMAGE_ONLY = {"inputs": "image", "width": 40, "last_action": False, "random_start": 0}
PRACTICE = {"backend": "practice"}
# Env id, env arguments, equivalent CLI arguments, step counts, and the baseline's fastest VecEnv.
TRAINING_CASES = {
    "Arena": ("Arena-v0", {}, ["arena"], (2048, 20480), "dummy"),
    "Minecraft": (
        "Minecraft-v0",
        PRACTICE,
        ["minecraft", "--set=backend=practice"],
        (4096, 40960),
        "dummy",
    ),
    "Freedoom": ("Window-v0", {"profile": "freedoom"}, ["freedoom"], (2048,), "subproc"),
}
VECTOR_ENVS = {"dummy": "DummyVecEnv", "subproc": "SubprocVecEnv"}


def measure_baseline_s(job, env_id, arguments, count, kind):
    return measure_python_s(
        sb3_baseline.__file__, job, env_id, json.dumps(arguments), count, kind, rounds=1
    )


def measure_training():
    for name, (env_id, arguments, cli_arguments, sizes, kind) in TRAINING_CASES.items():
        tuning = [f"--tune={n}={v}" for n, v in IMAGE_ONLY.items() if name != "Minecraft"]
        playgym_s, baseline_s = {}, {}
        for steps in sizes:
            size, out = f"{steps:,} steps", f"--out={name}-{steps}"
            playgym_s[size] = measure_command_s(
                "train", *cli_arguments, *tuning, f"--steps={steps}", out, rounds=1
            )
            baseline_s[size] = measure_baseline_s("train", env_id, arguments, steps, kind)
        yield Measurement(
            f"PPO on {name}",
            "command",
            playgym_s,
            f"an SB3 script, `{VECTOR_ENVS[kind]}`",
            baseline_s,
        )


def measure_evaluation():
    playgym_s, baseline_s = {}, {}
    for count in (3, 30):
        size, cli_arguments = (
            f"{count} episodes",
            [f"--episodes={count}", "--max-steps=200", "--no-record"],
        )
        playgym_s[size] = measure_command_s(
            "eval", "arena", "Arena-20480", *cli_arguments, rounds=1
        )
        baseline_s[size] = measure_baseline_s(
            "eval", "Arena-v0", {"max_episode_steps": 200}, count, "dummy"
        )
    return Measurement(
        "evaluating a run on Arena", "command", playgym_s, "SB3's `evaluate_policy`", baseline_s
    )


def measure_step_s(envs, count):
    envs.reset()
    actions = iter(np.random.default_rng(0).integers(10, size=(1000, count)))
    return measure_median_s(lambda: envs.step(next(actions)), 600 // count + 20)


def measure_vector_envs():
    playgym_s, baseline_s = {}, {}
    for count in (2, 20):
        size = f"{count} envs"
        with make_env("arena") as env, WorkerPool(EnvConfig("arena"), WorkerConfig()) as pool:
            network_config = Settings.from_mapping(IMAGE_ONLY).build_network_config(env)
            pool.assign_envs(count, count)
            pool.start(
                [
                    partial(RolloutWorker, env_configs, network_config)
                    for env_configs in pool.env_configs_by_worker
                ],
                include_inline=True,
            )
            playgym_s[size] = measure_step_s(
                WorkerVecEnv(pool, network_config, env.action_space, (0,)), count
            )
        env_factories = [lambda: sb3_baseline.wrap_observations(make_env("arena"))] * count
        baselines = {
            f"SB3's `{n}`": partial(sb3_baseline.make_envs, "Arena-v0", {}, count, kind)
            for kind, n in VECTOR_ENVS.items()
        }
        for kind in (gym.vector.SyncVectorEnv, gym.vector.AsyncVectorEnv):
            baselines[f"Gymnasium's `{kind.__name__}`"] = partial(kind, env_factories)
        for baseline, make_envs in baselines.items():
            with closing(make_envs()) as envs:
                baseline_s.setdefault(baseline, {})[size] = measure_step_s(envs, count)
    for baseline, seconds in baseline_s.items():
        yield Measurement(
            "a vectorized Arena step, as in DQN", "vector env", playgym_s, baseline, seconds
        )


def measure_inference():
    playgym_s, baseline_s = {}, {}
    for width in (40, 128):
        options = IMAGE_ONLY | {"width": width, "steps": 0, "copies": 1}
        run, size = train("arena", progress=False, **options), f"{width} pixels wide"
        with (
            run.make_env() as env,
            closing(sb3_baseline.make_envs("Arena-v0", {}, 1, width=width)) as envs,
        ):
            playgym_s[size] = measure_median_s(partial(run.policy(env), env.reset(seed=0)[0]), 500)
            baseline_s[size] = measure_median_s(
                partial(sb3_baseline.make_model(envs).predict, envs.reset()), 500
            )
    baseline = "`model.predict`, on a preprocessed image"
    return Measurement("inference of a trained policy", "function", playgym_s, baseline, baseline_s)


def measure_cloning():
    seconds = {}
    for count in (2, 20):
        directory = f"teacher-{count}"
        record("arena", "reflex", directory, episodes=count, max_steps=250, progress=False)
        cli_arguments = ["--algo=bc", f"--imitate={directory}", "--tune=epochs=8"]
        seconds[f"{count * 250:,} steps"] = measure_command_s(
            "train", "arena", *cli_arguments, rounds=1
        )
    return Measurement("behavior cloning on Arena, 8 epochs", "command", seconds)


def run_benchmarks(directory):
    torch.set_num_threads(1)
    yield from measure_training()
    yield measure_evaluation()
    yield from measure_vector_envs()
    yield measure_inference()
    yield measure_cloning()
