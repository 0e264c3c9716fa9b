import json
import shutil
from pathlib import Path

import numpy as np
import pytest
from typer.testing import CliRunner

from playgym.agents import make_env, play
from playgym.agents.env_config import EnvConfig
from playgym.agents.evaluation import evaluate, record
from playgym.agents.training import train
from playgym.agents.training.step_rate import match_step_rate
from playgym.cli import app
from playgym.errors import UsageError
from playgym.policies import make_policy
from playgym.policies.trained.serialization import read_policy

UNTRAINED_SETTINGS = {"steps": 0, "copies": 1, "workers": 1, "hidden": 8}


@pytest.fixture(scope="module")
def runs(tmp_path_factory):
    """Runs on Arena, by step_hz."""
    directory = tmp_path_factory.mktemp("rates")
    return {
        15: train("arena", directory / "15", **UNTRAINED_SETTINGS),
        30: train("arena", directory / "30", arguments={"step_hz": 30}, **UNTRAINED_SETTINGS),
    }


def get_final_state(path, step_hz):
    """Return the state of the game after the policy has played it for 4 s."""
    with make_env("arena", step_hz=step_hz) as env:
        play(env, make_policy(str(path), env), seed=0, max_steps=4 * step_hz)
        return env.unwrapped.true_state()


def test_a_policy_plays_the_same_game_at_twice_its_training_rate(runs):
    assert get_final_state(runs[15].folder, 30) == get_final_state(runs[15].folder, 15)


def count_decisions(path, step_hz):
    """Return how often the network is evaluated in 2 s of game time."""
    with make_env("arena", step_hz=step_hz) as env:
        policy, calls = make_policy(str(path), env), []
        preprocessor = policy._preprocessor
        policy._preprocessor = lambda *arguments: calls.append(1) or preprocessor(*arguments)
        play(env, policy, seed=0, max_steps=2 * step_hz)
    return len(calls)


@pytest.mark.parametrize("step_hz", [15, 20, 30, 60])
def test_a_policy_decides_at_its_training_rate_on_a_faster_env(runs, step_hz):
    assert count_decisions(runs[15].folder, step_hz) == 30


def test_env_slower_than_the_training_rate_is_rejected(runs):
    with make_env("arena") as env, pytest.raises(UsageError, match=r"30 Hz.* 15 Hz"):
        runs[30].policy(env)


@pytest.mark.parametrize("file_name", ["", "policy.npz", "checkpoints/0000000000.npz"])
def test_the_rate_of_a_run_of_release_0_3_0_comes_from_its_env(runs, file_name):
    directory = Path(shutil.copytree(runs[15], "old"))
    for path in directory.rglob("*.npz"):
        network_config, weights = read_policy(path)
        fields = {"format": 1, **network_config.model_dump(exclude={"step_hz", "plane_counts"})}
        np.savez(path, design=np.frombuffer(json.dumps(fields).encode(), np.uint8), **weights)
    assert count_decisions(directory / file_name, 30) == 30


def test_play_and_eval_create_the_env_at_the_training_rate(runs):
    argv = ["play", "arena", f"--policy={runs[30].folder}", "--max-steps=30", "--no-video"]
    report = json.loads(CliRunner().invoke(app, [*argv, "--json"]).stdout)
    assert report["episodes"][0]["game_time_s"] == 1
    assert evaluate("arena", runs[30], episodes=1, max_steps=30)[0].episodes[0].game_time_s == 1


def test_a_policy_object_is_evaluated_at_its_training_rate(runs):
    with make_env("arena") as env:
        policy = runs[15].policy(env)
    options = {"episodes": 1, "max_steps": 120, "arguments": {"step_hz": 30}}
    result = evaluate("arena", [policy, runs[15]], **options)
    assert result[0].episodes[0].readings == result[1].episodes[0].readings


def test_icey_gets_the_rate_of_a_policy_trained_on_arena(runs):
    env_config = match_step_rate(EnvConfig("icey"), [runs[15], "reflex"])
    with env_config.make_base_env() as env:
        assert env.metadata["render_fps"] == 15


def test_behavior_cloning_rejects_recordings_at_another_step_rate():
    record("arena", "random", "demonstrations", max_steps=5, arguments={"step_hz": 30})
    with pytest.raises(UsageError, match=r"30 Hz.* 15 Hz"):
        train("arena", algorithm="bc", imitate="demonstrations", epochs=1)
