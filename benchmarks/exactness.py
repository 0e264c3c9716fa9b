"""Compare the tics in Freedoom's demo file with the actions sent in lockstep."""

import subprocess
import sys
import tempfile
from pathlib import Path

from tests.support import doom_ground_truth

STEPS = 1000

if __name__ == "__main__":
    with tempfile.TemporaryDirectory() as directory:
        profile = doom_ground_truth.write_recording_profile(Path(directory))
        for busy_count, pause_s in ((0, 0), (0, 0.2), (1, 0), (4, 0)):
            command = [sys.executable, "-c", "while True: pass"]
            processes = [subprocess.Popen(command) for _ in range(busy_count)]
            try:
                total, mismatched = doom_ground_truth.count_mismatched_tics(
                    profile, STEPS, max_pause_s=pause_s
                )
            finally:
                for process in processes:
                    process.kill()
                    process.wait()
            label = f"{busy_count} busy processes, pauses up to {pause_s} s"
            print(f"{label}: {mismatched} of {total} tics mismatched")
