import json
import os
import shlex
import subprocess
import sys
from pathlib import Path

import av
import cv2
import numpy as np
import pytest
from typer.testing import CliRunner

from playgym.cli import app
from playgym.vision.templates import read_image, write_png
from tests.support import doom_ground_truth
from tests.support.probe_helpers import write_probe_profile


@pytest.fixture(autouse=True)
def use_temporary_directory(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)


def run_command(line, status=0):
    result = CliRunner().invoke(app, shlex.split(line), catch_exceptions=False)
    assert result.exit_code == status, result.output
    return json.loads(result.stdout) if "--json" in line else result.output


def read_video_frames(path):
    with av.open(path) as file:
        return [frame.to_ndarray(format="rgb24")[::8, ::8] for frame in file.decode(video=0)]


def test_demo_needs_no_display_or_executable_and_keeps_existing_video():
    Path("arena.mp4").write_text("existing")
    environment = {name: value for name, value in os.environ.items() if name != "DISPLAY"} | {
        "PATH": ""
    }
    command = [sys.executable, "-m", "playgym", "demo"]
    process = subprocess.run(command, env=environment, capture_output=True, text=True, check=True)
    assert "step 250" in process.stderr and "Episode 1: cleared" in process.stdout
    assert "Video: arena-2.mp4" in process.stdout and Path("arena.mp4").read_text() == "existing"
    frames = read_video_frames("arena-2.mp4")
    assert f" {len(frames) - 1} steps" in process.stdout
    assert np.abs(frames[-1][15, 8].astype(int) - (8, 112, 84)).max() < 16  # the cleared banner


@pytest.mark.parametrize("game", ["freedoom", "supertux"])
def test_play_runs_real_games(game):
    report = run_command(f"play {game} --max-steps 40 --video '我的 game.mp4' --json")
    [episode] = report["episodes"]
    assert (report["policy"], episode["steps"], episode["end"]) == ("reflex", 40, "max_steps")
    assert episode["score"] > 0 and None not in episode["readings"].values()
    assert len(read_video_frames("我的 game.mp4")) == 41


def test_play_accepts_gymnasium_id_and_policy_file():
    Path("policy.py").write_text("def balance(state): return int(state[2] + state[3] > 0)")
    scores = [
        run_command(f"play CartPole-v1 --policy {name} --episodes 2 --no-video --json")[
            "mean_score"
        ]
        for name in ("policy.py:balance", "random")
    ]
    assert scores[0] > 200 > scores[1]


def test_play_exits_with_1_when_target_is_lost(tmp_path):
    output = run_command(
        f"play {write_probe_profile(tmp_path)} --policy crash --no-video", status=1
    )
    assert "target_lost" in output and "crashed on purpose" in output


@pytest.mark.parametrize(
    ("line", "status", "message"),
    [
        ("play arema", 2, "did you mean 'arena'"),
        ("play CartPol-v1", 2, "Did you mean: `CartPole`"),
        ("play arena --policy reflx", 2, "did you mean 'reflex'"),
        ("play arena --policy absent.py:f", 2, "cannot load absent.py"),
        ("play CartPole-v1 --clock realtime", 2, "clock='realtime' requires a profile"),
        ("play arena --video absent/a.mp4", 1, "no such directory"),
        ("play arena --video .", 1, "Cannot write"),
        ("calibrate", 2, "Give ENV"),
        ("calibrate arena --template t.png", 2, "Add --box"),
        ("calibrate arena --box 1,2,3", 2, "4 comma-separated integers"),
        ("calibrate arena --box 0,0,999,5", 2, "not a box on the 640x360 frame"),
        ("calibrate --image absent.png", 2, "Cannot read"),
        ("calibrate --image calibration.png", 2, "would overwrite"),
    ],
)
def test_invalid_arguments_report_message_and_exit_code(line, status, message):
    assert message in run_command(line, status)
    error = run_command(f"{line} --json", status)["error"]
    assert message in error["message"] and error["code"] and error["retryable"] is False


def test_calibrate_reads_live_frame_and_scaled_screenshot():
    live = run_command("calibrate freedoom --steps 8 --policy fire --save-frame shot.png --json")
    assert live["readings"]["ammo"] == {"value": 48, "box": [2, 205, 44, 224]}
    annotated = read_image(Path("calibration.png"))
    assert tuple(annotated[40 + 215 * 3, 40 + 48 * 3 - 1, :3]) == (
        0,
        255,
        255,
    )  # health's left edge

    frame = read_image(Path("shot.png"))
    write_png(Path("截图 2x.png"), frame.repeat(2, axis=0).repeat(2, axis=1))
    readings = run_command("calibrate freedoom --image '截图 2x.png' --json")["readings"]
    assert readings["ammo"] == {"value": 48, "box": [4, 410, 88, 448]}
    write_png(Path("wide.png"), frame[:180])
    assert "aspect ratio" in run_command("calibrate freedoom --image wide.png", status=2)


def test_calibrate_no_script_skips_failing_reset_script(tmp_path):
    reset = 'after_launch = [{ until = "red > 0", timeout_s = 0.2 }]'
    tables = '[readings]\nred = { kind = "colour", colour = [255, 0, 0] }'
    profile = write_probe_profile(tmp_path, reset=reset, tables=tables)
    assert "--no-script" in run_command(f"calibrate {profile}", status=1)
    assert run_command(f"calibrate {profile} --no-script --json")["readings"]["red"]["value"] == 0


def write_screenshot(text, background):
    image = np.full((240, 320, 3), background, np.uint8)
    for index, character in enumerate(text):
        cv2.putText(image, character, (12 + 18 * index, 40), 0, 0.8, (255, 220, 0), 2)
    write_png(Path("shot.png"), image)


@pytest.mark.parametrize(("ink", "later_background"), [("", 30), ("--ink 255,220,0", (20, 60, 90))])
def test_extracted_glyphs_and_templates_match_other_frames(ink, later_background):
    for text, missing in (("01234", list("56789")), ("56789", [])):
        write_screenshot(text, 30)
        command = f"calibrate --image shot.png --box 10,18,100,44 --glyphs font --text {text} {ink}"
        assert run_command(f"{command} --json")["missing_digits"] == missing
    report = run_command("calibrate --image shot.png --box 46,18,64,44 --template seven.png --json")
    assert report["colours"][0][0] == [30, 30, 30]
    Path("p.toml").write_text(f"""{doom_ground_truth.EXAMPLE_PROFILE.read_text()}
        [readings]
        score = {{ kind = "digits", glyphs = "font", box = [0, 16, 140, 46] }}
        seven = {{ kind = "template", image = "seven.png" }}
    """)
    for text, has_seven in (("907", 1), ("1486", 0)):
        write_screenshot(text, later_background)
        readings = run_command("calibrate p.toml --image shot.png --json")["readings"]
        assert (readings["score"]["value"], readings["seven"]["value"]) == (int(text), has_seven)
