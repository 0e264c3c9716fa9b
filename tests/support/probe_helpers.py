"""Profiles for the programs in games/, and readers of the input that they received."""

import json
from pathlib import Path

import gymnasium as gym

GAMES_DIRECTORY = Path(__file__).parent / "games"
NOOP, RIGHT, CRASH, HANG = range(4)
FRAMES_PER_STEP = 4


def write_probe_profile(directory, pacing="tick", *, launch="", reset="", actions="", tables=""):
    program = (
        [str(GAMES_DIRECTORY / "tk_probe.py")]
        if pacing == "tk"
        else [str(GAMES_DIRECTORY / "probe.py"), pacing]
    )
    path = directory / "probe.toml"
    path.write_text(f"""
        [launch]
        command = {json.dumps(["{python}", *program])}
        size = [160, 120]
        {launch}
        [reset]
        wait_s = 0.6
        {reset}
        [step]
        fps = 50
        frames = {FRAMES_PER_STEP}
        [actions]
        noop = []
        right = ["right"]
        crash = ["x"]
        hang = ["h"]
        {actions}
        {tables}
    """)
    return path


def write_safe_probe_profile(directory, *arguments, **options):
    """Write a probe profile without the actions that crash or hang the game."""
    path = write_probe_profile(directory, *arguments, **options)
    path.write_text(path.read_text().replace('crash = ["x"]', "").replace('hang = ["h"]', ""))
    return path


def make_window_env(profile, **arguments):
    return gym.make("playgym:playgym/Window-v0", profile=profile, **arguments)


def decode_counters(observation):
    """Return the probe's ticks, and its ticks with the right arrow down."""
    image = observation["image"]
    top, middle, bottom = (int(image[y, 80, 0]) + 256 * int(image[y, 80, 1]) for y in (0, 60, 119))
    assert top == bottom, "the frame is torn"
    return top, middle


def read_events(env, *types):
    lines = (env.unwrapped.target.home / "events.jsonl").read_text().splitlines()
    return [event for event in map(json.loads, lines) if event["type"] in types]
