import sys

import pytest

from playgym.agents.evaluation import evaluate
from playgym.agents.training import train
from playgym.policies.base import Outcome, Policy
from tests.support.probe_helpers import write_probe_profile
from tests.support.scored_envs import CRASHING_ENV_ID

linux_only = pytest.mark.skipif(sys.platform != "linux", reason="needs a private display")


class SelfCompletingPolicy(Policy):
    """Reports `completed` after one step, as an agent's finish(success=true) does."""

    def __init__(self, action):
        self._action = action

    def __call__(self, observation):
        self.outcome = Outcome.COMPLETED
        return self._action


def test_agent_finish_does_not_count_as_success(monkeypatch):
    from tests.support.model_server import API_KEY, FINISH_REPLY, FakeModelServer, build_tool_call

    with FakeModelServer(
        [build_tool_call("collect", block="log", count=1), FINISH_REPLY]
    ) as server:
        for name, value in {"BASE_URL": server.url, "MODEL": "m", "API_KEY": API_KEY}.items():
            monkeypatch.setenv(f"PLAYGYM_{name}", value)
        arguments = {"backend": "practice", "task": "collect"}
        result = evaluate("minecraft", "agent:Collect logs.", episodes=1, arguments=arguments)
    assert (result[0].outcomes, result[0].success_rate) == ({"completed": 1}, 0)


def test_self_reported_completion_is_not_success_without_a_success_condition():
    assert evaluate("CartPole-v1", SelfCompletingPolicy(0), episodes=1)[0].success_rate is None


@linux_only
def test_self_reported_completion_does_not_match_a_profile_end_of_the_same_name(tmp_path):
    profile = write_probe_profile(tmp_path, tables="[ends]\ncompleted = { for_s = 60, reward = 1 }")
    assert (
        evaluate(profile, SelfCompletingPolicy(0), episodes=1, random_start=0)[0].success_rate == 0
    )


@pytest.mark.parametrize("first_crash_seed", [0, 10_007])
def test_best_constant_action_excludes_actions_that_cause_target_lost(first_crash_seed):
    arguments = {"first_crash_seed": first_crash_seed}
    policy_result = evaluate(
        CRASHING_ENV_ID, "constant", episodes=8, arguments=arguments, workers=1
    )[0]
    assert (policy_result.policy, policy_result.outcomes) == ("constant (run)", {"terminated": 8})


def test_target_lost_episode_gets_the_minimum_score_of_the_comparison():
    result = evaluate(CRASHING_ENV_ID, ["crash", "walk", "run"], episodes=2, workers=1)
    assert [policy_result.mean.value for policy_result in result.standings] == [-10, -10, -5]
    assert [episode.score for episode in result["crash"].episodes] == [0, 0]


def test_identical_episodes_have_no_confidence_interval():
    result = evaluate(CRASHING_ENV_ID, "run", episodes=6, workers=1)
    assert result[0].mean == result[0].iqm == (-5, None, None)
    assert "-5.00 (6 identical episodes)" in str(result)


@linux_only
def test_seeds_give_different_episodes_of_an_unseedable_game(tmp_path):
    profile = write_probe_profile(tmp_path, tables="[ends]\ntime_limit = { for_s = 1 }")
    profile.write_text(profile.read_text().replace('["x"]', '["a"]').replace('["h"]', '["b"]'))
    policy_result = evaluate(profile, "noop", episodes=3, workers=1)[0]
    assert len({episode.steps for episode in policy_result.episodes}) > 1
    options = {"steps": 0, "copies": 1, "workers": 1, "eval_every": 1, "eval_episodes": 3}
    assert len({episode.length for episode in train(profile, **options).episodes}) > 1


@linux_only
def test_the_default_random_start_is_shortened_for_short_episodes(tmp_path):
    profile = write_probe_profile(tmp_path, tables="[ends]\ntime_limit = { for_s = 0.2 }")
    profile.write_text(profile.read_text().replace('["x"]', '["a"]').replace('["h"]', '["b"]'))
    assert evaluate(profile, "noop", episodes=1)[0].outcomes == {"time_limit": 1}
