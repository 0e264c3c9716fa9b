import os
import socket
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import psutil
import pytest
import ray
from stable_baselines3 import PPO

from playgym import replays
from playgym.agents.evaluation import evaluate, record
from playgym.agents.training import Run, train
from playgym.agents.workers import ray_worker
from playgym.errors import BusyError, TargetNotFoundError, UsageError
from playgym.policies.trained.serialization import read_policy
from tests.support.desktop.virtual_desktop import wait_until
from tests.support.doc_examples import find_example
from tests.support.ray_cluster import LoopbackCluster, kill_processes
from tests.support.short_commands import run_shortened_commands
from tests.support.toy_envs import CUE_ENV_ID, choose_expert_action, read_events

pytestmark = pytest.mark.filterwarnings("ignore::FutureWarning:ray", "ignore::ResourceWarning")
SMALL_SETTINGS = {"width": 24, "hidden": 16, "n_steps": 16, "copies": 4}


@pytest.fixture(scope="module")
def cluster():
    with LoopbackCluster() as loopback_cluster:
        loopback_cluster.add_node(1, {"android:practice": 1, "minecraft:twice": 2})
        yield loopback_cluster


@pytest.fixture
def connected_cluster(cluster):
    with ray_worker.connect_to_cluster(cluster.address):
        yield cluster


def test_recordings_are_copied_to_the_driver_and_ray_is_disconnected(cluster):
    results = record(CUE_ENV_ID, choose_expert_action, "recording", episodes=3, ray=cluster.address)
    assert [e.score for e in replays.load("recording")] == [r.score for r in results] == [10] * 3
    assert not ray.is_initialized()


def test_episode_on_a_killed_node_is_retried_and_counted_once(connected_cluster, log_path):
    raylet = connected_cluster.add_node()
    wait_until(lambda: ray_worker.count_available_cpus() == 2)
    raylet_pid = raylet.pid

    def policy(observation):
        if raylet_pid in [parent.pid for parent in psutil.Process().parents()]:
            log_path.with_suffix(".suspended").touch()
            psutil.Process().suspend()
        return choose_expert_action(observation)

    with ThreadPoolExecutor() as executor:
        options = {"episodes": 8, "ray": connected_cluster.address, "arguments": {"log": log_path}}
        future = executor.submit(evaluate, CUE_ENV_ID, policy, "out", **options)
        wait_until(lambda: log_path.with_suffix(".suspended").exists() or future.done(), 120)
        kill_processes([raylet, *raylet.children(recursive=True)])
        policy_result = future.result()[0]
    assert len(read_events(log_path, "reset")) == 9
    assert [(e.seed, e.score) for e in policy_result.episodes] == [
        (10_000 + n, 10) for n in range(8)
    ]
    assert sorted(episode.seed for episode in replays.load("out")) == [*range(10_000, 10_008)]


def test_remote_training_matches_local_training_and_survives_worker_loss(
    connected_cluster, log_path, monkeypatch
):
    original_train = PPO.train

    def train_then_kill_worker(model):
        original_train(model)
        if model.num_timesteps == 128:
            os.kill(read_events(log_path)[0]["pid"], 9)

    local_run = train(CUE_ENV_ID, steps=256, checkpoint_s=0, workers=1, **SMALL_SETTINGS)
    monkeypatch.setattr(PPO, "train", train_then_kill_worker)
    options = {"steps": 256, "checkpoint_s": 0, "ray": connected_cluster.address, "workers": 1}
    remote_run = train(CUE_ENV_ID, arguments={"log": log_path}, **options, **SMALL_SETTINGS)
    weights = [
        read_policy(run.folder / "checkpoints/0000000064.npz")[1] for run in (local_run, remote_run)
    ]
    assert np.array_equal(*(checkpoint["head.weight"] for checkpoint in weights))
    assert len({event["pid"] for event in read_events(log_path)} - {os.getpid()}) == 2
    assert remote_run.progress.finished


def test_killed_worker_leaves_no_orphan_processes(connected_cluster, log_path):
    def policy(observation):
        if not log_path.exists():
            log_path.write_text(" ".join(str(p.pid) for p in psutil.Process().children(True)))
            os.kill(os.getpid(), 9)
        return 0

    assert evaluate("freedoom", policy, episodes=1, max_steps=5, ray=connected_cluster.address)[
        0
    ].episodes
    pids = log_path.read_text().split()
    assert len(pids) >= 4
    for pid in map(int, pids):
        wait_until(lambda p=pid: not psutil.pid_exists(p) or psutil.Process(p).status() == "zombie")


def test_a_device_has_one_owner(connected_cluster, monkeypatch):
    options = {"episodes": 1, "ray": connected_cluster.address, "devices": ["practice"]}
    owner = ray_worker.RayWorker(dict, "android:practice")
    with monkeypatch.context() as patch, pytest.raises(BusyError, match="another owner"):
        patch.setattr(ray_worker, "PLACEMENT_TIMEOUT_S", 0.5)
        evaluate("android", "reflex", arguments={"device": "practice"}, **options)
    owner.close()
    assert (
        evaluate("android", "reflex", arguments={"device": "practice"}, **options)[0].iqm.value > 90
    )


def test_the_manuals_commands_run(connected_cluster):
    text = find_example("training.md", "--ray HEAD:6379").replace(
        "HEAD:6379", connected_cluster.address
    )
    run_shortened_commands(text)
    assert Run.load("runs/android-ppo-1").progress.steps == 8


def test_undeclared_and_duplicate_devices_are_rejected(connected_cluster):
    options = {"ray": connected_cluster.address, "arguments": {"control": "live"}}
    with pytest.raises(UsageError, match=r"unknown android 'pixel'.*--resources"):
        evaluate("android", "random", devices=["pixel"], **options)
    with pytest.raises(UsageError, match="has 2 of minecraft:twice"):
        evaluate("minecraft", "random", **options)


def test_unreachable_cluster_is_reported_immediately():
    with socket.socket() as unused_socket:
        unused_socket.bind(("127.0.0.1", 0))
        with pytest.raises(TargetNotFoundError, match="No Ray cluster"):
            evaluate(CUE_ENV_ID, "random", ray=f"127.0.0.1:{unused_socket.getsockname()[1]}")
