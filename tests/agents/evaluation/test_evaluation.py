import json
import signal
import subprocess
import sys
from pathlib import Path

import numpy as np
import psutil
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from stable_baselines3 import PPO
from typer.testing import CliRunner

from playgym import replays
from playgym.agents import make_env
from playgym.agents.evaluation import evaluate
from playgym.agents.evaluation.statistics import estimate_mean_and_iqm
from playgym.cli import app
from playgym.errors import RefusedError, TargetLostError, UsageError
from playgym.policies import make_policy
from tests.support.desktop.virtual_desktop import wait_until
from tests.support.toy_envs import CUE_ENV_ID, EPISODE_LENGTH, choose_expert_action, read_events


def test_estimates_match_worked_examples():
    mean, iqm = estimate_mean_and_iqm([0, 1, 2, 3, 4, 5, 6, 1000])
    assert (mean.value, iqm.value) == (127.625, 3.5)
    assert estimate_mean_and_iqm([7])[0] == (7, None, None)
    scores = np.random.default_rng(1).normal(10, 2, 400)
    mean, _ = estimate_mean_and_iqm(scores)
    assert mean.high - mean.low == pytest.approx(2 * 1.96 * scores.std() / 20, rel=0.04)


@settings(max_examples=25)
@given(st.lists(st.integers(-1000, 1000), min_size=2, max_size=20))
def test_confidence_intervals_are_bounded_by_the_scores_and_order_independent(scores):
    estimates = estimate_mean_and_iqm(scores)
    assert estimates == estimate_mean_and_iqm(scores[::-1])
    for value, low, high in estimates:
        assert min(scores) <= low <= value <= high <= max(scores)


def test_all_policy_types_use_the_same_seeds_and_are_recorded(bc_run):
    Path("mine.py").write_text("def left(observation): return 0")
    policies = [bc_run, choose_expert_action, "random", "mine.py:left", "constant"]
    result = evaluate(CUE_ENV_ID, policies, "out", episodes=6, seed=3, workers=2)
    assert result["choose_expert_action"].mean == (10, 10, 10)
    assert result[0].mean.low > result["random"].mean.high
    assert result["constant"].mean.value >= result["mine.py:left"].mean.value
    for policy_result in result.standings:
        recorded = {
            episode.seed: episode.score for episode in replays.load(policy_result.recording)
        }
        assert recorded == {episode.seed: episode.score for episode in policy_result.episodes}
        assert sorted(recorded) == [3, 4, 5, 6, 7, 8]
    assert len(replays.load("out")) == 30
    stored = json.loads(Path("out/evaluation.json").read_text())["policies"][1]
    assert (stored["iqm"]["low"], stored["outcomes"]) == (10, {"terminated": 6})
    assert Path("out/evaluation.png").read_bytes().startswith(b"\x89PNG")
    assert str(result) == str(evaluate(CUE_ENV_ID, policies, episodes=6, seed=3, workers=1))
    with pytest.raises(UsageError, match="not empty"):
        evaluate(CUE_ENV_ID, "random", "out")


def test_the_best_constant_action_is_found():
    assert evaluate("arena", "constant", episodes=1, max_steps=20, workers=1)[0].policy in (
        f"constant ({name})" for name in ("right", "jump_right", "light_right", "dash", "rush")
    )
    best = evaluate("Pendulum-v1", "constant", episodes=3, workers=1)[0]
    constant_policies = {str(a): lambda _, a=a: np.float32([a]) for a in (-2, 0, 2)}
    policy_results = evaluate("Pendulum-v1", constant_policies, episodes=3, workers=1).standings
    assert best.mean == max(policy_result.mean for policy_result in policy_results)


def test_random_starts_differ_by_seed_and_count_in_the_score():
    options = {"episodes": 4, "random_start": 8, "workers": 1}
    policy_result = evaluate(CUE_ENV_ID, choose_expert_action, "out", **options)[0]
    assert all(2 <= episode.steps <= EPISODE_LENGTH - 4 for episode in policy_result.episodes)
    assert [e.score for e in policy_result.episodes] == [e.score for e in replays.load("out")]
    assert len({episode.steps for episode in policy_result.episodes}) > 1


def test_success_is_defined_by_the_env_or_the_success_argument():
    options = {"episodes": 2, "workers": 1, "arguments": {"backend": "practice"}}
    result = evaluate("minecraft", ["reflex", "random"], max_steps=120, **options)
    assert [policy_result.success_rate for policy_result in result.standings] == [1, 0]
    assert result["reflex"].outcomes == {"arrived": 2}
    assert evaluate(CUE_ENV_ID, "random", episodes=1)[0].success_rate is None
    assert evaluate(CUE_ENV_ID, "random", episodes=1, success=["terminated"])[0].success_rate == 1


def test_the_command_compares_an_agent_with_the_reflex():
    policies = ["reflex", "agent:advance through the level", "--planner", "rules"]
    argv = ["eval", "arena", *policies, "--episodes=1", "--max-steps=60", "--json"]
    report = json.loads(CliRunner().invoke(app, argv).stdout)
    assert [policy["mean"]["value"] > 0.5 for policy in report["policies"]] == [True, True]
    assert not replays.audit(report["folder"]).findings


def test_target_lost_is_reported_as_an_outcome_with_exit_code_1(log_path):
    argv = ["eval", CUE_ENV_ID, "--episodes=4", "--workers=1", f"--set=log={log_path}"]
    result = CliRunner().invoke(app, [*argv, "--set=fault=target_lost"])
    assert result.exit_code == 1
    assert "3 terminated, 1 target_lost" in result.stdout


