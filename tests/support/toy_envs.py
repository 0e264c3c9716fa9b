"""Toy envs for training tests: fast to learn, with an event log and fault injection."""

import json
import os
import signal
import time
from contextlib import suppress
from pathlib import Path

import gymnasium as gym
import numpy as np
from gymnasium import spaces

from playgym.errors import ResetError

CUE_ENV_ID = "tests.support.toy_envs:Cue-v0"
ENDLESS_ENV_ID = "tests.support.toy_envs:Endless-v0"
EPISODE_LENGTH = 10
ACTION_SPACES = {
    "discrete": spaces.Discrete(2),
    "multi_discrete": spaces.MultiDiscrete([2, 3]),
    "multi_binary": spaces.MultiBinary(2),
    "box": spaces.Box(-1, 1, (2,)),
    "text": spaces.Text(3),
}


def read_events(log, kind=None):
    lines = log.read_text().split("\n")[:-1] if log.exists() else []
    return [event for event in map(json.loads, lines) if kind in (None, event["kind"])]


def choose_expert_action(observation):
    return int(observation["image"][0, -1, 0] > 0)


class CueEnv(gym.Env):
    """One half of the image is bright; the action that selects that half has reward 1.

    `fault` is injected at `fault_step`, only in the first instance to create `log` + ".once".
    """

    def __init__(
        self,
        actions="discrete",
        log=None,
        fault=None,
        fault_step=25,
        control=None,
        token=None,
        **unused,
    ):
        self.action_space, self._exempt_pid = ACTION_SPACES[actions], unused.get("exempt_pid")
        if control:
            self.realtime = True
        self.observation_space = spaces.Dict(
            image=spaces.Box(0, 255, (24, 24, 3), np.uint8),
            turn=spaces.Discrete(EPISODE_LENGTH + 1),
        )
        self._log, self._fault, self._fault_step, self._token = log, fault, fault_step, token
        self._step_count = self._failing_resets = self._rejected_steps = 0

    def _log_event(self, kind, **fields):
        if self._log:
            with Path(self._log).open("a") as file:
                file.write(json.dumps({"kind": kind, "pid": os.getpid(), **fields}) + "\n")

    def _create_observation(self):
        self._side = int(self.np_random.random() < 0.5)
        image = np.zeros((24, 24, 3), np.uint8)
        image[:, 12 * self._side : 12 * self._side + 12] = 200
        return {"image": image, "turn": self._episode_step}

    def reset(self, *, seed=None, options=None):
        if self._failing_resets:
            self._failing_resets -= 1
            raise ResetError("Injected reset failure.")
        super().reset(seed=seed)
        self._log_event("reset", seed=seed, copy=id(self), token=self._token)
        self._episode_step = 0
        return self._create_observation(), {}

    def _poll_fault(self):
        self._step_count += 1
        if self._fault == "always_die":
            return os.getpid() != self._exempt_pid and "die"
        if self._fault and self._step_count == self._fault_step:
            with suppress(FileExistsError):
                Path(f"{self._log}.once").touch(exist_ok=False)
                self._log_event("fault")
                return self._fault
        return None

    def step(self, action):
        assert self.action_space.contains(action), action
        match fault := self._poll_fault():
            case "die":
                os.kill(os.getpid(), signal.SIGKILL)
            case "hang":
                time.sleep(600)
            case "interrupt":
                raise KeyboardInterrupt
            case "raise":
                raise ZeroDivisionError("Injected step failure.")
            case "target_lost" | "aborted":
                self._failing_resets = 2
                return (
                    self._create_observation(),
                    0.0,
                    False,
                    True,
                    {"end": fault, "error": "Injected episode failure."},
                )
            case "nan_reward":
                return self._create_observation(), float("nan"), False, False, {}
            case "takeover":
                return self._create_observation(), 0.0, False, False, {"gate": fault}
            case "not_focused":
                self._rejected_steps = 5
        if self._rejected_steps:
            self._rejected_steps -= 1
            return self._create_observation(), 0.0, False, False, {"gate": "not_focused"}
        reward = float((np.ravel(action)[0] > 0) == self._side)
        self._episode_step += 1
        return self._create_observation(), reward, self._episode_step == EPISODE_LENGTH, False, {}


class EndlessEnv(gym.Env):
    """Never terminates; each step has reward 1. Observations are NaN from `nan_from_step` on."""

    observation_space, action_space = spaces.Box(-1, 1, (1,)), ACTION_SPACES["box"]

    def __init__(self, nan_from_step=None, **unused):
        self._steps_until_nan = nan_from_step or np.inf

    def reset(self, *, seed=None, options=None):
        return np.float32([0]), {}

    def step(self, action):
        self._steps_until_nan -= 1
        return np.float32([0 if self._steps_until_nan > 0 else np.nan]), 1.0, False, False, {}


gym.register("Endless-v0", EndlessEnv, disable_env_checker=True)
gym.register("Cue-v0", CueEnv, disable_env_checker=True)
