import json
from collections import Counter
from pathlib import Path

import gymnasium as gym
import numpy as np
import pytest

from playgym.agents import make_env, play
from playgym.envs.arena.game import Arena, Renderer
from playgym.envs.info import NAN
from playgym.envs.profile import list_builtin_profiles
from playgym.errors import UsageError
from playgym.policies import make_policy


def test_an_episode_is_determined_by_its_seed():
    with make_env("arena") as env:
        policy = make_policy("reflex", env)
        scores = [play(env, policy, seed=seed, max_steps=250).score for seed in (3, 3, 4)]
    assert scores[0] == scores[1] != scores[2]


def test_the_reflex_clears_levels_and_random_does_not():
    with make_env("arena", size=(480, 270)) as env:
        ends = {
            name: Counter(play(env, make_policy(name, env), seed=seed).end for seed in range(5))
            for name in ("reflex", "random")
        }
    assert ends["reflex"]["cleared"] >= 4
    assert ends["random"]["cleared"] == 0 and ends["random"]["death"] > 0


def test_the_first_action_indices_are_stable():
    assert " ".join(make_env("arena").unwrapped.action_names[:15]) == (
        "noop left right jump dash light heavy launch dive wave whirlwind rush execute confirm back"
    )


def test_a_menu_makes_health_unreadable_with_zero_reward():
    with make_env("arena") as env:
        env.reset(seed=0)
        observation, reward, *_, info = env.step(env.unwrapped.action_names.index("back"))
        assert env.unwrapped.true_state().screen == "pause"
        assert info["readings"]["hp"] is NAN and reward == 0
        assert observation["readings"][env.unwrapped.reading_names.index("hp")] == -1


def test_the_lockstep_window_matches_the_in_process_renderer(tmp_path):
    text = list_builtin_profiles()["arena"].read_text()
    profile = tmp_path / "logged.toml"
    profile.write_text(text.replace('"{seed}"', '"7", "--state-file", "state.jsonl"'))
    with make_env(str(profile), render_mode="rgb_array") as env:
        assert play(env, make_policy("reflex", env), seed=0, max_steps=200).score > 1
        lines = Path(env.unwrapped.target.home, "state.jsonl").read_text().splitlines()
        frame = env.render()
    arena = Arena(7)
    for line in lines:
        arena.tick(set(json.loads(line)["keys"]))
    assert np.array_equal(frame, Renderer((640, 360)).draw(arena))


@pytest.mark.parametrize("size", [(100, 100), (640,), (10_000, 10_000)])
def test_a_size_out_of_range_is_an_error(size):
    with pytest.raises(UsageError, match="size"):
        gym.make("playgym:playgym/Arena-v0", size=size)
