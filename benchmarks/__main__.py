"""Time every feature through each interface against a baseline, and print Markdown tables."""

import argparse
import multiprocessing
import os
import re
import tempfile
from concurrent.futures import ProcessPoolExecutor
from contextlib import chdir
from importlib import import_module
from pathlib import Path

ROOT = Path(__file__).parents[1]
PAGE = ROOT / "docs/reference/benchmarks.md"
AREAS = sorted({path.stem for path in ROOT.glob("benchmarks/speed/*.py")} - {"measurement"})
HEADER = (
    "| operation | interface | time | time at scale | baseline | baseline time | speedup |\n"
    "|---|---|---|---|---|---|---|\n"
)


def format_duration(seconds):
    unit, scale = ("s", 1) if seconds >= 1 else ("ms", 1e3) if seconds >= 1e-4 else ("µs", 1e6)
    return f"{float(f'{seconds * scale:.3g}'):g} {unit}"


def format_row(row):
    timings = [f"{size}: " * bool(size) + format_duration(s) for size, s in row.seconds.items()]
    baseline = row.baseline_seconds or {}
    ratios = [f"{float(f'{s / row.seconds[size]:.2g}'):g}x" for size, s in baseline.items()]
    times = ", ".join(map(format_duration, baseline.values()))
    cells = row.feature, row.interface, timings[0], "; ".join(timings[1:]), row.baseline, times
    return f"| {' | '.join(cells)} | {', '.join(ratios)} |\n"


def measure_area(area):
    module = import_module(f"benchmarks.speed.{area}")
    table = HEADER
    with tempfile.TemporaryDirectory() as directory, chdir(directory):
        os.environ["PLAYGYM_HOME"] = str(Path(directory, "home"))
        for row in module.run_benchmarks(Path(directory)):
            print(format_row(row), end="", flush=True)
            table += format_row(row)
    return table


if __name__ == "__main__":
    parser = argparse.ArgumentParser("python -m benchmarks", description=__doc__)
    parser.add_argument("areas", nargs="*", help=f"{', '.join(AREAS)}; by default all")
    parser.add_argument("--write", action="store_true", help=f"update the tables in {PAGE.name}")
    options = parser.parse_args()
    os.environ["PYTHONPATH"] = str(ROOT)
    for area in options.areas or AREAS:
        print(f"\n{area}\n\n{HEADER}", end="", flush=True)
        # A new process per area, so that one area's threads and imports do not affect the next.
        with ProcessPoolExecutor(1, multiprocessing.get_context("spawn")) as pool:
            table = pool.submit(import_module("benchmarks.__main__").measure_area, area).result()
        if options.write:
            before, marker, after = PAGE.read_text().partition(f"<!-- {area} -->\n")
            assert marker, f"{PAGE} has no <!-- {area} --> marker"
            PAGE.write_text(before + marker + table + re.sub(r"\A(\|.*\n)*", "", after))
