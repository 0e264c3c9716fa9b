"""Small envs for tests of scores and of image observations."""

import gymnasium as gym
import numpy as np
from gymnasium import spaces

CRASHING_ENV_ID = "tests.support.scored_envs:Crashing-v0"
IMAGES_ENV_ID = "tests.support.scored_envs:Images-v0"
CRASH, WALK, RUN = range(3)


class CrashingEnv(gym.Env):
    """Each step has a negative reward. `CRASH` loses the target if seed >= `first_crash_seed`."""

    observation_space, action_space = spaces.Box(0, 10, (1,)), spaces.Discrete(3)
    action_names = ("crash", "walk", "run")

    def __init__(self, first_crash_seed=0, **unused):
        self._first_crash_seed = first_crash_seed

    def reset(self, *, seed=None, options=None):
        self._step_count, self._can_crash = 0, seed >= self._first_crash_seed
        return np.float32([0]), {}

    def step(self, action):
        self._step_count += 1
        observation = np.float32([self._step_count])
        if action == CRASH and self._can_crash:
            return observation, 0.0, False, True, {"end": "target_lost", "error": "Injected crash."}
        return observation, (0.0, -2.0, -1.0)[action], self._step_count == 5, False, {}


class ImagesEnv(gym.Env):
    """Random uint8 images: one for a `shapes` list, a Dict of them for a `shapes` mapping."""

    action_space = spaces.Discrete(2)

    def __init__(self, shapes, **unused):
        def create_box(shape):
            return spaces.Box(0, 255, tuple(shape), np.uint8)

        self.observation_space = (
            spaces.Dict({name: create_box(shape) for name, shape in shapes.items()})
            if isinstance(shapes, dict)
            else create_box(shapes)
        )

    def reset(self, *, seed=None, options=None):
        self.observation_space.seed(seed)
        self._step_count = 0
        return self.observation_space.sample(), {}

    def step(self, action):
        self._step_count += 1
        return self.observation_space.sample(), float(action), self._step_count == 20, False, {}


gym.register("Crashing-v0", CrashingEnv, disable_env_checker=True)
gym.register("Images-v0", ImagesEnv, disable_env_checker=True)
