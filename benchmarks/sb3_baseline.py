"""The equivalent of `playgym train` and `eval` as a Stable-Baselines3 script with the same network.

Arguments: `train` or `eval`, the env id, its arguments as JSON, the step or episode count, and
`dummy` or `subproc`.
"""

import json
import sys

import cv2
import gymnasium as gym
import numpy as np
import torch
from stable_baselines3 import PPO
from stable_baselines3.common.env_util import make_vec_env
from stable_baselines3.common.evaluation import evaluate_policy
from stable_baselines3.common.vec_env import DummyVecEnv, SubprocVecEnv, VecFrameStack, VecNormalize

from playgym.agents.training.encoder import Encoder


def wrap_observations(env, width=40):
    if "image" not in env.observation_space.spaces:
        flat = gym.wrappers.FlattenObservation(env)
        space = gym.spaces.Dict(numbers=flat.observation_space)
        return gym.wrappers.TransformObservation(
            flat, lambda observation: {"numbers": observation}, space
        )
    rows, columns, _ = env.observation_space["image"].shape
    size = width, max(round(width * rows / columns), 24)

    def preprocess(observation):
        grey = cv2.cvtColor(observation["image"], cv2.COLOR_RGB2GRAY)
        return {"picture": cv2.resize(grey, size, interpolation=cv2.INTER_AREA)[None]}

    space = gym.spaces.Dict(picture=gym.spaces.Box(0, 255, (1, *size[::-1]), np.uint8))
    return gym.wrappers.TransformObservation(env, preprocess, space)


def make_envs(env_id, arguments, num_envs, kind="dummy", width=40):
    envs = make_vec_env(
        lambda: wrap_observations(gym.make(f"playgym:playgym/{env_id}", **arguments), width),
        num_envs,
        vec_env_cls={"dummy": DummyVecEnv, "subproc": SubprocVecEnv}[kind],
        vec_env_kwargs={"start_method": "fork"} if kind == "subproc" else {},  # the fastest method
    )
    return VecFrameStack(envs, 2) if "picture" in envs.observation_space.spaces else envs


def make_model(envs):
    network = {"features_extractor_class": Encoder, "features_extractor_kwargs": {"hidden": 128}}
    return PPO(
        "MultiInputPolicy",
        VecNormalize(envs, norm_obs=False, gamma=0.98),
        learning_rate=lambda progress_remaining: 1e-3 * (0.1 + 0.9 * max(progress_remaining, 0)),
        n_steps=128,
        batch_size=128,
        n_epochs=4,
        gamma=0.98,
        ent_coef=0.01,
        policy_kwargs={**network, "net_arch": [], "normalize_images": False},
        tensorboard_log="tensorboard",
        seed=0,
    )


if __name__ == "__main__":
    job, env_id, arguments, count, kind = sys.argv[1:]
    torch.set_num_threads(1)
    envs = make_envs(
        env_id, json.loads(arguments), min(int(count), 8 if job == "train" else 10), kind
    )
    if job == "train":
        make_model(envs).learn(int(count)).save(env_id)
    else:
        print(evaluate_policy(PPO.load(env_id), envs, int(count), deterministic=False))
    envs.close()
