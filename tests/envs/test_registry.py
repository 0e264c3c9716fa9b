import json
import os
import subprocess
import sys
import zipfile

import pytest

from playgym.envs import TargetSpec, register_target
from playgym.errors import UsageError
from tests.support.mcp_host import McpHost
from tests.support.paths import ROOT


@pytest.fixture(scope="module")
def site_packages(tmp_path_factory):
    """Build the example package's wheel and unpack it, which is all that installing it does."""
    directory = tmp_path_factory.mktemp("site-packages")
    build = [sys.executable, "-m", "hatchling", "build", "-t", "wheel", "-d", directory]
    subprocess.run(build, cwd=ROOT / "tests/support/example_target", check=True)
    with zipfile.ZipFile(next(directory.glob("*.whl"))) as wheel:
        wheel.extractall(directory)
    return directory


@pytest.fixture
def installed_example(site_packages, monkeypatch, tmp_path):
    monkeypatch.setenv("PYTHONPATH", str(site_packages), prepend=os.pathsep)
    monkeypatch.chdir(tmp_path)


def run_python(*arguments):
    process = subprocess.run([sys.executable, *arguments], capture_output=True, text=True)
    assert process.returncode == 0, process.stdout + process.stderr
    return process.stdout


def run_command(*arguments):
    return json.loads(run_python("-m", "playgym", *arguments, "--json"))


@pytest.mark.parametrize("name", ["corridor", "example/Corridor-v0"])
def test_play_uses_an_installed_targets_reflex_and_reading_kind(installed_example, name):
    (episode,) = run_command("play", name)["episodes"]
    assert (episode["end"], episode["steps"], episode["readings"]) == ("exit", 15, {"column": 15})


def test_train_uses_an_installed_targets_defaults_in_worker_processes(installed_example, tmp_path):
    run_command("train", "corridor", "--out", "run", "--workers", "2", "--tune", "n_steps=32")
    settings = json.loads((tmp_path / "run/run.json").read_text())["settings"]
    assert (settings["steps"], settings["copies"], settings["inputs"]) == (128, 2, ["readings"])


def test_agent_uses_an_installed_targets_goal(installed_example):
    result = run_command("agent", "corridor", "walk to 5", "--planner", "rules")
    assert (result["outcome"], result["episode"]["score"]) == ("completed", 5)


def test_mcp_serves_an_installed_targets_goal_tool_playbook_and_check(installed_example):
    with McpHost("corridor") as host:
        assert host.call_tool("walk", column=4)["readings"] == {"column": 4}
        assert host.call_tool("distance") == 11
        assert [check["name"] for check in host.call_tool("doctor")] == ["corridor"]
        playbook = host.call_method("tools/call", name="playbook", arguments={})
        assert "won at column 15" in playbook["content"][0]["text"]
        host.stdin.close()
        assert host.wait(10) == 0


def test_doctor_runs_an_installed_targets_check(installed_example):
    assert run_command("doctor", "corridor")["checks"][0]["detail"] == "16 columns"


def test_gym_make_works_after_importing_the_targets_package(installed_example):
    run_python("-c", "import gymnasium, playgym_corridor; gymnasium.make('example/Corridor-v0')")


def test_a_broken_entry_point_affects_only_its_own_name(tmp_path, monkeypatch):
    (metadata := tmp_path / "broken-1.dist-info").mkdir()
    (metadata / "METADATA").write_text("Name: broken\nVersion: 1\n")
    (metadata / "entry_points.txt").write_text("[playgym.targets]\nbroken = no_such_module:X\n")
    monkeypatch.setenv("PYTHONPATH", str(tmp_path), prepend=os.pathsep)
    script = """
from playgym.agents import make_env
from playgym.envs import registry
from playgym.errors import MissingDependencyError
from playgym.policies import make_policy

for name in ("arena", "freedoom", "vectoroids", "playgym/Arena-v0"):
    make_policy("random", make_env(name))
assert registry._scan_entry_points.cache_info().misses == 0, "built-in names need no scan"
assert registry.load_targets() == list(registry.BUILTIN_TARGETS)
try:
    make_env("broken")
except MissingDependencyError as error:
    print(error)
"""
    assert "broken = 'no_such_module:X' failed to load" in run_python("-c", script)


def test_invalid_and_conflicting_specs_are_rejected():
    with pytest.raises(UsageError, match="got 'my_game'"):
        TargetSpec(name="my_game")
    with pytest.raises(UsageError, match="both env_id and env"):
        TargetSpec(name="game", env_id="Game-v0")
    with pytest.raises(UsageError, match="already registered as 'icey'"):
        register_target(TargetSpec(name="icey"))
