import json

import gymnasium as gym
import pytest

from playgym import agents, replays
from playgym.filesystem import get_data_directory
from playgym.policies import make_policy
from playgym.wrappers import RecordEpisodes


def format_form_goal(**fields):
    texts = json.dumps(fields, ensure_ascii=False)
    return f"fill_form app=form check='I agree' submit=Submit fields='{texts}'"


def test_the_form_is_filled_in_and_its_text_is_never_persisted(
    make_env, adb_device, transport, tmp_path
):
    name = "Zhang 三丰 🎮" if transport == "scrcpy" else 'Zhang "100%s"'
    fields = {"Password": "hunter2x", "Name": name, "Email": "zhang@example.com"}
    env = RecordEpisodes(
        make_env(task="practice-form", transport=transport, ui_tree=True), tmp_path
    )
    policy, reasons = make_policy(format_form_goal(**fields), env), []
    result = agents.play(env, policy, watch=lambda _: reasons.append(policy.reason))
    env.close()
    assert (result.end, result.score, adb_device.device.app.values) == ("submitted", 1, fields)
    infos = [step.info for step in replays.load(tmp_path)[0].steps()]
    assert infos[-1]["ui"][-1]["label"] == "Thank you, •••"
    assert sum("text" in info["sent"].split() for info in infos) == 3
    logs = [path.read_text() for path in get_data_directory("audit").iterdir()]
    persisted = repr([infos, reasons, logs, policy.goal, policy.account()]).lower()
    assert "zhang" not in persisted
    assert "hunter" not in persisted


@pytest.fixture
def env():
    with gym.make("playgym/Android-v0", device="practice", task="free") as env:
        env.reset(seed=0)
        yield env


def run_goal(env, goal):
    policy = make_policy(goal, env)
    while not policy.outcome:
        observation, *_, info = env.step(policy(None))
        policy.inform(observation, info)
    return policy.outcome, policy.reason


def test_goals_start_from_the_current_state_and_replace_old_text(env):
    phone = env.unwrapped.phone
    device = phone.session.transport.connection.device
    assert run_goal(env, "open_app app=form")[0] == "completed"
    assert run_goal(env, """fill_form fields='{"name": "Email"}' check=agree""")[0] == "completed"
    phone.rotate()
    assert run_goal(env, "tap_element label=submit")[0] == "completed"
    assert run_goal(env, format_form_goal(Email="e", Name="new", Password="p"))[0] == "completed"
    assert (device.app.submitted, device.app.values["Name"]) == (True, "new")


@pytest.mark.parametrize(
    ("goal", "cause"),
    [
        ("open_app app=nothing", "unknown app"),
        ("tap_element label=Nowhere", "No element matches 'Nowhere'"),
        (format_form_goal(Phone="1"), "No element matches 'Phone'"),
    ],
)
def test_an_unreachable_goal_fails_with_the_cause(env, goal, cause):
    outcome, reason = run_goal(env, goal)
    assert outcome == "failed"
    assert cause in reason


@pytest.mark.parametrize(
    ("method_name", "cause"), [("handle_text", "did not keep"), ("_set_attribute", "focus")]
)
def test_an_unresponsive_field_is_detected_before_submitting(env, monkeypatch, method_name, cause):
    monkeypatch.setattr(
        f"playgym.devices.android.practice.apps.FormApp.{method_name}", lambda *_: None
    )
    outcome, reason = run_goal(env, format_form_goal(Name="Ada"))
    assert outcome == "failed"
    assert cause in reason


def test_without_a_goal_the_reflex_sends_no_input(env):
    agents.play(env, make_policy("reflex", env), max_steps=20)
    assert not env.unwrapped.phone.session.transport.connection.device.input_events
