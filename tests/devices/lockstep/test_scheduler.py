import os
import random
import signal
import subprocess
import sys
import time

import psutil
import pytest

from playgym.errors import MissingDependencyError
from tests.support import doom_ground_truth
from tests.support.probe_helpers import (
    FRAMES_PER_STEP,
    GAMES_DIRECTORY,
    HANG,
    NOOP,
    RIGHT,
    decode_counters,
    make_window_env,
    write_probe_profile,
)

CLOCK_PACINGS = """
    tick busy_tick schedule catch_up catch_up_spinning catch_up_pumping catch_up_free
    sdl_timer interval_timer timerfd timerfd_absolute asyncio tk
"""
DRAW_PACINGS = """
    free opengl sleep short_sleep long_sleep two_sleeps select poll event_wait
    empty_select short_poll parts worker busy_process
"""


@pytest.fixture
def busy_core():
    with subprocess.Popen([sys.executable, "-c", "while True: pass"]) as process:
        yield
        process.kill()


def assert_each_step_is_exact(env, steps):
    rng = random.Random(0)
    ticks, held = decode_counters(env.reset(seed=0)[0])
    for step in range(steps):
        if step % 10 == 3:
            time.sleep(0.05)  # longer than the game's own waits
        action = rng.choice([NOOP, RIGHT])
        ticks, held = ticks + FRAMES_PER_STEP, held + FRAMES_PER_STEP * (action == RIGHT)
        assert decode_counters(env.step(action)[0]) == (ticks, held), f"step {step}"


@pytest.mark.parametrize("pacing", (CLOCK_PACINGS + DRAW_PACINGS).split())
def test_each_step_shows_exactly_its_frames_with_its_keys(tmp_path, pacing):
    with make_window_env(write_probe_profile(tmp_path, pacing)) as env:
        assert_each_step_is_exact(env, 60)


@pytest.mark.parametrize(
    "pacing", ["tick", "free", "catch_up", "select", "short_poll", "worker", "tk"]
)
def test_steps_stay_exact_on_a_busy_machine(tmp_path, pacing, busy_core):
    with make_window_env(write_probe_profile(tmp_path, pacing)) as env:
        assert_each_step_is_exact(env, 60)


def test_a_game_that_stops_waiting_is_held_for_the_frames_it_gained(tmp_path):
    with make_window_env(write_probe_profile(tmp_path, "paced_then_free")) as env:
        start, _ = decode_counters(env.reset()[0])
        for _ in range(20):
            ticks, held = decode_counters(env.step(RIGHT)[0])
    assert (ticks - start, held) == (20 * FRAMES_PER_STEP, 20 * FRAMES_PER_STEP)


def test_long_sleeps_last_their_game_time(tmp_path):
    with make_window_env(write_probe_profile(tmp_path, "countdown")) as env:
        env.reset()
        for _ in range(120):
            ticks, seconds = decode_counters(env.step(NOOP)[0])
            assert abs(seconds + 0.5 - ticks / 50) <= 0.6


@pytest.mark.parametrize("pacing", ["free", "busy_tick", "busy_process", "poll", "interval_timer"])
def test_the_game_uses_no_cpu_between_steps(tmp_path, pacing):
    def get_activity():
        return [
            (process.cpu_times().user, process.num_ctx_switches())
            for subreaper in psutil.Process().children()
            for process in subreaper.children(recursive=True)
            if process.name() != "Xvfb"
        ]

    with make_window_env(write_probe_profile(tmp_path, pacing)) as env:
        env.reset()
        env.step(RIGHT)
        time.sleep(0.2)
        before = get_activity()
        time.sleep(0.3)
        assert before and get_activity() == before


def test_a_hung_game_truncates_the_episode(tmp_path):
    with make_window_env(write_probe_profile(tmp_path, launch="timeout_s = 4")) as env:
        env.reset()
        *_, truncated, info = env.step(HANG)
        assert truncated and "did not finish a frame in 4 s" in info["error"]


