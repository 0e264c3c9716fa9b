import json
import time
from contextlib import closing
from itertools import repeat

import pytest
from jsonschema import validate
from typer.testing import CliRunner

from playgym.agents import make_env
from playgym.agents.llm import Budget, ChatPlanner, play_with_agent, run_agent
from playgym.cli import app
from playgym.errors import PlaygymError
from playgym.replays import load
from playgym.wrappers import RecordEpisodes
from tests.support.model_server import API_KEY, FINISH_REPLY, FakeModelServer, build_tool_call
from tests.support.realtime_arena import get_pressed_keys, make_realtime_arena

ADVANCE_REPLY = build_tool_call("advance", seconds=1)


@pytest.fixture(autouse=True)
def isolate_environment(monkeypatch):
    for name in ("OPENAI_BASE_URL", "OPENAI_API_KEY", "PLAYGYM_BASE_URL", "PLAYGYM_MODEL"):
        monkeypatch.delenv(name, raising=False)
    monkeypatch.setenv("PLAYGYM_API_KEY", API_KEY)


def run_chat_agent(server, env=None, task="Go right.", budget=Budget(), **options):  # noqa: B008
    planner = ChatPlanner("m", base_url=server.url, **options)
    with closing(planner), env or make_env("arena") as env:
        return run_agent(env, task, planner, seed=0, budget=budget)


def read_recorded_text(directory):
    return "".join(
        str([*episode.events, *episode.infos, episode.about, episode.actions])
        for episode in load(directory)
    )


@pytest.mark.parametrize("provider", ["openai", "deepseek", "ollama", "llama.cpp"])
def test_each_provider_accepts_requests(provider, tmp_path):
    reasoning_reply = build_tool_call("advance", seconds=15) | {
        "content": "向右走",
        "reasoning_content": "Hmm.",
    }
    with FakeModelServer(
        [reasoning_reply, build_tool_call("fight", until="safe")], provider
    ) as server:
        result = run_chat_agent(server, RecordEpisodes(make_env("arena"), tmp_path), prices=(1, 20))
    assert (result.outcome, result.summary, result.calls) == ("completed", "All done.", 3)
    assert (result.tokens, result.cost) == (3150, pytest.approx(0.006))
    assert result.episode.score > 2 and "advance seconds=15.0: completed" in server.get_user_text(1)
    has_image = isinstance(server.requests[-1]["messages"][1]["content"], list)
    assert has_image == (provider in ("openai", "ollama"))
    calls = [event.data for event in load(tmp_path)[0].events if event.kind == "model_call"]
    assert [call["choice"] for call in calls] == ["advance", "fight", "finish"]
    assert "Go right." in calls[0]["prompt"] and "向右走" in calls[0]["reply"]
    assert calls[0]["cost"] == pytest.approx(0.002) and API_KEY not in read_recorded_text(tmp_path)


@pytest.mark.parametrize("name", ["arena", "minecraft", "android", "freedoom"])
def test_json_mode_has_a_schema_for_each_target(name):
    env_kwargs, expected_goal = {
        "minecraft": ({"backend": "practice"}, {"goal": "collect", "block": "grass_block"}),
        "android": ({"device": "practice"}, {"goal": "play_practice_game"}),
        "freedoom": ({}, {"goal": "press", "action": "fire"}),
    }.get(name, ({}, {"goal": "advance", "seconds": 2}))

    def build_reply(body):
        validate({"next": expected_goal}, body["response_format"]["json_schema"]["schema"])
        return {"content": f"<think>{{</think>```json\n{json.dumps({'next': expected_goal})}\n```"}

    with FakeModelServer([build_reply], "llama.cpp") as server:
        result = run_chat_agent(server, make_env(name, **env_kwargs), mode="json")
    assert result.history[0].startswith(expected_goal["goal"]) and "completed" in result.history[0]
    assert "tools" not in server.requests[0]


def test_invalid_replies_are_reported_until_five_consecutive_failures():
    malformed_reply = {
        "tool_calls": [{"function": {"name": "advance", "arguments": '{"seconds": '}}]
    }
    script = [
        malformed_reply,
        build_tool_call("fly"),
        build_tool_call("advance", seconds=-1),
        FINISH_REPLY,
        ADVANCE_REPLY,
        *["<html>"] * 9,
    ]
    with FakeModelServer(script) as server:
        result = run_chat_agent(server)
    assert "unknown goal 'fly'" in server.get_user_text(
        2
    ) and "advance.seconds" in server.get_user_text(3)
    assert (result.outcome, result.calls, result.episode.steps) == ("failed", 10, 15)
    assert "nothing has been done" in server.get_user_text(4)


