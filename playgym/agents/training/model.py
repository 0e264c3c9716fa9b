"""Stable-Baselines3 models that use playgym's network."""

import inspect
import logging
import os
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Any

import numpy as np
import torch
from stable_baselines3 import A2C, DQN, PPO
from stable_baselines3.common.base_class import BaseAlgorithm
from stable_baselines3.common.vec_env import VecEnv, VecNormalize

from playgym.agents.training.adam import Adam
from playgym.agents.training.distributions import BatchedMultiCategorical
from playgym.agents.training.encoder import Encoder
from playgym.agents.training.settings import Settings
from playgym.errors import PlaygymError, UsageError, format_unknown_name
from playgym.policies.trained.network_config import NetworkConfig
from playgym.policies.trained.serialization import Weights

Model = PPO | A2C | DQN

_ALGORITHMS: dict[str, type[Model]] = {"ppo": PPO, "a2c": A2C, "dqn": DQN, "bc": PPO}
_RESERVED_ARGUMENTS = ("policy", "env", "policy_kwargs", "tensorboard_log", "verbose", "use_sde")
_EXPLORATION_STEPS = 20_000


class DivergedError(PlaygymError):
    """The weights contain NaN or infinity, so they are not saved."""

    code = "diverged"


@contextmanager
def configure_torch(threads: int) -> Iterator[None]:
    """Limit PyTorch's threads, which busy-wait on the games' cores, and skip argument checks."""
    distribution = torch.distributions.Distribution
    previous_validation, previous_threads = distribution._validate_args, torch.get_num_threads()
    distribution.set_default_validate_args(False)
    torch.set_num_threads(min(threads, os.cpu_count() or 1))  # a run may come from a larger machine
    try:
        yield
    finally:
        distribution.set_default_validate_args(previous_validation)
        torch.set_num_threads(previous_threads)


def build_model(
    settings: Settings, network_config: NetworkConfig, envs: VecEnv, total_steps: int
) -> Model:
    """Return an untrained model for a run of `total_steps`, with normalized rewards."""
    algorithm, arguments = _ALGORITHMS[settings.algorithm], dict[str, Any](settings.sb3)
    accepted_names = [
        n
        for n in inspect.signature(algorithm).parameters
        if n not in _RESERVED_ARGUMENTS and n[0] != "_"
    ]
    for name in arguments.keys() - accepted_names:
        raise UsageError(
            format_unknown_name("setting", name, [*Settings.model_fields, *accepted_names])
        )
    if algorithm is DQN:
        arguments.setdefault(
            "exploration_fraction", min(0.2, _EXPLORATION_STEPS / max(total_steps, 1))
        )
    policy_kwargs: dict[str, Any] = {"net_arch": [], "normalize_images": False}
    policy_kwargs |= {"features_extractor_class": Encoder}
    policy_kwargs |= {"features_extractor_kwargs": {"hidden": network_config.hidden}}
    if not arguments.get("use_rms_prop"):
        policy_kwargs["optimizer_class"] = Adam
    arguments |= {"policy_kwargs": policy_kwargs, "seed": settings.seed}
    try:
        normalized_envs = VecNormalize(envs, norm_obs=False, gamma=float(arguments["gamma"]))
        model = algorithm("MultiInputPolicy", normalized_envs, **arguments)
    except (AssertionError, TypeError, ValueError, RuntimeError, MemoryError) as error:
        raise UsageError(f"Stable-Baselines3 rejected {settings.sb3}: {error}") from None
    if network_config.action_kind == "multi_discrete":
        model.policy.action_dist = BatchedMultiCategorical(
            network_config.action_sizes, model.device
        )
    return model


def _get_tensors(model: BaseAlgorithm) -> dict[str, torch.Tensor]:
    module = torch.nn.Module()
    if isinstance(model, DQN):
        module.encoder, module.head = model.q_net.features_extractor, model.q_net.q_net[0]
    else:
        policy: Any = model.policy
        module.encoder, module.head = policy.features_extractor, policy.action_net
        module.value = policy.value_net
        if hasattr(policy, "log_std"):
            module.log_std = policy.log_std
    return module.state_dict()


def get_weights(model: BaseAlgorithm) -> Weights:
    """Return the model's weights, by their names in a policy file."""
    weights = {name: tensor.cpu().numpy() for name, tensor in _get_tensors(model).items()}
    if not all(np.isfinite(array).all() for array in weights.values()):
        raise DivergedError(
            "The network's weights contain NaN or infinity, so no checkpoint was written",
            hint="Lower learning_rate, or look for NaN and infinity in the env's observations.",
        )
    return weights


def load_weights(model: Model, weights: Weights) -> None:
    """Load `weights`. The value head and `log_std`, which a DQN policy lacks, are optional."""
    for name, tensor in _get_tensors(model).items():
        if name in weights and weights[name].shape == tensor.shape:
            tensor.copy_(torch.tensor(weights[name]))
        elif name in weights or not name.startswith(("value", "log_std")):
            raise UsageError(
                f"The stored tensor {name} is missing or not of shape {tuple(tensor.shape)}",
                hint="Try another checkpoint.",
            )
    if isinstance(model, DQN):
        model.q_net_target.load_state_dict(model.q_net.state_dict())


def load_optimizer(model: Model, path: Path) -> None:
    """Load the optimizer state from `path`, or log a warning if it is incompatible."""
    optimizer, parameters = model.policy.optimizer, list(model.policy.parameters())
    try:
        state = torch.load(path, "cpu", weights_only=True, mmap=True)["state"]
        for index, tensors in state.items():
            for name, tensor in tensors.items():
                shape = () if name == "step" else parameters[index].shape
                if tensor.shape != shape or not tensor.isfinite().all():
                    raise ValueError(name)
        optimizer.load_state_dict({**optimizer.state_dict(), "state": state})
    except Exception:  # PyTorch raises many exception types
        logging.getLogger(__name__).warning(
            "%s is incompatible; the optimizer state is reset.", path
        )
