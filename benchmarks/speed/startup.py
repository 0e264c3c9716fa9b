"""Import and CLI startup times."""

import statistics
import subprocess
import sys

from benchmarks.speed.measurement import Measurement, measure_command_s, measure_python_s

IMPORT_SCRIPT = """
from time import perf_counter as now
start = now()
import gymnasium
between = now()
import playgym
print(between - start, now() - start)
"""


def run_benchmarks(directory):
    runs = [
        subprocess.check_output([sys.executable, "-c", IMPORT_SCRIPT]).split() for _ in range(15)
    ]
    baseline_s, playgym_s = (
        statistics.median(map(float, times)) for times in zip(*runs, strict=True)
    )
    yield Measurement(
        "`import playgym`", "function", {"": playgym_s}, "`import gymnasium`", {"": baseline_s}
    )
    baseline = {"": measure_python_s("-c", "import gymnasium", rounds=15)}
    for command in ("--help", "train --help"):
        seconds = {"": measure_command_s(*command.split(), rounds=15)}
        yield Measurement(
            f"`playgym {command}`", "command", seconds, "`import gymnasium`", baseline
        )
