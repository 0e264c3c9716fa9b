"""Behaviour cloning from recordings that are streamed from disk."""

import logging
from collections.abc import Iterable, Iterator, Sequence
from contextlib import suppress
from itertools import accumulate, islice
from pathlib import Path
from types import SimpleNamespace
from typing import Any, NamedTuple

import numpy as np
import torch
from numpy.typing import NDArray
from stable_baselines3.common.policies import ActorCriticPolicy

from playgym.agents.training.adam import Adam
from playgym.errors import RecordingError, UsageError
from playgym.policies.trained.network_config import (
    NetworkConfig,
    NetworkInputs,
    ObservationPreprocessor,
    stack_inputs,
)
from playgym.policies.trained.step_rate import is_same_rate
from playgym.replays import Episode
from playgym.replays.env_metadata import STEP_RATE_RANGE
from playgym.replays.recording import list_episodes

_BATCH_SIZE = 128
_SHUFFLE_BUFFER_BYTES, _SHUFFLE_BUFFER_STEPS = 128 << 20, 30_000
_MAX_CACHE_BYTES, _EXAMPLE_OVERHEAD_BYTES = 384 << 20, 600
_LEARNING_RATE = 2e-3
_VALUE_LOSS_WEIGHT = 0.1
_MIN_EPOCHS, _MIN_UPDATES = 8, 300

log = logging.getLogger(__name__)


class _Example(NamedTuple):
    inputs: NetworkInputs
    action: Any
    value: float


def _iter_shuffled(
    items: Iterable[Any], buffer_size: int, rng: np.random.Generator
) -> Iterator[Any]:
    """Yield `items` in random order, through a shuffle buffer of `buffer_size`."""
    stream = iter(items)
    buffer = list(islice(stream, buffer_size))
    for item in stream:
        yield buffer[index := rng.integers(buffer_size)]
        buffer[index] = item
    yield from (buffer[index] for index in rng.permutation(len(buffer)))


def _is_goal_driven(episode: Episode) -> bool:
    """Return whether the env executed a goal itself, so that every recorded action is a no-op."""
    return any(e.kind == "goal" for e in episode.events) and not any(map(np.any, episode.actions))


def _check_step_rate(episode: Episode, network_config: NetworkConfig) -> None:
    recorded_hz, env_hz = episode.about.steps_per_s, network_config.step_hz
    if env_hz and not is_same_rate(recorded_hz, float(np.clip(env_hz, *STEP_RATE_RANGE))):
        raise UsageError(
            f"{episode.path} was recorded at {recorded_hz:g} Hz, but the env steps at "
            f"{env_hz:g} Hz",
            hint="Set the env's step_hz, ticks or step.frames to match.",
        )


