"""Launched games: lockstep, capture, real time, readings, profiles and calibration."""

import os
import time
from contextlib import closing
from functools import partial
from itertools import cycle
from pathlib import Path
from unittest.mock import patch

import cv2
import gymnasium as gym
import mss
import numpy as np
import rtgym
import vizdoom
from Xlib import X
from Xlib.display import Display
from Xlib.ext.xtest import fake_input

from benchmarks.speed.measurement import Measurement, measure_command_s, measure_median_s
from playgym.agents import make_env
from playgym.envs.arena.game import Arena, Renderer
from playgym.envs.profile import list_builtin_profiles, load_profile
from playgym.envs.profile.reading_extractor import ReadingExtractor
from playgym.vision.frame import Frame
from playgym.vision.templates import write_png
from tests.support import doom_ground_truth

MINIMAL_PROFILE = doom_ground_truth.EXAMPLE_PROFILE.read_text()
DIGITS = list_builtin_profiles()["circus"].with_suffix("") / "digits"
# Shows a static image, so that no game competes for the CPU. Writes its X credentials to a file.
VIEWER_SCRIPT = """
import os, pygame
image = pygame.image.load(os.environ["IMAGE"])
open("display", "w").write(os.environ["DISPLAY"] + " " + os.environ["XAUTHORITY"])
screen = pygame.display.set_mode(image.get_size())
screen.blit(image, (0, 0))
while True:
    if pygame.event.wait().type == pygame.WINDOWEXPOSED:
        pygame.display.flip()
"""


def write_file(text, name="profile.toml"):
    Path(name).write_text(text)
    return str(Path(name).absolute())


def resize_profile(size):
    return MINIMAL_PROFILE.replace("320x240", "{}x{}".format(*size)).replace(
        "[320, 240]", str(list(size))
    )


def measure_step_s(env, steps):
    """Return the mean time of a step with random actions, without the resets."""
    with closing(env):
        env.reset(seed=1000)
        env.action_space.seed(0)
        total_s, num_envs = 0.0, getattr(env, "num_envs", 0)
        for _ in range(steps):
            action, start = env.action_space.sample(), time.perf_counter()
            _, _, terminated, truncated, _ = env.step(action)
            total_s += time.perf_counter() - start
            if not num_envs and (terminated or truncated):
                env.reset()
    return total_s / steps / max(num_envs, 1)


class ViZDoom(gym.Env):
    """ViZDoom with the minimal profile's map, actions and observation."""

    action_space = gym.spaces.Discrete(3)
    observation_space = gym.spaces.Box(0, 255, (120, 160, 3), np.uint8)

    def __init__(self, size=(320, 240)):
        self.game = game = vizdoom.DoomGame()
        game.set_doom_game_path(str(doom_ground_truth.WAD))
        game.set_doom_map("E1M1")
        game.set_screen_resolution(getattr(vizdoom.ScreenResolution, "RES_{}X{}".format(*size)))
        game.set_screen_format(vizdoom.ScreenFormat.RGB24)
        game.set_render_hud(True)
        game.set_window_visible(False)
        game.set_available_buttons([vizdoom.Button.TURN_LEFT, vizdoom.Button.ATTACK])
        game.init()
        self.close = game.close

    def reset(self, seed=None, options=None):
        self.game.new_episode()
        return Frame(self.game.get_state().screen_buffer).to_rgb((160, 120)), {}

    def step(self, action):
        self.game.make_action([action == 1, action == 2], doom_ground_truth.FRAMES_PER_STEP)
        if (state := self.game.get_state()) is None:
            return self.observation_space.low, 0.0, True, False, {}
        return Frame(state.screen_buffer).to_rgb((160, 120)), 0.0, False, False, {}


def measure_states(name, env):
    relaunch = partial(env.reset, options={"relaunch": True})
    baseline = "a relaunch", {"": measure_median_s(relaunch, 3)}
    yield Measurement(
        f"a reset of `{name}`", "env", {"": measure_median_s(env.reset, 5)}, *baseline
    )
    env.action_space.seed(0)
    states, clone_s = [], []
    for _ in range(30):
        env.step(env.action_space.sample())
        clone_s.append(measure_median_s(lambda: states.append(env.unwrapped.clone_state()), 1))
    yield Measurement(f"`clone_state` in `{name}`", "env", {"": np.median(clone_s)})
    restore_s = measure_median_s(lambda: env.unwrapped.restore_state(states.pop(0)), 20)
    yield Measurement(f"`restore_state` in `{name}`", "env", {"": restore_s}, *baseline)


