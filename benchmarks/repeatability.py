"""Play Debian games twice from one seed, two at a time, and compare every frame.

Arguments: the programs to run; by default all of `GAMES`. Install their packages first.
`--fixed-pid` starts each in its own PID namespace, so that its process id is the same every time.
"""

import argparse
import random
import tempfile
import time
import zlib
from concurrent.futures import ProcessPoolExecutor
from pathlib import Path

from playgym.agents import make_env
from playgym.errors import PlaygymError

GAMES = """
abe airstrike alex4 amph black-box blockattack bomberclone bugsquish burgerspace ceferino
dodgindiamond2 epiphany-game freedroid frozen-bubble gemdropx icebreaker kobodl late lbreakout2
ltris madbomber monsterz mrrescue njam open-invaders pangzero penguin-command pipenightdreams
sdl-ball starfighter tenmado xbill xgalaga xjump xsoldier
"""
STEP_COUNT = 1000
FIXED_PID_PREFIX = ["unshare", "--user", "--map-current-user", "--pid", "--fork"]
PROFILE = """
launch = {{ command = {}, size = [1280, 1024], timeout_s = 10 }}
reset.wait_s = 2
step.frames = 1
[actions]
noop = []
enter = ["enter"]
space = ["space"]
left = ["left"]
right = ["right"]
"""


def play_game(command):
    """Return the checksum of each observation, the error that ended the game, and the speed."""
    rng, checksums, error = random.Random(0), [], ""
    with tempfile.TemporaryDirectory() as directory:
        (profile := Path(directory, "game.toml")).write_text(PROFILE.format(command))
        with make_env(profile) as env:
            try:
                env.reset(seed=0)
            except PlaygymError as failure:
                return [], failure.message, 0
            start = time.perf_counter()
            while len(checksums) < STEP_COUNT and not error:
                if len(checksums) % 4 == 0:
                    action = rng.randrange(5)
                observation, *_, info = env.step(action)
                checksums.append(zlib.crc32(observation["image"]))
                error = info["error"]
            return checksums, error, info["game_time_s"] / (time.perf_counter() - start)


if __name__ == "__main__":
    parser = argparse.ArgumentParser("python -m benchmarks.repeatability", description=__doc__)
    parser.add_argument("programs", nargs="*", default=GAMES.split())
    parser.add_argument("--fixed-pid", action="store_true")
    options = parser.parse_args()
    with ProcessPoolExecutor(2) as pool:
        for program in options.programs:
            command = [*FIXED_PID_PREFIX, program] if options.fixed_pid else [program]
            (first, error, speed), (second, *_) = pool.map(play_game, [command] * 2)
            pairs = enumerate(zip(first, [*second, None], strict=False))
            step = next((index for index, (left, right) in pairs if left != right), None)
            result = f"{len(first)} equal steps" if step is None else f"differs from step {step}"
            summary = f"{result}, {len(set(first))} distinct frames, {speed:.1f}x real time"
            print(f"{program}: {summary} {error[-200:]}", flush=True)
