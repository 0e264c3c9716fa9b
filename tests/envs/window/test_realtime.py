import time
from types import SimpleNamespace

import psutil
import pytest

from playgym.devices import rate_limiter
from tests.support.probe_helpers import (
    CRASH,
    NOOP,
    RIGHT,
    decode_counters,
    make_window_env,
    write_probe_profile,
)


@pytest.fixture
def clock(monkeypatch):
    """A clock whose sleeps overshoot by a millisecond."""
    clock = SimpleNamespace(now=100.0)

    def read_clock():
        clock.now += 1e-6
        return clock.now

    def sleep(seconds):
        clock.now += seconds + 0.001

    monkeypatch.setattr(rate_limiter, "time", SimpleNamespace(perf_counter=read_clock, sleep=sleep))
    return clock


def test_sleep_errors_do_not_accumulate(clock):
    limiter = rate_limiter.RateLimiter(60)
    for step in range(1, 601):
        assert limiter.wait_frames(3) == 0
        assert clock.now == pytest.approx(100 + step / 20, abs=1e-5)
        clock.now += 0.007 * (step % 7)


def test_a_late_caller_resynchronizes_and_waits_at_least_half_a_step(clock):
    limiter = rate_limiter.RateLimiter(10)
    limiter.wait_frames(4)
    clock.now += 1.02
    assert limiter.wait_frames(4) == 9
    assert clock.now == pytest.approx(101.7, abs=1e-5)
    assert limiter.wait_frames(4) == 0


def test_the_game_keeps_running_between_steps(tmp_path):
    with make_window_env(write_probe_profile(tmp_path), clock="realtime") as env:
        env.reset()
        observation, *_, info_before = env.step(RIGHT)
        time.sleep(1)
        later_observation, *_, info_after = env.step(NOOP)
    assert decode_counters(later_observation)[0] - decode_counters(observation)[0] > 10
    assert decode_counters(later_observation)[1] > 10
    assert info_after["overruns"] == info_before["overruns"] + 1
    assert info_after["game_time_s"] - info_before["game_time_s"] > 1


def test_frames_of_an_unthrottled_game_are_never_torn(tmp_path):
    profile = write_probe_profile(tmp_path, "free")
    profile.write_text(profile.read_text().replace("fps = 50", "fps = 1000"))
    with make_window_env(profile, clock="realtime") as env:
        env.reset()
        assert len({decode_counters(env.step(NOOP)[0]) for _ in range(500)}) > 50


def test_a_crash_truncates(tmp_path):
    with make_window_env(write_probe_profile(tmp_path), clock="realtime") as env:
        env.reset()
        info = next(step[4] for step in (env.step(CRASH) for _ in range(200)) if step[3])
    assert "crashed on purpose" in info["error"]


def test_a_suspended_game_is_lost_with_zero_reward(tmp_path):
    tables = "[rewards]\nalive = { scale = 1 }\n[ends]\nsurvived = { for_s = 1, reward = 10 }"
    with make_window_env(write_probe_profile(tmp_path, tables=tables), clock="realtime") as env:
        env.reset()
        assert env.step(NOOP)[1] == 1
        children = psutil.Process().children(recursive=True)
        [game] = [child for child in children if "probe.py" in " ".join(child.cmdline())]
        game.suspend()
        _, reward, terminated, truncated, info = env.step(NOOP)
    assert (reward, terminated, truncated, info["end"]) == (0, False, True, "target_lost")
    assert "suspended" in info["error"]
