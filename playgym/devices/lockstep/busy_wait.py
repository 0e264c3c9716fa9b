"""Detect threads that busy-wait."""

from playgym.devices.stopwatch import Stopwatch

_BACKGROUND_AFTER_S = 1.0


class BusyWaitDetector:
    """Distinguishes threads that compute the frame from spinning and background threads.

    Attributes:
        background_threads: Threads that kept running while the game waited for its next frame.
    """

    def __init__(self) -> None:
        self._reported_threads: set[int] = set()
        self._wait_stopwatch: Stopwatch | None = None
        self.background_threads: set[int] = set()

    def reset(self) -> None:
        """Clear the counts, because the clock advanced or the game drew."""
        self._reported_threads.clear()
        self._wait_stopwatch = None

    def is_polling_clock(self, thread: int) -> bool:
        """Count a busy-wait report of the vDSO, and return whether it is the thread's second.

        All threads share the read counter, so one report can be due to the reads of another.
        """
        is_repeated = thread in self._reported_threads
        self._reported_threads.add(thread)
        return is_repeated

    def classify_threads(self, busy_threads: list[int], *, game_is_waiting: bool) -> None:
        """Mark `busy_threads` as background once the game has waited `_BACKGROUND_AFTER_S`."""
        if not game_is_waiting:
            self._wait_stopwatch = None
        elif self._wait_stopwatch is None:
            self._wait_stopwatch = Stopwatch()
        elif self._wait_stopwatch.read_elapsed_s() > _BACKGROUND_AFTER_S:
            self.background_threads.update(busy_threads)
