"""Estimates from a sample of scores, with bootstrap intervals."""

from collections.abc import Sequence
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

_RESAMPLE_COUNT = 10_000
_REDUCED_RESAMPLE_COUNT = 1000  # for large samples, whose intervals are narrow anyway
_MAX_DRAWS_PER_BATCH = 1_000_000


class Estimate(NamedTuple):
    """A value and its 95% bootstrap interval, which is None for one or identical episodes."""

    value: float
    low: float | None
    high: float | None

    def __str__(self) -> str:
        interval = "" if self.low is None else f" ({self.low:z.2f} to {self.high:z.2f})"
        return f"{self.value:z.2f}{interval}"


def _compute_mean_and_iqm(samples: NDArray[Any]) -> NDArray[Any]:
    """Return the mean and the interquartile mean of each row."""
    quarter = samples.shape[1] // 4
    interquartile = np.sort(samples)[:, quarter : samples.shape[1] - quarter]
    return np.array([samples.mean(axis=1), interquartile.mean(axis=1)])


def estimate_mean_and_iqm(
    scores: Sequence[float], *, identical: bool = False
) -> tuple[Estimate, Estimate]:
    """Return the mean and the interquartile mean. The bootstrap is deterministic.

    If `identical`, the scores are copies of one episode, and there are no intervals.
    """
    sample, rng = np.sort(scores), np.random.default_rng(0)
    mean, iqm = _compute_mean_and_iqm(sample[None])[:, 0].tolist()
    if identical or len(sample) == 1:
        return Estimate(mean, None, None), Estimate(iqm, None, None)
    resample_count = (
        _RESAMPLE_COUNT if len(sample) <= _REDUCED_RESAMPLE_COUNT else _REDUCED_RESAMPLE_COUNT
    )
    batch_size = min(max(_MAX_DRAWS_PER_BATCH // len(sample), 1), resample_count)
    batches = [
        _compute_mean_and_iqm(rng.choice(sample, (batch_size, len(sample))))
        for _ in range(0, resample_count, batch_size)
    ]
    mean_interval, iqm_interval = np.percentile(np.hstack(batches), [2.5, 97.5], axis=1).T.tolist()
    return Estimate(mean, *mean_interval), Estimate(iqm, *iqm_interval)
