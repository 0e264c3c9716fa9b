"""Run checks over a recording."""

import operator
from collections import Counter
from collections.abc import Callable, Iterable, Iterator, Sequence
from contextlib import suppress
from dataclasses import dataclass, field
from itertools import islice
from pathlib import Path

from playgym.errors import RecordingError, UsageError
from playgym.replays.checks import run_builtin_checks
from playgym.replays.episode import Episode
from playgym.replays.notebook_html import MAX_TABLE_ROWS, format_html_table
from playgym.replays.recording import EpisodeSource, list_episodes
from playgym.vision.frame import Pixels
from playgym.vision.thumbnails import encode_jpeg

AuditCheck = Callable[[Episode], Iterable[tuple[int, str]] | None]

MAX_FINDINGS = 100  # per check and episode
THUMBNAIL_WIDTH_PX = 200


@dataclass(slots=True)
class Finding:
    """A problem that a check reported for one step or a range of consecutive steps.

    Attributes:
        check: The name of the check.
        episode: The index into `Audit.episodes`.
        path: The episode file.
        step: The index of the first affected observation.
        last_step: The index of the last affected observation.
        message: The description of the problem.
    """

    check: str
    episode: int
    path: Path = field(repr=False)
    step: int
    last_step: int
    message: str

    @property
    def frame(self) -> Pixels | None:
        """The image at `step`, or None if the recording has none."""
        return Episode(self.path).picture(self.step)

    def __str__(self) -> str:
        step_suffix = f" to {self.last_step}" if self.last_step > self.step else ""
        return (
            f"episode {self.episode}, step {self.step}{step_suffix}: {self.check}: {self.message}"
        )


@dataclass(slots=True)
class Audit:
    """The result of `audit`: the episodes, their total step count and the findings."""

    episodes: Sequence[Episode]
    steps: int = 0
    findings: list[Finding] = field(default_factory=list)

    def _repr_html_(self) -> str:
        if not self.findings:
            return f"<p>No findings in {self.steps} steps.</p>"
        rows = (
            [
                "" if (rgb := finding.frame) is None else encode_jpeg(rgb, THUMBNAIL_WIDTH_PX),
                finding,
            ]
            for finding in self.findings[:MAX_TABLE_ROWS]
        )
        return format_html_table(["frame", "finding"], rows, len(self.findings))


def _run_custom_check(check: AuditCheck, episode: Episode) -> Iterator[tuple[str, int, str]]:
    name = getattr(check, "__name__", repr(check))
    for item in check(episode) or ():
        try:
            step, message = operator.index(item[0]), str(item[1])
        except (TypeError, LookupError):
            raise UsageError(f"Check {name} must yield (step, message), got {item!r:.80}") from None
        yield name, step, message


def _merge_findings(
    items: Iterable[tuple[str, int, str]], episode_index: int, path: Path
) -> Iterator[Finding]:
    """Yield each finding at its first step, and extend it in place while its message repeats."""
    counts: Counter[str] = Counter()
    open_findings: dict[tuple[str, str], Finding] = {}
    try:
        for check, step, message in items:
            if (
                previous := open_findings.get((check, message))
            ) and previous.step <= step <= previous.last_step + 1:
                previous.last_step = max(step, previous.last_step)
            elif counts[check] <= MAX_FINDINGS:
                if counts[check] == MAX_FINDINGS:
                    message = f"further findings omitted; only the first {MAX_FINDINGS} are listed"
                counts[check] += 1
                open_findings[check, message] = Finding(
                    check, episode_index, path, step, step, message
                )
                yield open_findings[check, message]
    except RecordingError as error:
        yield Finding("integrity", episode_index, path, 0, 0, f"checks could not finish: {error}")


def audit(source: EpisodeSource, checks: Iterable[AuditCheck] = ()) -> Audit:
    """Run the built-in checks and `checks` over recorded episodes.

    Args:
        source: A directory, an episode file, an `Episode` or a sequence of episodes.
        checks: Functions that take an `Episode` and yield `(step, message)`. Consecutive steps
            with the same message are merged into one finding.
    """
    result, checks = Audit(list_episodes(source)), list(checks)
    for index, episode in enumerate(result.episodes):
        with suppress(RecordingError):  # reported as a finding below
            result.steps += len(episode)
        findings = list(_merge_findings(run_builtin_checks(episode), index, episode.path))
        for check in checks:
            findings += islice(
                _merge_findings(_run_custom_check(check, episode), index, episode.path),
                MAX_FINDINGS + 1,
            )
        result.findings += sorted(findings, key=lambda finding: finding.step)
    return result
