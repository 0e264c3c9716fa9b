"""Records until it is killed, printing "episodes steps time" after each step."""

import sys
import time

from playgym.wrappers import RecordEpisodes
from tests.support.recording_helpers import CounterEnv

directory, pause_s, length = sys.argv[1], float(sys.argv[2]), int(sys.argv[3])
env = RecordEpisodes(CounterEnv(length, render_mode="rgb_array"), directory, frames=length % 2 == 1)
episode_count = 0
while True:
    env.reset()
    for step in range(1, length + 1):
        env.step(1)
        print(episode_count, step, time.monotonic(), flush=True)
        time.sleep(pause_s)
    episode_count += 1
