"""`playgym replay`, and doctor's measurements of repeatability."""

import json

import gymnasium as gym
import pytest
from typer.testing import CliRunner

from playgym import replays
from playgym.agents import make_env
from playgym.cli import app
from playgym.tools.doctor import run_diagnostics
from playgym.wrappers import RecordEpisodes
from tests.support.probe_helpers import RIGHT, make_window_env, write_safe_probe_profile


def run_replay(*arguments):
    result = CliRunner().invoke(app, ["replay", *map(str, arguments), "--json"])
    return result.exit_code, json.loads(result.stdout)


@pytest.mark.parametrize(
    ("name", "arguments"),
    [
        ("vectoroids", {}),
        ("arena", {}),
        ("android", {"device": "practice"}),
        ("minecraft", {"backend": "practice"}),
    ],
)
def test_autoreset_episodes_store_their_seed_and_replay(tmp_path, name, arguments):
    inner_env = gym.wrappers.Autoreset(make_env(name, max_episode_steps=12, **arguments))
    with RecordEpisodes(inner_env, tmp_path) as env:
        env.reset()
        for _ in range(20):
            env.step(env.action_space.sample())
    first, second = replays.load(tmp_path)
    assert len({first.seed, second.seed, None}) == 3 and second.about.playgym_version
    assert ("vectoroids 1." in second.about.game_version) == (name == "vectoroids")
    exit_code, report = run_replay(tmp_path)
    assert (exit_code, [episode["steps"] for episode in report["episodes"]]) == (0, [12, 7])


def test_a_restore_starts_a_new_episode_that_replays(tmp_path):
    with RecordEpisodes(make_env("arena"), tmp_path) as env:
        env.reset(seed=0)
        env.step(2)
        state = env.unwrapped.clone_state()
        for restore in (env.unwrapped.restore_state, lambda s: env.reset(options={"state": s})):
            env.step(3)
            restore(state)
            env.step(1)
    ends = [(len(episode), episode.end) for episode in replays.load(tmp_path)]
    assert ends == [(2, "restored"), (2, "reset"), (1, "closed")]
    assert run_replay(tmp_path)[0] == 0


def test_the_first_step_that_differs_is_reported(tmp_path):
    profile = write_safe_probe_profile(tmp_path)
    with RecordEpisodes(make_window_env(profile), tmp_path / "runs") as env:
        env.reset(seed=0)
        for action in (0, 0, RIGHT, 0):
            env.step(action)
    assert run_replay(tmp_path / "runs")[0] == 0
    profile.write_text(profile.read_text().replace('["right"]', '["left"]'))
    exit_code, report = run_replay(tmp_path / "runs")
    assert (exit_code, report["episodes"][0]["first_difference"]) == (1, 3)


def test_code_that_a_recording_names_runs_only_on_request(tmp_path):
    (tmp_path / "rules.py").write_text("def pay(previous, current): return 2")
    rewards = {"mine": f"{tmp_path}/rules.py:pay"}
    with RecordEpisodes(make_env("arena", rewards=rewards), tmp_path) as env:
        env.reset(seed=0)
        env.step(0)
    assert run_replay(tmp_path)[0] == 2
    assert run_replay(tmp_path, "--set", f"rewards={json.dumps(rewards)}")[0] == 0
    assert "reward is 0" in run_replay(tmp_path, "--set", "rewards={}")[1]["episodes"][0]["detail"]


@pytest.mark.parametrize(
    ("pacing", "launch", "risks"),
    [
        ("tick", "paced = true", []),
        ("pid", "", ["repeats"]),
        ("resources", "seeded = false", ["seeds"]),
        ("tick", "catches_up = true", ["fast paths"]),
    ],
)
def test_doctor_measures_the_game(tmp_path, pacing, launch, risks):
    checks = run_diagnostics(write_safe_probe_profile(tmp_path, pacing, launch=launch))
    assert [check.name for check in checks if check.level != "ready"] == risks
    assert {"time", "repeats", "states"} <= {check.name for check in checks}
