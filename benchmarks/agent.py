"""The LLM agent's step timing and prompt size. Arguments: `ticks`, `prompt`; by default both."""

import multiprocessing
import os
import sys
import tempfile
import time
from contextlib import closing, contextmanager
from itertools import cycle, pairwise
from pathlib import Path

import gymnasium as gym

from playgym.agents import make_env
from playgym.agents.llm import Budget, ChatPlanner, run_agent
from tests.support.desktop.virtual_desktop import VirtualDesktop, wait_until
from tests.support.model_server import API_KEY, FakeModelServer, build_tool_call


@contextmanager
def open_icey_env():
    """Yield `Icey-v0` at 60 Hz, attached to Arena's window on a virtual X11 desktop."""
    with tempfile.TemporaryDirectory() as directory, VirtualDesktop(Path(directory)) as desktop:
        desktop.start_python(
            "-m", "playgym.envs.arena.window", "--size", "640x360", name="ICEY.exe"
        )
        wait_until(lambda: "Arena" in desktop.send_user_input("getactivewindow", "getwindowname"))
        os.environ.update(
            {name: desktop.env[name] for name in ("DISPLAY", "XAUTHORITY", "PLAYGYM_HOME")}
        )
        settings = {"control": "live", "unattended": True, "step_hz": 60}
        with make_env("icey", render_mode="rgb_array", **settings) as env:
            yield env


def _serve_slow_model(pipe):
    with FakeModelServer(cycle([build_tool_call("advance", seconds=4)]), delay_s=5) as server:
        pipe.send(server.url)
        pipe.recv()


def measure_ticks():
    parent_pipe, child_pipe = multiprocessing.Pipe()
    server = multiprocessing.Process(target=_serve_slow_model, args=[child_pipe])
    server.start()
    with (
        closing(ChatPlanner("m", base_url=parent_pipe.recv(), api_key=API_KEY)) as planner,
        open_icey_env() as env,
    ):
        times, step = [], env.unwrapped.step
        env.unwrapped.step = lambda action: (step(action), times.append(time.perf_counter()))[0]
        result = run_agent(env, "Go right.", planner, budget=Budget(seconds=65))
    parent_pipe.send("done")
    server.join()
    times = times[2:]  # from the first goal
    intervals = [later - earlier for earlier, later in pairwise(times)]
    expected_ticks = round((times[-1] - times[0]) * 60)
    on_time = sum(gap < 1.25 / 60 for gap in intervals)
    summary = f"{on_time} of {expected_ticks} ticks on time, {on_time / expected_ticks:.2%}"
    print(f"{result.calls} replies of 5 s: {summary}")


def measure_prompt_size():
    """Print the largest request over an hour of game time, with a goal every 5 s."""
    with FakeModelServer(cycle([build_tool_call("explore", seconds=5)])) as server:
        planner = ChatPlanner("m", base_url=server.url, api_key=API_KEY, images=False)
        with closing(planner), _AutoResetWrapper(make_env("arena")) as env:
            result = run_agent(env, "Look round.", planner, seed=0, budget=Budget(720, 10**9))
    sizes = [len(str(request)) for request in server.requests]
    print(f"{result.episode.steps / 900:.0f} min of game time in {len(sizes)} requests")
    print(f"largest request: {max(sizes[:60])} characters in 5 min, {max(sizes)} in all")


class _AutoResetWrapper(gym.Wrapper):
    """Resets the env whenever an episode ends, and keeps `game_time_s` increasing."""

    frames = 0

    def step(self, action):
        observation, reward, terminated, truncated, info = self.env.step(action)
        if terminated or truncated:
            observation, info = self.env.reset()
        self.frames += 4
        return observation, reward, False, False, info | {"game_time_s": self.frames / 60}


if __name__ == "__main__":
    parts = {"ticks": measure_ticks, "prompt": measure_prompt_size}
    for name in sys.argv[1:] or parts:
        parts[name]()
