"""Every path parameter accepts any `os.PathLike`."""

import os
from pathlib import Path

import pytest

import playgym
from playgym import replays
from playgym.agents import make_env, play
from playgym.agents.evaluation import evaluate
from playgym.errors import UsageError
from playgym.policies import make_policy
from playgym.policies.minecraft.goals import Build
from playgym.wrappers import RecordEpisodes
from tests.support.probe_helpers import write_probe_profile

PACKAGE_DIRECTORY = Path(playgym.__file__).parent


class CustomPath:
    def __init__(self, path):
        self._path = os.fspath(path)

    def __fspath__(self):
        return self._path


@pytest.fixture(params=[Path, CustomPath])
def path_type(request, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    return request.param


@pytest.mark.parametrize("name", ["game.toml", "game-v2", "arena"])
def test_make_env_takes_profile_path(path_type, name):
    profile = write_probe_profile(Path()).rename(name)
    assert make_env(path_type(profile)).unwrapped.profile.path == profile.absolute()


def test_make_env_rejects_other_types():
    with pytest.raises(UsageError, match="got 3"):
        make_env(3)


def test_android_takes_task_path(path_type):
    task = next(PACKAGE_DIRECTORY.rglob("practice-form.toml"))
    env = make_env("android", device="practice", task=path_type(task))
    assert env.unwrapped.profile.path == task


def test_icey_takes_program_path(path_type):
    make_env("icey", control="dry-run", program=path_type("ICEY.exe")).close()


def test_build_goal_takes_blueprint_path(path_type):
    assert Build(blueprint=path_type("hut.json")).blueprint == "hut.json"


def test_policy_and_recording_functions_take_paths(path_type):
    Path("policy.py").write_text("def act(observation):\n    return 0\n")
    with RecordEpisodes(make_env("arena"), path_type("runs")) as env:
        play(env, make_policy(path_type("policy.py:act"), env), max_steps=2)
    runs = path_type("runs")
    assert list(replays.Episode(path_type(env.path)).actions) == [0, 0]
    replays.export(runs, path_type("a.mp4"))
    replays.write_report(replays.audit(runs), path_type("a.html"), videos={0: path_type("a.mp4")})
    assert replays.rescore(runs, profile=path_type(env.unwrapped.profile.path)).frames
    result = evaluate("arena", "noop", episodes=1, max_steps=2, workers=1, progress=False)
    result.plot(path_type("a.png"))
    assert Path("a.html").exists() and Path("a.png").exists()
