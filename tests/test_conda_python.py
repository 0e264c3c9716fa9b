"""conda-forge's Python is built against an old C library, so its `os` module lacks functions."""

import os
import subprocess
import sys
import sysconfig
from pathlib import Path

ROOT = Path(__file__).parents[1]
PLAY_FREEDOOM = """
import zlib, gymnasium as gym
with gym.make("playgym:playgym/Window-v0", profile="freedoom") as env:
    env.reset(seed=0)
    print(*(zlib.crc32(env.step(step % 11)[0]["image"]) for step in range(30)))
"""


def play_freedoom(python):
    import_path = os.pathsep.join([str(ROOT), sysconfig.get_path("purelib")])
    environment = {**os.environ, "PYTHONPATH": import_path}
    return subprocess.check_output([python, "-c", PLAY_FREEDOOM], env=environment).split()


def test_observations_are_identical_on_conda_python():
    checksums = play_freedoom(ROOT / ".venv" / "conda" / "bin" / "python")
    assert len(set(checksums)) > 20
    assert checksums == play_freedoom(sys.executable)
