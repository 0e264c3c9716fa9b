"""Fault scenarios for the LLM agent, MCP and the live view, on a game that logs its key events."""

import json
import os
import re
import signal
import socket
import struct
import subprocess
import sys
import time
from concurrent.futures import ThreadPoolExecutor
from contextlib import ExitStack, closing, contextmanager
from itertools import repeat
from urllib.parse import urlsplit
from urllib.request import urlopen

import psutil

from playgym.agents import Runner
from playgym.agents.llm import Budget, ChatPlanner, run_agent
from playgym.agents.watch import Watched
from playgym.replays import load
from playgym.wrappers import GoalWrapper
from tests.support.faults.common import assert_keys_released
from tests.support.faults.desktop import WindowTarget
from tests.support.faults.harness import assert_no_orphans, find_descendants, wait_until
from tests.support.faults.window import RealtimeTarget, create_signaller
from tests.support.mcp_host import McpHost
from tests.support.model_server import (
    API_KEY,
    FINISH_REPLY,
    MALFORMED_RESPONSES,
    FakeModelServer,
    build_tool_call,
)

SHORT_PRESS = {"action": "right", "seconds": 0.3}
PRESS_REPLY, LONG_PRESS = build_tool_call("press", **SHORT_PRESS), SHORT_PRESS | {"seconds": 600}
SERVER_SCRIPT = """
import json, sys, threading
from tests.support.model_server import FakeModelServer
FakeModelServer(json.loads(sys.argv[2]), None, delay_s=0.1, port=int(sys.argv[1]))
print(flush=True)
threading.Event().wait()
"""


def _sleep_randomly(context):
    time.sleep(context.random.uniform(0, 0.5))


def _wait_for_key_press(target):
    wait_until(target.get_pressed_keys, "the game gets no input", 60)
    _sleep_randomly(target.context)


def _run_agent(env, url, **budget):
    with closing(ChatPlanner("m", base_url=url, api_key=API_KEY)) as planner:
        return run_agent(env, "Go right.", planner, budget=Budget(**budget))


def _assert_agent_recovers(target, env, result):
    """Assert that keys are released, the recording is complete, and another episode runs."""
    assert_keys_released(target)
    with FakeModelServer([PRESS_REPLY]) as server:
        assert (next_result := _run_agent(env, server.url)).outcome == "completed", next_result
    env.close()
    recorded = [
        (len(episode), episode.complete) for episode in load(target.context.directory / "recording")
    ]
    assert recorded == [(r.episode.steps, True) for r in (result, next_result)], (
        recorded,
        result,
        next_result,
    )


def _start_model_server(stack, port, script):
    command = [sys.executable, "-c", SERVER_SCRIPT, str(port), json.dumps(script)]
    server = stack.enter_context(subprocess.Popen(command, stdout=subprocess.PIPE))
    stack.callback(server.kill)
    server.stdout.readline()
    return server


def create_model_signal_fault(signal_number, *, restart):
    def run_scenario(context):
        with socket.create_server(("127.0.0.1", 0)) as listener:
            port = listener.getsockname()[1]
        with ThreadPoolExecutor() as pool, RealtimeTarget(context) as target:
            env = target.enter_context(
                view := Watched(target.make_env(context.directory / "recording"))
            )
            server = _start_model_server(target, port, [PRESS_REPLY] * 100)
            future = pool.submit(
                _run_agent, env, f"http://127.0.0.1:{port}", reply_s=1 if restart else 600
            )
            _wait_for_key_press(target)
            server.send_signal(signal_number)
            time.sleep(1)
            assert_keys_released(target)
            if restart:
                server.kill()
                server.wait()
                _start_model_server(target, port, [PRESS_REPLY] * 2)
            else:
                urlopen(view.url + "control", b'{"stop": true}').close()
            result = future.result(45)
            assert result.outcome == ("completed" if restart else "aborted"), result
            view.set_takeover(False)
            _assert_agent_recovers(target, env, result)

    return run_scenario


def _reply_until_recovered(request):
    return (
        FINISH_REPLY
        if re.search("did not work.*completed", str(request["messages"][-1]))
        else PRESS_REPLY
    )


def create_malformed_response_fault(kind):
    def run_scenario(context):
        script = [PRESS_REPLY] * context.random.randrange(2) + [
            MALFORMED_RESPONSES[kind](context.random)
        ]
        script += [_reply_until_recovered] * 9
        with (
            RealtimeTarget(context) as target,
            target.make_env(context.directory / "recording") as env,
        ):
            with FakeModelServer(script, provider=None) as server:
                result = _run_agent(env, server.url, reply_s=60 if kind == "a huge reply" else 1)
            assert result.outcome == "completed" and "did not work" in str(result.history), result
            assert psutil.Process().memory_info().rss < 500 << 20
            _assert_agent_recovers(target, env, result)

    return run_scenario


