"""Arena, combos, `playgym doctor`, and an attached game on X11 and under Wine.

Arena's window substitutes for ICEY, and runs on the same cores.
"""

import os
import statistics
import time
from contextlib import closing

import gymnasium as gym
from Xlib import X
from Xlib.ext.xtest import fake_input

from benchmarks.speed.measurement import Measurement, measure_command_s, measure_median_s
from playgym.agents import make_env, play
from playgym.policies import make_policy
from playgym.wrappers import Combos
from tests.support.desktop.virtual_desktop import TEST_DIRECTORY, VirtualDesktop, wait_until

SMALL, ICEY, LARGE = (640, 360), (1600, 900), (2016, 1134)
F12_KEY = 96
PROFILE = '[attach]\nexecutable = "ICEY.exe"\nsize = [320, 180]\n[actions]\nright = "d"'
BASELINE = "mss and OpenCV: capture and resize only"
LOOP_SCRIPT = """
import time
import cv2, mss, numpy as np
from playgym.agents import make_env, play
from playgym.policies import make_policy

def measure_loop(hz, seconds):
    with make_env("icey", control="live", unattended=True, step_hz=hz) as env:
        ends, work, waiting = [], [], [0.0]
        rate_limiter = env.unwrapped.target._rate_limiter
        for name in ("wait_frames", "wait_for_step_end"):
            def time_wait(*frames, wait=getattr(rate_limiter, name)):
                start, result = time.perf_counter(), wait(*frames)
                waiting[0] += time.perf_counter() - start
                return result
            setattr(rate_limiter, name, time_wait)
        def record_time(_):
            ends.append(time.perf_counter())
            work.append(ends[-1] - waiting[0])
        result = play(env, make_policy("reflex", env), max_steps=hz * seconds, watch=record_time)
        assert result.end == "max_steps", result
        box = tuple(env.unwrapped.target._capture.box)
    baseline = []
    with mss.MSS() as screen:
        for _ in range(40):
            time.sleep(1 / hz)
            start = time.perf_counter()
            rgb = cv2.cvtColor(np.asarray(screen.grab(box)), cv2.COLOR_BGRA2RGB)
            cv2.resize(rgb, (160, 90), interpolation=cv2.INTER_AREA)
            baseline.append(time.perf_counter() - start)
    return np.diff(ends[1:]).mean(), np.median(np.diff(work[1:])), np.median(baseline)
"""


def label_by_size(values):
    return {"{}x{}".format(*size): value for size, value in values.items()}


def measure_step_s(env, policy, seeds, steps):
    """Return the mean step time, excluding the first seed, which fills the sprite cache."""
    _, *results = (play(env, make_policy(policy, env), seed=s, max_steps=steps) for s in seeds)
    return sum(result.wall_time_s for result in results) / sum(result.steps for result in results)


