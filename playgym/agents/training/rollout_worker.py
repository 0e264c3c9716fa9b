"""A worker object that steps training envs. Workers do not import PyTorch."""

import time
from collections.abc import Sequence
from contextlib import ExitStack
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from playgym.agents.env_config import EnvConfig
from playgym.agents.episode_runner import Env
from playgym.agents.workers.base import WorkerLostError
from playgym.envs.protocols import supports_pause
from playgym.policies.trained.network import Network, clip_to_space
from playgym.policies.trained.network_config import (
    NetworkConfig,
    NetworkInputs,
    ObservationPreprocessor,
    stack_inputs,
)
from playgym.policies.trained.serialization import Weights
from playgym.wrappers.episode_loop import get_end_reason
from playgym.wrappers.wrapper_chain import release_input

FIRST_TRAINING_SEED = 1_000_000  # evaluation seeds are lower, so they are held out


class EpisodeSummary(NamedTuple):
    """A finished episode."""

    seed: int
    score: float
    length: int
    end: str
    truncated: bool
    last_inputs: NetworkInputs


class Trajectory(NamedTuple):
    """One env's rollout. `inputs` and `episode_starts` include the step after the last."""

    inputs: NetworkInputs
    episode_starts: NDArray[np.bool_]
    actions: NDArray[Any]
    rewards: NDArray[np.float64]
    episode_summaries: dict[int, EpisodeSummary]  # by step


class _EnvRunner:
    def __init__(self, env: Env, network_config: NetworkConfig) -> None:
        self.env, self._action_space = env, env.action_space
        self._preprocessor = ObservationPreprocessor(network_config, env)
        self.inputs: NetworkInputs = {}

    def start_episode(self, seed: int) -> NetworkInputs:
        """Start an episode. The seeds of later episodes are derived from `seed`."""
        self._seed, self._score, self._length = seed, 0.0, 0
        observation, _ = self.env.reset(seed=seed)
        self.inputs = self._preprocessor(observation, None)
        return self.inputs

    def step(self, action: Any) -> tuple[NetworkInputs, float, EpisodeSummary | None]:
        action = clip_to_space(action, self._action_space)
        observation, reward, terminated, truncated, info = self.env.step(action)
        self.inputs = inputs = self._preprocessor(observation, action)
        self._score += float(reward)
        self._length += 1
        if not (end := get_end_reason(terminated, truncated, info)):
            return inputs, float(reward), None
        summary = EpisodeSummary(self._seed, self._score, self._length, end, not terminated, inputs)
        return self.start_episode(derive_training_seed(self._seed)), float(reward), summary

    def collect_rollout(
        self, network: Network, noises: NDArray[Any], deadline: float
    ) -> Trajectory | None:
        first_inputs, is_episode_start, steps = self.inputs, not self._length, []
        for noise in noises:
            if time.monotonic() >= deadline:
                return None
            action = network.select_action(network(self.inputs) + noise)
            steps.append((action, *self.step(action)))
        actions, inputs, rewards, summaries = zip(*steps, strict=True)
        return Trajectory(
            stack_inputs([first_inputs, *inputs]),
            np.array([is_episode_start, *map(bool, summaries)]),
            np.array(actions),
            np.array(rewards),
            {step: summary for step, summary in enumerate(summaries) if summary},
        )


def derive_training_seed(*entropy: int) -> int:
    """Return a training episode seed that is a deterministic function of `entropy`."""
    return int(np.random.default_rng(entropy).integers(FIRST_TRAINING_SEED, 2**31))


class RolloutWorker(ExitStack):
    """Envs that step together and reset automatically."""

    def __init__(self, env_configs: Sequence[EnvConfig], network_config: NetworkConfig) -> None:
        super().__init__()
        self._network_config = network_config
        self._env_runners = [
            _EnvRunner(self.enter_context(env_config.make_env()), network_config)
            for env_config in env_configs
        ]

    def start_episodes(self, seeds: Sequence[int]) -> NetworkInputs:
        """Start an episode in each env."""
        return stack_inputs(
            [
                runner.start_episode(seed)
                for runner, seed in zip(self._env_runners, seeds, strict=True)
            ]
        )

    def step(
        self, actions: Any
    ) -> tuple[NetworkInputs, Sequence[float], Sequence[EpisodeSummary | None]]:
        """Take one action in each env."""
        if not self._env_runners[0].inputs:
            raise WorkerLostError("A worker was lost during a gradient update.")
        inputs, rewards, summaries = zip(
            *map(_EnvRunner.step, self._env_runners, actions), strict=True
        )
        return stack_inputs(inputs), rewards, summaries

    def collect_rollouts(
        self, noises: NDArray[Any], weights: Weights, timeout_s: float
    ) -> list[Trajectory | None]:
        """Run the network for one step per row of each env's `noises`. None indicates a timeout.

        Inference is unbatched, so rounding does not depend on how envs are assigned to workers.
        """
        network, deadline = Network(self._network_config, weights), time.monotonic() + timeout_s
        pairs = zip(self._env_runners, noises, strict=True)
        return [
            runner.collect_rollout(network, env_noises, deadline) for runner, env_noises in pairs
        ]

    def release_and_pause(self) -> None:
        """Release all input, and pause the games that support it. The next step resumes them."""
        for runner in self._env_runners:
            if runner.inputs:
                release_input(runner.env)
                if supports_pause(unwrapped_env := runner.env.unwrapped):
                    unwrapped_env.pause()
