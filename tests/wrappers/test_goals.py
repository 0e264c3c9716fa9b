import sys
import threading
import time

import gymnasium as gym
import pytest
from hypothesis import given
from hypothesis import strategies as st
from stable_baselines3 import PPO

from playgym.agents import Runner, make_env, play
from playgym.agents.evaluation.episode_worker import PolicySpec
from playgym.agents.mcp.tool_handlers import ToolDispatcher
from playgym.agents.prompt_context import load_playbook
from playgym.errors import BusyError, UsageError
from playgym.policies import make_policy
from playgym.policies.goals import parse_goal
from playgym.policies.icey import GOALS, Advance, Sequence
from playgym.replays import load
from playgym.wrappers import GoalWrapper, RecordEpisodes
from tests.support.desktop.virtual_desktop import wait_until
from tests.support.realtime_arena import get_pressed_keys, make_realtime_arena

WALK_GOAL = "sequence items=" + ",".join(["move:left:5000"] * 12)


def test_step_runs_goal_and_reports_result(tmp_path):
    inner_env = RecordEpisodes(make_env("arena", render_mode="rgb_array"), tmp_path)
    with GoalWrapper(inner_env) as env:
        _, reset_info = env.reset(seed=0)
        _, reward, terminated, truncated, info = env.step("advance seconds=20")
        assert (info["outcome"], terminated, truncated) == ("completed", False, False)
        assert 20 <= info["game_time_s"] < 21 and reward > 3 and info["account"]
        assert info.keys() == reset_info.keys() and not get_pressed_keys(env)
        assert 2 <= len(info["key_frames"]) <= 3
        assert (info["key_frames"][-1] == env.render()).all()
        for goal in ({"goal": "Fight", "until": "safe"}, *[Advance(seconds=60)] * 3):
            _, goal_reward, terminated, _, info = env.step(goal)
            reward += goal_reward
            if terminated:
                break
        assert (info["end"], info["outcome"]) == ("cleared", "completed")
        with pytest.raises(UsageError, match="reset"):
            env.step("advance")
    (episode,) = load(tmp_path)
    assert episode.score == pytest.approx(reward)
    goals = [event.data["goal"] for event in episode.events if event.kind == "goal"]
    assert goals[:2] == ["advance seconds=20.0", "fight until=safe"]


def test_goals_run_on_minecraft_and_android():
    with GoalWrapper(make_env("minecraft", backend="practice")) as env:
        env.reset(seed=0)
        info = env.step("collect block=grass_block count=3")[4]
        assert info["outcome"] == "completed" and sum(info["inventory"].values()) >= 3
    with GoalWrapper(make_env("android", device="practice")) as env:
        env.reset(seed=0)
        assert env.step("open_app app=nothing.such")[4]["outcome"] == "failed"
        assert env.step("play_practice_game")[1] > 50


def test_profile_env_derives_goals_from_reflex_and_actions():
    with GoalWrapper(make_env("freedoom"), time_limit_s=3) as env:
        ammo = env.reset(seed=0)[1]["readings"]["ammo"]
        info = env.step("press action=fire seconds=1.6")[4]
        assert info["readings"]["ammo"] < ammo and info["game_time_s"] == pytest.approx(1.6)
        assert not get_pressed_keys(env)
        assert env.step("play seconds=10")[4]["outcome"] == "timeout"


def test_arena_window_env_has_arena_and_generic_goals():
    with GoalWrapper(make_env("playgym/Window-v0", profile="arena", clock="lockstep")) as env:
        assert {"advance", "sequence", "press", "play"} <= env.goals.kinds.keys()
        assert load_playbook(env) == load_playbook(GoalWrapper(make_env("arena")))
        env.reset(seed=0)
        _, reward, _, _, info = env.step("advance Seconds=2")
        assert reward > 0 and info["outcome"] == "completed"


def test_play_releases_keys_at_max_steps():
    with make_env("arena") as env:
        for steps in (0, 2):
            assert play(env, make_policy("right", env), max_steps=steps).steps == steps
            assert not get_pressed_keys(env)


@pytest.mark.parametrize("bad_kwargs", [{"max_episode_steps": 0}, {"size": 5}, {"name": "sesame"}])
def test_invalid_env_argument_raises_usage_error(bad_kwargs):
    with pytest.raises(UsageError) as raised:
        make_env("arena", **{"tap_spacing_s": 0.123} | bad_kwargs)
    assert "0.123" not in str(raised.value)


def test_model_policy_is_deterministic_for_a_seed():
    with gym.make("CartPole-v1") as env:
        policy = PolicySpec.from_policy(PPO("MlpPolicy", env), env).make_policy(env)
        first_lengths, second_lengths = (
            [play(env, policy, seed=seed).steps for seed in range(5)] for _ in range(2)
        )
    assert first_lengths == second_lengths


def test_goal_name_cannot_shadow_a_tool():
    env = GoalWrapper(make_env("arena"), policies={"stop": "noop"})
    with Runner(env) as runner, pytest.raises(UsageError, match="'stop'"):
        ToolDispatcher(runner)