def measure_lockstep():
    playgym_s, paced_s, baseline_s = {}, {}, {}
    for size, steps in (((320, 240), 2000), ((1024, 768), 300)):
        label, profile = "{}x{}".format(*size), resize_profile(size)
        playgym_s[label] = measure_step_s(make_env(write_file(profile)), steps)
        profile = profile.replace("[launch]", "[launch]\npaced = true")
        paced_s[label] = measure_step_s(make_env(write_file(profile)), steps)
        baseline_s[label] = measure_step_s(ViZDoom(size), steps)
    yield Measurement(
        "a Freedoom step, 114 ms of game time", "env", playgym_s, "ViZDoom", baseline_s
    )
    yield Measurement("the same, with `launch.paced`", "env", paced_s, "ViZDoom", baseline_s)
    playgym_s, baseline_s = {}, {}
    for num_envs in (2, 16):
        for times, env_factory in (
            (playgym_s, partial(make_env, write_file(MINIMAL_PROFILE))),
            (baseline_s, ViZDoom),
        ):
            envs = gym.vector.AsyncVectorEnv([env_factory] * num_envs)
            times[f"{num_envs} envs"] = measure_step_s(envs, 1600 // num_envs)
    yield Measurement(
        "the same without it, per env", "vector env", playgym_s, "ViZDoom", baseline_s
    )
    for name in ("freedoom", "supertux", "circus", "vectoroids"):
        env = make_env(name)
        feature = f"a step of `{name}`, {1000 / env.metadata['render_fps']:.0f} ms of game time"
        yield Measurement(feature, "env", {"": measure_step_s(env, 400)})
        with env:
            yield from measure_states(name, env)


def measure_capture_s(directory, screen_size, size):
    write_png(directory / "still.png", Renderer(screen_size).draw(Arena(0)))
    profile = write_file(f"""
        launch.command = ["{{python}}", "{write_file(VIEWER_SCRIPT, "viewer.py")}"]
        launch.env.IMAGE = "{directory / "still.png"}"
        launch.size = {list(screen_size)}
        observation.size = {list(size)}
        actions = {{ noop = [], right = "d" }}
    """)
    with make_env(profile, clock="realtime") as env:
        env.reset()
        name, os.environ["XAUTHORITY"] = (env.unwrapped.target.home / "display").read_text().split()
        with mss.MSS(display=name) as screen, closing(Display(name)) as display:

            def step_baseline(down):
                fake_input(display, X.KeyPress if down else X.KeyRelease, 38)
                display.sync()
                rgb = cv2.cvtColor(np.array(screen.grab(screen.monitors[0])), cv2.COLOR_BGRA2RGB)
                return cv2.resize(rgb, size, interpolation=cv2.INTER_AREA)

            assert cv2.PSNR(step_baseline(0), env.step(0)[0]["image"]) > 40
            keys = cycle((1, 0))
            with patch("playgym.devices.rate_limiter._wait_until", lambda _: None):
                playgym_s = measure_median_s(lambda: env.step(next(keys)), 400)
            cv2.setNumThreads(-1)  # OpenCV's default
            multithreaded_s = measure_median_s(lambda: step_baseline(next(keys)), 60)
            cv2.setNumThreads(1)
            return playgym_s, min(
                multithreaded_s, measure_median_s(lambda: step_baseline(next(keys)), 60)
            )


def measure_capture(directory):
    for size in ((160, 90), (84, 84)):
        playgym_s, baseline_s = {}, {}
        for screen in ((1280, 720), (3840, 2160)):
            label = "{}x{}".format(*screen)
            playgym_s[label], baseline_s[label] = measure_capture_s(directory, screen, size)
        feature = "a real-time step without sleeping: key press and capture at {}x{}".format(*size)
        yield Measurement(feature, "env", playgym_s, "mss + OpenCV", baseline_s)


class NoOpInterface(rtgym.RealTimeGymInterface):
    def send_control(self, control):
        pass

    def reset(self, seed=None, options=None):
        return [np.zeros(1, np.float32)], {}

    def get_obs_rew_terminated_info(self):
        return [np.zeros(1, np.float32)], 0.0, False, {}

    def get_observation_space(self):
        return gym.spaces.Tuple([gym.spaces.Box(0, 1, (1,))])

    def get_action_space(self):
        return gym.spaces.Box(0, 1, (1,))

    def get_default_action(self):
        return np.zeros(1, np.float32)


def measure_period_error_s(env, rate):
    with env:
        env.reset()
        return_times = [
            (env.step(env.action_space.sample()), time.perf_counter())[1] for _ in range(205)
        ]
    return np.percentile(np.abs(np.diff(return_times[4:]) - 1 / rate), 99)


def measure_realtime():
    playgym_s, baseline_s = {}, {}
    for rate in (20, 60, 200):
        text = MINIMAL_PROFILE.replace("fps = 35", f"fps = {rate}").replace(
            "frames = 4", "frames = 1"
        )
        env = make_env(write_file(text.replace("wait_s = 4.0", "wait_s = 2")), clock="realtime")
        playgym_s[f"{rate} Hz"] = measure_period_error_s(env, rate)
        timing = {"time_step_duration": 1 / rate, "start_obs_capture": 1 / rate}
        config = {**rtgym.DEFAULT_CONFIG_DICT, **timing, "interface": NoOpInterface}
        env = gym.make("real-time-gym-v1", config=config, disable_env_checker=True)
        baseline_s[f"{rate} Hz"] = measure_period_error_s(env, rate)
    feature = "period error of a real-time Freedoom step, 99th percentile"
    yield Measurement(feature, "env", playgym_s, "rtgym, with no game", baseline_s)


def measure_reading_s(settings, box):
    screen = 1280, 720
    extractor = ReadingExtractor(
        load_profile(
            write_file(f"{resize_profile(screen)}[readings]\nit = {{ {settings}, box = {box} }}")
        ),
        screen,
    )
    rgb = Renderer(screen).draw(Arena(0))
    frames = cycle(Frame(cv2.cvtColor(np.roll(rgb, x, 1), cv2.COLOR_RGB2BGRA)) for x in (0, 5))
    return measure_median_s(lambda: extractor.read(extractor.crop_regions(next(frames))), 30)


def measure_readings():
    boxes = {"192x32": [0, 0, 192, 32], "640x96": [0, 0, 640, 96]}
    for kind, settings in {
        "bar": ", colour = [200, 30, 30]",
        "position": ", colour = [200, 30, 30], tolerance = 100",
        "motion": "",
        "scroll": "",
        "template": f', image = "{DIGITS / "8.png"}"',
        "digits": f', glyphs = "{DIGITS}"',
    }.items():
        if kind == "digits":
            boxes = {"96x32": [0, 0, 96, 32], "960x32": [0, 0, 960, 32], "192x48": [0, 0, 192, 48]}
        times = {
            size: measure_reading_s(f'kind = "{kind}"{settings}', box)
            for size, box in boxes.items()
        }
        yield Measurement(f"a `{kind}` reading of changed pixels", "function", times)


def measure_profiles(directory):
    line = f'{{ kind = "digits", glyphs = "{DIGITS}", box = [0, 0, 96, 32] }}'
    load_s, calibrate_s = {}, {}
    write_png(directory / "screenshot.png", Renderer((640, 360)).draw(Arena(0)))
    for count in (5, 50):
        tables = "".join(f"r{index} = {line}\n" for index in range(count))
        path = write_file(f"{resize_profile((640, 360))}[readings]\n{tables}")
        load_s[f"{count} readings"] = measure_median_s(partial(make_env, path), 5)
        calibrate_s[f"{count} readings"] = measure_command_s(
            "calibrate", path, "--image", "screenshot.png"
        )
    yield Measurement("loading a profile", "env", load_s)
    yield Measurement("`calibrate --image`", "command", calibrate_s)
    command = "calibrate vectoroids --box 0,2,108,35 --ink 255,255,255 --glyphs digits --steps"
    times = {f"{n} steps": measure_command_s(*command.split(), n, rounds=1) for n in (100, 1000)}
    yield Measurement("`calibrate --glyphs`, collecting from gameplay", "command", times)


def run_benchmarks(directory):
    for part in (
        measure_lockstep(),
        measure_capture(directory),
        measure_realtime(),
        measure_readings(),
        measure_profiles(directory),
    ):
        yield from part
