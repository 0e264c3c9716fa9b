"""Directories that tests and benchmarks use."""

from pathlib import Path

ROOT = Path(__file__).parents[2]
DATA = ROOT / "tests" / "support" / "data"
SHARED_DIRECTORY = (
    ROOT.parent / "shared"
)  # third-party sample files; tests that need them skip without it
