"""Float8 (e4m3) matmuls, forward and backward, for GPUs of sm_89 or newer.

The integer weights are exact in e4m3. The tower clamps every input to about 32 at most, far inside
e4m3's range, so only gradients need a scale. It is per frame, so a frame's result never depends on
the other frames of its pack.

Axes: T frames, K input features, N output features.
"""

from typing import Any

import torch
from torch import Tensor, nn

from triveni.model.kernels.quantization import factorize_weight

FLOAT8 = torch.float8_e4m3fn
FLOAT8_MAX = torch.finfo(FLOAT8).max


class Float8Linear(nn.Module):
    """A frozen linear layer without bias that multiplies in float8 and returns float32."""

    def __init__(self, weight_NK: Tensor) -> None:
        super().__init__()
        integers_NK, scale_N = factorize_weight(weight_NK)
        self.weight_NK = nn.Buffer(integers_NK.to(FLOAT8))
        self.weight_KN = nn.Buffer(self.weight_NK.T.contiguous())
        self.scale_N = nn.Buffer(scale_N)
        self.one = nn.Buffer(torch.ones(()))

    def forward(self, x_TK: Tensor) -> Tensor:
        return _Float8Matmul.apply(x_TK, self.weight_NK, self.weight_KN, self.scale_N, self.one)


class _Float8Matmul(torch.autograd.Function):
    @staticmethod
    def forward(
        ctx: Any, x_TK: Tensor, weight_NK: Tensor, weight_KN: Tensor, scale_N: Tensor, one: Tensor
    ) -> Tensor:
        ctx.save_for_backward(weight_KN, scale_N, one)
        return _multiply_float8(x_TK, weight_NK, one) * scale_N

    @staticmethod
    def backward(ctx: Any, grad_TN: Tensor) -> tuple[Tensor | None, ...]:
        weight_KN, scale_N, one = ctx.saved_tensors
        grad_TN = grad_TN * scale_N
        scale_T1 = grad_TN.abs().amax(1, keepdim=True).clamp(min=1e-30) / FLOAT8_MAX
        grad_TK = _multiply_float8(grad_TN * (1 / scale_T1), weight_KN, one) * scale_T1
        return grad_TK, None, None, None, None


def _multiply_float8(x_TK: Tensor, weight_NK: Tensor, one: Tensor) -> Tensor:
    """cuBLAS is fastest with one scale for each matrix, so callers apply the row scales."""
    # A CPU emulates float8 in float32, which autocast would cast to much slower bfloat16.
    with torch.autocast("cpu", enabled=False):
        return torch._scaled_mm(
            x_TK.to(FLOAT8), weight_NK.T, one, one, out_dtype=torch.bfloat16, use_fast_accum=True
        ).float()
