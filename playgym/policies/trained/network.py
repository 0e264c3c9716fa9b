"""NumPy forward pass of the policy network, several times faster than PyTorch at batch size 1."""

import math
from itertools import accumulate, pairwise
from typing import Any

import cv2
import gymnasium as gym
import numpy as np
from numpy.lib.stride_tricks import sliding_window_view
from numpy.typing import NDArray

from playgym.errors import UsageError
from playgym.policies.base import Policy
from playgym.policies.trained.network_config import (
    NetworkConfig,
    NetworkInputs,
    ObservationPreprocessor,
)
from playgym.policies.trained.serialization import Weights
from playgym.policies.trained.step_rate import create_action_holder, get_step_hz, is_same_rate

FloatArray = NDArray[np.float32]


def _compute_im2col_indices(
    shape: tuple[int, ...], kernel_size: int, stride: int
) -> NDArray[np.intp]:
    """Return a convolution's flat input indices, shaped (kernel element, row, column)."""
    indices = np.arange(math.prod(shape)).reshape(shape)
    windows = sliding_window_view(indices, (shape[0], kernel_size, kernel_size))[
        0, ::stride, ::stride
    ]
    return windows.reshape(*windows.shape[:2], -1).transpose(2, 0, 1).copy()


class Network:
    """The inference-only counterpart of the network in agents/training/encoder.py."""

    def __init__(self, config: NetworkConfig, weights: Weights) -> None:
        def get_layer(name: str, *shape: int) -> tuple[FloatArray, FloatArray]:
            weight, bias = weights.get(f"{name}.weight"), weights.get(f"{name}.bias")
            if weight is None or bias is None or (weight.shape, bias.shape) != (shape, shape[:1]):
                raise UsageError(
                    f"The stored layer {name} is missing or does not fit shape {shape}.",
                    hint="Try another checkpoint.",
                )
            return weight, bias

        hidden, shapes = config.hidden, config.input_shapes
        self._convolutions, self._input_layers = [], {}
        if shape := shapes.get("picture"):
            for index, planes, side, stride in ((1, 16, 4, 4), (3, 32, 3, 2)):
                kernel, bias = get_layer(f"encoder.eye.{index}", planes, shape[0], side, side)
                windows = _compute_im2col_indices(shape, side, stride)
                shape, columns = (planes, *windows.shape[1:]), windows.reshape(len(windows), -1)
                self._convolutions.append((columns, kernel.reshape(planes, -1), bias[:, None]))
            dense = get_layer("encoder.eye.6", hidden, math.prod(shape))
            self._input_layers["picture"] = *dense, *get_layer("encoder.eye.7", hidden)
        if shape := shapes.get("numbers"):
            dense = get_layer("encoder.gauge.0", hidden, *shape)
            self._input_layers["numbers"] = *dense, *get_layer("encoder.gauge.1", hidden)
        self._fusion_layer = get_layer("encoder.mix.0", hidden, hidden * len(shapes))
        self._head = get_layer("head", sum(config.action_sizes), hidden)
        self._action_kind = config.action_kind
        self._output_slices = [
            slice(*pair) for pair in pairwise([0, *accumulate(config.action_sizes)])
        ]

    def __call__(self, inputs: NetworkInputs) -> Any:
        """Return the head's outputs for one unbatched input."""
        features = []
        for name, (weight, bias, gain, shift) in self._input_layers.items():
            x = self._apply_convolutions(inputs[name]) if name == "picture" else inputs[name]
            x = np.vecdot(weight, x) + bias  # matmul would make OpenBLAS's threads busy-wait
            x -= x.sum() / len(x)
            features.append(x * gain / math.sqrt(x.dot(x) / len(x) + 1e-5) + shift)
        x = np.concatenate(features)
        for weight, bias in (self._fusion_layer, self._head):
            x = np.vecdot(weight, np.maximum(x, 0)) + bias
        return x

    def _apply_convolutions(self, image: NDArray[np.uint8]) -> Any:
        mean, std = (value.item() for value in cv2.meanStdDev(image.reshape(1, -1)))
        x: Any = (image.astype(np.float32) - mean) / math.sqrt(std**2 + 16)
        for windows, kernel, bias in self._convolutions:
            x = np.maximum(kernel.dot(x.take(windows)) + bias, 0)
        return x.ravel()

    def select_action(self, outputs: Any) -> Any:
        """Return the greedy action, unclipped for a Box. Add noise to `outputs` to sample."""
        if self._action_kind == "discrete":
            return int(outputs.argmax())
        if self._action_kind == "multi_discrete":
            return np.array([outputs[part].argmax() for part in self._output_slices])
        return outputs > 0 if self._action_kind == "multi_binary" else outputs


def clip_to_space(action: Any, space: gym.Space[Any]) -> Any:
    """Clip `action` to the bounds of `space`, and cast it to the space's dtype."""
    if isinstance(space, gym.spaces.Box):
        action = np.clip(action, space.low, space.high)
    return action.astype(space.dtype) if space.shape else action


class TrainedPolicy(Policy):
    """Samples actions from a network, deterministically for a given seed.

    It decides at `config.step_hz`. On a faster env it holds each action until the next decision.

    Attributes:
        config: The network's inputs, outputs and step rate.
        weights: The network's weights.
    """

    def __init__(self, config: NetworkConfig, weights: Weights, env: gym.Env[Any, Any]) -> None:
        self._network = Network(config, weights)
        self.config, self.weights = config, weights
        self._action_space = env.action_space
        self._preprocessor = ObservationPreprocessor(config, env)
        self._decisions_per_step = 1.0
        trained_hz, env_hz = config.step_hz, get_step_hz(env)
        if trained_hz and env_hz and not is_same_rate(trained_hz, env_hz):
            if trained_hz > env_hz:
                raise UsageError(
                    f"The policy was trained at {trained_hz:g} Hz, but the env steps at "
                    f"{env_hz:g} Hz.",
                    hint="Set the env's step_hz, ticks or step.frames to match.",
                )
            self._decisions_per_step = trained_hz / env_hz
        self._hold_action = create_action_holder(env)
        self.reset()

    def reset(self, seed: int | None = None) -> None:
        """Clear the frame stack and reseed the sampler."""
        self._random = np.random.default_rng(seed).spawn(1)[0]  # independent of the env's RNG
        self._last_action: Any = None
        self._step_count = self._decision_count = 0

    def __call__(self, observation: Any) -> Any:
        """Return the action for the next observation of the episode."""
        self._step_count += 1
        # Decide on the env step whose start is nearest to the time of the next decision.
        if (self._step_count - 0.5) * self._decisions_per_step < self._decision_count:
            return self._hold_action(self._last_action)
        self._decision_count += 1
        config, random = self.config, self._random
        outputs = self._network(self._preprocessor(observation, self._last_action))
        if config.action_kind == "multi_binary":
            outputs = outputs - config.temperature * random.logistic(size=len(outputs))
        elif config.action_kind != "box":  # Gumbel-max sampling from the softmax
            noise = random.gumbel(size=len(outputs))
            is_exploring = random.random() < config.epsilon
            outputs = noise if is_exploring else outputs + config.temperature * noise
        self._last_action = clip_to_space(self._network.select_action(outputs), self._action_space)
        return self._last_action
