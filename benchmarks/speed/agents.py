"""The episode loop, goals, MCP, the LLM agent, the live view, and the commands that play."""

import asyncio
import http.client
import os
import random
import statistics
import sys
import time
from contextlib import closing
from functools import partial
from itertools import repeat
from urllib.parse import urlsplit

import gymnasium as gym
import openai
from mcp import Client, StdioServerParameters

from benchmarks.agent import open_icey_env
from benchmarks.speed.measurement import (
    Measurement,
    measure_command_s,
    measure_median_s,
    measure_python_s,
)
from playgym.agents import Runner, make_env, play
from playgym.agents.llm import ChatPlanner, PlannerInput
from playgym.agents.watch import Watched
from playgym.policies.base import FunctionPolicy
from playgym.policies.icey import GOALS
from playgym.vision.thumbnails import encode_jpeg
from playgym.wrappers import GoalWrapper
from tests.support.desktop.virtual_desktop import wait_until
from tests.support.mcp_host import McpHost
from tests.support.model_server import API_KEY, FakeModelServer, build_tool_call

SIZES = {"640x360": [640, 360], "2048x1152": [2048, 1152]}
SEED = 4711
SDK_SERVER = """
import json, sys, cv2, gymnasium
from mcp.server.mcpserver import Image, MCPServer
size = json.loads(sys.argv[1])
env = gymnasium.make("playgym:playgym/Arena-v0", size=size, render_mode="rgb_array")
server, info = MCPServer("baseline"), {}
@server.tool()
def start(seed: int) -> None:
    info.update(env.reset(seed=seed)[1])
@server.tool()
def status() -> str:
    return json.dumps(info["readings"])
@server.tool()
def look():
    file = cv2.imencode(".jpg", env.render()[..., ::-1], [cv2.IMWRITE_JPEG_QUALITY, 80])[1]
    return [status(), Image(data=file.tobytes(), format="jpeg")]
server.run()
"""
BASELINE_SCRIPT = """
import sys, gymnasium
env = gymnasium.make("playgym:playgym/Arena-v0")
env.reset(seed=4711)
for _ in range(int(sys.argv[1])):
    assert not any(env.step(0)[2:4])
"""


def _measure_loops():
    env = gym.make("MountainCar-v0", max_episode_steps=10**6)  # negligible step cost
    goals = GoalWrapper(env, policies={"coast": lambda _: 1}, key_frames=0)

    def run_bare_loop(steps):
        env.reset()
        for _ in range(steps):
            env.step(1)

    def measure_per_step(run_steps):
        return {
            f"{n:,} steps": measure_median_s(partial(run_steps, n), 7) / n for n in (1500, 15_000)
        }

    baseline = "a bare `for` loop", measure_per_step(run_bare_loop)
    play_s = measure_per_step(lambda n: play(env, FunctionPolicy(lambda _: 1), max_steps=n))
    yield Measurement("a MountainCar step in `play`", "function", play_s, *baseline)
    wrapper_s = measure_per_step(lambda n: (goals.reset(), goals.step(f"coast seconds={n / 30}")))
    yield Measurement("a MountainCar step in `GoalWrapper`", "wrapper", wrapper_s, *baseline)
    with Runner(goals) as runner:
        runner_s = measure_per_step(
            lambda n: (runner.start(f"coast seconds={n / 30}"), runner.wait())
        )
    yield Measurement("a MountainCar step in `Runner`", "function", runner_s, *baseline)


def _measure_stop():
    durations = []
    with open_icey_env() as env, Runner(GoalWrapper(env)) as runner:
        for _ in range(50):
            runner.start("sequence items=move:left:5000", reset=True)
            wait_until(lambda: env.unwrapped.target.held)
            time.sleep(random.random() / 20)
            durations.append(measure_median_s(runner.stop, 1))
            assert not env.unwrapped.target.held
    times = {"median": statistics.median(durations), "longest of 50": max(durations)}
    yield Measurement("`stop()` until key release, on an X11 desktop at 60 Hz", "function", times)


async def _time_with_sdk_client(*arguments):
    start, times = time.perf_counter(), {}
    async with Client(StdioServerParameters(command=sys.executable, args=[*arguments])) as client:
        await client.list_tools()
        await client.call_tool("start", {"seed": SEED})
        times["start"] = time.perf_counter() - start
        for tool in ("status", "look"):
            durations = []
            for _ in range(300):
                start = time.perf_counter()
                assert not (await client.call_tool(tool, {})).is_error
                durations.append(time.perf_counter() - start)
            times[tool] = statistics.median(durations)
    return times


def _measure_tool_s(host, tool, rounds=100, **fields):
    def call_tool():
        assert not host.call_method("tools/call", name=tool, arguments=fields).get("isError")

    return measure_median_s(call_tool, rounds)


