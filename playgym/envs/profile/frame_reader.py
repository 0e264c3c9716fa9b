"""Readings from frames that may change size or be unreadable."""

from dataclasses import replace
from typing import cast

import cv2

from playgym.devices.target import UnreadableFrame
from playgym.envs.profile import Task
from playgym.envs.profile.conditions import ReadingValue
from playgym.envs.profile.fields import to_pixel_box
from playgym.envs.profile.reading_extractor import ReadingExtractor
from playgym.vision.frame import Frame, Pixels


class FrameReader:
    """One episode's `ReadingExtractor`, at the size of the first frame that shows the game.

    Attributes:
        image_box: The region of a fitted frame that the observation shows.
        unreadable_reason: Why the last frame was unreadable, or "".
    """

    def __init__(self, profile: Task, frame_size: tuple[int, int], *, can_wait: bool) -> None:
        self._profile, self._can_wait = profile, can_wait
        self._set_frame_size(frame_size)
        self._is_size_fixed = False
        self.unreadable_reason = ""

    def _set_frame_size(self, frame_size: tuple[int, int]) -> None:
        profile, self._frame_size = self._profile, frame_size
        self._extractor = ReadingExtractor(profile, frame_size, can_wait=self._can_wait)
        self.image_box = to_pixel_box(profile.observation.box, profile.size, frame_size)

    @property
    def is_hidden(self) -> bool:
        """Whether the game was not visible. A black frame counts as visible: the game drew it."""
        return self.unreadable_reason not in ("", "black")

    def fit_frame(self, frame: Frame) -> Frame:
        """Return `frame` at the episode's size, which stateful readers and videos need fixed."""
        self.unreadable_reason = frame.reason if isinstance(frame, UnreadableFrame) else ""
        if frame.size != self._frame_size:
            # The frame of a minimised window does not have the window's size.
            if self._is_size_fixed or self.unreadable_reason == "minimised":
                return replace(
                    frame, pixels=cast(Pixels, cv2.resize(frame.pixels, self._frame_size))
                )
            self._set_frame_size(frame.size)
        self._is_size_fixed |= not self.is_hidden
        return frame

    def crop_regions(self, frame: Frame) -> list[Pixels]:
        """Copy the pixels that the readings need."""
        frame = self.fit_frame(frame)
        return [] if self.unreadable_reason else self._extractor.crop_regions(frame)

    def read(self, regions: list[Pixels], time_s: float) -> dict[str, ReadingValue]:
        """Return every reading, given the result of `crop_regions`; None means unreadable."""
        if self.unreadable_reason:
            return dict.fromkeys(self._profile.readings)
        return self._extractor.read(regions, time_s)