def test_sb3_can_select_fixed_goals_and_execute_a_goal():
    goals = ["advance seconds=1", "fight seconds=1", "explore seconds=1"]
    with GoalWrapper(make_env("arena"), goals, key_frames=0) as env:
        assert env.action_space == gym.spaces.Discrete(3)
        PPO("MultiInputPolicy", env, n_steps=4, batch_size=4, n_epochs=1).learn(4)
        assert env.loop.result.steps >= 4 * 15
    model = PPO("MlpPolicy", "CartPole-v1", seed=0)
    with GoalWrapper(gym.make("CartPole-v1"), policies={"balance": model}) as env:
        initial_observation = env.reset(seed=0)[0]
        observation = env.step("balance seconds=0.02")[0]
        env.env.reset(seed=0)
        assert (
            env.env.step(model.predict(initial_observation, deterministic=True)[0])[0]
            == observation
        ).all()


def test_invalid_goal_raises_without_stepping():
    with GoalWrapper(make_env("arena")) as env:
        env.reset(seed=0)
        for goal, error_pattern in [
            ("advnce", "did you mean 'advance'"),
            ("advance seconds=900", "advance.seconds.*less than or equal to 60"),
            ("advance control=live", "advance.control.*not permitted"),
            (3, "not a goal"),
        ]:
            with pytest.raises(UsageError, match=error_pattern):
                env.step(goal)
            assert goal not in env.action_space
        assert env.loop.result.steps == 0 and env.action_space.sample() in env.action_space


@given(st.text(), st.text())
def test_goal_text_round_trips_and_invalid_text_raises(items, invalid_text):
    assert parse_goal(str(Sequence(items=items)), GOALS) == Sequence(items=items)
    assert parse_goal(r"sequence items=C:\plans\#1", GOALS).items == r"C:\plans\#1"
    with pytest.raises(UsageError):
        parse_goal(f"sequence x{invalid_text}", GOALS)


@pytest.fixture
def runner():
    with GoalWrapper(make_realtime_arena()) as env, Runner(env) as runner:
        runner.reset(0)
        yield runner


def test_goal_continues_during_look_and_stop_releases_keys(runner):
    runner.start(WALK_GOAL)
    wait_until(lambda: get_pressed_keys(runner.env) == ("a",))
    status, image = runner.look()
    assert status.running.startswith("sequence") and image.shape == (360, 640, 3)
    assert runner.wait(0.2) is None and runner.status().seconds > status.seconds
    with pytest.raises(BusyError, match="Stop it first"):
        runner.call(print, sends_input=True)
    assert runner.stop().outcome == "aborted" and not get_pressed_keys(runner.env)
    assert (
        runner.status().last.account.startswith("it was stopped") and runner.wait() is runner.last
    )
    assert runner.call(threading.current_thread, sends_input=True).name == "playgym-runner"


def test_steer_updates_the_running_goal(runner):
    with pytest.raises(UsageError, match="No goal"):
        runner.steer("advance")
    runner.start("advance focus=right")
    wait_until(lambda: "d" in get_pressed_keys(runner.env))
    runner.steer("advance focus=left seconds=2")
    wait_until(lambda: "a" in get_pressed_keys(runner.env))
    assert runner.last is None and "focus=left" in runner.wait().goal


def test_goal_aborts_after_idle_timeout():
    with GoalWrapper(make_realtime_arena()) as env, Runner(env, silence_s=0.3) as runner:
        runner.start(WALK_GOAL, reset=True)
        assert runner.wait(0.8) is None  # waiting suspends the idle timeout
        assert "silent" in wait_until(lambda: runner.last).account and not get_pressed_keys(env)


def test_policy_exit_fails_goal_and_releases_keys():
    actions = iter([1, 1])
    env = GoalWrapper(
        make_realtime_arena(), policies={"mine": lambda _: next(actions, 0) or sys.exit()}
    )
    with env, Runner(env) as runner:
        runner.start("mine", reset=True)
        result = runner.wait()
        assert (result.outcome, result.steps, get_pressed_keys(env)) == ("failed", 2, ())
        runner.start("advance seconds=1", reset=True)
        assert runner.wait().steps >= 15


def test_queued_call_is_dropped_on_timeout():
    executed = []
    with GoalWrapper(make_env("arena")) as env, Runner(env, patience_s=0.1) as runner:
        with pytest.raises(BusyError, match="still running"):
            runner.call(lambda: time.sleep(1.5))
        with pytest.raises(BusyError, match="dropped"):
            runner.call(lambda: executed.append("late"))
    assert not executed


def test_segments_pause_game_and_return_unpaused_frame():
    with GoalWrapper(make_realtime_arena(), segments=True) as env:
        env.reset(seed=0)
        for _ in range(2):
            info = env.step("advance seconds=1")[4]
            assert env.unwrapped.true_state().screen == "pause"
            assert info["readings"]["hud"] > 0.5 and info["outcome"] == "completed"
    with pytest.raises(UsageError, match="cannot be paused"):
        GoalWrapper(make_env("freedoom", clock="realtime"), segments=True)
