"""Detect black, frozen and stuck frames in an episode."""

from collections.abc import Iterator

import cv2
import numpy as np

from playgym.replays.episode import Step
from playgym.vision.frame import Pixels
from playgym.vision.motion import measure_motion
from playgym.vision.thumbnails import downscale_to_fit

_MAX_BLACK_LEVEL = 10
_FROZEN_S, _STUCK_S = 2.0, 10.0
_STUCK_MOTION, _STUCK_THRESHOLD, _STUCK_WIDTH_PX = 0.05, 12, 320


def has_sent_input(step: Step) -> bool:
    """Return whether `step` sent input. True if the env does not report `info["sent"]`."""
    return not isinstance(sent := step.info.get("sent"), str) or bool(sent)


class _StillRunDetector:
    """Detects long runs of steps that match their first image, although most send input."""

    def __init__(self, check_name: str, message: str, min_steps: float) -> None:
        self.reference_image: Pixels = np.empty(0, np.uint8)
        self._check_name, self._message, self._min_steps = check_name, message, min_steps
        self._first_step = self._last_step = self._input_count = 0

    def add_step(
        self, step: Step, image: Pixels, *, is_still: bool
    ) -> Iterator[tuple[str, int, str]]:
        if not is_still:
            yield from self.finish_run()
            self.reference_image, self._first_step, self._input_count = image, step.number, 0
        self._last_step, self._input_count = step.number, self._input_count + has_sent_input(step)

    def finish_run(self) -> Iterator[tuple[str, int, str]]:
        if self._min_steps <= self._last_step - self._first_step < 2 * self._input_count:
            for step_index in range(self._first_step, self._last_step + 1):
                yield self._check_name, step_index, self._message


def _is_nearly_identical(before: Pixels, after: Pixels) -> bool:
    # The count of changed channel values decides most images in a quarter of the time.
    changed_count = int(np.count_nonzero(cv2.absdiff(before, after) > _STUCK_THRESHOLD))
    return changed_count < _STUCK_MOTION * after.size and (
        changed_count < _STUCK_MOTION * after.size / 3
        or measure_motion(before, after, _STUCK_THRESHOLD) < _STUCK_MOTION
    )


class FreezeDetector:
    """Consumes each step's image, and yields `(check name, step, message)`."""

    def __init__(self, steps_per_s: float) -> None:
        self._frozen = _StillRunDetector(
            "frozen_frames", "the frame is frozen", _FROZEN_S * steps_per_s
        )
        self._stuck = _StillRunDetector(
            "stuck", "no reward, and the frame is nearly unchanged", _STUCK_S * steps_per_s
        )

    def add_step(self, step: Step, image: Pixels) -> Iterator[tuple[str, int, str]]:
        """Process the next step."""
        if is_black := image.max() <= _MAX_BLACK_LEVEL:
            yield "black_frames", step.number, "the frame is black"
        is_frozen = not is_black and np.array_equal(self._frozen.reference_image, image)
        yield from self._frozen.add_step(step, image, is_still=is_frozen)
        thumbnail, reference = downscale_to_fit(image, _STUCK_WIDTH_PX), self._stuck.reference_image
        is_stuck = (
            not step.reward > 0
            and reference.shape == thumbnail.shape
            and _is_nearly_identical(reference, thumbnail)
        )
        yield from self._stuck.add_step(step, thumbnail, is_still=is_stuck)

    def finish_runs(self) -> Iterator[tuple[str, int, str]]:
        """Yield the runs that are still open at the end of the episode."""
        yield from self._frozen.finish_run()
        yield from self._stuck.finish_run()
