import json
import os
import signal

import numpy as np
import pytest
from stable_baselines3 import PPO
from stable_baselines3.common.buffers import RolloutBuffer

from playgym.agents.training import Run, resume, train
from playgym.agents.training.vec_env import WorkerVecEnv
from playgym.errors import ConsentError, RefusedError, TargetLostError, UsageError
from playgym.policies.trained.serialization import read_policy
from tests.support.desktop.virtual_desktop import VirtualDesktop, wait_until
from tests.support.toy_envs import CUE_ENV_ID, EPISODE_LENGTH, CueEnv, read_events

SMALL_SETTINGS = {"width": 24, "hidden": 16, "workers": 1, "n_steps": 16, "copies": 2}


def test_game_crash_truncates_only_one_episode(log_path):
    run = train(
        CUE_ENV_ID, arguments={"log": log_path, "fault": "target_lost"}, steps=128, **SMALL_SETTINGS
    )
    assert [(e.end, e.length) for e in run.episodes if e.length < EPISODE_LENGTH] == [
        ("target_lost", 5)
    ]
    assert run.progress.finished


@pytest.mark.parametrize("realtime", [False, True])
def test_worker_loss_during_an_update_preserves_episode_boundaries(realtime, log_path, monkeypatch):
    original_train, original_pause, killed_pids = PPO.train, WorkerVecEnv.release_and_pause, []

    def wrap_with_single_kill(original):
        def kill_then_call(self):
            if len(read_events(log_path, "reset")) > 2 and not killed_pids:
                killed_pids.extend(
                    {event["pid"] for event in read_events(log_path)} - {os.getpid()}
                )
                os.kill(*killed_pids, signal.SIGKILL)
            original(self)

        return kill_then_call

    if realtime:  # a real-time env is paused before the update
        monkeypatch.setattr(CueEnv, "realtime", True, raising=False)
        monkeypatch.setattr(
            WorkerVecEnv, "release_and_pause", wrap_with_single_kill(original_pause)
        )
    else:
        monkeypatch.setattr(PPO, "train", wrap_with_single_kill(original_train))
    episode_starts, compute_returns = [], RolloutBuffer.compute_returns_and_advantage

    def record_episode_starts(buffer, *arguments, **kwargs):
        episode_starts.extend(buffer.episode_starts[:, 1].tolist())
        compute_returns(buffer, *arguments, **kwargs)

    monkeypatch.setattr(RolloutBuffer, "compute_returns_and_advantage", record_episode_starts)
    run = train(
        CUE_ENV_ID, arguments={"log": log_path}, steps=96, **SMALL_SETTINGS | {"workers": 2}
    )
    restart_step = 17 if realtime else 16
    assert np.flatnonzero(episode_starts).tolist() == [
        0,
        10,
        *range(restart_step, 48, EPISODE_LENGTH),
    ]
    assert {episode.length for episode in run.episodes} == {EPISODE_LENGTH}


@pytest.mark.parametrize("algorithm", ["ppo", "dqn"])
def test_repeated_worker_crashes_raise_target_lost(algorithm):
    arguments = {"fault": "always_die", "exempt_pid": os.getpid()}
    with pytest.raises(TargetLostError, match="status -9"):
        train(CUE_ENV_ID, algorithm=algorithm, arguments=arguments, steps=64, copies=2, workers=2)


@pytest.mark.parametrize(
    ("fault", "error", "algorithm"),
    [
        ("interrupt", KeyboardInterrupt, "ppo"),
        ("aborted", KeyboardInterrupt, "a2c"),
        ("takeover", RefusedError, "dqn"),
        ("raise", ZeroDivisionError, "ppo"),
    ],
)
def test_stopped_run_resumes_from_its_checkpoint(fault, error, algorithm, log_path):
    options = {**SMALL_SETTINGS, "algorithm": algorithm, "n_steps": 1 if algorithm == "dqn" else 16}
    with pytest.raises(error, match="--resume run"):
        train(CUE_ENV_ID, "run", arguments={"log": log_path, "fault": fault}, steps=192, **options)
    stopped_run = Run.load("run")
    assert (stopped_run.progress.steps, stopped_run.progress.finished) == (
        48 if algorithm == "dqn" else 32,
        False,
    )
    run = resume("run", workers=1)
    assert run.progress.finished and run.progress.steps >= 192
    assert run.episodes[: len(stopped_run.episodes)] == stopped_run.episodes != []
    assert len({episode.seed for episode in run.episodes}) == len(run.episodes) >= 18


