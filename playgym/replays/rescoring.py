"""Re-score recordings with another profile or policy, and report the differences."""

import math
import os
import re
from collections.abc import Iterable, Iterator, Mapping
from dataclasses import dataclass, field
from itertools import repeat
from pathlib import Path
from typing import Any

import numpy as np

from playgym.envs.info import encode_readings
from playgym.envs.profile import Profile, Task, load_profile
from playgym.envs.profile.fields import to_pixel_box
from playgym.envs.profile.reading_extractor import ReadingVector
from playgym.envs.profile.rewards import Scorer
from playgym.errors import RecordingError, UsageError
from playgym.policies import Policy
from playgym.replays.checks import get_info_text, get_step_readings
from playgym.replays.episode import Episode
from playgym.replays.reading_recomputation import ReadingRecomputer, read_screenshots
from playgym.replays.recording import EpisodeSource, list_episodes, load
from playgym.vision.frame import Frame

_MAX_EXAMPLES = 20
_MAX_TIME_S = 1e9
_IMAGE_SUFFIXES = (".png", ".jpg", ".jpeg", ".bmp", ".webp")


@dataclass(frozen=True, slots=True)
class DifferenceExample:
    """One differing value: its location, and its old and new value."""

    where: str
    old: Any
    new: Any


@dataclass(slots=True)
class Difference:
    """The number of frames on which one value differs, with the first examples."""

    count: int = 0
    examples: list[DifferenceExample] = field(default_factory=list)


@dataclass(slots=True)
class Rescoring:
    """The result of `rescore`.

    Attributes:
        frames: The number of frames processed.
        differences: The differences by name: "readings.NAME", "reward", "end" or "action".
        scores: The old and the new return of each episode.
        notes: Limitations of the comparison, such as frames too small for a reading.
        screenshots: For a directory of screenshots, the new values by file name.
    """

    frames: int = 0
    differences: dict[str, Difference] = field(default_factory=dict)
    scores: list[tuple[float | None, float]] = field(default_factory=list)
    notes: list[str] = field(default_factory=list)
    screenshots: dict[str, dict[str, Any]] = field(default_factory=dict)

    def add_note(self, text: str) -> None:
        """Append `text` to `notes`, unless it is a duplicate."""
        if text not in self.notes:
            self.notes.append(text)

    def compare_values(self, location: str, old: Mapping[str, Any], new: Mapping[str, Any]) -> None:
        """Record each value in `new` that differs from `old`."""
        self.frames += 1
        for name, value in new.items():
            old_value = old.get(name)
            are_floats = isinstance(old_value, float) and isinstance(value, float)
            if not (
                math.isclose(old_value or 0, value, abs_tol=1e-9)
                if are_floats
                else old_value == value
            ):
                difference = self.differences.setdefault(name, Difference())
                difference.count += 1
                if len(difference.examples) < _MAX_EXAMPLES:
                    difference.examples.append(DifferenceExample(location, old_value, value))


class _EpisodeScorer:
    """Scores one episode's readings. Rewards stop at the step where the profile would end it."""

    def __init__(self, profile: Task) -> None:
        self._profile = profile
        self._scorer: Scorer | None = None
        self._has_ended = False
        self.score = 0.0

    def score_readings(
        self, readings: Mapping[str, Any], time_s: float | None = None, *, is_hidden: bool = False
    ) -> dict[str, Any]:
        values = (
            {} if is_hidden else {f"readings.{name}": value for name, value in readings.items()}
        )
        if self._scorer is None:
            self._scorer = Scorer(self._profile, readings, is_hidden=is_hidden)
        elif not self._has_ended:
            step_score = self._scorer.score_step(readings, time_s, is_hidden=is_hidden)
            self.score, self._has_ended = self.score + step_score.reward, bool(step_score.end)
            values |= {"reward": step_score.reward, "end": step_score.end}
        return values


def _make_info(profile: Task | None, readings: Mapping[str, Any]) -> dict[str, Any]:
    """Return the readings as a live env with this profile reports them."""
    return {"readings": encode_readings(readings, profile.text_reading_names)} if profile else {}


def _query_policy(policy: Policy, observation: Any, info: Mapping[str, Any]) -> Any:
    policy.inform(observation, info)
    return policy(observation)


