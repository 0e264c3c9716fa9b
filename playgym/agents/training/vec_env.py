"""Stable-Baselines3 `VecEnv` over the envs of a worker pool."""

from collections.abc import Callable, Sequence
from functools import partial
from itertools import accumulate, chain, pairwise
from typing import Any

import numpy as np
from gymnasium import Space
from stable_baselines3.common.vec_env import VecEnv

from playgym.agents.training.rollout_worker import (
    EpisodeSummary,
    RolloutWorker,
    Trajectory,
    derive_training_seed,
)
from playgym.agents.workers.base import T, Worker
from playgym.agents.workers.pool import WorkerPool
from playgym.errors import UnsupportedError
from playgym.policies.trained.network_config import NetworkConfig, NetworkInputs
from playgym.policies.trained.serialization import Weights

WORKER_LOST = "worker_lost"


def _concatenate_inputs(batches: Sequence[NetworkInputs]) -> NetworkInputs:
    return {name: np.concatenate([batch[name] for batch in batches]) for name in batches[0]}


class WorkerVecEnv(VecEnv):
    """Steps all envs in parallel. A lost worker is replaced, and its episodes are truncated.

    Args:
        pool: Its workers host `RolloutWorker` objects.
        network_config: Defines the preprocessed observations.
        action_space: The action space of one env.
        entropy: The seed material from which episode seeds are derived.
    """

    def __init__(
        self,
        pool: WorkerPool,
        network_config: NetworkConfig,
        action_space: Space[Any],
        entropy: tuple[int, ...],
    ) -> None:
        self._pool, self._entropy = pool, entropy
        boundaries = list(accumulate(map(len, pool.env_configs_by_worker), initial=0))
        self._slices = [slice(*pair) for pair in pairwise(boundaries)]
        self._seed_count = 0
        super().__init__(boundaries[-1], network_config.input_space, action_space)

    def _generate_seeds(self, count: int) -> list[int]:
        self._seed_count += count
        return [derive_training_seed(*self._entropy, self._seed_count - i) for i in range(count)]

    def _call_workers(
        self, build_request: Callable[[slice], "partial[T]"], recover: Callable[[Worker, slice], T]
    ) -> list[T]:
        """Send each worker the request for its slice of the envs, and return the results.

        `recover` supplies the result of a lost worker.
        """
        pairs = list(zip(self._pool.workers, self._slices, strict=True))
        for worker, env_slice in pairs:
            worker.send(request := build_request(env_slice))
        return [
            self._pool.receive_or_recover(w, (w, request.func), partial(recover, w, env_slice))
            for w, env_slice in pairs
        ]

    def _call_worker(self, worker: Worker, request: "partial[T]", recover: Callable[[], T]) -> T:
        worker.send(request)
        return self._pool.receive_or_recover(worker, (worker, request.func), recover)

    def _restart_episodes(self, worker: Worker, seeds: Sequence[int]) -> NetworkInputs:
        request = partial(RolloutWorker.start_episodes, seeds=seeds)
        return self._call_worker(worker, request, partial(self._restart_episodes, worker, seeds))

    def start_episodes(self, seeds: Sequence[int]) -> NetworkInputs:
        """Start an episode in each env."""
        batches = self._call_workers(
            lambda env_slice: partial(RolloutWorker.start_episodes, seeds=seeds[env_slice]),
            lambda worker, env_slice: self._restart_episodes(worker, seeds[env_slice]),
        )
        self._inputs = _concatenate_inputs(batches)
        return self._inputs

    def collect_rollouts(
        self, noises: Any, weights: Weights, timeout_s: float
    ) -> list[Trajectory | None]:
        """Return each env's `Trajectory`. A lost worker's envs start over with new seeds."""
        collect = partial(RolloutWorker.collect_rollouts, weights=weights, timeout_s=timeout_s)

        def build_request(env_slice: slice) -> "partial[list[Trajectory | None]]":
            return partial(collect, noises=noises[env_slice])

        def retry_rollouts(worker: Worker, env_slice: slice) -> list[Trajectory | None]:
            self._restart_episodes(worker, self._generate_seeds(env_slice.stop - env_slice.start))
            recover = partial(retry_rollouts, worker, env_slice)
            return self._call_worker(worker, build_request(env_slice), recover)

        return [*chain.from_iterable(self._call_workers(build_request, retry_rollouts))]

    def reset(self) -> NetworkInputs:
        """Start a training episode in each env."""
        return self.start_episodes(self._generate_seeds(self.num_envs))

    def step_async(self, actions: Any) -> None:
        """Store `actions` for `step_wait`."""
        self._actions = actions

    def _truncate_episodes(
        self, worker: Worker, env_slice: slice
    ) -> tuple[NetworkInputs, Sequence[float], Sequence[EpisodeSummary | None]]:
        indices = range(self.num_envs)[env_slice]
        last_inputs = ({name: batch[i] for name, batch in self._inputs.items()} for i in indices)
        summaries = [EpisodeSummary(0, 0.0, 0, WORKER_LOST, True, inputs) for inputs in last_inputs]
        return (
            self._restart_episodes(worker, self._generate_seeds(len(indices))),
            [0.0] * len(indices),
            summaries,
        )

    def step_wait(self) -> tuple[NetworkInputs, Any, Any, list[dict[str, Any]]]:
        """Step every env. `info["summary"]` is the `EpisodeSummary` of a finished episode."""
        results = self._call_workers(
            lambda env_slice: partial(RolloutWorker.step, actions=self._actions[env_slice]),
            self._truncate_episodes,
        )
        batches, rewards, summaries = zip(*results, strict=True)
        self._inputs = _concatenate_inputs(batches)
        infos = [build_terminal_info(summary) if summary else {} for summary in chain(*summaries)]
        dones = np.array(list(map(bool, infos)))
        return self._inputs, np.concatenate(rewards, dtype=np.float32), dones, infos

    def release_and_pause(self) -> None:
        """Release all input, and pause the games that support it."""
        # A lost worker is ignored here: the next step reports it.
        self._call_workers(lambda _: partial(RolloutWorker.release_and_pause), lambda *_: None)

    def close(self) -> None:
        """Stop the workers and their games."""
        self._pool.close()

    def get_attr(self, attr_name: str, indices: Any = None) -> list[Any]:
        """Return None for `render_mode`, which `VecEnv` reads. No other attribute is exposed."""
        if attr_name != "render_mode":
            raise AttributeError(attr_name)
        return [None] * self.num_envs

    def _raise_unsupported(self, *_: Any, **__: Any) -> Any:
        raise UnsupportedError("A run's envs are not accessible", hint="Use make_vec_env.")

    set_attr = env_method = env_is_wrapped = _raise_unsupported


def build_terminal_info(summary: EpisodeSummary) -> dict[str, Any]:
    """Return the `info` of an episode's last step, in Stable-Baselines3's format."""
    info = {"terminal_observation": summary.last_inputs, "TimeLimit.truncated": summary.truncated}
    if summary.end == WORKER_LOST:  # its score is unknown
        return info
    return info | {"summary": summary, "episode": {"r": summary.score, "l": summary.length}}
