"""Hold a key and record until terminated by a signal, printing the time after each step."""

import json
import sys
import time
from importlib import import_module

import gymnasium as gym

from playgym.wrappers import RecordEpisodes

module_name, target_class_name, env_id, arguments, action = json.loads(sys.argv[2])
decode_action = getattr(import_module(module_name), target_class_name).decode_action
env = RecordEpisodes(gym.make(f"playgym:{env_id}", **arguments), sys.argv[1])
print("starting", flush=True)
while True:  # deliberately never closes the env
    env.reset()
    done = False
    while not done:
        done = any(env.step(decode_action(action))[2:4])
        print(time.monotonic(), flush=True)
        time.sleep(0.002)
