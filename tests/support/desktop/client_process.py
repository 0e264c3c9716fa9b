"""A client process on the virtual desktop: it owns an env and executes code from stdin."""

import sys

import gymnasium as gym

from playgym.envs.window import attach  # noqa: F401
from tests.support.desktop.remote_executor import execute_line

env = observation = None


def make_env(profile, **arguments):
    global env
    close()
    env = gym.make("playgym/Window-v0", profile=profile, render_mode="rgb_array", **arguments)


def close():
    if env:
        env.close()


def reset():
    return env.reset()[1]


def step(name):
    global observation
    observation, reward, _, truncated, info = env.step(env.unwrapped.action_names.index(name))
    return {**info, "reward": reward, "truncated": truncated}


def get_target():
    return env.unwrapped.target


def describe_frame():
    """Return the frame's size, its corner pixels, and whether it has the other window's colour."""
    frame = env.render()
    foreign = any((p == (200, 0, 200)).all(2).any() for p in (frame, observation["image"]))
    corners = [frame[0, 0].tolist(), frame[-1, -1].tolist()]
    return {"size": frame.shape[1::-1], "corners": corners, "foreign": foreign}


for line in sys.stdin:
    execute_line(line, globals())
