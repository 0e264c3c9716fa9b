"""An evaluation's results, as a table, JSON and a plot."""

import html
import json
import logging
import os
from collections import Counter
from collections.abc import Collection, Sequence
from contextlib import suppress
from dataclasses import asdict, dataclass, replace
from io import BytesIO
from pathlib import Path
from typing import Any, Self

import numpy as np
from rich.cells import cell_len, set_cell_size

from playgym.agents.episode_runner import EpisodeResult
from playgym.agents.evaluation.statistics import Estimate, estimate_mean_and_iqm
from playgym.agents.training.scores import get_ranking_scores
from playgym.errors import MissingDependencyError, UsageError, format_unknown_name
from playgym.filesystem import write_atomically
from playgym.plotting import format_html_image, write_figure
from playgym.replays.notebook_html import format_html_table

_HEADINGS = ("policy", "mean (95%)", "interquartile mean (95%)", "success", "outcomes")
_MAX_LABEL_LENGTH = 32


@dataclass(frozen=True, slots=True)
class Standing:
    """The evaluation results of one policy.

    Attributes:
        policy: The policy's label.
        mean: The mean score. A lost game counts as the lowest score of the evaluation.
        iqm: The interquartile mean of the scores.
        success_rate: The fraction of successful episodes, or None if no end counts as success.
        outcomes: The number of episodes for each end.
        episodes: The result of each episode, in seed order.
        recording: The directory of the recordings, if any.
        identical: Whether there are several episodes, all with the same observations and rewards.
    """

    policy: str
    mean: Estimate
    iqm: Estimate
    success_rate: float | None
    outcomes: dict[str, int]
    episodes: Sequence[EpisodeResult]
    recording: Path | None
    identical: bool = False

    @classmethod
    def from_episodes(
        cls,
        policy: str,
        episodes: Sequence[EpisodeResult],
        success_ends: Collection[str],
        recording: Path | None,
        checksums: Collection[int],
    ) -> Self:
        """Aggregate `episodes`. Those that end in one of `success_ends` count as successes."""
        outcomes = dict(Counter(str(episode.end) for episode in episodes).most_common())
        rate = (
            sum(e.end in success_ends for e in episodes) / len(episodes) if success_ends else None
        )
        identical = len(episodes) > 1 and len(set(checksums)) == 1
        estimates = estimate_mean_and_iqm([e.score for e in episodes], identical=identical)
        return cls(policy, *estimates, rate, outcomes, episodes, recording, identical)

    def penalize_lost_games(self, reference_episodes: Sequence[EpisodeResult]) -> Self:
        """Return a copy with each lost game scored as the minimum of `reference_episodes`."""
        scores = get_ranking_scores(self.episodes, reference_episodes)
        if scores == [episode.score for episode in self.episodes]:
            return self
        # Substituted scores that are all equal give no confidence interval either.
        mean, iqm = estimate_mean_and_iqm(scores, identical=len(set(scores)) == 1)
        return replace(self, mean=mean, iqm=iqm)

    def format_row(self) -> list[str]:
        """Return the cells of this policy's table row."""
        rate = "-" if self.success_rate is None else f"{self.success_rate:.0%}"
        outcomes = ", ".join(f"{count} {end}" for end, count in self.outcomes.items())
        note = f" ({len(self.episodes)} identical episodes)" if self.identical else ""
        return [self.policy, f"{self.mean}{note}", str(self.iqm), rate, outcomes]


@dataclass(frozen=True, repr=False)
class Evaluation:
    """Policies compared on the same seeds. It prints as a table; a notebook adds the plot.

    `evaluation[0]` and `evaluation["random"]` give a `Standing`.
    """

    env: str
    seeds: Sequence[int]
    standings: Sequence[Standing]
    folder: Path | None

    def __getitem__(self, key: int | str) -> Standing:
        if isinstance(key, int):
            return self.standings[key]
        names = {s.policy.partition(" ")[0]: s for s in self.standings}
        names |= {standing.policy: standing for standing in self.standings}
        if key not in names:
            raise UsageError(format_unknown_name("policy", key, names))
        return names[key]

    @property
    def title(self) -> str:
        """The env's name and the seed range."""
        return f"{self.env}, seeds {self.seeds[0]} to {self.seeds[-1]}"

    def __repr__(self) -> str:
        rows = [_HEADINGS, *(standing.format_row() for standing in self.standings)]
        widths = [max(map(cell_len, column)) for column in zip(*rows, strict=True)]
        lines = ("  ".join(map(set_cell_size, row, widths)).rstrip() for row in rows)
        return "\n".join([self.title, *lines])

    def _repr_html_(self) -> str:
        table = format_html_table(_HEADINGS, (standing.format_row() for standing in self.standings))
        page = f"<p>{html.escape(self.title)}</p>{table}"
        with suppress(MissingDependencyError):
            self.plot(image := BytesIO())
            page += format_html_image(image.getvalue(), "The scores of each policy")
        return page

    def to_json(self) -> str:
        """Return the contents of evaluation.json."""
        policies = [
            {**asdict(s), "mean": s.mean._asdict(), "iqm": s.iqm._asdict()} for s in self.standings
        ]
        header = {"env": self.env, "seeds": list(self.seeds), "folder": self.folder}
        return json.dumps({**header, "policies": policies}, default=_to_json_value)

    def plot(self, target: str | os.PathLike[str] | BytesIO) -> None:
        """Write a PNG of each episode's score, with the means and their intervals."""
        count = len(self.standings)
        with write_figure(target, self.title, height=min(1.3 + 0.55 * count, 40)) as axes:
            for row, standing in enumerate(self.standings):
                scores = [episode.score for episode in standing.episodes]
                y_positions = np.linspace(row - 0.25, row + 0.25, len(scores))
                axes.plot(scores, y_positions, ".", color=f"C{row}", alpha=0.5)
                for estimate, y_offset, marker, name in (
                    (standing.mean, -0.12, "o", "mean"),
                    (standing.iqm, 0.12, "x", "interquartile mean"),
                ):
                    axes.plot(
                        estimate.value, row + y_offset, f"{marker}k", label=None if row else name
                    )
                    if estimate.low is not None and estimate.high is not None:
                        axes.hlines(row + y_offset, estimate.low, estimate.high, "k")
            axes.set_yticks(range(count), [_truncate_label(s.policy) for s in self.standings])
            axes.set(xlabel="score, with 95% intervals", ylim=(count - 0.5, -0.5))
            axes.figure.legend(frameon=False, loc="outside lower right", ncols=2)

    def save_json(self, directory: Path) -> None:
        """Write evaluation.json."""
        with write_atomically(directory / "evaluation.json") as temporary_path:
            temporary_path.write_text(self.to_json())

    def save_plot(self, directory: Path) -> None:
        """Write evaluation.png, if matplotlib is installed."""
        try:
            self.plot(directory / "evaluation.png")
        except MissingDependencyError as error:
            logging.getLogger(__name__).warning("%s", error)


def _to_json_value(value: Any) -> Any:
    return value.tolist() if isinstance(value, np.ndarray | np.generic) else str(value)


def _truncate_label(label: str) -> str:
    half = _MAX_LABEL_LENGTH // 2
    return label if len(label) <= _MAX_LABEL_LENGTH else f"{label[:half]}…{label[-half:]}"
