"""Install playgym into fresh virtual environments, and smoke-test each installation.

The last commit is installed from a git URL, from a built wheel, and from the wheel with each extra.
"""

import argparse
import os
import shutil
import subprocess
import sys
import tempfile
import time
import tomllib
import venv
from pathlib import Path

ROOT = Path(__file__).parents[2]
PROJECT = tomllib.loads((ROOT / "pyproject.toml").read_text())["project"]
EXTRAS = [name for name in PROJECT["optional-dependencies"] if name not in ("test", "bench")]
URL = f"git+{ROOT.as_uri()}"


def run_command(*command, **options):
    result = subprocess.run(command, capture_output=True, text=True, **options)
    assert result.returncode == 0, f"{command}\n{result.stdout[-2000:]}\n{result.stderr[-4000:]}"


def install_and_test(requirement, extra):
    with tempfile.TemporaryDirectory() as directory:
        venv.create(venv_directory := Path(directory, "venv"), with_pip=True)
        # A copy, since the checkout on PYTHONPATH would shadow the installed package.
        shutil.copytree(ROOT / "tests/support", Path(directory, "lib/tests/support"))
        variables = {
            "PATH": f"{venv_directory / 'bin'}:{os.defpath}",
            "PLAYGYM_HOME": f"{directory}/home",
            "PYTHONPATH": f"{directory}/lib",
        }
        settings = {"cwd": directory, "env": os.environ | variables}
        torch = ["torch==2.13.0"] if extra == "train" else []  # the version that the tests use
        run_command("pip", "install", "--no-compile", *torch, requirement, **settings)
        run_command("pip", "check", **settings)
        megabytes = sum(file.lstat().st_size for file in venv_directory.rglob("*")) >> 20
        run_command(
            "python", "-P", Path(__file__).with_name("extras_smoke_tests.py"), extra, **settings
        )
    return megabytes


parser = argparse.ArgumentParser("python -m benchmarks.install", description=__doc__)
parser.add_argument("variants", nargs="*", help=f"git, wheel, {', '.join(EXTRAS)}; by default all")
failed = False
with tempfile.TemporaryDirectory() as wheels:
    run_command(sys.executable, "-m", "pip", "wheel", "--no-deps", "--wheel-dir", wheels, URL)
    (wheel,) = Path(wheels).iterdir()
    for variant in parser.parse_args().variants or ["git", "wheel", *EXTRAS]:
        extra, start = variant if variant in EXTRAS else "", time.monotonic()
        try:
            size = install_and_test(
                {"git": URL, "wheel": wheel}.get(variant, f"{wheel}[{extra}]"), extra
            )
            print(f"{variant}: ok, {size} MB, {time.monotonic() - start:.0f} s", flush=True)
        except AssertionError as error:
            print(f"{variant}: FAILED {error}", flush=True)
            failed = True
sys.exit(failed)