def kill_game_during_agent_run(context):
    with ThreadPoolExecutor() as pool, RealtimeTarget(context) as target:
        env = target.enter_context(target.make_env(context.directory / "recording"))
        with FakeModelServer(repeat(PRESS_REPLY), delay_s=0.2) as server:
            future = pool.submit(_run_agent, env, server.url)
            _wait_for_key_press(target)
            create_signaller(signal.SIGKILL, "probe.py")(target, env)
            result = future.result(45)
        assert (result.outcome, result.episode.end) == ("failed", "target_lost"), result
        _assert_agent_recovers(target, env, result)


def _build_cli_options(target, directory):
    settings = (
        f"--clock={value}" if name == "clock" else f"--set={name}={json.dumps(value)}"
        for name, value in target.arguments.items()
    )
    return [target.env_id, *settings, "--record", directory]


@contextmanager
def _start_agent(target, url, directory, **streams):
    model = ["Go right.", "--base-url", url, "--model", "m", "--json"]
    command = [
        sys.executable,
        "-m",
        "playgym",
        "agent",
        *_build_cli_options(target, directory),
        *model,
    ]
    with subprocess.Popen(
        command, env=os.environ | {"PLAYGYM_API_KEY": API_KEY}, **streams
    ) as agent:
        try:
            yield agent
        finally:
            agent.kill()


def _assert_clean_exit(target, process, directory, *, graceful):
    """Assert that `process` exits with keys released, no traceback and its steps recorded."""
    process.wait(30)
    assert_keys_released(target)
    assert_no_orphans(target.get_owned_pids)
    assert "Traceback" not in (output := (target.context.directory / "log").read_text()), output
    episodes = list(load(directory))
    assert sum(map(len, episodes)) and not any(episode.damage for episode in episodes)
    assert not graceful or all(episode.complete for episode in episodes)


def _open_log(target):
    return target.enter_context((target.context.directory / "log").open("w"))


def create_agent_signal_fault(target_type, signal_number):
    def run_scenario(context):
        with (
            target_type(context) as target,
            FakeModelServer(repeat(PRESS_REPLY), delay_s=0.1) as server,
            _start_agent(
                target, server.url, context.directory / "recording", stderr=_open_log(target)
            ) as agent,
        ):
            _wait_for_key_press(target)
            time.sleep(1)  # SIGKILL may lose the last second of the recording
            agent.send_signal(signal_number)
            _assert_clean_exit(
                target,
                agent,
                context.directory / "recording",
                graceful=signal_number == signal.SIGINT,
            )

    return run_scenario


def fill_disk_during_agent_run(context):
    with (
        context.mount_small_disk() as disk,
        RealtimeTarget(context) as target,
        FakeModelServer(repeat(PRESS_REPLY)) as server,
    ):
        log = target.enter_context((disk.directory / "log").open("w"))
        log.write("\n" * 4000)  # so that its next lines need another block
        log.flush()
        with _start_agent(
            target, server.url, disk.directory, stdout=subprocess.PIPE, stderr=log
        ) as agent:
            _wait_for_key_press(target)
            time.sleep(1)
            disk.fill_space()
            output = agent.communicate(timeout=60)[0].decode()
        assert agent.returncode and "No space left" in str(json.loads(output)), output
        assert_no_orphans()
        (episode,) = load(disk.directory)
        assert len(episode) and not episode.damage


def _close_pipes(host, context):
    """Simulate a host that is killed during a tool call."""
    host.send("tools/call", name="wait", arguments={})
    host.stdout.close()
    host.stdin.close()


def _send_truncated_message(host, context):
    message = '{"jsonrpc": "2.0", "id": 9, "method": "tools/call", "params": {"name": "看"}}'
    host.write(message.encode()[: context.random.randrange(1, len(message))])
    host.stdin.close()


def _close_stdout(host, context):
    host.stdout.close()
    host.send("tools/call", name="look", arguments={})


def _send_garbage(host, context):
    rng = context.random
    lines = [rng.randbytes(rng.randrange(2000)), b"[" * 100_000, b"x" * (40 << 20), b"[]"]
    lines += [b'{"jsonrpc": "2.0", "id": 0, "method": "tools/call", "params": 3}', b"null"]
    host.write(b"\n".join(rng.sample(lines, len(lines))) + b"\n")
    assert host.call_tool("status")["running"]["goal"].startswith("press")
    host.stdin.close()


def _kill_game(host, context):
    find_descendants("probe.py")[0].kill()
    state = host.call_tool("wait")
    assert state.get("no_episode") == "target_lost", state
    assert "completed" in host.call_tool("press", **SHORT_PRESS)["last_goal"]
    host.stdin.close()