def test_reflexes_continue_during_429s_and_timeouts():
    env, frame_counts = make_realtime_arena(), []

    def record_frame_and_reply(reply, sleep_s=0):
        def build_reply(_):
            frame_counts.append(env.unwrapped.true_state().frame)
            time.sleep(sleep_s)
            return reply

        return build_reply

    rate_limited_reply = record_frame_and_reply((429, "Slow down", {"Retry-After": "1"}))
    with FakeModelServer(
        [
            ADVANCE_REPLY,
            rate_limited_reply,
            record_frame_and_reply(FINISH_REPLY, 3),
            record_frame_and_reply(FINISH_REPLY),
        ]
    ) as server:
        planner = ChatPlanner("m", base_url=server.url)
        with closing(planner), env:
            result = run_agent(env, "Go.", planner, seed=0, budget=Budget(reply_s=1))
            assert not get_pressed_keys(env)
    assert (
        result.outcome == "completed"
        and "429" in result.history[1]
        and "timed out" in result.history[2]
    )
    assert frame_counts[1] - frame_counts[0] > 10 and frame_counts[2] - frame_counts[1] > 10


def test_model_is_called_during_goal_only_on_notable_event():
    env = make_realtime_arena()
    step, actions = env.unwrapped.step, []

    def step_with_damage(action):
        *rest, info = step(action)
        actions.append(action)
        return *rest, info | {"readings": {"hp": 1.0 if len(actions) < 20 else 0.5}}

    env.unwrapped.step = step_with_damage
    with FakeModelServer(
        [build_tool_call("sequence", items="wait:4000"), build_tool_call("carry_on")]
    ) as server:
        result = run_chat_agent(server, env)
    assert result.calls == 3 and "hp fell from 1 to 0.5" in server.get_user_text(1)
    assert '"running"' in server.get_user_text(1) and '"running"' not in server.get_user_text(2)


@pytest.mark.parametrize(
    ("budget", "calls"),
    [(Budget(calls=30), 30), (Budget(tokens=2000), 2), (Budget(seconds=0.5), 1)],
)
def test_budget_ends_task_and_prompt_size_is_bounded(budget, calls):
    with FakeModelServer(
        repeat(build_tool_call("sequence", items="wait:70")), delay_s=calls == 1
    ) as server:
        result = run_chat_agent(server, budget=budget)
    assert (result.outcome, result.calls) == ("timeout", calls) and "budget" in result.summary
    sizes = [len(server.get_user_text(index)) for index in range(calls)]
    assert calls < 30 or max(sizes[15:]) < 1.1 * sizes[12]


def test_typed_text_is_sent_to_phone_but_not_recorded(tmp_path):
    env = RecordEpisodes(make_env("android", device="practice", task="practice-form"), tmp_path)
    fields = {"Name": "Zaphod 毕博布鲁克斯"}
    script = [
        build_tool_call("fill_form", fields=fields) | {"content": "typing Zaphod"},
        build_tool_call("ui"),
    ]
    script += [
        build_tool_call("type_text", text=" Zaphod"),
        build_tool_call("shell", command="rm -r /sdcard/Zaphod"),
    ]
    with FakeModelServer(script) as server:
        result = run_chat_agent(server, env, task="Enter the name Zaphod 毕博布鲁克斯.")
    assert "fill_form" in result.history[0] and "completed" in result.history[0]
    assert "field with 'Zaphod 毕博布鲁克斯'" in server.get_user_text(2)
    assert "approv" in result.history[-1]
    assert "Zaphod" not in read_recorded_text(tmp_path) + str(result)


def test_agent_command_explains_setup_and_does_not_leak_api_keys(monkeypatch):
    result = CliRunner().invoke(app, ["agent", "arena", "win"])
    assert (
        result.exit_code == 2
        and "--base-url" in result.stderr
        and "--planner rules" in result.stderr
    )
    with FakeModelServer([ADVANCE_REPLY]) as server:
        command = ["agent", "arena", "win", "--base-url", server.url, "--model", "m", "--json"]
        assert json.loads(CliRunner().invoke(app, command).stdout)["calls"] == 2
        monkeypatch.setenv("PLAYGYM_API_KEY", "sk-wrong")
        result = CliRunner().invoke(app, command)
        assert result.exit_code == 1 and "401" in result.stderr and "sk-wrong" not in result.output
        monkeypatch.delenv("PLAYGYM_API_KEY")
        monkeypatch.setenv("OPENAI_API_KEY", API_KEY)  # meant for OpenAI, not for this server
        assert "401" in CliRunner().invoke(app, command).stderr


@pytest.mark.parametrize("bad_kwargs", [{"base_url": "http://["}, {"api_key": "sk-密钥"}])
def test_invalid_setting_raises_playgym_error(bad_kwargs):
    with pytest.raises(PlaygymError):
        ChatPlanner("m", **{"base_url": "http://127.0.0.1/v1"} | bad_kwargs)


def test_rule_planner_runs_without_a_model():
    with make_env("arena") as env:
        assert play_with_agent(env, "Clear the level.", seed=1, planner="rules").end == "cleared"
        assert play_with_agent(env, "Go.", max_steps=9, planner="rules").end == "max_steps"
        result = run_agent(env, "advance left for 2 s, then fight 3", "rules")
        goals = [line.split(":")[0] for line in result.history]
        assert goals == ["advance seconds=2.0 focus=left", "fight seconds=3.0"]
    with make_env("minecraft", backend="practice") as env:
        assert run_agent(env, "collect 2 grass_block", "rules", seed=0).outcome == "completed"
        with pytest.raises(PlaygymError, match="goal name"):
            run_agent(env, "have fun", "rules")
