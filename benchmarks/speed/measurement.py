"""Timing helpers, and the record that each area's `run_benchmarks(directory)` yields."""

import statistics
import subprocess
import sys
import time
from collections.abc import Callable
from dataclasses import dataclass


@dataclass(frozen=True)
class Measurement:
    """The timings of one feature through one interface.

    Attributes:
        feature: The timed operation, such as "a Freedoom step". States if it is CPU time.
        interface: env, vector env, wrapper, function, command, MCP, page or report.
        seconds: Times by size label: the typical size, then any sizes about ten times larger.
        baseline: The name of another implementation of the same operation.
        baseline_seconds: The baseline's times, for the same sizes.
    """

    feature: str
    interface: str
    seconds: dict[str, float]
    baseline: str = ""
    baseline_seconds: dict[str, float] | None = None


def measure_median_s(function: Callable[[], object], rounds: int, clock=time.perf_counter) -> float:
    """Return the median time of a call."""
    times = []
    for _ in range(rounds):
        start = clock()
        function()
        times.append(clock() - start)
    return statistics.median(times)


def measure_python_s(*arguments: object, rounds: int = 3, expected_status: int = 0) -> float:
    """Return the median time of a Python process, which must exit with `expected_status`."""

    def run_process():
        result = subprocess.run([sys.executable, *map(str, arguments)], capture_output=True)
        assert result.returncode == expected_status, result.stderr.decode()

    return measure_median_s(run_process, rounds)


def measure_command_s(*arguments: object, **options: int) -> float:
    """Return the median time of a `playgym` command, including interpreter startup."""
    return measure_python_s("-m", "playgym", *arguments, **options)
