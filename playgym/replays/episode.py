"""A recorded episode."""

from __future__ import annotations

import operator
import os
import tempfile
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from contextlib import suppress
from functools import cached_property, partial
from numbers import Real
from pathlib import Path
from typing import TYPE_CHECKING, Any, NamedTuple

import numpy as np
from gymnasium import Space
from numpy.typing import NDArray

from playgym.errors import RecordingError, UsageError
from playgym.replays.chunks import Section
from playgym.replays.episode_file import (
    CORRUPT_ROW,
    CorruptRegion,
    EpisodeFile,
    OversizedRecordingError,
    convert_parse_errors,
)
from playgym.replays.h264_limits import check_packet
from playgym.replays.limits import check_size, estimate_value_size, is_frame_size_allowed
from playgym.replays.notebook_html import format_html_table, format_html_video
from playgym.replays.spaces import build_space

if TYPE_CHECKING:
    from playgym.replays.about import About
    from playgym.replays.h264 import FrameDecoder
    from playgym.vision.frame import Pixels

_MAX_MISSING_STEPS = 1_000_000  # for which the per-step arrays get placeholders
_MAX_NAMED_VALUES = 64
_MAX_NOTEBOOK_VIDEO_STEPS = 3000
_MIN_IMAGE_PX = 16
_EVENT_TYPES = (int, float, str, dict)


class Step(NamedTuple):
    """The transition that produced observation `number`. Number 0 is the reset, with no action."""

    number: int
    wall_time_s: float
    action: Any
    reward: float
    terminated: bool
    truncated: bool
    info: dict[str, Any]


class Event(NamedTuple):
    """An event recorded between observation `step` and the next one."""

    step: int
    wall_time_s: float
    kind: str
    data: dict[str, Any]


class LazySequence(Sequence[Any]):
    """A sequence that reads its items on access.

    Args:
        length: The number of items.
        read_item: Returns the item at an index.
        iter_items: Yields `(index, item)` in order, faster than `read_item`. It may skip items.
    """

    def __init__(
        self,
        length: int,
        read_item: Callable[[int], Any],
        iter_items: Callable[[], Iterable[tuple[int, Any]]] = tuple,
    ) -> None:
        self._length, self._read_item, self._iter_items = length, read_item, iter_items

    def __len__(self) -> int:
        return self._length

    def __iter__(self) -> Iterator[Any]:
        next_index = 0
        for index, item in self._iter_items():
            if index > next_index or item is CORRUPT_ROW:
                break
            yield item
            next_index += 1
        yield from map(self._read_item, range(next_index, self._length))

    def __getitem__(self, index: int | slice) -> Any:
        if isinstance(index, slice):
            return [self._read_item(i) for i in range(self._length)[index]]
        if isinstance(index, str):
            raise UsageError(
                f"The index must be a step, got {index!r}", hint=f"Write [step][{index!r}]."
            )
        if not -self._length <= (item_index := operator.index(index)) < self._length:
            raise IndexError(f"index {item_index} is out of range for length {self._length}")
        return self._read_item(item_index % self._length)

    def __repr__(self) -> str:
        return f"<{self._length} items, read on demand>"


def find_image(observation: Any) -> Pixels | None:
    """Return the image in `observation` as RGB (the last of a frame stack), or None."""
    if isinstance(observation, Mapping):
        observation = (observation.get("image"), *observation.values())
    if isinstance(observation, tuple):
        return next((image for p in observation if (image := find_image(p)) is not None), None)
    if not isinstance(observation, np.ndarray) or observation.dtype != np.uint8:
        return None
    pixels = observation[-1] if observation.ndim == 4 and len(observation) else observation
    if pixels.ndim == 3 and len(pixels) in range(1, _MIN_IMAGE_PX):
        pixels = pixels.transpose(1, 2, 0) if len(pixels) == 3 else pixels[-1]
    pixels = pixels[..., None] if pixels.ndim == 2 else pixels
    if pixels.ndim != 3 or min(pixels.shape[:2]) < _MIN_IMAGE_PX or pixels.shape[2] not in (1, 3):
        return None
    if not is_frame_size_allowed(pixels.shape[1], pixels.shape[0]):
        return None
    return np.ascontiguousarray(pixels if pixels.shape[2] == 3 else pixels.repeat(3, axis=2))