def _rescore_episode(
    result: Rescoring, name: str, episode: Episode, profile: Task | None, policy: Policy | None
) -> None:
    if episode.damage:
        result.add_note(f"{name} is damaged; corrupt steps are skipped, and later ones may differ")
    recomputer = ReadingRecomputer(episode, profile) if profile else None
    scorer = _EpisodeScorer(profile) if profile else None
    vector = ReadingVector(profile) if profile else None
    for note in recomputer.notes if recomputer else ():
        result.add_note(note)
    if policy:
        policy.reset(episode.seed)
    predicted: dict[str, str] = {}
    for step, observation in episode.steps_seen() if policy else zip(episode.steps(), repeat(None)):
        readings = get_step_readings(step)
        old = {f"readings.{n}": v for n, v in readings.items() if isinstance(v, float | int | str)}
        old |= {"reward": step.reward, "end": get_info_text(step, "end")}
        new, predicted = predicted, {}
        if new:
            old["action"] = episode.format_action(step.action)
        time_s = step.info.get("game_time_s")
        time_s = time_s if isinstance(time_s, float) and 0 <= time_s < _MAX_TIME_S else None
        # The env applies only time limits while the game is hidden, and nothing once it is lost.
        is_hidden = get_info_text(step, "view") not in ("", "black") or old["end"] == "target_lost"
        try:
            if recomputer and scorer and not is_hidden:
                new |= scorer.score_readings(readings := recomputer.compute_readings(step), time_s)
            elif profile and scorer and old["end"] != "target_lost":
                new |= scorer.score_readings(
                    dict.fromkeys(profile.readings), time_s, is_hidden=True
                )
            if policy and observation is not None and step.number < len(episode):
                if vector and vector.ranges and not is_hidden and isinstance(observation, dict):
                    observation["readings"] = vector.encode(readings)
                action = _query_policy(
                    policy, observation, step.info | _make_info(profile, readings)
                )
                predicted = {"action": episode.format_action(action)}
        except RecordingError:
            continue
        result.compare_values(f"{name}, step {step.number}", old, new)
    if scorer:
        result.scores.append((episode.score, scorer.score))


def _score_screenshots(
    paths: Iterable[Path],
    profile: Task,
    scorer: _EpisodeScorer,
    policy: Policy | None,
    result: Rescoring,
) -> Iterator[dict[str, Any]]:
    vector = ReadingVector(profile)
    names = list(profile.actions) if isinstance(profile, Profile) else []
    for rgb, readings in read_screenshots(paths, profile, result.add_note):
        values = scorer.score_readings(readings)
        if policy:
            frame = Frame(rgb)
            box = to_pixel_box(profile.observation.box, profile.size, frame.size)
            image = frame.crop(box, profile.observation.get_image_size(box))
            observation = {"image": image, "readings": vector.encode(readings)}
            action = _query_policy(policy, observation, _make_info(profile, readings))
            values["action"] = names[action] if names and np.ndim(action) == 0 else str(action)
        yield values


def _list_screenshots(source: EpisodeSource) -> list[Path]:
    if not isinstance(source, str | os.PathLike) or not Path(source).is_dir() or load(source):
        return []
    paths = (path for path in Path(source).iterdir() if not path.name.startswith("."))
    return sorted(  # natural order: 2 before 10
        (path for path in paths if path.suffix.lower() in _IMAGE_SUFFIXES),
        key=lambda path: re.sub(r"\d+", lambda digits: digits[0].zfill(20), path.name.lower()),
    )


def rescore(
    source: EpisodeSource,
    *,
    profile: Task | str | os.PathLike[str] | None = None,
    policy: Policy | None = None,
    against: Task | str | os.PathLike[str] | None = None,
) -> Rescoring:
    """Compare a profile's readings and rewards, or a policy's actions, with a recording.

    Args:
        source: Episodes, or a directory of screenshots, treated as one episode in name order.
        profile: The changed profile.
        policy: A policy to run open-loop on the recorded observations.
        against: For screenshots, the old profile to compare with.
    """
    profile = load_profile(profile) if isinstance(profile, str | os.PathLike) else profile
    against = load_profile(against) if isinstance(against, str | os.PathLike) else against
    result = Rescoring()
    if not (paths := _list_screenshots(source)):
        episodes = list_episodes(source)
        if against or not (profile or policy):
            raise UsageError(
                "Re-scoring a recording needs profile or policy, and does not accept against"
            )
        for index, episode in enumerate(episodes):
            _rescore_episode(result, f"episode {index}", episode, profile, policy)
        return result
    if profile is None:
        raise UsageError("Re-scoring screenshots needs a profile")
    if policy:
        policy.reset(0)
    scorer, old_scorer = _EpisodeScorer(profile), _EpisodeScorer(against) if against else None
    new = _score_screenshots(paths, profile, scorer, policy, result)
    result.screenshots = dict(zip((path.name for path in paths), new, strict=True))
    if against and old_scorer:
        old = _score_screenshots(paths, against, old_scorer, None, result)
        for (name, values), old_value in zip(result.screenshots.items(), old, strict=True):
            result.compare_values(name, old_value | {"action": values.get("action")}, values)
    result.frames = len(paths)
    result.scores.append((old_scorer.score if old_scorer else None, scorer.score))
    return result