class DemonstrationDataset:
    """The recordings to imitate, validated against the network config.

    Attributes:
        step_count: The total number of steps.
        default_epochs: The default number of epochs, which is higher for a small dataset.
        return_variance: The variance of the discounted returns, for reward normalization.
    """

    def __init__(self, sources: Sequence[str], network_config: NetworkConfig, gamma: float) -> None:
        self._network_config, self._gamma = network_config, gamma
        self._paths: list[Path] = []
        self._example_bytes = sum(
            space.sample().nbytes for space in network_config.input_space.values()
        )
        self._cache: dict[Path, list[_Example] | None] = {}  # None: cacheable, not read yet
        moments = np.zeros(3)
        for episode in (episode for source in sources for episode in list_episodes(source)):
            if episode.damage:
                log.warning("%s is damaged.", episode.path)
            if _is_goal_driven(episode):
                log.warning(
                    "%s is skipped: it is goal-driven, with only idle actions.", episode.path
                )
            elif len(episode) and episode.about.action_space:
                ranges, names = episode.about.ranges, episode.about.action_names
                recorded_env = SimpleNamespace(
                    observation_space=episode.observation_space,
                    action_space=episode.action_space,
                    action_names=names,
                    reading_names=network_config.reading_names
                    if not ranges
                    else [name for name in ranges if name in network_config.reading_names],
                )
                network_config.check_compatibility(
                    recorded_env, f"{episode.path} is incompatible. The run learns"
                )
                _check_step_rate(episode, network_config)
                self._paths.append(episode.path)
                moments += (self._compute_returns(episode)[:, None] ** [0, 1, 2]).sum(axis=0)
                if moments[0] * (self._example_bytes + _EXAMPLE_OVERHEAD_BYTES) <= _MAX_CACHE_BYTES:
                    self._cache[episode.path] = None
        if not self._paths:
            raise UsageError(
                f"{', '.join(sources)} contains no usable step", hint="Record more episodes."
            )
        self.step_count = int(moments[0])
        self.default_epochs = max(_MIN_EPOCHS, _MIN_UPDATES // -(-self.step_count // _BATCH_SIZE))
        self.return_variance = (
            float(moments[2] / moments[0] - (moments[1] / moments[0]) ** 2) or 1.0
        )

    def _compute_returns(self, episode: Episode) -> NDArray[np.float64]:
        reversed_rewards = np.nan_to_num(episode.rewards[::-1]).tolist()
        return np.array(
            [*accumulate(reversed_rewards, lambda future, reward: reward + self._gamma * future)][
                ::-1
            ]
        )

    def _load_examples(self, path: Path) -> Iterable[_Example]:
        if path in self._cache and self._cache[path] is None:
            self._cache[path] = list(self._read_examples(path))
        return self._cache.get(path) or self._read_examples(path)

    def _read_examples(self, path: Path) -> Iterator[_Example]:
        episode, previous_action = Episode(path), None
        preprocess = ObservationPreprocessor(self._network_config, episode)
        values = self._compute_returns(episode) / self.return_variance**0.5
        with suppress(RecordingError):  # the steps before a corrupt region are valid
            for observation, action, value in zip(
                episode.observations, episode.actions, values, strict=False
            ):
                if action is None:
                    return
                yield _Example(preprocess(observation, previous_action), action, value)
                previous_action = action

    def iter_batches(self, rng: np.random.Generator) -> Iterator[Sequence[_Example]]:
        """Yield every step once. Files are read sequentially, which is much faster than seeking."""
        paths = (self._paths[index] for index in rng.permutation(len(self._paths)))
        examples = (example for path in paths for example in self._load_examples(path))
        shuffled = _iter_shuffled(
            examples, min(_SHUFFLE_BUFFER_BYTES // self._example_bytes, _SHUFFLE_BUFFER_STEPS), rng
        )
        while batch := list(islice(shuffled, _BATCH_SIZE)):
            yield batch


def run_behavior_cloning(
    policy: ActorCriticPolicy, dataset: DemonstrationDataset, epochs: range, seed: int
) -> Iterator[tuple[float, float]]:
    """Fit the action and value heads. Yield the fractional epoch and that epoch's accuracy."""
    optimizer = Adam(policy.parameters(), _LEARNING_RATE, eps=1e-8)
    for epoch in epochs:
        example_count = match_count = 0
        for batch in dataset.iter_batches(np.random.default_rng([seed, epoch])):
            remaining_fraction = 1 - (epoch + example_count / dataset.step_count) / epochs.stop
            optimizer.param_groups[0]["lr"] = _LEARNING_RATE * remaining_fraction
            inputs, actions, values = zip(*batch, strict=True)
            tensors = {
                n: torch.as_tensor(a).to(policy.device) for n, a in stack_inputs(inputs).items()
            }
            target_actions, target_values = (
                torch.as_tensor(np.array(column, np.float32)).to(policy.device)
                for column in (actions, values)
            )
            predicted_values, log_probs, _ = policy.evaluate_actions(tensors, target_actions)
            value_loss = (predicted_values[:, 0] - target_values).square().mean()
            loss = _VALUE_LOSS_WEIGHT * value_loss - log_probs.mean()
            optimizer.zero_grad()
            torch.autograd.backward(loss)
            torch.nn.utils.clip_grad_norm_(policy.parameters(), 1.0)
            optimizer.step()
            predicted_actions = policy.action_dist.mode().detach()
            matches = (predicted_actions - target_actions).abs() < 0.1
            match_count += int(matches.view(len(batch), -1).all(1).sum())
            example_count += len(batch)
            yield epoch + example_count / (dataset.step_count + 1), match_count / example_count
        yield epoch + 1, match_count / max(example_count, 1)
