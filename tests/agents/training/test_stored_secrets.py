"""Recordings, runs and exports hold no secret and no consent, and runs stay usable."""

import json
import shutil
import tomllib
from pathlib import Path

import gymnasium as gym
import minari
import psutil
import pytest

from playgym import replays
from playgym.agents import make_env
from playgym.agents.env_config import EnvConfig
from playgym.agents.evaluation import evaluate
from playgym.agents.training import Progress, Run, resume, train
from playgym.agents.training.settings import Settings
from playgym.errors import UsageError
from playgym.replays.env_metadata import describe_env
from playgym.wrappers import RecordEpisodes, recorder

PROFILE = """
# The previous password was swordfish4.
[launch]
command = ["{python}", "{profile}/game.py", "-password", "swordfish1", "{profile}/server.ini"]
size = [480, 480]
files = { "login.cfg" = "user=me\\npassword=swordfish2\\n" }
env = { STEAM_TOKEN = "swordfish3" }
[reset]
wait_s = 0.1
[actions]
noop = []
fire = ["space"]
[rewards]
token = { call = "reward.py:compute_reward" }
"""
GAME = """
import os, sys
import launcher
values = [sys.argv[2], open("login.cfg").read(), os.environ["STEAM_TOKEN"]]
values.append(open(sys.argv[3]).read())
print("login:", *values, flush=True)
assert not any("redacted" in value for value in values)
launcher.launch(os.path.dirname(__file__))
"""
LAUNCHER = """
import os
def launch(directory):
    program = open(os.path.join(directory, "program.txt")).read()
    os.execv(program, [program, "--nosound"])
"""


@pytest.fixture
def profile(tmp_path):
    files = {
        "game.toml": PROFILE,
        "game.py": GAME,
        "launcher.py": LAUNCHER,
        "program.txt": "/usr/games/vectoroids",
        "server.ini": "rcon_password = swordfish5\n",
        "reward.py": "def compute_reward(previous, current): return 2",
    }
    (directory := tmp_path / "game").mkdir()
    for name, text in files.items():
        (directory / name).write_text(text)
    return directory / "game.toml"


def find_leaking_files(directory):
    files = filter(Path.is_file, Path(directory).rglob("*"))
    return [file.name for file in files if b"swordfish" in file.read_bytes()]


def evaluate_mean_score(run):
    return evaluate(run, "noop", episodes=1, workers=1, random_start=0)[0].mean.value


def test_a_run_holds_no_secret_and_reads_them_from_the_original_profile(profile):
    run = train(profile, "run", steps=0, max_steps=3, width=24, workers=1, copies=1)
    assert find_leaking_files("run") == []
    profile.write_text(PROFILE + "# a comment\n")
    assert Run.load(run).make_env().unwrapped.profile.path == profile
    resume(run, steps=0, workers=1)
    profile.write_text(PROFILE.replace('token = { call = "reward.py:compute_reward" }', ""))
    assert evaluate_mean_score(run) == 6  # the stored rewards, with the original's secrets
    assert find_leaking_files("run") == []

    moved_directory = shutil.move(profile.parent, "moved")
    with pytest.raises(UsageError, match=r"game\.toml.*secrets.*--set profile="):
        evaluate_mean_score(run)
    assert Run.load(run).make_env(profile=f"{moved_directory}/game.toml").unwrapped.profile.launch


@pytest.mark.parametrize("edit", ["# a comment\n", "[observation]\nsize = [32, 32]\n"])
def test_game_resolves_relative_paths_after_a_profile_edit(profile, edit):
    (profile.parent.parent / "shared.py").write_text(
        "def compute_reward(previous, current): return 5"
    )
    profile.write_text(text := PROFILE.replace("reward.py", "../shared.py"))
    env_config = EnvConfig.from_name(profile, None, {}).bundle_dependencies()
    profile.write_text(text + edit)
    with env_config.make_env() as env:
        env.reset(seed=0)
        observation, reward, *_ = env.step(0)
    assert (observation["image"].shape != (32, 32, 3), reward) == (True, 5)