def measure_arena():
    for policy in ("reflex", "random"):
        seconds = {
            size: measure_step_s(make_env("arena", size=size), policy, range(7000, 7003), steps)
            for size, steps in ((SMALL, 1000), (LARGE, 200))
        }
        yield Measurement(f"an Arena step, {policy} policy included", "env", label_by_size(seconds))
    with closing(gym.make_vec("playgym:playgym/Arena-v0", 2, "async")) as envs:
        envs.reset(seed=7000)
        envs.action_space.seed(0)
        seconds = measure_median_s(lambda: envs.step(envs.action_space.sample()), 1000) / 2
    yield Measurement("an Arena step, in two processes", "vector env", {"": seconds})

    combos, unwrapped_env, actions = Combos(make_env("arena")), make_env("arena"), []
    combos.env = gym.wrappers.TransformAction(combos.env, lambda a: actions.append(a) or a, None)
    combos.reset(seed=7000)
    unwrapped_env.reset(seed=7000)
    playgym_s, baseline_s = [], []
    for step in range(600):
        playgym_s.append(measure_median_s(lambda: combos.step(27 + step // 20 % 23), 1))  # noqa: B023
        baseline_s.append(measure_median_s(lambda: unwrapped_env.step(actions[-1]), 1))
    playgym_s, baseline_s = ({"": statistics.median(times)} for times in (playgym_s, baseline_s))
    yield Measurement(
        "an Arena step of a combo", "wrapper", playgym_s, "the same keys, unwrapped", baseline_s
    )
    texts = {f"{count} item": ",".join(["k|jjj|o"] * count) for count in (1, 12)}
    seconds = {
        size: measure_median_s(lambda t=text: combos.queue(t), 200) for size, text in texts.items()
    }
    yield Measurement("queueing a sequence", "wrapper", seconds)


def measure_icey(desktop, system, hz, sizes):
    client, measured = (
        desktop.start_python(desktop.to_native_path(TEST_DIRECTORY / "client_process.py")),
        {},
    )
    client(LOOP_SCRIPT)
    for size in sizes:
        window = ("-m", "playgym.envs.arena.window", "--size", "{}x{}".format(*size))
        game = desktop.start_python(*window, "--seed", 7000, name="ICEY.exe")
        wait_until(lambda: client("make_env('icey').unwrapped.diagnose()[-1].name") == "hud")
        measured[size] = client(f"measure_loop({hz}, 5)")
        if size == ICEY and not desktop.wine:
            os.environ |= {name: desktop.env[name] for name in ("DISPLAY", "XAUTHORITY")}
            for command in ("doctor", "doctor icey --set unattended=true"):
                yield Measurement(
                    f"`playgym {command[:11]}`",
                    "command",
                    {"": measure_command_s(*command.split())},
                )
        game.stop()
    period_s, work_s, capture_s = (
        label_by_size({s: m[i] for s, m in measured.items()}) for i in range(3)
    )
    feature = f"Icey-v0 step processing on {system}: gates, keys, capture, readers and reflex"
    yield Measurement(feature, "env", work_s, BASELINE, capture_s)
    yield Measurement(f"mean step period at {hz} Hz", "env", period_s)


def measure_key_release(desktop, system):
    """Time each trigger until the game logs the key release, while the client holds the GIL."""
    game = desktop.start_python(
        desktop.to_native_path(TEST_DIRECTORY / "input_logging_window.py"), name="ICEY.exe"
    )
    game("show_window(); POLL_INTERVAL_S = 0.001")
    (path := desktop.directory / "profile.toml").write_text(PROFILE)
    display, client = desktop.server.connect(), None

    def press_f12():
        fake_input(display, X.KeyPress, F12_KEY)
        fake_input(display, X.KeyRelease, F12_KEY)

    def kill_client(*others):
        for process in (*others, client.process):
            process.kill()

    triggers = {
        "F12": (press_f12, 5),
        "a mouse move": (lambda: fake_input(display, X.MotionNotify, True, x=3, y=0), 5),
        "Python is killed": (kill_client, 2),
        "the input process is killed too": (lambda: kill_client(input_process), 1),
    }
    for name, (trigger, rounds) in triggers.items():
        delays = []
        for _ in range(rounds):
            if client is None:
                client = desktop.start_python(
                    desktop.to_native_path(TEST_DIRECTORY / "client_process.py")
                )
                desktop.send_user_input("mousemove", 200, 200, "click", 1)
                client(f"make_env({desktop.to_native_path(path)!r}, control='live'); reset()")
            client("get_target().resume()")
            wait_until(lambda: client("step('right')")["held"] and "d" in game.held)  # noqa: B023
            (input_process,) = desktop.find_input_processes()
            client.send_code("_ = sum(range(10**7))")
            time.sleep(0.02)
            start = time.perf_counter()
            trigger()
            display.flush()
            wait_until(lambda: "d" not in game.held)
            delays.append([e["time"] for e in game.events if e["name"] == "d"][-1] - start)
            if "killed" in name:
                client = None
                wait_until(lambda: not desktop.find_input_processes())
            else:
                client.receive_result()
        yield Measurement(
            f"key release latency on {system} after {name}, maximum", "env", {"": max(delays)}
        )


def run_benchmarks(directory):
    yield from measure_arena()
    for system, hz, sizes in (("X11", 60, (SMALL, ICEY, LARGE)), ("Wine", 20, (ICEY,))):
        (directory / system).mkdir()
        with VirtualDesktop(
            directory / system, wine=system == "Wine", size=(2200, 1300)
        ) as desktop:
            yield from measure_icey(desktop, system, hz, sizes)
            yield from measure_key_release(desktop, system)
