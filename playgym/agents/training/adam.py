"""Adam without `torch.optim.Optimizer`, whose compiler import takes a second or more."""

from collections.abc import Iterable
from typing import Any

import torch
from torch.optim.adam import adam


class Adam:
    """Equivalent to `torch.optim.Adam(fused=True)`, with the same state format."""

    def __init__(self, parameters: Iterable[torch.Tensor], lr: float, eps: float = 1e-5) -> None:
        self._parameters = list(parameters)
        self.param_groups = [{"lr": lr, "eps": eps}]
        self._state = {
            "exp_avg": [torch.zeros_like(tensor) for tensor in self._parameters],
            "exp_avg_sq": [torch.zeros_like(tensor) for tensor in self._parameters],
            "step": [tensor.new_zeros(()) for tensor in self._parameters],
        }

    def zero_grad(self) -> None:
        """Set the gradients to None."""
        for tensor in self._parameters:
            tensor.grad = None

    @torch.no_grad()
    def step(self) -> None:
        """Apply one update."""
        means, squares, steps = self._state.values()
        gradients: Any = [tensor.grad for tensor in self._parameters]
        options: dict[str, Any] = {"beta1": 0.9, "beta2": 0.999, "weight_decay": 0, "fused": True}
        options |= {"amsgrad": False, "maximize": False, **self.param_groups[0]}
        adam(self._parameters, gradients, means, squares, [], steps, **options)

    def state_dict(self) -> dict[str, Any]:
        """Return the state of each parameter, by index."""
        indexed_states = enumerate(zip(*self._state.values(), strict=True))
        return {
            "state": {
                index: dict(zip(self._state, state, strict=True)) for index, state in indexed_states
            }
        }

    def load_state_dict(self, state_dict: dict[str, Any]) -> None:
        """Load a state from `state_dict()` or from `torch.optim.Adam`."""
        for index, state in state_dict["state"].items():
            for name, tensors in self._state.items():
                tensors[index].copy_(state[name])
