"""Elapsed time for timeouts that must not expire while this process is suspended."""

import time


class Stopwatch:
    """Measures real time, except that a gap between two reads counts at most `max_gap_s`.

    A longer gap means that this process did not run, as after Ctrl+Z or in a debugger.
    """

    def __init__(self, max_gap_s: float = 0.25) -> None:
        self._max_gap_s = max_gap_s
        self._last_read = time.monotonic()
        self._elapsed_s = 0.0

    def read_elapsed_s(self) -> float:
        """Return the seconds counted so far."""
        previous, self._last_read = self._last_read, time.monotonic()
        self._elapsed_s += min(self._last_read - previous, self._max_gap_s)
        return self._elapsed_s