def test_bundled_modules_and_scripts_work_after_the_source_directory_is_deleted(profile):
    (script := profile.parent / "game.py").write_text("#!/usr/bin/env python3" + GAME)
    script.chmod(0o755)
    (profile.parent / "launcher.py").write_text(
        "import os\ndef launch(_): os.execv('/usr/games/vectoroids', ['game', '--nosound'])"
    )
    profile.write_text(PROFILE.replace('"{python}", ', ""))
    env_config = EnvConfig.from_name(profile, None, {}).bundle_dependencies()
    shutil.rmtree(profile.parent)
    with env_config.make_env() as env:
        assert env.reset(seed=0)[1]["error"] == ""


def test_a_recording_and_its_exports_hold_no_secret_from_a_crash(profile):
    with RecordEpisodes(make_env(str(profile)), "recording") as env:
        env.reset(seed=0)
        (game,) = (p for p in psutil.Process().children(True) if p.name() == "vectoroids")
        game.kill()
        while not env.step(0)[3]:
            pass
    (episode,) = replays.load("recording")
    assert "login: [redacted] user=me" in episode.infos[-1]["error"]
    assert "swordfish" not in f"{episode.about}{list(episode.infos)}{episode.events}".replace(
        "swordfish5",
        "",  # not in the profile
    )
    assert tomllib.loads(episode.about.profile.text)["actions"]["fire"] == ["space"]
    replays.export("recording", "steps.csv")
    assert "swordfish1" not in Path("steps.csv").read_text(encoding="utf-8")


def test_typed_text_is_redacted_and_the_rest_of_the_task_is_recorded(tmp_path):
    (task := tmp_path / "task.toml").write_text(
        '[reset]\nsteps = [{ text = "swordfish" }, { key = "enter" }]\n[limits]\nsteps = 2\n'
    )
    arguments = {"device": "practice", "task": task}
    run = train("android", "run", arguments=arguments, steps=0, width=24, workers=1, copies=1)
    assert find_leaking_files("run") == []
    with Run.load(run).make_env() as env:
        assert env.unwrapped.profile.reset.steps[0].text.get_secret_value() == "swordfish"
        steps = tomllib.loads(describe_env(env)["profile"]["text"])["reset"]["steps"]
    assert steps == [{"text": "[redacted]"}, {"key": "enter"}]


def test_a_reward_named_like_a_secret_is_stored(tmp_path):
    (tmp_path / "reward.py").write_text("def compute_reward(previous, current): return 2")
    rewards = dict.fromkeys(
        ["pickup_key", "token", "secret"], f"{tmp_path}/reward.py:compute_reward"
    )
    env_config = EnvConfig.from_name("arena", None, {"rewards": rewards}).bundle_dependencies()
    assert env_config.public_arguments == {"rewards": rewards}
    assert describe_env(env_config.make_base_env())["spec"]["kwargs"]["rewards"] == rewards


def test_a_redacted_argument_is_never_passed_to_an_env():
    env_config = EnvConfig("CartPole-v1", arguments={"login": {"password": "swordfish"}})
    stored = Run(Path(), env_config, Settings(), Progress()).to_dict()["env"]["arguments"]
    with pytest.raises(UsageError, match="--set login="):
        EnvConfig("CartPole-v1", arguments=stored).make_base_env()


@pytest.mark.parametrize("recorded_by_0_3_0", [False, True])
def test_no_stored_spec_holds_consent(recorded_by_0_3_0, tmp_path, monkeypatch):
    monkeypatch.setenv("MINARI_DATASETS_PATH", str(tmp_path / "minari"))
    consent = {"approve": True, "control": "live"}
    game = gym.make("playgym/Android-v0", device="practice", **consent)
    if recorded_by_0_3_0:
        metadata = describe_env(game)
        metadata["spec"]["kwargs"] |= {**consent, "allow_commands": True, "token": "[redacted]"}
        monkeypatch.setattr(recorder, "describe_env", lambda _: metadata)
    with RecordEpisodes(game, "recording") as env:
        env.reset(seed=0)
        env.step(0)
    assert ("approve" in replays.load("recording")[0].about.spec["kwargs"]) == recorded_by_0_3_0
    replays.export_minari("recording", "phone/test-v0")
    spec = json.loads(minari.load_dataset("phone/test-v0").storage.metadata["env_spec"])
    assert spec["kwargs"] == {"device": "practice"}
