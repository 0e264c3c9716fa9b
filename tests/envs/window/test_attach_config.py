"""The `[attach]` table, window matching, the anti-cheat list and the audit log."""

import json
import os

import gymnasium as gym
import pytest
from hypothesis import given
from hypothesis import strategies as st

from playgym.devices.desktop.protocols import WindowInfo
from playgym.devices.desktop.window_matching import WindowMatcher, normalize_program_name
from playgym.devices.target import rescale_point
from playgym.errors import BusyError, OutputError, ProfileError, UsageError
from playgym.safety import Gate, anticheat, audit

LAUNCH = '[launch]\ncommand = ["game"]\nsize = [320, 180]\n'
ATTACH = '[attach]\ntitle = "Game"\nsize = [320, 180]\n'


def make_env(directory, tables, actions="", **arguments):
    (path := directory / "game.toml").write_text(f"{tables}\n[actions]\nnoop = []\n{actions}")
    return gym.make("playgym:playgym/Window-v0", profile=path, **arguments).unwrapped


@pytest.mark.parametrize(
    ("tables", "actions", "message"),
    [
        ("", "", r"toml: launch: missing; add it, or \[attach\]"),
        ("[attach]\nsize = [9, 9]", "", r"attach\.executable: missing"),
        ('[attach]\ntitle = "Game"', "", r"toml: attach\.size: missing"),
        ('[attach]\ntitle = " "\nsize = [9, 9]', "", r"attach\.title"),
        (ATTACH + 'start = "Steam"', "", r"attach\.steam_id: missing"),
        (ATTACH + 'start = "stem"', "", "did you mean 'steam'"),
        (ATTACH + LAUNCH.replace("320", "640"), "", r"differs from launch\.size"),
        (ATTACH, "a = { axes = { lt = -1 } }", r"actions\.a\.axes\.lt: must be from 0 to 1"),
        (ATTACH, "a = { axes = { leftx = 1 } }", "did you mean 'left_x'"),
        (LAUNCH, 'a = "pad_a"', "a private display has no pad"),
    ],
)
def test_a_profile_error_names_the_key(tmp_path, tables, actions, message):
    with pytest.raises(ProfileError, match=message):
        make_env(tmp_path, tables, actions)


@pytest.mark.parametrize(
    ("tables", "arguments", "message"),
    [
        (LAUNCH, {"control": "live"}, r"no \[attach\] table"),
        (ATTACH, {"control": "yes"}, "unknown control"),
        (ATTACH, {"control": False}, "unknown control"),
        (ATTACH, {"clock": "lockstep"}, "real time"),
        (ATTACH, {"unattended": "no"}, "true or false"),
        (ATTACH, {"start": "direct"}, r"needs attach\.command"),
    ],
)
def test_an_invalid_argument_raises_usage_error(tmp_path, tables, arguments, message):
    with pytest.raises(UsageError, match=message):
        make_env(tmp_path, tables, **arguments)


def test_a_profile_with_both_tables_attaches_only_when_given_control(tmp_path):
    tables = LAUNCH + '[attach]\ntitle = "Game"'
    assert make_env(tmp_path, tables).target.gate == ""
    assert make_env(tmp_path, tables, control="dry-run").target.gate == "not_attached"


def make_window_info(title, size=(640, 360), minimised=False):
    return WindowInfo(1, os.getpid(), title, size, minimised)


@given(st.text().filter(lambda title: "*" not in title and "\uff0a" not in title and title.strip()))
def test_a_title_matches_itself_and_no_longer_one(title):
    matcher = WindowMatcher(None, title, 100)
    assert matcher.find_best_match([make_window_info(f" {title} ")])
    assert not matcher.find_best_match([make_window_info(f"{title} - Browser")])


def test_matching_prefers_unminimised_then_larger_windows():
    windows = [
        make_window_info("a", (900, 900), True),
        make_window_info("b"),
        make_window_info("c", (700, 400)),
    ]
    assert WindowMatcher(None, "*", 100).find_best_match(windows).title == "c"
    assert WindowMatcher(None, "*", 800).find_best_match(windows).title == "a"


@given(st.integers(1, 4000), st.integers(0, 4000), st.data())
def test_rescale_point_round_trips_through_a_larger_size(side, extra, data):
    point = data.draw(st.tuples(*[st.integers(0, side - 1)] * 2))
    small, large = (side, side), (side + extra, side + extra)
    assert rescale_point(rescale_point(point, small, large), large, small) == point


def test_anticheat_names_must_match_in_full(monkeypatch):
    names = ["python", "vgcreate", "gamemonitor.exe", "EasyAntiCheat_EOS.exe", "GameMon.des", "vgc"]
    programs = {os.getpid() + i: normalize_program_name(name) for i, name in enumerate(names)}
    monkeypatch.setattr(anticheat, "list_running_programs", lambda: programs)
    assert anticheat.find_running_anticheat() == ["easyanticheat_eos", "gamemon.des", "vgc"]


def test_the_audit_directory_is_bounded_and_retains_the_newest_records(tmp_path, monkeypatch):
    monkeypatch.setenv("PLAYGYM_HOME", str(tmp_path))
    monkeypatch.setattr(audit, "MAX_FILE_BYTES", 1000)
    monkeypatch.setattr(audit, "MAX_DIRECTORY_BYTES", 5000)
    gate = Gate("live")
    gate.open("game")
    assert {gate.authorize_action("key", index=index) for index in range(500)} == {""}
    gate.close()
    assert sum(path.stat().st_size for path in (tmp_path / "audit").iterdir()) < 5200
    lines = list(map(json.loads, gate.log_path.read_text().splitlines()))
    assert (lines[0]["event"], lines[-1]["event"]) == ("continue", "stop")


def test_actions_are_refused_when_the_audit_log_fails(tmp_path, monkeypatch):
    def raise_disk_full(*_, **__):
        raise OSError

    gate = Gate("live")
    gate.open("game")
    with pytest.raises(BusyError):
        Gate("live").open("game")
    monkeypatch.setattr(audit.AuditLog, "write", raise_disk_full)
    assert gate.authorize_action("key") == gate.refusal_reason == "audit_failed"
    gate.close()
    (tmp_path / "file").touch()
    monkeypatch.setenv("PLAYGYM_HOME", str(tmp_path / "file"))
    with pytest.raises(OutputError, match="PLAYGYM_HOME"):
        gate.open("game")
