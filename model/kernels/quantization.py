"""Recover the tower's quantization: each weight row is small integers times one scale.

Axes: N rows, K columns.
"""

from collections.abc import Iterator, Sequence
from typing import NamedTuple

import torch
import torch.nn.functional as F
from torch import Tensor

from triveni.errors import InputError

MAX_INTEGER_WEIGHT = 8
"""Small enough that AVX2's 16-bit partial sums cannot saturate."""
BLOCK_ELEMENTS = 2**18


class QuantizedWeight(NamedTuple):
    """A matrix as int8 values and row scales, and the sums that cancel an input's zero point."""

    integers_KN: Tensor
    """Transposed, with any strides. If it is contiguous, oneDNN needs no further conversion."""
    scale_N: Tensor
    sums_N: Tensor
    sums_K: Tensor


def quantize_weight(weight_NK: Tensor) -> QuantizedWeight:
    """Convert `weight_NK` losslessly. Raise `InputError` if it is not quantized."""
    integers_NK, scale_N = factorize_weight(weight_NK)
    sums_N, sums_K = torch.empty_like(scale_N), torch.zeros(integers_NK.shape[1])
    for rows in iter_row_blocks(integers_NK):
        integers = integers_NK[rows].float()
        sums_N[rows] = integers.sum(1)
        sums_K.add_(integers.sum(0))
    return QuantizedWeight(integers_NK.T, scale_N, sums_N, sums_K)


def fuse_quantized_weights(parts: Sequence[QuantizedWeight]) -> QuantizedWeight:
    """Concatenate the rows of `parts`. A single part's integers are not copied."""
    integers, scales, row_sums, column_sums = zip(*parts, strict=True)
    integers_KN = torch.cat(integers, 1) if len(parts) > 1 else integers[0]
    sums_K = torch.stack(column_sums).sum(0)
    return QuantizedWeight(integers_KN, torch.cat(scales), torch.cat(row_sums), sums_K)


def factorize_weight(weight_NK: Tensor) -> tuple[Tensor, Tensor]:
    """Return the int8 matrix and each row's scale. Raise `InputError` if it is not quantized."""
    integers_NK = torch.empty_like(weight_NK, dtype=torch.int8)
    scale_N = torch.empty(len(weight_NK))
    for rows in iter_row_blocks(weight_NK):
        integers_NK[rows], scale_N[rows] = _factorize_rows(weight_NK[rows].float())
    return integers_NK, scale_N


def _factorize_rows(weight_NK: Tensor) -> tuple[Tensor, Tensor]:
    """A row's smallest magnitude is its scale, up to the rounding of bfloat16."""
    magnitude = weight_NK.abs()
    total = magnitude.sum(1)
    smallest = F.threshold(magnitude, 0, torch.inf, inplace=True).amin(1, keepdim=True)
    ratio = torch.div(weight_NK, smallest, out=magnitude)
    integers = ratio.round()
    error = ratio.sub_(integers).abs_().amax()
    magnitude = torch.abs(integers, out=ratio)
    if magnitude.amax() > MAX_INTEGER_WEIGHT or error > 0.1:
        raise InputError("The tower's weights are not 4-bit quantized. Use --precision float32.")
    return integers, total / magnitude.sum(1).clamp(min=1)


def iter_row_blocks(matrix: Tensor) -> Iterator[slice]:
    """Return row slices that are small enough to stay in the CPU cache over several passes."""
    row_count = max(BLOCK_ELEMENTS // matrix.shape[1], 1)
    return (slice(start, start + row_count) for start in range(0, len(matrix), row_count))
