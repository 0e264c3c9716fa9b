import time

import numpy as np
import pygame
import pytest

from playgym.devices.keys import KEY_CODES
from playgym.errors import UsageError
from tests.support.probe_helpers import (
    NOOP,
    RIGHT,
    make_window_env,
    read_events,
    write_probe_profile,
)

SDL_NAMES = {
    "enter": "RETURN",
    **{name: f"L{name}" for name in ("ctrl", "shift", "alt")},
    **{f"right_{name}": f"R{name}" for name in ("ctrl", "shift", "alt")},
    "num_lock": "NUMLOCKCLEAR",
}


def get_sdl_scancode(key):
    name = SDL_NAMES.get(key) or key.replace("_", "").replace("num", "kp_")
    return getattr(pygame, f"KSCAN_{name.upper()}")


def step_actions(env, *names):
    for name in names:
        env.step(env.unwrapped.action_names.index(name))


def test_every_key_has_the_expected_scancode(tmp_path):
    keys = [key for key in KEY_CODES if key not in ("x", "h")]  # those two terminate the probe
    actions = "\n".join(f'key_{key} = ["{key}"]' for key in keys)
    with make_window_env(write_probe_profile(tmp_path, actions=actions)) as env:
        env.reset()
        step_actions(env, *(f"key_{key}" for key in keys), "noop")
        for kind in ("KeyDown", "KeyUp"):
            assert [event["scancode"] for event in read_events(env, kind)] == [
                *map(get_sdl_scancode, keys)
            ]


def test_a_key_held_over_steps_and_pauses_is_one_press(tmp_path):
    with make_window_env(write_probe_profile(tmp_path)) as env:
        env.reset()
        env.step(RIGHT)
        time.sleep(1)
        env.step(RIGHT)
        env.step(NOOP)
        down, up = read_events(env, "KeyDown", "KeyUp")
    assert up["tick"] - down["tick"] == 8


def test_a_tap_is_a_new_press_in_every_step(tmp_path):
    with make_window_env(
        write_probe_profile(tmp_path, actions='tap = { hold = "w", tap = "j" }')
    ) as env:
        env.reset()
        step_actions(env, "tap", "tap", "noop")
        events = read_events(env, "KeyDown", "KeyUp")
    timeline = [(e["tick"] - events[0]["tick"], e["type"], chr(e["key"])) for e in events]
    assert timeline == [
        (0, "KeyDown", "w"),
        (0, "KeyDown", "j"),
        (2, "KeyUp", "j"),
        (4, "KeyDown", "j"),
        (6, "KeyUp", "j"),
        (8, "KeyUp", "w"),
    ]


def test_buttons_click_where_the_action_points(tmp_path):
    actions = """
        pixels = { point = [30, 40], tap = "mouse_left" }
        fractions = { point = [1.0, 0.5], tap = "mouse_right" }
        scroll = { tap = "wheel_down" }
    """
    with make_window_env(write_probe_profile(tmp_path, actions=actions)) as env:
        env.reset()
        step_actions(env, "pixels", "fractions", "scroll")
        clicks = [(event["button"], event["pos"]) for event in read_events(env, "MouseButtonDown")]
    assert clicks == [(1, [30, 40]), (3, [159, 60]), (5, [159, 60])]


def test_relative_motion_is_not_clipped_at_the_screen_edge(tmp_path):
    actions = 'capture = { tap = "mouse_middle" }\nturn = { move = [70, -3] }'
    with make_window_env(write_probe_profile(tmp_path, actions=actions)) as env:
        env.reset()
        step_actions(env, "capture", "noop")
        initial_count = len(read_events(env, "MouseMotion"))
        step_actions(env, *["turn"] * 10)
        moves = [event["rel"] for event in read_events(env, "MouseMotion")[initial_count:]]
    assert np.sum(moves, axis=0).tolist() == [700, -30]


def test_the_policy_can_choose_a_cell_to_click(tmp_path):
    tables = "[mouse]\ngrid = [4, 3]\nbox = [40, 0, 160, 120]"
    with make_window_env(
        write_probe_profile(tmp_path, actions='c = {tap = "mouse_left"}', tables=tables)
    ) as env:
        env.reset()
        assert env.action_space.nvec.tolist() == [5, 4, 3]
        env.step(np.array([4, 0, 0]))
        env.step([4, 3, 2])
        assert [event["pos"] for event in read_events(env, "MouseButtonDown")] == [
            [55, 20],
            [145, 100],
        ]


def test_the_policy_can_choose_a_relative_move(tmp_path):
    tables = '[mouse]\nmode = "relative"\ngrid = [5, 3]\nreach = [20, 10]'
    with make_window_env(write_probe_profile(tmp_path, tables=tables)) as env:
        env.reset()
        for cell in ([4, 1], [2, 1], [1, 0]):
            env.step([NOOP, *cell])
        assert read_events(env, "MouseMotion")[-1]["pos"] == [80 + 20 - 10, 60 - 10]


@pytest.mark.parametrize("action", [-1, 4, 1.5, "right", None, [1, 2]])
def test_invalid_action_raises_and_the_episode_continues(tmp_path, action):
    with make_window_env(write_probe_profile(tmp_path)) as env:
        env.reset()
        with pytest.raises(UsageError, match="'noop', 'right'"):
            env.step(action)
        assert env.step(RIGHT)[4]["game_time_s"] == 0.08


def test_a_repeated_tap_keeps_pressing_with_one_frame_a_step(tmp_path):
    profile = write_probe_profile(tmp_path, actions='tap = { tap = "j" }')
    profile.write_text(profile.read_text().replace("frames = 4", "frames = 1"))
    with make_window_env(profile) as env:
        env.reset()
        step_actions(env, *["tap"] * 40)
        ticks = [event["tick"] for event in read_events(env, "KeyDown", "KeyUp")]
    assert ticks == list(range(ticks[0], ticks[0] + 40))
