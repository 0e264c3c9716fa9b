"""No output replaces an input or a file of another type."""

import shlex
import shutil
from pathlib import Path

import av
import numpy as np
import pytest
from typer.testing import CliRunner

from playgym import replays
from playgym.agents.evaluation.results import Evaluation
from playgym.cli import app
from playgym.errors import UsageError
from playgym.vision.templates import write_png

PROFILE = """
[launch]
command = ["game"]
size = [32, 32]
[actions]
noop = []
[readings.face]
kind = "template"
box = [0, 0, 16, 16]
image = "face.png"
"""


def run_command(line):
    return CliRunner().invoke(app, shlex.split(line))


def read_files():
    return {path: path.read_bytes() for path in Path().rglob("*") if path.is_file()}


@pytest.fixture(scope="module")
def sample_directory(tmp_path_factory):
    directory = tmp_path_factory.mktemp("samples")
    line = f"play arena --max-steps 3 --record {directory}/runs --video {directory}/old.mp4"
    assert run_command(line).exit_code == 0
    return directory


@pytest.fixture(autouse=True)
def user_files(sample_directory, tmp_path, monkeypatch):
    shutil.copytree(sample_directory, tmp_path, dirs_exist_ok=True)
    monkeypatch.chdir(tmp_path)
    shutil.copy(next(Path("runs").iterdir()), "x.episode")
    Path("notes.txt").write_text("my notes\n")
    for suffix in ("mp4", "MP4", "gif", "csv", "html", "png", "jpg"):
        shutil.copy("x.episode", f"renamed.{suffix}")
        Path(f"link.{suffix}").symlink_to("notes.txt")
    pixels = np.random.default_rng(0).integers(0, 256, (32, 32, 3), np.uint8)
    write_png(Path("shot.png"), pixels)
    write_png(Path("face.png"), pixels[:8, :8])
    Path("shot-link.png").symlink_to("shot.png")
    Path("game.toml").write_text(PROFILE)


@pytest.mark.parametrize(
    "line",
    [
        *(
            f"play arena --max-steps 2 --record new --video {name}"
            for name in ("x.episode", "notes.txt", "link.mp4", "renamed.mp4", "renamed.MP4")
        ),
        "demo --video notes.txt",
        "demo --report notes.txt",
        "audit runs --report notes.txt",
        "audit runs --report renamed.html",
        "export runs new.csv renamed.gif",
        "export runs renamed.csv",
        "export runs link.csv",
        "calibrate arena --out notes.txt",
        "calibrate arena --save-frame renamed.png",
        "calibrate arena --out new.png --save-frame new.png",
        "calibrate --image shot.png --box 0,0,8,8 --template x.episode",
        "calibrate --image shot.png --save-frame shot.png",
        "calibrate --image shot.png --out shot-link.png",
        "calibrate game.toml --image shot.png --out face.png",
        "android screenshot -d practice renamed.png",
        "android screenshot -d practice link.jpg",
    ],
)
def test_command_refuses_output_before_writing_anything(line):
    expected = read_files()
    result = run_command(line)
    assert read_files() == expected
    assert result.exit_code == 2 and "Error: Cannot write" in result.stderr


@pytest.mark.parametrize(
    "write",
    [
        lambda: replays.export("runs", "renamed.mp4"),
        lambda: replays.write_report(replays.audit("runs"), "notes.txt"),
        lambda: Evaluation("arena", range(1), [], None).plot("notes.txt"),
    ],
)
def test_function_refuses_file_of_another_type(write):
    expected = read_files()
    with pytest.raises(UsageError, match="Cannot write"):
        write()
    assert read_files() == expected


@pytest.mark.parametrize(
    "line",
    [
        "export runs a.MP4 a.gif a.csv",
        "audit runs --report a.html",
        "calibrate game.toml --image shot.png --box 0,0,8,8 --template face.png --out new/a.png",
        "android screenshot -d practice a.jpg",
    ],
)
def test_command_replaces_its_own_output(line):
    for _ in range(2):
        assert "Error" not in run_command(line).output


def test_video_is_written_through_symlink():
    Path("latest.mp4").symlink_to("old.mp4")
    assert run_command("play arena --max-steps 7 --video latest.mp4").exit_code == 0
    with av.open("old.mp4") as video:
        assert len(list(video.decode(video=0))) == 8 and Path("latest.mp4").is_symlink()


def test_failed_play_keeps_existing_video():
    Path("policy.py").write_text("def act(observation):\n    open('absent')\n")
    expected = read_files()
    result = run_command("play arena --policy policy.py:act --video old.mp4")
    assert read_files() == expected
    assert isinstance(result.exception, FileNotFoundError)
