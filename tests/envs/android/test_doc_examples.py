"""The documentation examples that need a device."""

import shlex
from pathlib import Path

from typer.testing import CliRunner

from playgym.cli import app
from tests.support.android.adb_server import FAKE_JAR
from tests.support.doc_examples import find_example


def test_quick_start_commands_send_input(adb_device, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    Path("my-game.toml").write_text("limits.steps = 5")
    Path("release").write_bytes(FAKE_JAR)
    assert CliRunner().invoke(app, ["android", "attach", adb_device.address]).exit_code == 0
    for line in find_example("android.md", "playgym doctor android").splitlines():
        result = CliRunner().invoke(app, shlex.split(line)[2:])
        assert result.exit_code == 0, result.output
    assert adb_device.device.input_events


def test_vector_env_example_uses_two_devices(make_adb_device):
    first, second = make_adb_device(), make_adb_device()
    text = find_example("android-devices.md", "make_vec")
    exec(text.replace("R58M1", first.address).replace("R58M2", second.address), {})
    assert [len(server.device.input_events) for server in (first, second)] == [1, 1]
