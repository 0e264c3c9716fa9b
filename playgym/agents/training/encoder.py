"""The PyTorch features extractor of the policy network."""

from collections.abc import Mapping
from typing import Any

import torch
from gymnasium import spaces
from torch import nn


class Encoder(nn.Module):
    """Stable-Baselines3 features extractor, small enough that the game dominates the step time.

    `eye` is the CNN, `gauge` the MLP for vector inputs and `mix` the fusion layer. These names are
    weight keys in policy.npz, and policies/trained/network.py implements the same layers in NumPy.
    """

    def __init__(self, space: spaces.Dict, hidden: int) -> None:
        super().__init__()
        self.features_dim = hidden
        shapes = {name: subspace.shape or () for name, subspace in space.items()}
        vector_size = shapes.get("numbers", (0,))[0]
        if shape := shapes.get("picture"):
            self.eye = nn.Sequential(
                nn.GroupNorm(1, shape[0], eps=16, affine=False),  # normalizes brightness
                nn.Conv2d(shape[0], 16, 4, stride=4),
                nn.ReLU(),
                nn.Conv2d(16, 32, 3, stride=2),
                nn.ReLU(),
                nn.Flatten(),
                nn.Linear(32 * ((shape[1] // 4 - 1) // 2) * ((shape[2] // 4 - 1) // 2), hidden),
                nn.LayerNorm(hidden),
                nn.ReLU(),
            )
        if vector_size:
            self.gauge = nn.Sequential(
                nn.Linear(vector_size, hidden), nn.LayerNorm(hidden), nn.ReLU()
            )
        self.mix = nn.Sequential(nn.Linear(hidden * len(shapes), hidden), nn.ReLU())

    def forward(self, inputs: Mapping[str, torch.Tensor]) -> Any:
        """Return a batch's features."""
        features = [self.eye(inputs["picture"].float())] if "picture" in inputs else []
        if "numbers" in inputs:
            features.append(self.gauge(inputs["numbers"].float()))
        return self.mix(torch.cat(features, 1))
