"""The action distribution for `MultiDiscrete` spaces."""

from collections.abc import Sequence
from typing import Self

import torch
from stable_baselines3.common.distributions import MultiCategoricalDistribution
from torch.nn.utils.rnn import pad_sequence


class BatchedMultiCategorical(MultiCategoricalDistribution):
    """Vectorized over action dimensions. A loop over them makes an update a third slower."""

    def __init__(self, sizes: Sequence[int], device: torch.device) -> None:
        super().__init__(list(sizes))
        indices = torch.split(torch.arange(sum(sizes), device=device), self.action_dims)
        self._logit_indices = pad_sequence(list(indices), batch_first=True, padding_value=-1)
        self._padding_mask = (self._logit_indices < 0) * -1e30
        self._logit_indices = self._logit_indices.clamp(min=0).flatten()

    def proba_distribution(self, action_logits: torch.Tensor) -> Self:
        """Set the distribution from a batch of logits."""
        logits = action_logits.index_select(1, self._logit_indices).view(
            -1, *self._padding_mask.shape
        )
        self._log_probs = (logits + self._padding_mask).log_softmax(2)
        return self

    def log_prob(self, actions: torch.Tensor) -> torch.Tensor:
        """Return the log-probability of each action."""
        return self._log_probs.gather(2, actions.long()[..., None]).sum((1, 2))

    def entropy(self) -> torch.Tensor:
        """Return each row's entropy."""
        return -(self._log_probs.softmax(2) * self._log_probs).sum((1, 2))

    def sample(self) -> torch.Tensor:
        """Sample an action for each row."""
        dimensions = zip(self._log_probs.softmax(2).unbind(1), self.action_dims, strict=True)
        return torch.cat([torch.multinomial(probs[:, :size], 1) for probs, size in dimensions], 1)

    def mode(self) -> torch.Tensor:
        """Return each row's most probable action."""
        return self._log_probs.argmax(2)
