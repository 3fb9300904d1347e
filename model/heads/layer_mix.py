"""A learned weighted sum of the tower's layers."""

from collections.abc import Sequence

import torch
import torch.nn.functional as F
from torch import Tensor, nn


class LayerMix(nn.Module):
    """A softmax-weighted sum of states. Each is normalized first, so its scale has no effect."""

    def __init__(self, layer_count: int, slope: float = 0) -> None:
        """Initialize the logit of state `i` to `i * slope`."""
        super().__init__()
        self.logits = nn.Parameter(torch.arange(layer_count).float() * slope)

    def forward(self, states: Sequence[Tensor]) -> Tensor:
        pairs = zip(states, self.logits.softmax(0), strict=True)
        first, *rest = (F.layer_norm(x, x.shape[-1:]) * weight for x, weight in pairs)
        return sum(rest, first)