def test_takeover_stops_the_evaluation_and_is_recorded(log_path):
    with pytest.raises(RefusedError, match="took over"):
        evaluate(
            CUE_ENV_ID, "random", "out", arguments={"log": log_path, "fault": "takeover"}, workers=1
        )
    assert [e.end for e in replays.load("out")] == ["terminated", "terminated", "interrupted"]
    assert [event.kind for event in replays.load("out")[-1].events] == ["takeover"]


def test_sb3_model_is_accepted_and_an_env_bound_policy_is_rejected():
    model = PPO("MlpPolicy", "CartPole-v1", n_steps=64)
    assert evaluate("CartPole-v1", model, episodes=1)["PPO"].mean.value >= 8
    with make_env("minecraft", backend="practice") as env, pytest.raises(UsageError, match="tied"):
        evaluate("minecraft", make_policy("reflex", env), arguments={"backend": "practice"})


def test_a_completed_goal_is_a_success_only_when_that_end_is_chosen():
    def get_success_rate(*success):
        return evaluate("arena", "advance seconds=1", episodes=1, success=success)[0].success_rate

    assert (get_success_rate(), get_success_rate("cleared"), get_success_rate("completed")) == (
        0,
        0,
        1,
    )


def test_interrupt_preserves_the_results_of_completed_policies(log_path):
    arguments = {"log": log_path, "fault": "interrupt"}
    with pytest.raises(KeyboardInterrupt):
        evaluate(
            CUE_ENV_ID,
            [choose_expert_action, "random"],
            "out",
            episodes=2,
            arguments=arguments,
            workers=1,
        )
    (stored,) = json.loads(Path("out/evaluation.json").read_text())["policies"]
    assert stored["mean"]["value"] == 10


@pytest.mark.parametrize(
    ("fault", "error"),
    [("aborted", KeyboardInterrupt), ("takeover", RefusedError), ("nan_reward", UsageError)],
)
def test_faults_during_random_start_stop_the_evaluation(fault, error, log_path):
    arguments = {"log": log_path, "fault": fault, "fault_step": 1}
    with pytest.raises(error):
        evaluate(CUE_ENV_ID, choose_expert_action, episodes=1, random_start=4, arguments=arguments)


def test_every_episode_includes_its_random_start():
    policy_result = evaluate(
        CUE_ENV_ID, choose_expert_action, episodes=10, random_start=14, workers=1
    )[0]
    assert max(episode.steps for episode in policy_result.episodes) <= EPISODE_LENGTH - 7
    with pytest.raises(UsageError, match="Lower random_start"):
        evaluate(CUE_ENV_ID, choose_expert_action, episodes=1, random_start=30)


def test_repeated_worker_crashes_raise_target_lost():
    with pytest.raises(TargetLostError, match="status -9"):
        evaluate(CUE_ENV_ID, "random", episodes=2, arguments={"fault": "always_die"}, workers=2)


def test_worker_exception_includes_the_remote_traceback(log_path):
    with pytest.raises(ZeroDivisionError, match=r"toy_envs\.py"):
        evaluate(
            CUE_ENV_ID,
            "random",
            arguments={"log": log_path, "fault": "raise", "fault_step": 1},
            workers=2,
        )


@pytest.mark.parametrize("signal_name", ["SIGKILL", "SIGINT"])
def test_busy_workers_exit_with_a_script_that_has_no_main_guard(signal_name, log_path):
    arguments = {"log": str(log_path), "fault": "hang", "fault_step": 1}
    Path("script.py").write_text(
        "from playgym.agents.evaluation import evaluate\n"
        f"evaluate({CUE_ENV_ID!r}, 'random', arguments={arguments}, workers=2)"
    )
    with subprocess.Popen([sys.executable, "script.py"], stderr=subprocess.DEVNULL) as script:
        worker = psutil.Process(wait_until(lambda: read_events(log_path, "fault"))[0]["pid"])
        script.send_signal(getattr(signal, signal_name))
    wait_until(lambda: not worker.is_running() or worker.status() == "zombie")


def test_notebook_html_escapes_labels(browser, tmp_path):
    label = "<script>alert(1)</script> $x^$ 策略"
    page = tmp_path / "page.html"
    html = evaluate(CUE_ENV_ID, {label: choose_expert_action}, episodes=2, workers=1)._repr_html_()
    page.write_text(f'<meta charset="utf-8">{html}', encoding="utf-8")
    browser.get(page.as_uri())
    cells = [cell.text for cell in browser.find_elements("tag name", "td")]
    assert cells[:2] == [label, "10.00 (10.00 to 10.00)"]
    assert browser.execute_script("return document.images[0].naturalWidth") == 800


@pytest.mark.parametrize(
    ("argv", "message"),
    [
        (["arena", "reflx"], "did you mean 'reflex'"),
        (["arena", "missing.npz"], "Cannot read missing.npz"),
        (["arena", "--episodes", "0"], "episodes must be an integer from 1 to 100,000, got 0"),
        (["arena", "--success", "clear"], "did you mean 'cleared'"),
        (["arena", "--no-record", "--frames", "lossy"], "frames requires a recording"),
        (["icey", "--workers", "2"], "--allow-input"),
    ],
)
def test_usage_error_is_reported_and_creates_no_output(argv, message, tmp_path):
    result = CliRunner().invoke(app, ["eval", *argv])
    assert (result.exit_code, message in result.stderr) == (2, True), result.stderr
    assert not list(tmp_path.glob("evals/*"))
