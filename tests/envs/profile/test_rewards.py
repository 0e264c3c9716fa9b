import pytest

from playgym.envs.profile import load_profile
from playgym.envs.profile.rewards import Scorer
from playgym.errors import UsageError
from tests.support import doom_ground_truth


def score_steps(directory, tables, values, **functions):
    path = directory / "p.toml"
    path.write_text(
        f'{doom_ground_truth.EXAMPLE_PROFILE.read_text()}[readings.x]\nkind = "motion"\n{tables}'
    )
    initial_readings, *later_readings = (
        {"x": value if value is None else float(value)} for value in values
    )
    scorer = Scorer(load_profile(path, rewards=functions), initial_readings)
    return [scorer.score_step(readings) for readings in later_readings]


@pytest.mark.parametrize(
    ("settings", "rewards"),
    [
        ('reading = "x"', [2, 0, -5, 4, 0, 24]),
        ('reading = "x", on = "increase", scale = 0.5', [1, 0, 0, 2, 0, 12]),
        ('reading = "x", on = "decrease", scale = -1', [0, 0, -5, 0, 0, 0]),
        ('reading = "x", on = "record"', [2, 0, 0, 0, 0, 23]),
        ('reading = "x", on = "value"', [7, 0, 2, 6, 6, 30]),
        ('reading = "x", ignore_above = 10', [2, 0, -5, 4, 0, 0]),
        ('reading = "x", when = "x > 5"', [2, 0, 0, 4, 0, 24]),
        ('when = ["x > 5", "x < 10"], scale = 3', [3, 0, 0, 3, 3, 0]),
        ('when = "x > 4", once = true', [0, 0, 0, 1, 0, 0]),
        ("scale = -0.5", [-0.5] * 6),
    ],
)
def test_reward_modes_return_expected_values(tmp_path, settings, rewards):
    steps = score_steps(tmp_path, f"[rewards]\nr = {{ {settings} }}", [5, 7, None, 2, 6, 6, 30])
    assert [step.reward for step in steps] == rewards


def test_an_end_must_hold_for_its_time_and_unreadable_is_not_zero(tmp_path):
    tables = '[ends.death]\nwhen = "x <= 0"\nfor_s = 0.2\nreward = -1'
    steps = score_steps(tmp_path, tables, [9, 0, None, None, 0, 0])
    assert steps == [(0, "", False, False)] * 4 + [(-1, "death", True, False)]


def test_a_time_limit_truncates(tmp_path):
    steps = score_steps(tmp_path, "[ends.limit]\nfor_s = 0.3", [0] * 4)
    assert steps == [(0, "", False, False)] * 2 + [(0, "limit", False, True)]


@pytest.mark.parametrize("result", [None, float("nan"), "1"])
def test_a_reward_function_must_return_a_number(tmp_path, result):
    with pytest.raises(UsageError, match="Return a finite number"):
        score_steps(tmp_path, "", [0, 1], r=lambda before, now: result)
