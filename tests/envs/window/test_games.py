"""The built-in profiles, on the real games."""

from statistics import fmean

import numpy as np
import pytest

from playgym.agents import make_env, play
from playgym.policies import make_policy
from playgym.policies.base import FunctionPolicy
from tests.support import doom_ground_truth
from tests.support.paths import DATA
from tests.support.probe_helpers import make_window_env


def test_the_minimal_profile_plays_freedoom():
    with make_window_env(doom_ground_truth.EXAMPLE_PROFILE, render_mode="rgb_array") as env:
        first, _ = env.reset()
        ground_truth = doom_ground_truth.HudGroundTruth()
        assert ground_truth.read(env.render())[0] == {"ammo": 50, "health": 100, "armour": 0}
        for action in (1, 1, 2, 2):
            last, reward, terminated, truncated, _ = env.step(action)
        assert ground_truth.read(env.render())[0]["ammo"] == 49
    assert first.keys() == {"image"} and first["image"].shape == (120, 160, 3)
    assert (first["image"] != last["image"]).mean() > 0.5
    assert (reward, terminated, truncated) == (0, False, False)


def test_freedoom_readings_match_the_wad_and_the_reflex_beats_random():
    ground_truth, palettes, scores = doom_ground_truth.HudGroundTruth(), [], {}
    with make_env("freedoom", render_mode="rgb_array") as env:

        def check_step(result):
            if result.steps % 3 == 0 or result.end:
                values, palette = ground_truth.read(env.render())
                assert {name: result.readings[name] for name in values} == values
                assert (result.end == "death") == (values["health"] == 0)
                assert result.readings["pickup"] == (9 <= palette <= 12)
                palettes.append(palette)

        for name in ("reflex", "random"):
            results = [
                play(env, make_policy(name, env), seed=s, watch=check_step) for s in range(10)
            ]
            scores[name] = fmean(result.score for result in results)
    assert len(set(palettes)) >= 4
    assert scores["reflex"] > max(scores["random"], 0) + 2


def test_freedoom_is_deterministic():
    with make_env("freedoom") as env:
        runs = []
        for _ in range(2):
            env.reset(seed=1)
            runs.append([env.step(step * 7 % 11)[0]["image"] for step in range(100)])
    assert np.array_equal(*runs)


def test_supertux_ends_in_death_at_the_first_enemy_without_jumps():
    with make_env("supertux") as env:
        walking_result = play(env, make_policy("right", env), seed=0)
        reflex = [play(env, make_policy("reflex", env), seed=seed) for seed in range(3)]
        random = play(env, make_policy("random", env), seed=0, max_steps=400)
    assert (
        walking_result.end == "death"
        and walking_result.steps < 60
        and walking_result.readings["coins"] == 100
    )
    assert (walking_result.score + 5) / 0.01 == pytest.approx(
        512, abs=10
    )  # the blocks move 16 tiles
    assert max(result.readings["coins"] for result in reflex) > 105
    assert min(result.score for result in reflex) > max(random.score, 0) + 10


# Alternating run lengths of right_jump and right that complete the level.
WINNING_RUN = """
    5 1 6 22 7 1 6 6 8 1 5 2 6 1 8 1 6 3 8 1 7 1 5 1 8 1 5 4 6 1 7 1 5 1 5 1 6 1 5 1 8 1 8 1 7 1 5
    1 5 1 6 1 8 7 8 1 5 1 8 1 5 1 8 1 5 1 6 1 6 1 8 1 8 1 5 1 8 7 7 1 6 2 7 1 6 14 6 2 5 1 5 1 5 1
    7 1 8 1 10 1 6 1 7 1 6 1 7 1 7 1 7 1 7 1 8 1 7 1 6 1 4
"""


def test_a_winning_supertux_sequence_ends_with_goal():
    lengths = enumerate(map(int, WINNING_RUN.split()))
    actions = iter([2 - index % 2 for index, length in lengths for _ in range(length)])
    with make_env("supertux") as env:
        result = play(env, FunctionPolicy(lambda _: next(actions)), seed=6)
    assert result.end == "goal"
    assert result.readings["coins"] == 122  # the results panel shows 22 collected coins
    # The level file has the goal at x = 8960, and Tux's front is about 300 pixels into the view.
    assert result.readings["progress"] == pytest.approx(8660, rel=0.01)


def test_the_first_released_arena_profile_is_compatible():
    with make_env(str(DATA / "released_profiles" / "arena.toml")) as env:
        assert play(env, make_policy("reflex", env), seed=0).end == "cleared"