def test_resuming_keeps_the_weights_and_the_optimizer():
    import torch

    run = train(CUE_ENV_ID, "run", steps=64, keep=2, checkpoint_s=0, **SMALL_SETTINGS)
    weights = read_policy(run)[1]
    resume(run, workers=1)
    assert all(
        np.array_equal(weights[n], resumed_weights)
        for n, resumed_weights in read_policy(run)[1].items()
    )
    resume(run, steps=96, workers=1)
    assert torch.load("run/optimizer.pt")["state"][0]["step"] == 3 * 4 * 8
    assert sorted(os.listdir("run/checkpoints")) == ["0000000064.npz", "0000000096.npz"]  # noqa: PTH208
    with pytest.raises(UsageError, match="cannot change algorithm"):
        resume(run, algorithm="dqn")
    with pytest.raises(UsageError, match="already contains a run"):
        train(CUE_ENV_ID, "run")


def test_steps_with_rejected_input_are_excluded_from_training(log_path):
    run = train(
        CUE_ENV_ID, arguments={"log": log_path, "fault": "not_focused"}, steps=96, **SMALL_SETTINGS
    )
    assert read_events(log_path, "fault")
    assert {episode.length for episode in run.episodes} == {EPISODE_LENGTH}


def test_consent_and_secrets_are_not_stored(log_path):
    arguments = {"log": log_path, "control": "live", "token": "hunter2"}
    with pytest.raises(UsageError, match="copies must equal the number of devices"):
        train(CUE_ENV_ID, arguments=arguments, copies=2)
    run = train(CUE_ENV_ID, arguments=arguments, steps=32, n_steps=16)
    assert (
        run.settings.copies == len({event["copy"] for event in read_events(log_path, "reset")}) == 1
    )
    assert Run.load(run).recipe.arguments == {"log": str(log_path)}
    assert not [f for f in run.folder.rglob("*") if f.is_file() and b"hunter2" in f.read_bytes()]
    resume(run, steps=48, arguments={"token": "new"})
    assert read_events(log_path, "reset")[-1]["token"] == "new"


def test_missing_consent_creates_no_run_directory(tmp_path):
    with pytest.raises(ConsentError):
        train("icey", "run", workers=1)
    assert not (tmp_path / "run").exists()


def test_desktop_game_is_paused_for_each_update_and_shared_with_evaluation(
    log_path, tmp_path, monkeypatch
):
    def read_game_state():
        lines = log_path.read_text().split("\n")[:-1] if log_path.exists() else []
        return lines and json.loads(lines[-1])

    original_train, paused = PPO.train, []

    def train_after_pause(model):
        paused.append(wait_until(lambda: read_game_state()["screen"] == "pause"))
        original_train(model)

    monkeypatch.setattr(PPO, "train", train_after_pause)
    with VirtualDesktop(tmp_path) as desktop:
        window_arguments = (
            "-m",
            "playgym.envs.arena.window",
            "--size",
            "640x360",
            "--state-file",
            log_path,
        )
        desktop.start_python(*window_arguments, name="ICEY.exe")
        wait_until(read_game_state)
        for name in ("DISPLAY", "XAUTHORITY"):
            monkeypatch.setenv(name, desktop.env[name])
        options = {"steps": 16, "n_steps": 8, "max_steps": 20, "eval_every": 99, "eval_episodes": 1}
        run = train("icey", arguments={"control": "live", "unattended": True}, **options)
    assert len(paused) == 2
    assert [(episode.purpose, episode.length) for episode in run.episodes] == [("eval", 20)]
