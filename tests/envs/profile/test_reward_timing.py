"""Ends follow game time, and rewards count from the start of the episode."""

import time

import pytest

from playgym.envs.profile import load_profile
from playgym.envs.profile.rewards import Scorer
from playgym.replays.rescoring import rescore
from playgym.wrappers import RecordEpisodes
from tests.envs.profile.test_rewards import score_steps
from tests.support.probe_helpers import NOOP, make_window_env, write_probe_profile


def test_a_time_limit_counts_missed_frames_live_and_offline(tmp_path):
    path = write_probe_profile(tmp_path, tables="[ends.limit]\nfor_s = 1")
    with RecordEpisodes(make_window_env(path, clock="realtime"), tmp_path / "episodes") as env:
        infos = [env.reset(seed=0)[1]]
        while not infos[-1]["end"]:
            time.sleep(0.3)
            infos.append(env.step(NOOP)[-1])
    assert infos[-2]["game_time_s"] < 1 <= infos[-1]["game_time_s"]
    assert rescore(tmp_path / "episodes", profile=load_profile(path)).differences == {}


def make_scorer(tmp_path, tables, initial_readings, **arguments):
    readings = "".join(f'[readings.{name}]\nkind = "motion"\n' for name in initial_readings)
    path = write_probe_profile(tmp_path, tables=readings + tables)
    return Scorer(load_profile(path), initial_readings, **arguments)


def test_a_condition_is_timed_from_its_first_observation(tmp_path):
    scorer = make_scorer(tmp_path, '[ends.stuck]\nwhen = "x == 0"\nfor_s = 2', {"x": 1.0})
    assert [scorer.score_step({"x": 0.0}, time_s).end for time_s in (5, 6, 7)] == ["", "", "stuck"]


def test_hidden_time_counts_only_for_time_limits(tmp_path):
    tables = '[ends.menu]\nwhen = "x unreadable"\nfor_s = 2\n[ends.limit]\nfor_s = 9'
    scorer = make_scorer(tmp_path, tables, {"x": 1.0})
    steps = [(1, False), (5, True), (5.1, False), (9, True)]
    ends = [
        scorer.score_step({"x": None}, time_s, is_hidden=hidden).end for time_s, hidden in steps
    ]
    assert ends == ["", "", "", "limit"]


@pytest.mark.parametrize(
    ("reading", "settings", "expected"),
    [
        ("score", "", [0, 100, 5]),
        ("score", 'on = "record"', [0, 100, 5]),
        ("score", 'start = "first"', [0, 0, 5]),
        ("health", "", [0, 0, 5]),
        ("health", "start = 120", [0, -20, 5]),
    ],
)
def test_the_first_readable_value_is_compared_with_the_start(tmp_path, reading, settings, expected):
    tables = f'[rewards.r]\nreading = "{reading}"\n{settings}'
    scorer = make_scorer(tmp_path, tables, {reading: None})
    assert [
        scorer.score_step({reading: value}).reward for value in (None, 100.0, 105.0)
    ] == expected


def test_a_score_that_was_hidden_at_reset_is_not_assumed_to_be_zero(tmp_path):
    scorer = make_scorer(
        tmp_path, '[rewards.r]\nreading = "score"', {"score": None}, is_hidden=True
    )
    assert scorer.score_step({"score": 5000.0}).reward == 0


def test_start_is_ignored_if_the_reading_is_readable_at_reset(tmp_path):
    (step,) = score_steps(tmp_path, '[rewards.r]\nreading = "x"\nstart = 0', [100, 105])
    assert step.reward == 5
