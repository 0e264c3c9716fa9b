"""Disk use, peak memory and data loss on SIGKILL of recordings. For timings see speed/replays.py.

Arguments: `sizes`, `memory`, `kills`; by default all.
"""

import pickle
import random
import subprocess
import sys
import tempfile
from pathlib import Path

from benchmarks.speed.replays import (
    GAMES,
    SIZES,
    STEPS,
    PlaybackEnv,
    collect_steps,
    create_minari_recorder,
    time_episode,
)
from playgym.replays import audit, write_report
from playgym.wrappers import RecordEpisodes


def measure_sizes():
    recorders = {"playgym": RecordEpisodes} | {
        f"Minari {store}, JPEG {jpeg}": create_minari_recorder(store, jpeg=jpeg)
        for store in ("hdf5", "arrow")
        for jpeg in (True, False)
    }
    for game in GAMES:
        steps = collect_steps(game)
        for size in SIZES:
            for name, recorder in recorders.items():
                with tempfile.TemporaryDirectory() as directory:
                    time_episode(recorder(PlaybackEnv(steps, size), directory), STEPS[0])
                    total = sum(path.stat().st_size for path in Path(directory).rglob("*"))
                print(f"{game} {size}, {name}: {total / STEPS[0] / 1000:.1f} kB a step")


def _print_peak_memory(job, directory, steps):
    """Run `job` and print the peak RSS. Must run in a fresh process."""
    if job == "write":
        env = pickle.loads(Path(directory).with_name("env.pickle").read_bytes())
        time_episode(RecordEpisodes(env, directory), int(steps))
    elif job == "audit":
        audit(directory)
    else:
        write_report(audit(directory), Path(directory, "report.html"))
    peak = next(s for s in Path("/proc/self/status").read_text().splitlines() if "VmHWM" in s)
    print(f"{job}, {steps} steps: {int(peak.split()[1]) >> 10} MB")


def measure_memory():
    with tempfile.TemporaryDirectory() as directory:
        Path(directory, "env.pickle").write_bytes(
            pickle.dumps(PlaybackEnv(collect_steps("supertux"), SIZES[0]))
        )
        for steps in ("10000", "100000"):
            for job in ("write", "audit", "report"):
                command = [sys.executable, "-m", __spec__.name, "peak", job, f"{directory}/{steps}"]
                subprocess.run([*command, steps], check=True)


def measure_kill_loss():
    from tests.support.kill_helpers import measure_loss_on_kill

    rng, losses_s = random.Random(0), []
    for _ in range(20):
        with tempfile.TemporaryDirectory() as directory:
            for _ in range(10):
                pause_s, length = (
                    rng.choice([0, 1 / 60, 0.3]),
                    rng.choice([6, 7, 10**6, 10**6 + 1]),
                )
                losses_s.append(
                    measure_loss_on_kill(directory, rng.uniform(0, 1.5), pause_s, length)[1]
                )
    print(f"{len(losses_s)} kills; the oldest lost step was {max(losses_s):.2f} s old")


if __name__ == "__main__":
    if sys.argv[1:2] == ["peak"]:
        _print_peak_memory(*sys.argv[2:])
    else:
        parts = {"sizes": measure_sizes, "memory": measure_memory, "kills": measure_kill_loss}
        for name in sys.argv[1:] or parts:
            parts[name]()
