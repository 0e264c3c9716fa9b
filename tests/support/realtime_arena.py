"""Arena throttled to real time, and access to the keys that are pressed in the game."""

from playgym.agents import make_env
from playgym.devices.rate_limiter import RateLimiter


def make_realtime_arena():
    env = make_env("arena", render_mode="rgb_array")
    unwrapped_env, limiter = env.unwrapped, RateLimiter(60)
    advance_frames = unwrapped_env.target.advance_frames
    unwrapped_env.target.advance_frames = lambda frames: (
        advance_frames(frames),
        limiter.wait_frames(frames),
        0,
    )[-1]
    unwrapped_env.realtime = True
    return env


def get_pressed_keys(env):
    return env.unwrapped.target.held
