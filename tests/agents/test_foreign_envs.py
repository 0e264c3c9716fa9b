"""A third-party env may use playgym's attribute names and `info` keys for its own purposes."""

import json
from copy import deepcopy
from types import SimpleNamespace

import gymnasium as gym
import numpy as np
import pytest
from typer.testing import CliRunner

from playgym.agents import Runner, make_env, play
from playgym.agents.evaluation import evaluate
from playgym.agents.mcp.tool_handlers import ToolDispatcher
from playgym.agents.prompt_context import build_state_summary, to_compact_json
from playgym.agents.watch import Watched
from playgym.cli import app
from playgym.envs.target_lookup import diagnose_env
from playgym.errors import UsageError
from playgym.policies import make_policy
from playgym.wrappers import GoalWrapper

ATTRIBUTES = (
    *("release", "note", "finish_episode", "pause", "resume", "drive", "diagnose", "idle_action"),
    *("realtime", "profile", "target", "action_names", "reading_names", "phone", "task"),
)
INFO_KEYS = ("readings", "game_time_s", "gate", "view", "end", "error", "chat", "sent", "overruns")
VALUES = {
    "number": 1.5,
    "text": "north",
    "array": np.ones(3),
    "object": SimpleNamespace(reflex=1, ends=[1], success=1, read_user_keys=1),
}


class PlainEnv(gym.Env):
    action_space, observation_space = gym.spaces.Discrete(2), gym.spaces.Discrete(6)

    def __init__(self, render_mode=None):
        self.info = {}

    def reset(self, *, seed=None, options=None):
        super().reset(seed=seed)
        self.step_count = 0
        return 0, deepcopy(self.info)

    def step(self, action):
        self.step_count += 1
        return self.step_count, 1.0, self.step_count == 5, False, deepcopy(self.info)


class ForeignEnv(PlainEnv):
    def __init__(self, kind, render_mode=None):
        def fail(speed):
            raise AssertionError("a foreign method was called")

        value = VALUES.get(kind, fail)
        vars(self).update(dict.fromkeys(ATTRIBUTES, value))
        self.info = dict.fromkeys(INFO_KEYS, value) if kind in VALUES else {}


@pytest.fixture(params=[*VALUES, "method"])
def env_id(request, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    spec = gym.envs.registration.EnvSpec("Foreign-v0", ForeignEnv, kwargs={"kind": request.param})
    monkeypatch.setitem(gym.registry, spec.id, spec)
    return spec.id


def test_play_and_audit(env_id):
    line = ["play", env_id, "--no-video", "--record", "runs"]
    assert CliRunner().invoke(app, line, catch_exceptions=False).exit_code == 0
    result = CliRunner().invoke(app, [*line, "--json"], catch_exceptions=False)
    (episode,) = json.loads(result.stdout)["episodes"]
    assert (episode["score"], episode["error"], episode["readings"]) == (5, "", {})
    result = CliRunner().invoke(app, ["audit", "runs"], catch_exceptions=False)
    assert "Episodes: 2, steps: 10" in result.stdout


def test_goals_live_view_and_doctor(env_id):
    with (
        Watched(make_env(env_id)) as live_view,
        GoalWrapper(live_view, policies={"go": "random"}) as env,
    ):
        assert list(env.goals.kinds) == ["go"] and diagnose_env(env)[0].level == "ready"
        assert (live_view.get_page_state()["drivable"], live_view.get_page_state()["realtime"]) == (
            False,
            False,
        )
        with Runner(env, share_desktop=True) as runner:
            runner.start("go", reset=True)
            result = runner.wait()
            assert (result.outcome, result.steps, result.account) == ("completed", 5, "")
            ToolDispatcher(runner).call_tool("look", {"full": True})
            assert json.loads(to_compact_json(build_state_summary(runner.status()))).keys() == {
                *("last_goal", "no_episode")
            }


def test_evaluate(env_id):
    result = evaluate(env_id, ["random", "constant"], episodes=2, workers=1, progress=False)
    assert [policy_result.mean.value for policy_result in result.standings] == [5, 5]


def test_release_is_called_only_on_env_with_documented_interface():
    class GripperEnv(PlainEnv):
        release_count = 0

        def release(self):
            self.release_count += 1

    class KeyboardEnv(GripperEnv):
        realtime, idle_action, pause = True, 0, 0.5

    for env, expected in ((GripperEnv(), 0), (KeyboardEnv(), 1)):
        play(env, make_policy("random", env))
        assert env.release_count == expected
    with pytest.raises(UsageError, match="cannot be paused"):
        GoalWrapper(KeyboardEnv(), policies={"go": "random"}, segments=True)