def _measure_mcp():
    playgym_s, sdk_s, bare_s, encoding = {}, {}, {}, {}
    for label, size in SIZES.items():
        command = "-m", "playgym", "mcp", "arena", "--set", f"size={size}"
        playgym_s[label] = asyncio.run(_time_with_sdk_client(*command))
        sdk_s[label] = asyncio.run(_time_with_sdk_client("-c", SDK_SERVER, str(size)))
        with McpHost(*command[3:]) as host:
            host.call_tool("start", seed=SEED)
            bare_s[label] = _measure_tool_s(host, "look", 300)
        with make_env("arena", size=size, render_mode="rgb_array") as env:
            env.reset(seed=SEED)
            encoding[label] = measure_median_s(partial(encode_jpeg, env.render(), 1280), 300)
    for tool, feature in (
        ("start", "launch, list and `start`"),
        ("status", "`status`"),
        ("look", "`look`"),
    ):
        tool_s, baseline_s = (
            {size: t[tool] for size, t in side.items()} for side in (playgym_s, sdk_s)
        )
        yield Measurement(
            f"{feature}, with the SDK's client", "MCP", tool_s, "the SDK's `MCPServer`", baseline_s
        )
    yield Measurement(
        "`look`, with a bare client", "MCP", bare_s, "encoding its JPEG alone", encoding
    )
    with McpHost("arena") as host:
        for tool in ("playbook", "doctor", "stop"):
            yield Measurement(f"`{tool}`", "MCP", {"": _measure_tool_s(host, tool)})
        goals = {}
        for seconds in (2, 20):
            host.call_tool("start", seed=SEED)
            goals[f"{seconds} s"] = _measure_tool_s(host, "advance", 1, seconds=seconds)
        yield Measurement("an Arena goal, with its key frames", "MCP", goals)
    with McpHost("minecraft", "--set", "backend=practice") as host:
        host.call_tool("start", seed=SEED)
        radii = {f"radius {r}": _measure_tool_s(host, "survey", 20, radius=r) for r in (12, 26)}
        yield Measurement("`survey` in the practice world", "MCP", radii)
    with McpHost("android", "--set", "device=practice", "--set", "task=practice-form") as host:
        host.call_tool("start", seed=SEED)
        yield Measurement("`ui` on the practice phone", "MCP", {"": _measure_tool_s(host, "ui")})
        yield Measurement(
            "`tap` on the practice phone", "MCP", {"": _measure_tool_s(host, "tap", 20, x=9, y=990)}
        )


def _measure_request():
    with make_env("arena", render_mode="rgb_array") as env:
        state = env.reset(seed=SEED)[1]
        planner_input = PlannerInput("Go.", "", [], state, env.render(), GOALS, 60)
    with (
        FakeModelServer(repeat(build_tool_call("advance")), provider=None) as server,
        closing(ChatPlanner("m", base_url=server.url, api_key=API_KEY)) as planner,
        openai.OpenAI(base_url=server.url, api_key=API_KEY) as client,
    ):
        playgym_s = measure_median_s(lambda: planner.plan(planner_input), 50, time.thread_time)
        repeat_request = partial(client.chat.completions.create, **server.requests[0])
        baseline_s = measure_median_s(
            lambda: (encode_jpeg(planner_input.picture, 1000), repeat_request()),
            50,
            time.thread_time,
        )
    feature = "CPU time of a model request with an image"
    yield Measurement(
        feature, "function", {"": playgym_s}, "the openai SDK, and a JPEG", {"": baseline_s}
    )


def _measure_live_view():
    frames, no_viewer_s, bare_s = {}, {}, {}
    for label, size in SIZES.items():
        with Watched(make_env("arena", size=size, render_mode="rgb_array")) as env:
            for times, layer in ((bare_s, env.env), (no_viewer_s, env)):
                layer.reset(seed=SEED)
                times[label] = measure_median_s(partial(layer.step, 0), 200)
            url_parts = urlsplit(env.url)
            with closing(http.client.HTTPConnection(url_parts.netloc)) as connection:

                def fetch_frame(env=env, connection=connection, path=url_parts.path):
                    connection.request("GET", path + "frame")
                    while not env._frame_requested:
                        time.sleep(0)
                    env.step(0)
                    assert connection.getresponse().read()

                frames[label] = measure_median_s(fetch_frame, 100)
    yield Measurement(
        "an Arena step with no viewer connected",
        "page",
        no_viewer_s,
        "without the live view",
        bare_s,
    )
    yield Measurement("an Arena step, with its frame delivered to a viewer", "page", frames)


def _measure_commands():
    counts = {f"{n:,} steps": n for n in (150, 1500)}
    baseline_s = {label: measure_python_s("-c", BASELINE_SCRIPT, n) for label, n in counts.items()}
    arena = "play", "arena", "--policy", "noop", "--seed", SEED, "--max-steps"
    times = {label: measure_command_s(*arena, n, "--no-video") for label, n in counts.items()}
    yield Measurement(
        "`playgym play arena --no-video`", "command", times, "a bare script", baseline_s
    )
    times = {label: measure_command_s(*arena, n, rounds=1) for label, n in counts.items()}
    yield Measurement("`playgym play arena`, with its video", "command", times)
    yield Measurement("`playgym demo`", "command", {"": measure_command_s("demo", "--seed", SEED)})
    times = {}
    for count in (5, 50):
        with FakeModelServer(
            [build_tool_call("sequence", items="wait:2000")] * count, provider=None
        ) as server:
            os.environ["PLAYGYM_API_KEY"] = API_KEY
            model = "--base-url", server.url, "--model", "m"
            times[f"{count} goals"] = measure_command_s("agent", "arena", "Wait.", *model, rounds=1)
    yield Measurement(
        "`playgym agent arena`, 30 steps a goal, with an instant model", "command", times
    )


def run_benchmarks(directory):
    for part in (
        _measure_loops,
        _measure_mcp,
        _measure_request,
        _measure_live_view,
        _measure_commands,
        _measure_stop,
    ):
        yield from part()