def test_the_clock_needs_no_preloaded_library(tmp_path):
    profile = write_probe_profile(tmp_path, "catch_up")
    profile.write_text(profile.read_text().replace('["{py', '["env", "-u", "LD_PRELOAD", "{py'))
    with make_window_env(profile) as env:
        assert_each_step_is_exact(env, 20)


def test_every_time_function_of_a_static_program_reads_the_game_clock(tmp_path):
    program = tmp_path / "print_times"
    subprocess.run(["gcc", "-static", "-o", program, GAMES_DIRECTORY / "print_times.c"], check=True)
    profile = write_probe_profile(tmp_path)
    launcher = f'["sh", "-c", "{program} >times.txt; exec \\"$@\\"", "sh", "{{py'
    profile.write_text(profile.read_text().replace('["{py', launcher))
    with make_window_env(profile) as env:
        env.reset(seed=0)
        text = (env.unwrapped.target.home / "times.txt").read_text()
    before, after = ([int(value) for value in line.split()] for line in text.splitlines())
    monotonic_ns, realtime_ns, microseconds, seconds = after
    assert time.gmtime(seconds).tm_year == 2035
    assert monotonic_ns == realtime_ns == before[0] + 100_000_000
    assert (microseconds, seconds) == (realtime_ns // 1000, realtime_ns // 10**9)


def test_a_game_that_another_service_starts_is_refused(tmp_path):
    request = tmp_path / "request"
    os.mkfifo(request)
    profile = write_probe_profile(tmp_path)
    launcher = f'["sh", "-c", "echo $DISPLAY $XAUTHORITY >{request}; exec sleep 999", "{{py'
    profile.write_text(profile.read_text().replace('["{py', launcher))
    service = f'read DISPLAY XAUTHORITY <{request}; export DISPLAY XAUTHORITY; exec "$@"'
    command = ["sh", "-c", service, "sh", sys.executable, GAMES_DIRECTORY / "probe.py", "tick"]
    with subprocess.Popen(command, cwd=tmp_path) as game:
        try:
            profile.write_text(profile.read_text().replace("[reset]", "timeout_s = 1e4\n[reset]"))
            with (
                make_window_env(profile) as env,
                pytest.raises(MissingDependencyError, match="another serv"),
            ):
                env.reset()
        finally:
            game.kill()


SUSPENDED_OWNER = """
import sys, gymnasium as gym
with gym.make("playgym:playgym/Window-v0", profile=sys.argv[1]) as env:
    env.reset()
    print("playing", flush=True)
    for _ in range(300):
        *_, truncated, info = env.step(0)
        assert not truncated, info["error"]
"""


def test_suspending_python_for_longer_than_the_timeout_loses_no_game(tmp_path):
    profile = write_probe_profile(tmp_path, launch="timeout_s = 4")
    command = [sys.executable, "-c", SUSPENDED_OWNER, profile]
    with subprocess.Popen(command, stdout=subprocess.PIPE) as owner:
        assert owner.stdout.readline() == b"playing\n"
        time.sleep(0.1)
        owner.send_signal(signal.SIGSTOP)
        time.sleep(4.5)
        owner.send_signal(signal.SIGCONT)
    assert owner.returncode == 0


@pytest.mark.alone
def test_freedooms_demo_file_has_exactly_the_tics_meant(tmp_path, busy_core):
    profile = doom_ground_truth.write_recording_profile(tmp_path)
    assert doom_ground_truth.count_mismatched_tics(profile, 300, max_pause_s=0.05) == (1200, 0)


def test_game_may_switch_from_polling_the_clock_to_a_fixed_poll_count(tmp_path):
    with make_window_env(write_probe_profile(tmp_path, "half_rate_polling")) as env:
        env.reset(seed=0)
        ticks = [decode_counters(env.step(NOOP)[0])[0] for _ in range(5)]
        assert ticks[-1] - ticks[0] == 2 * FRAMES_PER_STEP
        ticks = [decode_counters(env.step(RIGHT)[0])[0] for _ in range(10)]
        assert ticks[-1] - ticks[1] == 8 * FRAMES_PER_STEP
