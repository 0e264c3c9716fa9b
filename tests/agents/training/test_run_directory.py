import json
import shutil
import sys
from pathlib import Path

import numpy as np
import pytest
from typer.testing import CliRunner

from playgym.agents import make_env, play
from playgym.agents.evaluation import evaluate
from playgym.agents.training import Run, resume, train
from playgym.cli import app
from playgym.errors import MissingDependencyError, UsageError
from playgym.policies.trained import load_trained_policy
from tests.support.doc_examples import find_example
from tests.support.paths import DATA
from tests.support.short_commands import run_shortened_commands
from tests.support.toy_envs import CUE_ENV_ID

FORMAT_1_RUN = DATA / "run-format-1"
PROFILE = """
[launch]
command = ["chocolate-doom", "-iwad", "freedoom1.wad", "-geometry", "320x240", "-nosound"]
size = [320, 240]
[reset]
wait_s = 0.2
[step]
fps = 35
[actions]
noop = []
fire = ["ctrl"]
[rewards]
mine = { call = "code/分数.py:compute_reward" }
"""


def test_format_1_run_plays_and_resumes():
    run = Run.load(shutil.copytree(FORMAT_1_RUN, "run"))
    assert (run.progress.steps, run.episodes[0].length) == (128, 10)
    with run.make_env() as env:
        assert play(env, run.policy(env), seed=5).score == 10
    assert resume(run, steps=192, workers=1).episodes[-1].score >= 8


def test_run_rebuilds_its_env_after_source_files_are_changed_or_deleted(tmp_path):
    (code_directory := tmp_path / "my game" / "code").mkdir(parents=True)
    (code_directory / "分数.py").write_text("def compute_reward(previous, current): return 2")
    (code_directory.parent / "private.txt").write_text("not named by the profile")
    (code_directory.parent / "game.toml").write_text(PROFILE, encoding="utf-8-sig")
    train("my game/game.toml", "run", steps=0, max_steps=3, width=24)
    (code_directory / "分数.py").write_text("def compute_reward(previous, current): return 100")
    moved_run = shutil.move("run", "elsewhere")
    assert {file.name for file in Path(moved_run).rglob("files/**/*.*")} == {"game.toml", "分数.py"}
    assert evaluate(moved_run, moved_run, episodes=1, random_start=0)[0].mean.value == 6
    shutil.rmtree(code_directory.parent)
    assert evaluate(moved_run, moved_run, episodes=1, random_start=0)[0].mean.value == 6


def test_the_commands_of_the_published_results_run():
    run_shortened_commands(find_example("training.md", "--imitate teacher"))
    assert len(list(Path("evals").glob("*/evaluation.json"))) == 5


def test_newer_format_version_is_reported():
    path = Path(shutil.copytree(FORMAT_1_RUN, "run"), "run.json")
    path.write_text(json.dumps({"format": 2}))
    with pytest.raises(UsageError, match="later playgym"):
        Run.load("run")


def test_stored_consent_is_ignored_on_load():
    path = Path(shutil.copytree(FORMAT_1_RUN, "run"), "run.json")
    path.write_text(path.read_text().replace('"arguments": {}', '"arguments": {"control": "live"}'))
    assert "live" in path.read_text()
    assert Run.load("run").recipe.arguments == {}


def test_files_with_bom_and_crlf_load():
    shutil.copytree(FORMAT_1_RUN, "run")
    for path in (Path("run/run.json"), Path("run/episodes.csv")):
        path.write_text(path.read_text(), encoding="utf-8-sig", newline="\r\n")
    assert Run.load("run").episodes == Run.load(FORMAT_1_RUN).episodes


def test_a_policy_file_is_never_unpickled(tmp_path):
    np.savez("policy.npz", design=np.array([print], object))
    with make_env(CUE_ENV_ID) as env, pytest.raises(UsageError, match="not a policy file"):
        load_trained_policy("policy.npz", env)


@pytest.mark.parametrize(
    ("argv", "message"),
    [
        ([], "either ENV or --resume"),
        (["arena", "--resume", "run"], "either ENV or --resume"),
        (["--resume", "nowhere"], "Pass a run directory"),
        (["arena", "--algo", "sac"], "'ppo', 'a2c', 'dqn' or 'bc'"),
        (["arena", "--algo", "bc"], "requires recordings"),
        (["arena", "--imitate", "nowhere"], "There is no directory"),
        (["arena", "--minutes", "-1"], "minutes=-1"),
        (["arena", "--workers", "0"], "workers must be an integer from 1 to 1024, got 0"),
        (["arena", "--tune", "width"], "--tune takes NAME=VALUE"),
        (["arena", "--tune", "learnig_rate=1"], "did you mean 'learning_rate'"),
        (["arena", "--tune", "learning_rate=fast"], "learning_rate"),
        (["arena", "--tune", "n_epochs=0"], "n_epochs=0"),
        (["arena", "--tune", "gamma=99"], "gamma=99"),
        (["arena", "--tune", "ent_coef=much"], "ent_coef='much'"),
        (["arena", "--tune", "clock=realtime"], "--tune cannot set clock"),
        (["arena", "--set", "clock=realtime"], "clock is reserved"),
        (["arena", "--tune", "inputs=imag"], "did you mean 'image'"),
        (["arena", "--device", "phone"], "has no devices"),
        (["arena", "--ray", "local"], "HOST:PORT"),
        (["minecraft", "--set", "backend=practice", "--algo", "DQN"], "needs Discrete"),
        ([CUE_ENV_ID, "--set", "actions=text"], "Make it flat"),
    ],
)
def test_usage_error_is_reported_and_creates_no_output(argv, message, tmp_path):
    result = CliRunner().invoke(app, ["train", *argv])
    assert (result.exit_code, message in result.stderr) == (2, True), result.stderr
    assert not list(tmp_path.glob("runs/*"))


def test_callable_env_argument_cannot_be_stored():
    with pytest.raises(UsageError, match="cannot store"):
        train("arena", arguments={"rewards": {"mine": lambda previous, current: 1}})


def test_only_training_needs_pytorch(monkeypatch):
    monkeypatch.delitem(sys.modules, "playgym.agents.training.trainer", raising=False)
    monkeypatch.setitem(sys.modules, "torch", None)
    assert evaluate(FORMAT_1_RUN, FORMAT_1_RUN, episodes=1, seed=5)[0].mean.value == 10
    with pytest.raises(MissingDependencyError, match=r"pip install '\.\[train\]'"):
        train(CUE_ENV_ID)


def test_train_command_reports_json_and_stops_at_the_time_limit():
    argv = ["train", "Cue-v0", "--minutes", "0.02", "--workers", "1", "--json"]
    report = json.loads(CliRunner().invoke(app, argv).stdout)
    assert (report["run"], report["finished"]) == (str(Path("runs/Cue-v0-ppo-1")), True)
    assert report["steps"] == Run.load(report["run"]).progress.steps
