"""PPO and A2C rollouts, which each worker collects without synchronizing on every step."""

from collections.abc import Callable
from typing import Any, cast

import numpy as np
import torch
from stable_baselines3.common.buffers import DictRolloutBuffer
from stable_baselines3.common.callbacks import BaseCallback
from stable_baselines3.common.on_policy_algorithm import OnPolicyAlgorithm
from stable_baselines3.common.vec_env import VecNormalize

from playgym.agents.training.model import get_weights
from playgym.agents.training.vec_env import WorkerVecEnv, build_terminal_info
from playgym.policies.trained.network_config import NetworkConfig, NetworkInputs, stack_inputs

_BATCH_SIZE = 128


def _sample_action_noise(model: OnPolicyAlgorithm, network_config: NetworkConfig) -> Any:
    """Return the noise, indexed by env and step, that turns network outputs into sampled actions.

    It is drawn from PyTorch's generator in the order in which Stable-Baselines3 samples actions,
    so a seed gives the same run with either implementation.
    """
    num_envs, sizes, steps = model.n_envs, network_config.action_sizes, range(model.n_steps)
    if network_config.action_kind == "box":
        std = model.policy.log_std.detach().exp()
        noise = torch.stack([torch.randn(num_envs, len(sizes)) for _ in steps], 1) * std
    elif network_config.action_kind == "multi_binary":
        noise = -torch.stack([torch.rand(num_envs, len(sizes)) for _ in steps], 1).logit()
    else:
        samples = [torch.empty(num_envs, size).exponential_() for _ in steps for size in sizes]
        noise = -torch.cat(samples, 1).view(num_envs, len(steps), -1).log()
    return noise.numpy()


def _to_tensors(inputs: NetworkInputs, batch_slice: slice = slice(None)) -> dict[str, torch.Tensor]:
    return {name: torch.from_numpy(batch[batch_slice]) for name, batch in inputs.items()}


@torch.no_grad()
def collect_rollouts(
    model: OnPolicyAlgorithm,
    network_config: NetworkConfig,
    get_remaining_s: Callable[[], float],
    normalized_env: VecNormalize,
    callback: BaseCallback,
    buffer: DictRolloutBuffer,
    n_rollout_steps: int,
) -> bool:
    """Replace `OnPolicyAlgorithm.collect_rollouts`, whose arguments follow `get_remaining_s`.

    A rollout that times out is discarded, and its steps are not counted.
    """
    callback.on_rollout_start()
    envs, policy = cast(WorkerVecEnv, normalized_env.venv), model.policy
    results = envs.collect_rollouts(
        _sample_action_noise(model, network_config), get_weights(model), get_remaining_s()
    )
    trajectories = [trajectory for trajectory in results if trajectory]
    if len(trajectories) < len(results):
        return False

    buffer.reset()
    observations = {
        name: np.stack([t.inputs[name] for t in trajectories], 1) for name in buffer.observations
    }
    buffer.observations = {name: array[:-1] for name, array in observations.items()}
    stacked_actions = np.stack([t.actions for t in trajectories], 1)
    buffer.actions[:] = stacked_actions.reshape(buffer.actions.shape)
    starts = np.stack([t.episode_starts for t in trajectories], 1)
    buffer.episode_starts[:] = starts[:-1]
    truncated_inputs: dict[tuple[int, int], NetworkInputs] = {}
    raw_rewards = np.stack([t.rewards for t in trajectories], 1)
    for step, rewards in enumerate(raw_rewards.astype(np.float32)):
        normalized_env._update_reward(rewards)
        buffer.rewards[step] = normalized_env.normalize_reward(rewards)
        normalized_env.returns[starts[step + 1]] = 0
        summaries = {
            env_index: t.episode_summaries[step]
            for env_index, t in enumerate(trajectories)
            if step in t.episode_summaries
        }
        truncated_inputs |= {
            (step, env_index): summary.last_inputs
            for env_index, summary in summaries.items()
            if summary.truncated
        }
        model.num_timesteps += model.n_envs
        model._update_info_buffer(infos := list(map(build_terminal_info, summaries.values())))
        callback.update_locals({"infos": infos})
        callback.on_step()
    # Bootstrap truncated episodes with `gamma * V(terminal_observation)`.
    for index, inputs in truncated_inputs.items():
        terminal_value = policy.predict_values(_to_tensors(stack_inputs([inputs])))
        buffer.rewards[index] += (model.gamma * terminal_value).item()

    flat_observations = {
        name: array.reshape(-1, *array.shape[2:]) for name, array in buffer.observations.items()
    }
    actions = torch.from_numpy(buffer.actions).float().flatten(0, 1)
    actions = actions[:, 0] if network_config.action_kind == "discrete" else actions
    for start in range(0, len(actions), _BATCH_SIZE):
        batch_slice = slice(start, start + _BATCH_SIZE)
        values, log_probs, _ = policy.evaluate_actions(
            _to_tensors(flat_observations, batch_slice), actions[batch_slice]
        )
        buffer.values.reshape(-1)[batch_slice] = values[:, 0].numpy()
        buffer.log_probs.reshape(-1)[batch_slice] = log_probs.numpy()
    last_values = policy.predict_values(
        _to_tensors({name: array[-1] for name, array in observations.items()})
    )
    buffer.compute_returns_and_advantage(last_values, starts[-1])
    buffer.full = True
    callback.on_rollout_end()
    return True
