"""Recompute a profile's readings from stored images, if their resolution allows it."""

import tomllib
from collections.abc import Callable, Iterable, Iterator
from functools import partial
from pathlib import Path
from typing import Any

import numpy as np

from playgym.envs.android.readings import DeviceReading
from playgym.envs.profile import Task
from playgym.envs.profile.conditions import ReadingValue
from playgym.envs.profile.fields import normalize_keyword, to_pixel_box
from playgym.envs.profile.reading_extractor import ReadingExtractor
from playgym.envs.profile.readings import (
    ColourFractionReading,
    FlagReading,
    MotionReading,
    PositionReading,
    Reader,
    ReaderContext,
    Reading,
    ScrollReading,
)
from playgym.errors import RecordingError, UsageError
from playgym.replays.checks import get_step_readings
from playgym.replays.episode import Episode, Step, find_image
from playgym.replays.episode_file import convert_parse_errors
from playgym.vision.frame import Box, Frame, Pixels, has_same_aspect_ratio
from playgym.vision.templates import read_image

_SCALE_TOLERANT_READINGS = (ColourFractionReading, PositionReading, MotionReading, ScrollReading)
_MIN_FULL_SIZE_SCALE = 0.9
_MIN_BOX_PX = 3
_FILE_REFERENCE_KEYS = {"call", "glyphs", "image"}


class _SuppliedReading(Reading):
    """Returns a supplied value instead of a reading that is not computed from the image."""

    is_stateful = True
    value: Callable[[], ReadingValue]

    def create_reader(self, context: ReaderContext, box_size: tuple[int, int]) -> Reader:
        return lambda _: self.value()


def _is_image_too_small(
    reading: Reading, screen_size: tuple[int, int], image_size: tuple[int, int]
) -> bool:
    if isinstance(reading, DeviceReading):  # read from the device, never from pixels
        return True
    scale = min(image_size[0] / screen_size[0], image_size[1] / screen_size[1])
    min_side_px = scale * min(to_pixel_box(reading.box, screen_size, screen_size).size)
    is_scale_tolerant = isinstance(reading, _SCALE_TOLERANT_READINGS) and min_side_px >= _MIN_BOX_PX
    return (
        scale < _MIN_FULL_SIZE_SCALE
        and not is_scale_tolerant
        and not isinstance(reading, FlagReading)
    )


def _create_extractor(
    profile: Task,
    size: tuple[int, int],
    supplied_names: Iterable[str],
    get_value: Callable[[str], ReadingValue],
) -> ReadingExtractor:
    supplied_readings = {
        name: _SuppliedReading(kind="given", box=(0, 0, 1e-3, 1e-3), value=partial(get_value, name))
        for name in supplied_names
    }
    return ReadingExtractor(
        profile.model_copy(update={"readings": profile.readings | supplied_readings}), size
    )


def _parse_reading_tables(text: str) -> dict[str, Any]:
    try:
        tables = tomllib.loads(text)
    except (ValueError, RecursionError):
        return {}
    return next(
        (
            t
            for key, t in tables.items()
            if normalize_keyword(key) == "readings" and type(t) is dict
        ),
        {},
    )


def _find_unchanged_readings(profile: Task, recorded_text: str) -> set[str]:
    """Return the names of the readings whose definition and dependencies are unchanged."""
    recorded_tables, unchanged_names = _parse_reading_tables(recorded_text), set[str]()
    for name, table in _parse_reading_tables(profile.text).items():
        reading = profile.readings[name]
        if (
            table == recorded_tables.get(name)
            and not _FILE_REFERENCE_KEYS & type(reading).model_fields.keys()
            and unchanged_names.issuperset(reading.dependencies)
        ):
            unchanged_names.add(name)
    return unchanged_names


