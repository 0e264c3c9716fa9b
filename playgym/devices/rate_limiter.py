"""A fixed rate on the wall clock."""

import math
import time

# Sleeps overshoot by up to about this much, so the remainder is a busy wait.
_BUSY_WAIT_S = 0.002
_CAPTURE_BUDGET_S = 0.001


def _wait_until(deadline: float) -> None:
    if (sleep_s := deadline - _BUSY_WAIT_S - time.perf_counter()) > 0:
        time.sleep(sleep_s)
    while time.perf_counter() < deadline:
        pass


class RateLimiter:
    """Waits for frames on a fixed grid, so that timing errors do not accumulate."""

    def __init__(self, fps: float) -> None:
        self._fps = fps
        self._start_time = 0.0
        self._frame_index = 0

    def reset(self) -> None:
        """Let the next wait start a new grid."""
        self._frame_index = 0

    def wait_frames(self, frame_count: int) -> int:
        """Wait until `frame_count` frames after the last wait. Return the missed frame count."""
        if not self._frame_index:
            self._start_time = time.perf_counter()
        self._frame_index += frame_count
        position = (time.perf_counter() - self._start_time) * self._fps
        missed_frames = 0
        if position > self._frame_index:
            # Missed frames are skipped, and the latest input is held for at least half its time.
            missed_frames = math.ceil(position + frame_count / 2) - self._frame_index
            self._frame_index += missed_frames
        _wait_until(self._start_time + self._frame_index / self._fps)
        return missed_frames

    def wait_for_step_end(self) -> None:
        """Wait until a fixed delay after the last frame, which hides the capture's jitter."""
        delay_s = min(_CAPTURE_BUDGET_S, 0.1 / self._fps)
        _wait_until(self._start_time + self._frame_index / self._fps + delay_s)
