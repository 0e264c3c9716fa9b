"""`playgym doctor` launches a game on a private display."""

import json
import os

import pytest
from typer.testing import CliRunner

from playgym.cli import app
from tests.support.probe_helpers import write_safe_probe_profile


@pytest.fixture(autouse=True)
def unset_display(monkeypatch):
    monkeypatch.delenv("DISPLAY", raising=False)


def run_doctor(*arguments):
    result = CliRunner().invoke(app, ["doctor", *arguments, "--json"], catch_exceptions=False)
    checks = {check["name"]: check for check in json.loads(result.stdout)["checks"]}
    return result.exit_code, checks


def test_working_game_and_machine_are_ready(tmp_path):
    for arguments in ([str(write_safe_probe_profile(tmp_path))], []):
        exit_code, checks = run_doctor(*arguments)
        assert (exit_code, checks["launch"]["level"]) == (0, "ready")


def test_exit_at_startup_is_reported_with_game_output(tmp_path):
    (profile := tmp_path / "game.toml").write_text(
        '[launch]\ncommand = ["sh", "-c", "echo libgame.so not found; exit 3"]\nsize = [64, 64]\n'
        "[actions]\nnoop = []"
    )
    exit_code, checks = run_doctor(str(profile))
    assert exit_code == 1
    assert "libgame.so not found" in checks["launch"]["detail"]


def test_exit_in_first_step_is_reported(tmp_path):
    profile = write_safe_probe_profile(tmp_path)
    actions = profile.read_text().partition("[actions]")[0] + '[actions]\ncrash = ["x"]'
    profile.write_text(actions)
    exit_code, checks = run_doctor(str(profile))
    assert (exit_code, checks["launch"]["level"]) == (1, "blocked")


def test_display_startup_failure_is_reported(tmp_path, monkeypatch):
    (tmp_path / "Xvfb").write_text("#!/bin/sh\necho cannot open fonts; exit 1\n")
    (tmp_path / "Xvfb").chmod(0o700)
    monkeypatch.setenv("PATH", f"{tmp_path}:{os.environ['PATH']}")
    exit_code, checks = run_doctor()
    assert exit_code == 1
    assert "cannot open fonts" in checks["launch"]["detail"]
