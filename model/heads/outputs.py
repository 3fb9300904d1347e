"""Output layers over the blank and the pieces.

Each stores its parameters by script, so that adding a script leaves the others unchanged.

Axes: T frames, D model width, V the blank and the pieces.
"""

from collections.abc import Iterator, Mapping

import numpy as np
import torch
import torch.nn.functional as F
from torch import Tensor, nn


class OutputLayer(nn.Module):
    """The base class. `forward` and the losses take the result of `project_features`."""

    def __init__(
        self, width: int, script_sizes: Mapping[str, int], bottleneck_width: int | None
    ) -> None:
        super().__init__()
        self.script_sizes = dict(script_sizes)
        self.width = bottleneck_width or width
        self.norm = nn.LayerNorm(width)
        self.narrow = None
        if bottleneck_width:
            self.narrow = nn.Sequential(nn.Linear(width, bottleneck_width), nn.GELU())

    def project_features(self, hidden_TD: Tensor) -> Tensor:
        """Apply the layer norm and the optional bottleneck."""
        return self.narrow(self.norm(hidden_TD)) if self.narrow else self.norm(hidden_TD)

    def _build_piece_layers(self) -> nn.ModuleDict:
        layers = {name: nn.Linear(self.width, size) for name, size in self.script_sizes.items()}
        return nn.ModuleDict(layers)


class FactoredOutput(OutputLayer):
    """p(piece) = p(script) * p(piece | script), with the CTC blank as script 0."""

    def __init__(
        self, width: int, script_sizes: Mapping[str, int], bottleneck_width: int | None = None
    ) -> None:
        super().__init__(width, script_sizes, bottleneck_width)
        self.script = nn.Linear(self.width, 1 + len(script_sizes))
        self.pieces = self._build_piece_layers()

    def compute_script_log_probs(self, projected_TD: Tensor) -> Tensor:
        """Return log p(script), with shape [T, 1 + scripts]."""
        return self.script(projected_TD).float().log_softmax(-1)

    def compute_piece_log_probs(self, script: str, projected_TD: Tensor) -> Tensor:
        """Return log p(piece | script), with shape [T, pieces of `script`]."""
        return self.pieces[script](projected_TD).float().log_softmax(-1)

    def group_by_script(
        self, piece_ids: np.ndarray
    ) -> Iterator[tuple[int, str, np.ndarray, np.ndarray]]:
        """Group `piece_ids` by script.

        Yields:
            For each script that occurs: its class index, its name, a mask of its ids, and the ids
            relative to its first piece. Both arrays have the shape of `piece_ids`.
        """
        first_id = 1
        for script_index, (script, size) in enumerate(self.script_sizes.items(), start=1):
            columns, first_id = piece_ids - first_id, first_id + size
            if (in_script := (columns >= 0) & (columns < size)).any():
                yield script_index, script, in_script, columns

    def forward(self, projected_TD: Tensor) -> Tensor:
        """Return the log-probabilities of the blank and every piece, in vocabulary order."""
        blank, *scripts = self.compute_script_log_probs(projected_TD).split(1, dim=-1)
        pairs = zip(self.script_sizes, scripts, strict=True)
        pieces = [prior + self.compute_piece_log_probs(name, projected_TD) for name, prior in pairs]
        return torch.cat([blank, *pieces], -1)


class FlatOutput(OutputLayer):
    """One softmax over the blank and every piece."""

    def __init__(
        self, width: int, script_sizes: Mapping[str, int], bottleneck_width: int | None = None
    ) -> None:
        super().__init__(width, script_sizes, bottleneck_width)
        self.blank = nn.Linear(self.width, 1)
        self.pieces = self._build_piece_layers()
        self.log_normalizer = _LogNormalizer()

    def concatenate_parameters(self) -> tuple[Tensor, Tensor]:
        """Return the [V, D] weight and the [V] bias, in vocabulary order."""
        layers = self.blank, *self.pieces.values()
        weights, biases = zip(*(layer.parameters() for layer in layers), strict=True)
        return torch.cat(weights), torch.cat(biases)

    def forward(self, projected_TD: Tensor) -> Tensor:
        return F.linear(projected_TD, *self.concatenate_parameters()).float().log_softmax(-1)


class _LogNormalizer(nn.Module):
    """The log of the softmax denominator.

    When compiled, the only [T, V] tensor that it saves is the logits in the autocast dtype.
    """

    ALIGNMENT = 64
    """Fast GPU matmuls require a multiple of this many weight rows."""

    def forward(self, projected_TD: Tensor, weight_VD: Tensor, bias_V: Tensor) -> Tensor:
        padding = -len(bias_V) % self.ALIGNMENT
        logits_TV = F.linear(projected_TD, F.pad(weight_VD, (0, 0, 0, padding))).float()
        return (logits_TV + F.pad(bias_V, (0, padding), value=-torch.inf)).logsumexp(-1)