class Episode:
    """A recorded episode, read lazily from its file. `len(episode)` is the step count.

    Action `i` was chosen on observation `i`, and led to reward `i` and observation `i + 1`.
    """

    def __init__(self, path: str | os.PathLike[str]) -> None:
        self.path = Path(path)
        self._checked_frames: set[int] = set()

    @cached_property
    def _file(self) -> EpisodeFile:
        return EpisodeFile(self.path)

    def __len__(self) -> int:
        return max(self._file.row_count - 1, 0)

    def __bool__(self) -> bool:
        return True

    def __repr__(self) -> str:
        return f"Episode({self.path.name!r}, {len(self)} steps, {self.end or 'unfinished'})"

    def _repr_html_(self) -> str:
        from playgym.replays.video_frames import write_video  # imports OpenCV

        table = format_episode_table([self])
        with tempfile.TemporaryDirectory() as directory:
            video = write_video([self], Path(directory, "episode.mp4"), _MAX_NOTEBOOK_VIDEO_STEPS)
            return format_html_video(video.read_bytes()) + table if video else table

    @cached_property
    def about(self) -> About:
        """Metadata: env id, spec, spaces, profile, seed and start time. Defaults if corrupt."""
        from playgym.replays.about import About

        first_event = next(self._iter_all_events(), None)
        with convert_parse_errors(self.path):
            return About.model_validate(
                first_event.data if first_event and first_event.kind == "start" else {}
            )

    @property
    def seed(self) -> int | None:
        """The `seed` argument of `reset`."""
        return self.about.seed

    def _build_space(self, description: Any) -> Space[Any]:
        with convert_parse_errors(self.path):
            return build_space(description)

    @cached_property
    def observation_space(self) -> Space[Any]:
        """The env's observation space."""
        return self._build_space(self.about.observation_space)

    @cached_property
    def action_space(self) -> Space[Any]:
        """The env's action space."""
        return self._build_space(self.about.action_space)

    @property
    def damage(self) -> list[CorruptRegion]:
        """The corrupt regions of the file, with their row and byte ranges."""
        return self._file.corrupt_regions

    @property
    def finished(self) -> bool:
        """Whether the recorder closed the episode."""
        return self._file.has_ended

    @property
    def complete(self) -> bool:
        """Whether the episode is `finished` and has no `damage`."""
        return self.finished and not self.damage

    @cached_property
    def end(self) -> str:
        """The end reason: the env's own, "reset", "closed", or "" if unknown."""
        for chunk in reversed(self._file.chunks):
            if not chunk.has_ended:
                break
            if chunk.sizes[Section.EVENTS] and (
                rows := self._file.read_section(chunk, Section.EVENTS)
            ):
                with convert_parse_errors(self.path):
                    for index in reversed(range(len(rows))):
                        if (event := self._parse_event(rows[index])).kind == "end":
                            return str(event.data.get("end"))
        return ""

    def _create_malformed_error(self, description: str) -> RecordingError:
        return RecordingError(
            f"{self.path} contains a malformed {description}", hint="Check the file's origin."
        )

    def _parse_event(self, row: Any) -> Event:
        if type(row) is list and tuple(map(type, row)) == _EVENT_TYPES:
            return Event._make(row)
        raise self._create_malformed_error("event")

    def _parse_step(self, index: int, row: Any) -> Step:
        match row:
            case [float(), _, float(), bool(), bool(), dict()]:
                return Step(index, *row)
        raise self._create_malformed_error("step")

    def _iter_all_events(self) -> Iterator[Event]:
        return (
            self._parse_event(row)
            for _, row in self._file.iter_rows(Section.EVENTS)
            if row is not CORRUPT_ROW
        )

    def iter_events(self) -> Iterator[Event]:
        """Yield the events in order, with constant memory."""
        return (event for event in self._iter_all_events() if event.kind not in ("start", "end"))

    @cached_property
    def events(self) -> list[Event]:
        """All events: goals, decisions, model calls, refusals, takeovers and custom ones."""
        self._file.check_list_size(Section.EVENTS)
        return list(self.iter_events())

    @property
    def max_list_bytes(self) -> int:
        """The memory limit for a list with one value per step."""
        return self._file.max_list_bytes

    def read_infos(self) -> list[dict[str, Any]]:
        """Return all infos, or raise `RecordingError` if they would be over `max_list_bytes`."""
        self._file.check_list_size(Section.STEPS)
        return list(self.infos)

    def check_size_limits(self) -> None:
        """Raise `RecordingError` if the events or steps exceed a size limit. Decodes no row."""
        for section in (Section.EVENTS, Section.STEPS):
            self._file.check_section(section)

    def steps(self) -> Iterator[Step]:
        """Yield the reset and each intact step, with constant memory and without observations."""
        return (
            self._parse_step(*row)
            for row in self._file.iter_rows(Section.STEPS)
            if row[1] is not CORRUPT_ROW
        )

    def steps_seen(self) -> Iterator[tuple[Step, Any]]:
        """Yield `(step, observation)` for each of `steps()`. A corrupt observation is None."""
        sections = map(self._file.iter_rows, (Section.STEPS, Section.OBSERVATIONS))
        for (index, row), (_, observation) in zip(*sections, strict=True):
            if row is not CORRUPT_ROW:
                yield (
                    self._parse_step(index, row),
                    None if observation is CORRUPT_ROW else observation,
                )

    @property
    def observations(self) -> Sequence[Any]:
        """The `len(self) + 1` observations. Reading a corrupt one raises `RecordingError`."""
        file, section = self._file, Section.OBSERVATIONS
        return LazySequence(
            file.row_count, partial(file.read_row, section), partial(file.iter_rows, section)
        )

    @property
    def infos(self) -> Sequence[dict[str, Any]]:
        """The info dict of each observation."""
        return LazySequence(
            self._file.row_count,
            lambda i: self._parse_step(i, self._file.read_row(Section.STEPS, i)).info,
            lambda: ((step.number, step.info) for step in self.steps()),
        )

    @cached_property
    def _columns(self) -> tuple[list[Any], NDArray[np.float64]]:
        if (
            self._file.row_count - sum(chunk.row_count for chunk in self._file.chunks)
            > _MAX_MISSING_STEPS
        ):
            raise RecordingError(
                f"Over {_MAX_MISSING_STEPS:,} steps are missing from {self.path}",
                hint="Read the rest with episode.steps().",
            )
        actions: list[Any] = [None] * self._file.row_count
        scalars = np.full((self._file.row_count, 5), np.nan)
        action_bytes = 0
        with convert_parse_errors(self.path):
            for step in self.steps():
                actions[step.number] = step.action
                if type(step.action) is not int and not isinstance(step.action, np.number):
                    action_bytes += estimate_value_size(step.action)
                    check_size(action_bytes, self._file.max_list_bytes, "a list of all actions")
                time_s = step.info.get("game_time_s")
                times = step.wall_time_s, time_s if isinstance(time_s, Real) else np.nan
                scalars[step.number] = step.reward, step.terminated, step.truncated, *times
        return actions[1:], np.ascontiguousarray(scalars.T)

    @cached_property
    def actions(self) -> Any:
        """An array if the actions are numeric with one shape, else a list (None if corrupt)."""
        actions = self._columns[0]
        is_numeric = all(isinstance(a, int | float | np.generic | np.ndarray) for a in actions)
        with convert_parse_errors(self.path):
            if not is_numeric or len(set(map(np.shape, actions))) > 1:
                return actions
            # One wide dtype would be applied to every action.
            size = len(actions) * max((getattr(a, "nbytes", 8) for a in actions), default=0)
            check_size(size, self._file.max_list_bytes, "an array of all actions")
            return np.array(actions)

    @property
    def rewards(self) -> NDArray[np.float64]:
        """The reward of each step; NaN for a corrupt step."""
        return self._columns[1][0, 1:]

    @cached_property
    def terminations(self) -> NDArray[np.bool_]:
        """The `terminated` flag of each step."""
        return np.asarray(self._columns[1][1, 1:] == 1)

    @cached_property
    def truncations(self) -> NDArray[np.bool_]:
        """The `truncated` flag of each step."""
        return np.asarray(self._columns[1][2, 1:] == 1)

    @property
    def wall_times_s(self) -> NDArray[np.float64]:
        """The wall-clock time of each observation, relative to `about.started`."""
        return self._columns[1][3, :]

    @property
    def game_times_s(self) -> NDArray[np.float64]:
        """The game time of each observation; NaN if the env reports none."""
        return self._columns[1][4, :]

    @cached_property
    def score(self) -> float:
        """The episode return: the sum of the rewards of the intact steps."""
        return sum((step.reward for step in self.steps()), 0.0)

    def format_action(self, action: Any) -> str:
        """Format `action` for display, by its name if the env has `action_names`."""
        names, values = self.about.action_names, [action] if isinstance(action, int) else []
        if isinstance(action, np.generic | np.ndarray) and action.dtype.kind in "biuf":
            values = action.ravel()[:_MAX_NAMED_VALUES].tolist()
        if values and type(values[0]) is int and 0 <= values[0] < len(names):
            return " ".join(map(str, [names[values[0]], *values[1:]]))
        with convert_parse_errors(self.path):
            return " ".join(f"{value:.6g}" for value in values) if values else str(action)

    @cached_property
    def frames(self) -> Sequence[Pixels | None]:
        """The full-size frame of each observation; empty unless they were recorded."""
        has_frames = any(chunk.sizes[Section.FRAMES] for chunk in self._file.chunks)
        return LazySequence(self._file.row_count if has_frames else 0, self._read_frame)

    @cached_property
    def _frame_decoder(self) -> FrameDecoder:
        from playgym.replays.h264 import FrameDecoder

        return FrameDecoder(self._read_frame_row)

    def _read_frame_row(self, index: int) -> Any:
        if (
            row := self._file.read_row(Section.FRAMES, index)
        ) and index not in self._checked_frames:
            check_packet(row[1])
            self._checked_frames.add(index)
        return row

    def _read_frame(self, index: int) -> Pixels | None:
        with convert_parse_errors(self.path):
            decoder = self._frame_decoder
            try:
                return decoder.decode_frame(index)
            except ValueError:
                vars(self).pop("_frame_decoder", None)  # frees the frames that its decoder buffered
                raise

    def picture(self, step: int, *, full: bool = True) -> Pixels | None:
        """Return the image at `step`: the full-size frame, else the observation's, else None.

        With `full=False`, prefer the observation's image, which is lossless and faster to read.
        """
        with suppress(OversizedRecordingError):
            return self.read_image(step, full=full)
        return None

    def read_image(self, step: int, *, full: bool = True) -> Pixels | None:
        """Return `picture(step)`, but raise `RecordingError` if it exceeds a size limit."""
        for name in ("frames", "observations")[:: 1 if full else -1]:
            try:
                with convert_parse_errors(self.path):
                    if (image := find_image(getattr(self, name)[step])) is not None:
                        return image
            except OversizedRecordingError:
                raise
            except RecordingError:
                continue
        return None

    def pictures(self) -> Iterator[tuple[int, Pixels]]:
        """Yield `(step, image)` for each step that has an image."""
        if self.frames:
            steps = (c.first_row + row for c in self._file.chunks for row in range(c.row_count))
            images = ((step, self.read_image(step)) for step in steps)
        else:
            images = (
                (step, find_image(o)) for step, o in self._file.iter_rows(Section.OBSERVATIONS)
            )
        return ((step, image) for step, image in images if image is not None)


def format_episode_table(episodes: Iterable[Episode], total_count: int = 0) -> str:
    """Return an HTML table with one summary row per episode."""
    rows = (
        [e.about.env, e.seed, len(e), f"{e.score:.2f}", e.end or "unfinished"] for e in episodes
    )
    return format_html_table(("env", "seed", "steps", "score", "end"), rows, total_count)
