"""Circus Linux! and Vectoroids, against their ground truth, and the new-game.md tutorial."""

import re
import struct
from pathlib import Path
from statistics import fmean

import numpy as np
import pytest
from typer.testing import CliRunner

from playgym.agents import make_env, play
from playgym.cli import app
from playgym.devices.target import Controls
from playgym.envs.profile import list_builtin_profiles
from playgym.errors import TargetLostError
from playgym.policies import make_policy
from playgym.vision.templates import read_image
from tests.support.doc_examples import ROOT, find_code_blocks, find_example, parse_commands

CIRCUS_DIGITS = Path("/usr/share/games/circuslinux/data/images/status/numbers-0.png")


@pytest.mark.parametrize("name", ["circus", "vectoroids"])
def test_the_profile_is_short(name):
    assert len(list_builtin_profiles()[name].read_text().splitlines()) <= 40


def test_circus_readings_match_its_sprites_and_catches_are_rewarded():
    def split_red_masks(rgb):
        return np.hsplit((rgb[:32, :, :3] == (255, 0, 0)).all(axis=2), rgb.shape[1] // 32)

    def decode_number(rgb):
        cells = split_red_masks(rgb)
        return int("".join(str(d) for c in cells for d in range(10) if (c == sprites[d]).all()))

    def check_step(result):
        frame = env.render()
        expected = decode_number(frame[:, :192]), decode_number(frame[:, 576:])
        assert (result.readings["score"], result.readings["clowns"]) == expected
        assert result.score == pytest.approx(expected[0] / 10 + expected[1] - 5)
        digits.update(str(expected[0]))

    sprites, digits = split_red_masks(read_image(CIRCUS_DIGITS)), set()
    with make_env("circus", render_mode="rgb_array") as env:
        reflex, random, clicker = (
            play(env, make_policy(name, env), seed=0, max_steps=500, watch=check_step)
            for name in ("reflex", "random", "click")
        )
    assert len(digits) == 10
    assert (reflex.readings["clowns"], random.end, clicker.end) == (5, "game_over", "game_over")
    assert reflex.score > 5 and max(random.score, clicker.score) < 0


def read_saved_state(game):
    """Quit Vectoroids, and return the lives, level and score from its state file."""
    path = game.target.home / ".vectoroids-state"
    path.touch()
    with path.open("rb") as file, pytest.raises(TargetLostError):
        try:
            for keys in [("escape",), ()] * 20:
                game.drive(Controls(keys))
        finally:
            state = file.read().split(b"\n", 2)[2]
    return struct.unpack_from("<xBB2xH", state)


def test_vectoroids_readings_match_its_state_file_and_hits_are_rewarded():
    scores = {}
    with make_env("vectoroids") as env:
        for name in ("fire_left", "random"):
            results = []
            for seed in range(2):
                results.append(
                    result := play(env, make_policy(name, env), seed=seed, max_steps=450)
                )
                lives, level, score = read_saved_state(env.unwrapped)
                assert (result.readings["level"], result.readings["score"]) == (level, score)
                assert (
                    0 <= round(result.readings["ships"] * 4) - lives <= 1
                )  # a lost ship's icon fades slowly
                assert result.score == pytest.approx(
                    score / 100 + 12 * result.readings["ships"] - 9, abs=0.1
                )
                assert result.end == "max_steps" or (result.end, lives) == ("game_over", 0)
            scores[name] = fmean(result.score for result in results)
    assert result.end == "game_over"
    assert scores["fire_left"] > max(scores["random"], 0) + 3


def test_the_tutorial_commands_print_the_documented_output(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    commands = [
        find_example("new-game.md", "calibrate rocks.toml\n"),
        find_example("new-game.md", "--steps 100 "),
        find_example("new-game.md", "--steps 800 "),
        find_example("new-game.md", "--text 0"),
        find_example("new-game.md", "--steps 2000 "),
    ]
    for language, text in find_code_blocks(ROOT / "docs" / "guides" / "new-game.md"):
        if header := re.match(r"# rocks.toml(, continued)?", text):
            with Path("rocks.toml").open("a" if header[1] else "w") as file:
                file.write(text)
        elif language == "console":
            ((_, _, _, *arguments),) = parse_commands(commands.pop(0))
            result = CliRunner().invoke(app, arguments, catch_exceptions=False)
            assert result.exit_code == 0, result.output
        elif language == "text":
            assert text in result.output
    assert not commands
