"""The tower's frozen linear layers and norms. The residual stream stays in float32."""

from collections.abc import Callable, Sequence
from typing import Any

import torch
import torch.nn.functional as F
from torch import Tensor, nn

from triveni.model.kernels.float8 import Float8Linear
from triveni.model.kernels.int8 import Int8Linear
from triveni.model.kernels.quantization import fuse_quantized_weights
from triveni.model.tower.weights import MATRIX_NAME, TowerWeights

LinearFactory = Callable[[Sequence[TowerWeights]], nn.Module]
"""Builds the module that multiplies by the fused matrices of some layers and returns float32."""


def build_float_linear(parts: Sequence[TowerWeights], dtype: torch.dtype) -> nn.Module:
    """The `LinearFactory` of bfloat16 and float32."""
    return FloatLinear(_fuse_matrices(parts), dtype)


def build_float8_linear(parts: Sequence[TowerWeights]) -> nn.Module:
    """The `LinearFactory` of float8."""
    return Float8Linear(_fuse_matrices(parts))


def build_int8_linear(parts: Sequence[TowerWeights], *, onednn: bool) -> nn.Module:
    """The `LinearFactory` of int8."""
    matrices = [part.get_quantized_weight(MATRIX_NAME) for part in parts]
    return Int8Linear(fuse_quantized_weights(matrices), onednn=onednn)


def _fuse_matrices(parts: Sequence[TowerWeights]) -> Tensor:
    return torch.cat([part.get_raw_tensor(MATRIX_NAME) for part in parts])


class FloatLinear(nn.Module):
    """A linear layer without bias that multiplies in `dtype` and returns float32."""

    def __init__(self, weight_NK: Tensor, dtype: torch.dtype) -> None:
        super().__init__()
        self.weight = nn.Buffer(weight_NK.to(dtype))

    def forward(self, x_TK: Tensor) -> Tensor:
        return F.linear(x_TK.to(self.weight.dtype), self.weight).float()


class ClippedLinear(nn.Module):
    """A linear layer whose input and output are clamped to calibrated ranges.

    The projections `names` must share their ranges, and are fused into one matmul. The ranges are
    tensors rather than constants, so that all layers share one compiled graph.
    """

    def __init__(self, weights: TowerWeights, names: Sequence[str], factory: LinearFactory) -> None:
        super().__init__()
        parts = [weights.select_prefix(name) for name in names]
        self.product = factory(parts)
        self.input_min = nn.Buffer(parts[0]["input_min"])
        self.input_max = nn.Buffer(parts[0]["input_max"])
        self.output_min = nn.Buffer(parts[0]["output_min"])
        self.output_max = nn.Buffer(parts[0]["output_max"])
        self.lora: nn.Module | None = None
        """A trainable update of the output, which `LayerLora` attaches."""

    def forward(self, x: Tensor) -> Tensor:
        # On a streaming chunk of a few frames, the overhead of a `Function` exceeds its work.
        clamp = _Clamp.apply if torch.is_grad_enabled() else torch.clamp
        x = clamp(x, self.input_min, self.input_max)
        y = self.product(x) if self.lora is None else self.product(x) + self.lora(x)
        return clamp(y, self.output_min, self.output_max)


class _Clamp(torch.autograd.Function):
    """A clamp that saves no boolean mask, which compiled CPU code would store byte by byte."""

    @staticmethod
    def forward(ctx: Any, x: Tensor, low: Tensor, high: Tensor) -> Tensor:
        ctx.save_for_backward(x, low, high)
        return x.clamp(low, high)

    @staticmethod
    def backward(ctx: Any, grad: Tensor) -> tuple[Tensor, None, None]:
        x, low, high = ctx.saved_tensors
        zero = grad - grad  # Depends on `grad`, so the comparison is not hoisted to `forward`.
        return grad.where(x.clamp(low, high) - x == zero, zero), None, None


class RMSNorm(nn.Module):
    """RMS normalization with a pretrained gain."""

    def __init__(self, weights: TowerWeights) -> None:
        super().__init__()
        self.weight = nn.Buffer(weights["weight"])
        self.eps = weights.config.rms_norm_eps

    def forward(self, x: Tensor) -> Tensor:
        return F.rms_norm(x, self.weight.shape, self.weight, self.eps)
