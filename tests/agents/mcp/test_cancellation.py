"""After a cancellation or a disconnect, the game receives no more input."""

import json
import time
from contextlib import contextmanager
from pathlib import Path

import pytest

from tests.support.mcp_host import McpHost

ENV_SOURCE = """
import pathlib, time
import gymnasium as gym

class LoggingEnv(gym.Env):
    action_names, idle_action, realtime = ("noop", "left", "right"), 0, False
    action_space, observation_space = gym.spaces.Discrete(3), gym.spaces.Discrete(1)

    def __init__(self, render_mode):
        pass

    def log(self, event):
        with open("events.log", "a") as file:
            print(event, file=file)

    def reset(self, *, seed=None, options=None):
        self.log("reset")
        while pathlib.Path("block").exists():
            time.sleep(0.01)
        return 0, {}

    def step(self, action):
        self.log(self.action_names[action])
        time.sleep(0.01)
        return 0, 0.0, False, False, {}

    def release(self):
        self.log("release")

gym.register("Logging-v0", LoggingEnv)
"""


def read_events():
    return Path("events.log").read_text().split()


def wait_until(condition):
    deadline = time.monotonic() + 10
    while not condition():
        assert time.monotonic() < deadline, read_events()[-3:]
        time.sleep(0.01)


def call_tool(host, name, **arguments):
    return host.send("tools/call", name=name, arguments=arguments)


def start_press_goal(host, action, wait_s=30):
    return call_tool(host, "press", action=action, seconds=600, wait_s=wait_s)


def wait_for_dispatch(host):
    """Return once the server has dispatched every earlier message."""
    host.call_tool("status")


def cancel_call(host, request_id):
    message = {"method": "notifications/cancelled", "params": {"requestId": request_id}}
    host.write(json.dumps({"jsonrpc": "2.0", **message}).encode() + b"\n")
    wait_for_dispatch(host)


@contextmanager
def blocking_env_thread(host):
    Path("block").touch()
    request_id = start_press_goal(host, "left")
    wait_until(lambda: "reset" in read_events())
    yield request_id
    Path("block").unlink()


@pytest.fixture
def host(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    Path("logging_game.py").write_text(ENV_SOURCE)
    Path("events.log").touch()
    with McpHost("logging_game:Logging-v0") as host:
        yield host
        host.kill()


@pytest.mark.parametrize("tool", ["press", "wait"])
def test_cancelling_call_stops_its_goal(host, tool):
    request_id = start_press_goal(host, "left", wait_s=30 if tool == "press" else 0)
    wait_until(lambda: "left" in read_events())
    if tool == "wait":
        request_id = call_tool(host, "wait", wait_s=30)
        wait_for_dispatch(host)
    cancel_call(host, request_id)
    wait_until(lambda: read_events()[-1] == "release")
    expected = read_events()
    assert "cancelled" in host.call_tool("wait")["last_goal"]
    host.call_tool("look")
    assert read_events() == expected


def test_cancelling_replaced_goal_keeps_its_successor(host):
    request_id = start_press_goal(host, "left")
    wait_until(lambda: "left" in read_events())
    start_press_goal(host, "right")
    wait_until(lambda: "right" in read_events())
    cancel_call(host, request_id)
    step_count = len(read_events())
    wait_until(lambda: read_events()[step_count:].count("right") > 5)


def test_cancelled_calls_that_have_not_sent_input_send_none(host):
    with blocking_env_thread(host) as launching_id:
        request_ids = [launching_id, start_press_goal(host, "right"), call_tool(host, "start")]
        wait_for_dispatch(host)
        for request_id in request_ids:
            cancel_call(host, request_id)
    assert "running" not in host.call_tool("look")
    assert [event for event in read_events() if event != "release"] == ["reset"]


def test_disconnect_drops_queued_calls(host):
    with blocking_env_thread(host):
        start_press_goal(host, "right")
        call_tool(host, "start")
        wait_for_dispatch(host)
        host.stdin.close()
        host.stdout.readline()  # an error response or EOF: the server has seen the disconnect
    host.wait(20)
    assert [event for event in read_events() if event != "release"] == ["reset"]
