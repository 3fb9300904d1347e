"""The trainable modules that modify the tower's residual stream.

Axes: T frames, D model width.
"""

import torch.nn.functional as F
from torch import Tensor, nn

from triveni.pipeline.text import phonetic


class Adapter(nn.Module):
    """A residual bottleneck, initialized to the identity so training starts from the tower."""

    def __init__(self, width: int, rank: int) -> None:
        super().__init__()
        self.norm = nn.LayerNorm(width)
        self.down = nn.Linear(width, rank)
        self.up = nn.Linear(rank, width)
        nn.init.zeros_(self.up.weight)
        nn.init.zeros_(self.up.bias)

    def forward(self, x_TD: Tensor) -> Tensor:
        return x_TD + self.up(F.silu(self.down(self.norm(x_TD))))


class PhoneticHead(nn.Module):
    """Predicts the shared phonetic units, and adds their posterior to the residual stream."""

    def __init__(self, width: int) -> None:
        super().__init__()
        self.norm = nn.LayerNorm(width)
        self.units = nn.Linear(width, phonetic.PHONE_CLASS_COUNT)
        self.feedback = nn.Linear(phonetic.PHONE_CLASS_COUNT, width, bias=False)
        nn.init.zeros_(self.feedback.weight)

    def forward(self, x_TD: Tensor) -> tuple[Tensor, Tensor]:
        """Return the updated stream and the units' log-probabilities."""
        log_probs = self.units(self.norm(x_TD)).float().log_softmax(-1)
        return x_TD + self.feedback(log_probs.exp()), log_probs
