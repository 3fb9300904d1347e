"""CTC loss and its gradient in one kernel, with one program for each utterance.

The gradient is summed in fixed-point integers, so the order of the atomic additions cannot change
it. Unlike `F.ctc_loss`, it does not assume that a frame's probabilities sum to one.

Axes: U utterances, J the blank and then a target's labels, padded to a power of two.
"""

from typing import Any

import numpy as np
import torch
import triton
import triton.language as tl
from torch import Tensor

from triveni.model.backend.transfer import copy_to_device

FIXED_POINT_ONE = tl.constexpr(2**24)
LOG_ZERO = tl.constexpr(-1e30)
WARP_SIZE = 32


@triton.jit
def _add_logs(a: tl.tensor, b: tl.tensor) -> tl.tensor:
    return tl.maximum(a, b) + tl.log(1 + tl.exp(-tl.abs(a - b)))


@triton.jit
def loss_kernel(
    log_probs: tl.tensor,
    addresses: tl.tensor,
    sizes: tl.tensor,
    alphas: tl.tensor,
    occupancy: tl.tensor,
    losses: tl.tensor,
    J: tl.constexpr,
) -> None:
    """Run the forward-backward algorithm. Lane j holds label j and the blank before it."""
    utterance, j = tl.program_id(0).to(tl.int64), tl.arange(0, J)
    offsets, strides = addresses + 2 * utterance * J, addresses + (2 * utterance + 1) * J
    alphas += tl.load(sizes + 3 * utterance) * J + j
    frame_count = tl.load(sizes + 3 * utterance + 1)
    label_count = tl.load(sizes + 3 * utterance + 2)
    is_label = j < label_count
    blank_offset, blank_stride = tl.load(offsets), tl.load(strides)
    offset, stride = tl.load(offsets + 1 + j, is_label, 0), tl.load(strides + 1 + j, is_label, 0)
    can_skip = offset != tl.load(offsets + j)  # Equal neighbors need a blank between them.

    blank, label = tl.where(j == 0, 0.0, LOG_ZERO), tl.full((J,), LOG_ZERO, tl.float32)
    for t in range(frame_count):
        label_score = tl.load(log_probs + offset + t * stride, is_label, LOG_ZERO)
        blank_score = tl.load(log_probs + blank_offset + t * blank_stride)
        previous = tl.where(j > 0, tl.gather(label, tl.maximum(j - 1, 0), 0), LOG_ZERO)
        entering = _add_logs(blank, previous)
        label = _add_logs(label, tl.where(can_skip, entering, blank)) + label_score
        blank = entering + blank_score
        tl.store(alphas + t * J, label, is_label)
    last_blank = tl.max(tl.where(j == label_count, blank, LOG_ZERO), 0)
    total = _add_logs(last_blank, tl.max(tl.where(j == label_count - 1, label, LOG_ZERO), 0))
    tl.store(losses + utterance, -total)
    tl.debug_barrier()

    blank = tl.where(j == label_count, 0.0, LOG_ZERO)
    label = tl.where(j == label_count - 1, 0.0, LOG_ZERO)
    for step in range(frame_count):
        t = frame_count - 1 - step
        label_score = tl.load(log_probs + offset + t * stride, is_label, LOG_ZERO)
        blank_score = tl.load(log_probs + blank_offset + t * blank_stride)
        alpha = tl.load(alphas + t * J, is_label, LOG_ZERO)
        posterior = (tl.exp(alpha + label - total) * FIXED_POINT_ONE).to(tl.int32)
        tl.atomic_add(occupancy + offset + t * stride, posterior, is_label, sem="relaxed")
        blank_posterior = -tl.sum(posterior, 0) + FIXED_POINT_ONE
        tl.store(occupancy + blank_offset + t * blank_stride, blank_posterior)
        blank += blank_score
        label += label_score
        leaving = _add_logs(blank, label)
        following = tl.gather(tl.where(can_skip, leaving, blank), tl.minimum(j + 1, J - 1), 0)
        blank, label = leaving, _add_logs(label, following)


def compute_ctc_loss(
    log_probs: Tensor,
    offsets_UJ: np.ndarray,
    strides_UJ: np.ndarray,
    frame_counts_U: np.ndarray,
    label_counts_U: np.ndarray,
) -> Tensor:
    """Return the summed negative log-likelihood.

    At frame t of utterance u, the log-probability of column j is element
    `offsets_UJ[u, j] + t * strides_UJ[u, j]` of `log_probs`, flattened. Equal labels of an
    utterance have equal offsets, and no two utterances share an element.
    """
    width = max(triton.next_power_of_2(offsets_UJ.shape[1]), WARP_SIZE)
    addresses_U2J = np.zeros((len(offsets_UJ), 2, width), np.int64)
    addresses_U2J[..., : offsets_UJ.shape[1]] = np.stack([offsets_UJ, strides_UJ], 1)
    first_rows_U = np.cumsum(frame_counts_U) - frame_counts_U
    sizes_U3 = np.stack([first_rows_U, frame_counts_U, label_counts_U], 1)
    tables = (copy_to_device(table, log_probs.device) for table in (addresses_U2J, sizes_U3))
    return _CtcLoss.apply(log_probs.contiguous(), *tables, int(frame_counts_U.sum()))


class _CtcLoss(torch.autograd.Function):
    @staticmethod
    def forward(
        ctx: Any, log_probs: Tensor, addresses_U2J: Tensor, sizes_U3: Tensor, frame_count: int
    ) -> Tensor:
        utterance_count, _, width = addresses_U2J.shape
        alphas = log_probs.new_empty(frame_count, width)
        losses_U = log_probs.new_empty(utterance_count)
        occupancy = torch.zeros_like(log_probs, dtype=torch.int32)
        pointers = log_probs, addresses_U2J, sizes_U3, alphas, occupancy, losses_U
        loss_kernel[(utterance_count,)](*pointers, width, num_warps=min(width // WARP_SIZE, 8))
        ctx.save_for_backward(occupancy)
        return losses_U.sum()

    @staticmethod
    def backward(ctx: Any, grad: Tensor) -> tuple[Tensor | None, ...]:
        return ctx.saved_tensors[0] * (grad / -FIXED_POINT_ONE.value), None, None, None