class ReadingRecomputer:
    """Recomputes one episode's readings. An unchanged reading keeps its recorded value.

    Attributes:
        notes: Warnings about readings that cannot be recomputed, or only approximately.
    """

    def __init__(self, episode: Episode, profile: Task) -> None:
        self._episode, self._profile = episode, profile
        self._recorded_values: dict[str, ReadingValue] = {}
        self.notes: list[str] = []
        recorded_profile = episode.about.profile
        image = episode.picture(0)
        size = (1, 1) if image is None else Frame(image).size
        self._image_box = Box(0, 0, *size)
        if recorded_profile and image is not None and not episode.frames:
            # The observation may show only a part of the screen.
            crop_box = to_pixel_box(
                recorded_profile.image_box, recorded_profile.size, recorded_profile.size
            )
            scales = [side / crop_side for side, crop_side in zip(size, crop_box.size, strict=True)]
            left, top = (int(crop_box[axis] * scales[axis]) for axis in (0, 1))
            self._image_box = Box(left, top, left + size[0], top + size[1])
            width, height = (round(recorded_profile.size[axis] * scales[axis]) for axis in (0, 1))
            size = max(width, self._image_box.x1), max(height, self._image_box.y1)
        self._frame_size = size

        unchanged_names = _find_unchanged_readings(
            profile, recorded_profile.text if recorded_profile else ""
        )
        changed_names = [name for name in profile.readings if name not in unchanged_names]
        unreadable_names = [
            name for name in changed_names if image is None or self._is_unreadable(name)
        ]
        if unreadable_names:
            problem = "{}x{} frames are too small or too narrow".format(*self._image_box.size)
            self.notes.append(
                f"the stored {'steps have no images' if image is None else problem} for "
                f"{', '.join(unreadable_names)}, so any recorded values are used; "
                "record with frames to recompute pixel readings"
            )
        self._recomputed_names = [name for name in changed_names if name not in unreadable_names]
        is_lossy = episode.about.frames is True
        if self._recomputed_names and (
            is_lossy or size[0] < profile.size[0] * _MIN_FULL_SIZE_SCALE
        ):
            self.notes.append(
                f"{', '.join(self._recomputed_names)} read from "
                f"{'lossy' if is_lossy else 'downscaled'} frames, "
                "which can itself change a value; lossless frames are exact"
            )
        self._extractor = _create_extractor(
            profile,
            size,
            [*unchanged_names, *unreadable_names],
            lambda n: self._recorded_values.get(n),
        )

    def _is_unreadable(self, name: str) -> bool:
        reading, image_box = self._profile.readings[name], self._image_box
        box = to_pixel_box(reading.box, self._profile.size, self._frame_size)
        is_inside = all(image_box[i] <= box[i] and box[i + 2] <= image_box[i + 2] for i in (0, 1))
        return not is_inside or _is_image_too_small(reading, self._profile.size, self._frame_size)

    def compute_readings(self, step: Step) -> dict[str, ReadingValue]:
        """Return the readings of the next step."""
        episode, image_box = self._episode, self._image_box
        recorded = get_step_readings(step)
        self._recorded_values = {
            name: value
            if isinstance(value := recorded.get(name), str if reading.is_text else float)
            else None
            for name, reading in self._profile.readings.items()
        }
        if not self._recomputed_names:
            return self._recorded_values
        with convert_parse_errors(episode.path):
            rgb = find_image((episode.frames or episode.observations)[step.number])
        if rgb is None:
            raise RecordingError(f"{episode.path} has no frame for step {step.number}")
        rgb = rgb if Frame(rgb).size == image_box.size else Frame(rgb).to_rgb(image_box.size)
        if image_box.size != self._frame_size:
            margins = (
                (image_box.y0, self._frame_size[1] - image_box.y1),
                (image_box.x0, self._frame_size[0] - image_box.x1),
            )
            rgb = np.pad(rgb, [*margins, (0, 0)])
        if not isinstance(time_s := step.info.get("game_time_s"), float):
            time_s = step.number / episode.about.steps_per_s
        return self._extractor.read(self._extractor.crop_regions(Frame(rgb)), time_s)


def read_screenshot(path: Path, profile: Task) -> Pixels:
    """Read an image as RGB. Raise unless its aspect ratio matches `profile.size`."""
    rgb = read_image(path)[..., :3].copy()
    (width, height), size = Frame(rgb).size, profile.size
    if not has_same_aspect_ratio((width, height), size):
        raise UsageError(
            f"{path} is {width}x{height}, which differs in aspect ratio from the profile's "
            f"{size[0]}x{size[1]}",
            hint="Crop it to the game's viewport.",
        )
    return rgb


def read_screenshots(
    paths: Iterable[Path], profile: Task, add_note: Callable[[str], None]
) -> Iterator[tuple[Pixels, dict[str, ReadingValue]]]:
    """Yield `(image, readings)` per path. A reading is None if the image is too small for it."""
    extractor, size = None, (0, 0)
    for index, path in enumerate(paths):
        frame = Frame(read_screenshot(path, profile))
        if extractor is None or frame.size != size:
            size = frame.size
            unreadable_names = [
                n for n, r in profile.readings.items() if _is_image_too_small(r, profile.size, size)
            ]
            if unreadable_names:
                add_note(
                    "{}x{} screenshots are too small for {}".format(
                        *size, ", ".join(unreadable_names)
                    )
                )
            extractor = _create_extractor(profile, size, unreadable_names, lambda _: None)
        time_s = index * profile.step.frames / profile.step.fps
        yield frame.pixels, extractor.read(extractor.crop_regions(frame), time_s)
