"""Learning curve plots."""

from collections.abc import Mapping, Sequence
from itertools import groupby
from pathlib import Path
from statistics import fmean

import numpy as np

from playgym.agents.training.run_directory import Played
from playgym.agents.training.scores import get_ranking_scores
from playgym.plotting import write_figure

_MAX_PLOT_POINTS = 2000


def plot_learning_curves(path: Path, title: str, runs: Mapping[str, Sequence[Played]]) -> None:
    """Plot each run's episode scores, their moving average, and its evaluation means."""
    with write_figure(path, title, height=3.6) as axes:
        for index, (label, records) in enumerate(runs.items()):
            ranked = zip(records, get_ranking_scores(records, records), strict=True)
            episodes = [episode._replace(score=score) for episode, score in ranked]
            colour = f"C{index}"
            if train_points := [(e.step, e.score) for e in episodes if e.purpose == "train"]:
                steps, scores = np.array(train_points).T
                window = min(max(len(scores) // 10, 1), 100)
                sums, ends = np.cumsum([0, *scores]), np.arange(1, len(scores) + 1)
                starts = np.maximum(ends - window, 0)
                means = (sums[ends] - sums[starts]) / (ends - starts)
                subsample = slice(None, None, len(scores) // _MAX_PLOT_POINTS + 1)
                axes.plot(
                    steps[subsample], scores[subsample], ".", color=colour, alpha=0.2, markersize=3
                )
                axes.plot(
                    steps[subsample],
                    means[subsample],
                    color=colour,
                    label=f"{label}, mean over {window} episodes",
                )
            evaluations = groupby((e for e in episodes if e.purpose == "eval"), lambda e: e.step)
            if eval_points := [
                (step, fmean(e.score for e in group)) for step, group in evaluations
            ]:
                axes.plot(
                    *zip(*eval_points, strict=True), "D--k", markersize=4, label="unseen episodes"
                )
        axes.set(xlabel="steps", ylabel="score of an episode")
        if axes.lines:
            axes.legend(frameon=False, loc="upper left")
