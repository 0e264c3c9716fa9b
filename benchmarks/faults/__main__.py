"""Inject faults at random times on every target, and print the failures."""

import argparse
import sys
from collections import Counter
from concurrent.futures import ThreadPoolExecutor
from itertools import count, islice

from tests.support.faults.harness import load_faults, run_fault

TARGETS = ("agents", "android", "desktop", "minecraft", "replays", "training", "window")

parser = argparse.ArgumentParser("python -m benchmarks.faults", description=__doc__)
parser.add_argument("targets", nargs="*", help=f"{', '.join(TARGETS)}; by default all")
parser.add_argument("--only", default="", help="run only faults whose name contains this")
parser.add_argument("--count", type=int, default=500)
parser.add_argument("--seed", type=int, default=0, help="the seed of the first round")
parser.add_argument("--jobs", type=int, default=1)
options = parser.parse_args()

scenarios = [
    (t, n) for t in options.targets or TARGETS for n in load_faults(t) if options.only in n
]
if not scenarios:
    parser.error(f"no fault has {options.only!r} in its name")
runs = list(islice(((*k, seed) for seed in count(options.seed) for k in scenarios), options.count))
failure_counts = Counter()
with ThreadPoolExecutor(options.jobs) as pool:
    for run, failure in zip(runs, pool.map(lambda run: run_fault(*run), runs), strict=True):
        print(f"{run[0]}: {run[1]}, seed {run[2]}: {failure or 'ok'}", flush=True)
        failure_counts[run[0]] += bool(failure)
print("\n| target | scenarios | runs | failures |\n|---|---|---|---|")
for target, total in Counter(run[0] for run in runs).items():
    scenario_count = sum(scenario[0] == target for scenario in scenarios)
    print(f"| {target} | {scenario_count} | {total} | {failure_counts[target]} |")
sys.exit(any(failure_counts.values()))
