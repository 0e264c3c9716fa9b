"""The search for the best constant action."""

from collections import defaultdict
from collections.abc import Callable, Sequence
from functools import partial
from statistics import fmean
from typing import Any

import numpy as np
from gymnasium import spaces

from playgym.agents.episode_runner import Env, EpisodeResult
from playgym.envs.info import TARGET_LOST
from playgym.envs.protocols import get_action_names
from playgym.errors import UsageError
from playgym.policies.trained.network_config import get_action_layout

Action = tuple[float, ...]
RunEpisodes = Callable[[Sequence[tuple[Any, int]]], Sequence[EpisodeResult]]  # of (action, seed)

_MAX_CANDIDATES = 1000
_INITIAL_SEED_COUNT = 2


def _list_candidates(space: spaces.Space[Any]) -> list[Sequence[float]]:
    """Return the candidate values for each action dimension."""
    kind, sizes = get_action_layout(space)
    if sum(sizes) > _MAX_CANDIDATES:
        raise UsageError(
            f"{space} has over {_MAX_CANDIDATES} constant actions", hint="Name one action."
        )
    if isinstance(space, spaces.Box):
        bounds = zip(space.low.tolist(), space.high.tolist(), strict=True)
        return [((low + high) / 2, low, high) for low, high in bounds]
    return [range(2 if kind == "multi_binary" else size) for size in sizes]


def find_best_constant_action(
    env: Env, seeds: Sequence[int], run_episodes: RunEpisodes
) -> tuple[Any, str]:
    """Return the best constant action and its name.

    Successive halving on the evaluation's own seeds, which biases the winner's score upwards: each
    round keeps the best third and triples the seeds. Dimensions are optimized one at a time.
    An action that has lost the game on any seed ranks below every action that has not.
    """
    space, values_by_dimension = env.action_space, _list_candidates(env.action_space)
    results_by_action: defaultdict[Action, dict[int, EpisodeResult]] = defaultdict(dict)

    def to_env_action(action: Action) -> Any:
        return action[0] if isinstance(space, spaces.Discrete) else np.array(action, space.dtype)

    def run_missing_episodes(actions: Sequence[Action], seed_count: int) -> None:
        missing = [
            (a, seed)
            for a in actions
            for seed in seeds[:seed_count]
            if seed not in results_by_action[a]
        ]
        results = run_episodes([(to_env_action(a), seed) for a, seed in missing])
        for (action, seed), result in zip(missing, results, strict=True):
            results_by_action[action][seed] = result

    def get_rank(action: Action, seed_count: int) -> tuple[float, float]:
        lost_rate = fmean(
            result.end == TARGET_LOST for result in results_by_action[action].values()
        )
        return lost_rate, -fmean(
            results_by_action[action][seed].score for seed in seeds[:seed_count]
        )

    def find_best_action() -> Action:
        best = tuple(values[0] for values in values_by_dimension)
        for dimension, values in enumerate(values_by_dimension):
            candidates = [(*best[:dimension], value, *best[dimension + 1 :]) for value in values]
            seed_count = _INITIAL_SEED_COUNT
            while len(candidates) > 1:
                run_missing_episodes(candidates, seed_count)
                candidates = sorted(candidates, key=partial(get_rank, seed_count=seed_count))[
                    : -(-len(candidates) // 3)
                ]
                seed_count *= 3
            best = candidates[0]
        return best

    while len(results_by_action[best := find_best_action()]) < len(
        seeds
    ):  # it may lose the game on a later seed
        run_missing_episodes([best], len(seeds))
    tokens = [f"{value:g}" for value in best]
    if names := get_action_names(env.unwrapped):
        tokens[0] = names[int(best[0])]
    return to_env_action(best), " ".join(tokens)
