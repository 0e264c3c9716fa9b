"""Extract a profile's readings from frames."""

from dataclasses import dataclass

import numpy as np
from numpy.typing import NDArray

from playgym.envs.profile import Task
from playgym.envs.profile.conditions import Readings, ReadingValue, evaluate_conditions
from playgym.envs.profile.fields import to_pixel_box
from playgym.envs.profile.readings import Reader, ReaderContext, Reading
from playgym.vision.frame import Box, Frame, Pixels, resize_area, resize_nearest

UNREADABLE = -1.0
_SAMPLE_WIDTH = 160


@dataclass(slots=True)
class _CachedReader:
    config: Reading
    box: Box
    input_size: tuple[int, int] | None
    reader: Reader
    slices: tuple[slice, slice]  # into the full frame, or the subsampled one if `is_subsampled`
    last_pixels: bytes = b""
    last_value: ReadingValue = None

    def read(self, rgb: Pixels) -> ReadingValue:
        if self.config.is_stateful:
            return self.reader(rgb)
        if (pixels := rgb.tobytes()) != self.last_pixels:  # HUD regions rarely change
            self.last_value, self.last_pixels = self.reader(rgb), pixels
        return self.last_value


class ReadingExtractor:
    """Extracts the readings from one episode's frames, which all have the same size.

    Args:
        profile: The profile that defines the readings.
        frame_size: The width and height of the frames.
        can_wait: Whether game time is stopped during a read, so that a reader may block.
    """

    def __init__(
        self, profile: Task, frame_size: tuple[int, int], *, can_wait: bool = True
    ) -> None:
        self._context = ReaderContext(can_wait=can_wait, frame_size=frame_size)
        self._readers: dict[str, _CachedReader] = {}
        self._sample_size = (
            _SAMPLE_WIDTH,
            max(round(_SAMPLE_WIDTH * frame_size[1] / frame_size[0]), 1),
        )
        screen_size = profile.size
        for name, reading in profile.readings.items():
            box_size = to_pixel_box(reading.box, screen_size, screen_size).size
            box = to_pixel_box(reading.box, screen_size, frame_size)
            source_box = (
                to_pixel_box(reading.box, screen_size, self._sample_size)
                if reading.is_subsampled
                else box
            )
            self._readers[name] = _CachedReader(
                reading,
                box,
                reading.get_input_size(box_size),
                reading.create_reader(self._context, box_size),
                np.s_[source_box.y0 : source_box.y1, source_box.x0 : source_box.x1],
            )
        self._needs_full_frame = any(reading.is_subsampled for reading in profile.readings.values())

    @property
    def boxes(self) -> dict[str, Box]:
        """The pixel box of each reading, by name."""
        return {name: reader.box for name, reader in self._readers.items()}

    def crop_regions(self, frame: Frame) -> list[Pixels]:
        """Copy the pixels that the readings need, so that the capture can be released early.

        Return one region per reading, or only the full frame if any reading is subsampled.
        """
        if self._needs_full_frame:
            return [
                frame.pixels if frame.owns_pixels and frame.pixels.shape[2] == 3 else frame.to_rgb()
            ]
        return [frame.crop(reader.box, reader.input_size) for reader in self._readers.values()]

    def read(self, regions: list[Pixels], time_s: float = 0.0) -> dict[str, ReadingValue]:
        """Return every reading, given the result of `crop_regions`; None means unreadable."""
        values: dict[str, ReadingValue] = {}
        self._context.time_s, self._context.readings = time_s, values
        subsampled = (
            resize_nearest(regions[0], self._sample_size) if self._needs_full_frame else None
        )
        for index, (name, reader) in enumerate(self._readers.items()):
            if (requires := reader.config.requires) and not evaluate_conditions(requires, values):
                values[name] = None
            elif subsampled is None:
                values[name] = reader.read(regions[index])
            elif reader.config.is_subsampled:
                values[name] = reader.read(subsampled[reader.slices])
            else:
                rgb = regions[0][reader.slices]
                values[name] = reader.read(
                    resize_area(rgb, reader.input_size) if reader.input_size else rgb
                )
        return values


class ReadingVector:
    """Converts between a dict of readings and `obs["readings"]`.

    The vector has the observed numeric readings in the profile's order, each scaled from its
    range to 0..1 and clipped, or -1 when unreadable.
    """

    def __init__(self, profile: Task) -> None:
        self.ranges = {
            name: reading.range
            for name, reading in profile.readings.items()
            if reading.observed and not reading.is_text
        }

    def encode(self, readings: Readings) -> NDArray[np.float32]:
        """Return `obs["readings"]` for `readings`."""
        vector = [
            min(max((value - low) / (high - low), 0.0), 1.0)
            if isinstance(value := readings[name], float)
            else UNREADABLE
            for name, (low, high) in self.ranges.items()
        ]
        return np.array(vector, np.float32)

    def decode(self, vector: NDArray[np.float32]) -> dict[str, float | None]:
        """Return the readings in `vector` in their own units; None means unreadable."""
        return {
            name: None if scaled < 0 else low + scaled * (high - low)
            for scaled, (name, (low, high)) in zip(
                vector.tolist(), self.ranges.items(), strict=True
            )
        }
