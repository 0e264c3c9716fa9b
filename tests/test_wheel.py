import json
import os
import subprocess
import sys
import zipfile

from tests.support.doc_examples import ROOT


def test_wheel_contains_every_file_and_runs_outside_checkout(tmp_path):
    build_command = [sys.executable, "-m", "hatchling", "build", "-t", "wheel", "-d", tmp_path]
    subprocess.run(build_command, cwd=ROOT, check=True)
    with zipfile.ZipFile(next(tmp_path.glob("*.whl"))) as wheel:
        wheel.extractall(tmp_path)
        packaged_names = {name for name in wheel.namelist() if name.startswith("playgym/")}
    files = (path for path in ROOT.glob("playgym/**/*") if path.is_file())
    names = {str(path.relative_to(ROOT)) for path in files}
    assert packaged_names == {name for name in names if "__pycache__" not in name}

    play_command = [
        sys.executable,
        "-v",
        "-m",
        "playgym",
        "play",
        "freedoom",
        "--max-steps",
        "5",
        "--json",
    ]
    env = os.environ | {"PYTHONPATH": ""}
    process = subprocess.run(
        play_command, cwd=tmp_path, env=env, capture_output=True, text=True, check=True
    )
    assert json.loads(process.stdout)["episodes"][0]["readings"]["health"] == 100
    assert str(ROOT / "playgym") not in process.stderr  # -v names each module that is imported