def _create_host_signaller(signal_number):
    return lambda host, context: (time.sleep(1), host.send_signal(signal_number))


def create_mcp_fault(target_type, inject_fault, *, graceful=True):
    def run_scenario(context):
        directory = context.directory / "recording"
        with (
            target_type(context) as target,
            McpHost(*_build_cli_options(target, directory), stderr=_open_log(target)) as host,
        ):
            try:
                host.call_tool("press", **LONG_PRESS, wait_s=0)
                _wait_for_key_press(target)
                inject_fault(host, context)
                _assert_clean_exit(target, host, directory, graceful=graceful)
            finally:
                host.kill()

    return run_scenario


def _send_partial_requests(url, rng, sockets):
    """Send complete and truncated requests, and leave each connection open or reset it."""
    url_parts, body = urlsplit(url), '{"paced": true}'
    requests = [
        f"GET {url_parts.path}{name} HTTP/1.1\r\nHost: localhost\r\n\r\n" for name in ("", "frame")
    ]
    requests += [
        f"POST {url_parts.path}control HTTP/1.1\r\nHost: localhost\r\n"
        f"Content-Length: {len(body)}\r\n\r\n{body}"
    ]
    for request in rng.choices(requests, k=40):
        viewer = sockets.enter_context(
            socket.create_connection((url_parts.hostname, url_parts.port))
        )
        viewer.sendall(request.encode()[: rng.choice([None, rng.randrange(len(request))])])
        if rng.random() < 0.6:
            viewer.setsockopt(socket.SOL_SOCKET, socket.SO_LINGER, struct.pack("ii", 1, 0))
            viewer.close()


def disconnect_viewers(context):
    with RealtimeTarget(context) as target, ExitStack() as sockets:
        view = Watched(target.make_env(context.directory / "recording"))
        with GoalWrapper(view) as env, Runner(env) as runner:
            runner.start({"goal": "press", **LONG_PRESS}, reset=True)
            _send_partial_requests(view.url, context.random, sockets)
            _wait_for_key_press(target)
            assert runner.status().running
            urlopen(view.url + "control", b'{"take_over": true}').close()
            assert runner.wait(20).outcome == "aborted"
            assert_keys_released(target)
            urlopen(view.url + "control", b'{"held": ["z"]}').close()
            wait_until(target.get_pressed_keys, "the user's key press does not arrive")
            assert_keys_released(target)  # because the viewer has stopped polling
            urlopen(view.url + "control", b'{"take_over": false}').close()
            runner.start({"goal": "press", **SHORT_PRESS})
            assert runner.wait(20).outcome == "completed"
        assert all(episode.complete for episode in load(context.directory / "recording"))


FAULTS = {
    "the model is killed and restarted": create_model_signal_fault(signal.SIGKILL, restart=True),
    "the model freezes and is restarted": create_model_signal_fault(signal.SIGSTOP, restart=True),
    "the model freezes, and the user stops the run": create_model_signal_fault(
        signal.SIGSTOP, restart=False
    ),
    **{
        f"the model sends {kind}": create_malformed_response_fault(kind)
        for kind in MALFORMED_RESPONSES
    },
    "agent: the game is killed": kill_game_during_agent_run,
    "agent: playgym is killed": create_agent_signal_fault(RealtimeTarget, signal.SIGKILL),
    "agent: Ctrl+C": create_agent_signal_fault(RealtimeTarget, signal.SIGINT),
    "agent: the disk fills": fill_disk_during_agent_run,
    "mcp: the game is killed": create_mcp_fault(RealtimeTarget, _kill_game),
    "mcp: the host dies": create_mcp_fault(RealtimeTarget, _close_pipes),
    "mcp: the host stops in mid-message": create_mcp_fault(RealtimeTarget, _send_truncated_message),
    "mcp: the host stops listening": create_mcp_fault(RealtimeTarget, _close_stdout),
    "mcp: the host sends garbage": create_mcp_fault(RealtimeTarget, _send_garbage),
    "mcp: playgym is killed": create_mcp_fault(
        RealtimeTarget, _create_host_signaller(signal.SIGKILL), graceful=False
    ),
    "mcp: Ctrl+C": create_mcp_fault(RealtimeTarget, _create_host_signaller(signal.SIGINT)),
    "mcp: the host terminates the server": create_mcp_fault(
        RealtimeTarget, _create_host_signaller(signal.SIGTERM)
    ),
    "desktop agent: playgym is killed": create_agent_signal_fault(WindowTarget, signal.SIGKILL),
    "desktop mcp: playgym is killed": create_mcp_fault(
        WindowTarget, _create_host_signaller(signal.SIGKILL), graceful=False
    ),
    "desktop mcp: the host dies": create_mcp_fault(WindowTarget, _close_pipes),
    "page: partial requests and disconnecting viewers": disconnect_viewers,
}
