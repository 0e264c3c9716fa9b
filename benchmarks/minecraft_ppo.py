"""Train default PPO on the practice world; print the env's share of the time and the success rate.

python -m benchmarks.minecraft_ppo [STEPS [SEED [ENVS]]]
"""

import sys
import time

import gymnasium as gym
import torch
from stable_baselines3 import PPO
from stable_baselines3.common.vec_env import DummyVecEnv

EPISODES = 50


class TimingWrapper(gym.Wrapper):
    total_s = 0.0

    def _time_call(self, function, *arguments, **options):
        start = time.perf_counter()
        result = function(*arguments, **options)
        TimingWrapper.total_s += time.perf_counter() - start
        return result

    def reset(self, **options):
        return self._time_call(self.env.reset, **options)

    def step(self, action):
        return self._time_call(self.env.step, action)


def make_env():
    return gym.make("playgym:playgym/Minecraft-v0", backend="practice", task="navigate")


def evaluate_success(policy):
    env, success_count = make_env(), 0
    for seed in range(10_000, 10_000 + EPISODES):
        observation, info = env.reset(seed=seed)
        while not info["end"]:
            observation, _, _, _, info = env.step(policy(observation))
        success_count += info["end"] == "arrived"
    return f"{success_count} of {EPISODES} new worlds"


def main(steps=61_440, seed=0, num_envs=1):
    torch.set_num_threads(1)
    model = PPO(
        "MultiInputPolicy", DummyVecEnv([lambda: TimingWrapper(make_env())] * num_envs), seed=seed
    )
    start, cpu = time.perf_counter(), time.process_time()
    model.learn(steps)
    wall_s, cpu_s = time.perf_counter() - start, time.process_time() - cpu
    print(f"{model.num_timesteps} steps in {wall_s:.0f} s ({cpu_s:.0f} s of CPU)")
    step_us = TimingWrapper.total_s / model.num_timesteps * 1e6
    print(f"env: {TimingWrapper.total_s / wall_s:.1%} of that, {step_us:.0f} us a step with resets")
    print("random policy succeeds in", evaluate_success(lambda _: model.action_space.sample()))
    print(
        "trained policy succeeds in",
        evaluate_success(lambda observation: model.predict(observation)[0]),
    )


if __name__ == "__main__":
    main(*map(int, sys.argv[1:]))
