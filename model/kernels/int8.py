"""Int8 matmuls, forward and backward.

The weights are exact. Activations and gradients are quantized to 256 levels over each frame's
range, so a frame's result never depends on the other frames of its pack.

Axes: T frames, K input features, N output features.
"""

import weakref
from typing import Any

import torch
import torch.nn.functional as F
from torch import Tensor, nn

from triveni.model.kernels.quantization import QuantizedWeight

MAX_QUANTIZATION_LEVEL = 255
MIN_GPU_ROWS = 32
USE_CONVOLUTION = torch.backends.cpu.get_cpu_capability() == "AVX2"
"""On AVX2, oneDNN's matmul repacks its weights in every call, and its 1x1 convolution does not."""

_POINTWISE_GEOMETRY = [1, 1], [0, 0], [1, 1], 1  # Stride, padding, dilation and groups.
_FLOAT_OUTPUT: tuple[Any, ...] = 1.0, 0, torch.float32, "none", [], ""  # No scale or activation.
_weights_by_handle: "weakref.WeakValueDictionary[int, _OneDnnWeight]" = (
    weakref.WeakValueDictionary()
)


class Int8Linear(nn.Module):
    """A frozen linear layer without bias that multiplies in int8 and returns float32.

    Set `onednn` on an x86 CPU, where `torch._int_mm` is much slower.
    """

    def __init__(self, weight: QuantizedWeight, *, onednn: bool) -> None:
        super().__init__()
        self.scale_N = nn.Buffer(weight.scale_N)
        self.sums_N = nn.Buffer(weight.sums_N)
        self.sums_K = nn.Buffer(weight.sums_K)
        integers_KN = weight.integers_KN
        if onednn:
            self.packed = _OneDnnWeight(integers_KN.T), _OneDnnWeight(integers_KN)
            matrices = [torch.tensor(id(packed)) for packed in self.packed]
        else:
            matrices = [integers_KN.T.contiguous(), integers_KN.contiguous()]
        self.matrix, self.transposed = map(nn.Buffer, matrices)

    def forward(self, x_TK: Tensor) -> Tensor:
        operands = self.matrix, self.sums_N, self.transposed, self.sums_K
        y_TN = _Int8Matmul.apply(x_TK, *operands) * self.scale_N
        # The compiler then saves the bfloat16 copy for the backward pass, in half the memory.
        return y_TN.bfloat16().float() if y_TN.requires_grad else y_TN


class _Int8Matmul(torch.autograd.Function):
    @staticmethod
    def forward(
        ctx: Any, x_TK: Tensor, matrix: Tensor, sums_N: Tensor, transposed: Tensor, sums_K: Tensor
    ) -> Tensor:
        ctx.save_for_backward(transposed, sums_K)
        return _multiply_int8(x_TK, matrix, sums_N)

    @staticmethod
    def backward(ctx: Any, grad_TN: Tensor) -> tuple[Tensor | None, ...]:
        return _multiply_int8(grad_TN, *ctx.saved_tensors), None, None, None, None


def _multiply_int8(x_TK: Tensor, matrix: Tensor, sums_N: Tensor) -> Tensor:
    low, high = x_TK.amin(1, keepdim=True).clamp(max=0), x_TK.amax(1, keepdim=True).clamp(min=0)
    scale = ((high - low) / MAX_QUANTIZATION_LEVEL).clamp(min=1e-30)
    zero_point = (-low / scale).round()  # An integer, so that zero is represented exactly.
    levels = (x_TK * (1 / scale)).add_(zero_point + 0.5).clamp_(0, MAX_QUANTIZATION_LEVEL)
    if matrix.dim():  # A scalar is the handle of a `_OneDnnWeight`.
        signed = F.pad(levels.floor_() - 128, (0, 0, 0, max(MIN_GPU_ROWS - len(levels), 0)))
        product = torch._int_mm(signed.to(torch.int8), matrix.T)[: len(levels)].float()
        zero_point = zero_point - 128
    else:
        product = torch.ops.triveni.matmul(levels.to(torch.uint8), matrix, len(sums_N))
    return product.addcmul_(zero_point, sums_N, value=-1).mul_(scale)


class _OneDnnWeight:
    """An int8 matrix for oneDNN.

    Prepacking takes longer than transcribing one short clip, so it is deferred to the second use.
    The results are identical in every layout.
    """

    def __init__(self, integers_NK: Tensor) -> None:
        self._weights = integers_NK
        self._is_first_use = True
        self._ones = torch.ones(len(integers_NK))
        self._zeros = torch.zeros(len(integers_NK), dtype=torch.long)
        _weights_by_handle[id(self)] = self

    def multiply_levels(self, levels_TK: Tensor) -> Tensor:
        """Multiply uint8 activations by the matrix, without scaling, and return float32."""
        onednn, levels_TK = torch.ops.onednn, levels_TK.contiguous()
        if self._is_first_use:
            self._is_first_use = False
            weights = self._weights.T.contiguous().to_mkldnn()
        else:
            weights = self._weights = self._prepack_weights()
        operands = 1.0, 0, weights, self._ones, self._zeros, None  # No scales or bias.
        if weights.dim() == 2:
            return onednn.qlinear_pointwise(levels_TK, *operands, *_FLOAT_OUTPUT)
        image_1K1T = levels_TK[None, None].permute(0, 3, 1, 2)  # Channels last, so not a copy.
        output = onednn.qconv_pointwise(image_1K1T, *operands, *_POINTWISE_GEOMETRY, *_FLOAT_OUTPUT)
        return output[0, :, 0].T

    def _prepack_weights(self) -> Tensor:
        if self._weights.is_mkldnn:
            return self._weights
        onednn, integers_NK = torch.ops.onednn, self._weights.contiguous()
        if not USE_CONVOLUTION:
            return onednn.qlinear_prepack(integers_NK, None)
        kernel_NK11 = integers_NK[:, :, None, None]
        return onednn.qconv_prepack(kernel_NK11, self._ones, 1.0, 0, *_POINTWISE_GEOMETRY, None)


# `custom_op` would be shorter, but its first call imports the compiler, which takes seconds.
torch.library.define("triveni::matmul", "(Tensor levels, Tensor handle, int outputs) -> Tensor")


@torch.library.impl("triveni::matmul", "cpu")
def _run_onednn_matmul(levels_TK: Tensor, handle: Tensor, outputs: int) -> Tensor:
    """A compiled graph cannot hold a oneDNN tensor, so `handle` identifies the matrix."""
    return _weights_by_handle[int(handle)].multiply_levels(levels_TK)


@torch.library.register_fake("triveni::matmul")
def _allocate_output(levels_TK: Tensor, handle: Tensor, outputs: int) -> Tensor:
    return levels_TK.new_empty(len(levels_TK), outputs, dtype=torch.float32)
