"""Small envs and helpers for recording tests."""

import gymnasium as gym
import numpy as np

from playgym.replays import load
from playgym.wrappers import RecordEpisodes


def create_image(index, size=(64, 48)):
    """Return an image whose top half encodes `index` as a colour, above noise seeded by it."""
    rgb = np.random.default_rng(index).integers(0, 256, (size[1], size[0], 3), np.uint8)
    rgb[: size[1] // 2] = (20 + index % 10 * 24, 20 + index // 10 % 10 * 24, 128)
    return rgb


class CounterEnv(gym.Env):
    """Observes `create_image(step)` in a reused buffer. The reward is the step count."""

    metadata = {"render_modes": ["rgb_array"], "render_fps": 10}  # noqa: RUF012
    action_names = ("noop", "left", "confirm")

    def __init__(
        self, length=10**9, size=(64, 48), make_image=None, make_info=None, render_mode=None
    ):
        self.observation_space = gym.spaces.Box(0, 255, (size[1], size[0], 3), np.uint8)
        self.action_space = gym.spaces.Discrete(3)
        self.length, self.render_mode = length, render_mode
        self.make_image = make_image or (lambda step_index: create_image(step_index, size))
        self.make_info = make_info or (lambda step_index: {})
        self.buffer = np.zeros(self.observation_space.shape, np.uint8)

    def get_observation(self):
        self.buffer[:] = self.make_image(self.step_count)
        return self.buffer

    def reset(self, *, seed=None, options=None):
        super().reset(seed=seed)
        self.step_count = 0
        return self.get_observation(), self.make_info(0)

    def step(self, action):
        self.step_count += 1
        terminated = self.step_count == self.length
        return (
            self.get_observation(),
            float(self.step_count),
            terminated,
            False,
            self.make_info(self.step_count),
        )

    def render(self):
        return create_image(self.step_count, (101, 75) if self.step_count < 100 else (64, 48))


def record_episode(
    env, directory, steps, action=lambda step_index: step_index % 3, flush_every=None, **options
):
    """Record one episode and return it."""
    with RecordEpisodes(env, directory, **options) as recorder:
        recorder.reset(seed=1)
        for step_index in range(steps):
            recorder.step(action(step_index))
            if flush_every and step_index % flush_every == flush_every - 1:
                recorder.flush()
    return load(recorder.path)[0]


def is_identical(left, right):
    """Return whether two values have the same types and the same bits."""
    if type(left) is not type(right):
        return False
    if isinstance(left, dict):
        return list(left) == list(right) and all(
            is_identical(left[key], right[key]) for key in left
        )
    if isinstance(left, list | tuple):
        return len(left) == len(right) and all(map(is_identical, left, right))
    if isinstance(left, np.ndarray | np.generic | float):
        left, right = np.asarray(left), np.asarray(right)
        return (left.dtype, left.shape, left.tobytes()) == (
            right.dtype,
            right.shape,
            right.tobytes(),
        )
    return left == right
