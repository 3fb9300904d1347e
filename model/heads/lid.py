"""Language identification heads. Their inputs are detached, so they cannot affect transcription.

Axes: T frames, D model width, U utterances, S frames of the longest utterance.
"""

import math
from collections.abc import Sequence
from typing import NamedTuple

import torch
import torch.nn.functional as F
from torch import Tensor, nn

from triveni.model.heads.layer_mix import LayerMix


class FrameLid(nn.Module):
    """Log-probabilities of non-speech (class 0) and of each language, for every frame."""

    def __init__(self, width: int, hidden_width: int, language_count: int) -> None:
        super().__init__()
        self.mix = LayerMix(2)
        self.classify = _build_mlp(width, hidden_width, 1 + language_count)

    def forward(self, states: Sequence[Tensor]) -> Tensor:
        return self.classify(self.mix([x.detach() for x in states])).float().log_softmax(-1)


class PoolingStatistics(NamedTuple):
    """The running state of attentive pooling over a stream. Each tensor has one row."""

    log_weight: Tensor
    mean: Tensor
    variance: Tensor


class UtteranceLid(nn.Module):
    """Attentive statistics pooling. `forward` computes only the frame-wise features."""

    def __init__(self, width: int, hidden_width: int, language_count: int) -> None:
        super().__init__()
        self.mix = LayerMix(2)
        self.project = nn.Linear(width, hidden_width)
        self.attend = nn.Linear(hidden_width, 1, bias=False)
        self.classify = _build_mlp(2 * hidden_width, hidden_width, language_count)

    def forward(self, states: Sequence[Tensor]) -> Tensor:
        return F.silu(self.project(self.mix([x.detach() for x in states]))).float()

    def classify_utterances(self, features_USD: Tensor, valid_mask_US: Tensor) -> Tensor:
        """Pool each utterance's features, and return [U, languages] logits."""
        scores = self.attend(features_USD).float().masked_fill(~valid_mask_US[..., None], -math.inf)
        weights = scores.softmax(1)
        mean = (weights * features_USD).sum(1)
        variance = (weights * (features_USD - mean[:, None]).square()).sum(1)
        return self.compute_logits(mean, variance)

    def accumulate_statistics(
        self, features_TD: Tensor, previous: PoolingStatistics | None
    ) -> PoolingStatistics:
        """Pool incrementally: `previous` counts as one frame with its total weight and variance."""
        frames = self.attend(features_TD), features_TD, torch.zeros_like(features_TD)
        columns = zip(previous, frames, strict=True) if previous else zip(frames)
        scores, means, variances = map(torch.cat, columns)
        weights = scores.softmax(0).T
        mean = weights @ means
        variance = weights @ (variances + (means - mean).square())
        return PoolingStatistics(scores.logsumexp(0, keepdim=True), mean, variance)

    def compute_logits(self, mean: Tensor, variance: Tensor) -> Tensor:
        """Return the language logits for pooled statistics."""
        return self.classify(torch.cat([mean, (variance + 1e-5).sqrt()], -1)).float()


def _build_mlp(in_width: int, width: int, out_width: int) -> nn.Module:
    return nn.Sequential(nn.Linear(in_width, width), nn.SiLU(), nn.Linear(width, out_width))
