"""An action that names no point does not move the pointer of a `[mouse]` profile."""

import numpy as np
import pytest

from playgym.policies import make_policy
from playgym.policies.base import Reflex
from playgym.wrappers import GoalWrapper
from tests.support.probe_helpers import NOOP, make_window_env, read_events, write_probe_profile

CLICK = 'click = { tap = "mouse_left" }'


class ClickReflex(Reflex):
    def decide(self, image, readings):
        return "click"


def get_click_positions(env):
    return [event["pos"] for event in read_events(env, "MouseButtonDown")]


@pytest.mark.parametrize("mode", ["absolute", "relative"])
def test_goals_policies_and_idle_steps_keep_the_pointer(tmp_path, mode):
    profile = write_probe_profile(
        tmp_path,
        reset="after_launch = [{ point = [7, 9] }]",
        actions=CLICK,
        tables=f'[mouse]\ngrid = [4, 2]\nmode = "{mode}"',
    )
    with GoalWrapper(make_window_env(profile)) as env:
        observation, _ = env.reset()
        unwrapped_env = env.unwrapped
        motion_count = len(read_events(env, "MouseMotion"))
        env.step("press action=noop")
        env.step("press action=click seconds=0.08")
        policies = make_policy("click", unwrapped_env), ClickReflex(unwrapped_env.profile)
        for action in (unwrapped_env.idle_action, *(policy(observation) for policy in policies)):
            assert action in unwrapped_env.action_space
            unwrapped_env.step(action)
        assert get_click_positions(env) == [[7, 9]] * 3
        assert len(read_events(env, "MouseMotion")) == motion_count
        assert unwrapped_env.action_space.nvec.tolist() == [5, 4, 2]


def test_a_goal_moves_the_pointer_only_along_the_axes_that_it_names(tmp_path):
    profile = write_probe_profile(tmp_path, actions=CLICK, tables="[mouse]\ngrid = [4, 3]")
    with GoalWrapper(make_window_env(profile)) as env:
        env.reset()
        for fields in ("column=0 row=0", "", "column=3", "row=2", "column=2 row=1"):
            env.step(f"press action=click seconds=0.08 {fields}")
        assert get_click_positions(env) == [[20, 20], [20, 20], [140, 20], [140, 100], [100, 60]]


def test_a_step_fills_in_the_pointer_cell_and_a_copy_is_a_complete_action(tmp_path):
    with make_window_env(write_probe_profile(tmp_path, tables="[mouse]\ngrid = [4, 3]")) as env:
        env.reset()
        env.step(np.array([NOOP, 3, 0]))
        env.step(idle_action := env.unwrapped.idle_action)
        assert idle_action.tolist() == [NOOP, 3, 0]
        action = idle_action.copy()
        action[1] = 0
        env.step(action)
        assert read_events(env, "MouseMotion")[-1]["pos"] == [20, 20]
