"""The tower's sliding-window attention, forward and backward.

A program takes one head and a tile of consecutive frames, which are both its queries and its keys.
Tiles overlap by the window, so each output row has one writer and no atomics are needed.

Axes: T frames, H heads, C channels of a head, W window.
"""

from typing import Any

import torch
import triton
import triton.language as tl
from torch import Tensor

TILE_FRAMES = 64
MAX_WINDOW = tl.constexpr(16)


@triton.jit
def _compute_probabilities(
    qkv: tl.tensor,
    delay_keys: tl.tensor,
    position: tl.tensor,
    frame: tl.tensor,
    valid: tl.tensor,
    cap: tl.tensor,
    H: tl.constexpr,
    C: tl.constexpr,
    W: tl.constexpr,
    TILE: tl.constexpr,
) -> tuple[tl.tensor, ...]:
    """Return a tile's offsets into `qkv`, its inputs, its probabilities and tanh(logits / cap)."""
    head, row = tl.program_id(0) % H, tl.arange(0, TILE)
    channel, delay = tl.arange(0, C)[None, :], tl.arange(0, MAX_WINDOW)[:, None]
    offsets = (frame[:, None] * 3 * H + head) * C + channel
    query = tl.load(qkv + offsets, valid[:, None], 0)
    key = tl.load(qkv + offsets + H * C, valid[:, None], 0)
    value = tl.load(qkv + offsets + 2 * H * C, valid[:, None], 0)
    relative = tl.load(delay_keys + (delay * H + head) * C + channel, delay < W, 0).to(query.dtype)

    distance = row[:, None] - row[None, :]
    delay_index = tl.minimum(tl.maximum(distance, 0), MAX_WINDOW - 1)
    bias = tl.gather(tl.dot(query, tl.trans(relative)), delay_index, 1)
    capped = 2 * tl.sigmoid((tl.dot(query, tl.trans(key)) + bias) * (2 / cap)) - 1
    max_distance = tl.minimum(tl.load(position + frame, valid, 0), W - 1)
    in_window = (distance >= 0) & (distance <= max_distance[:, None])
    logits = tl.where(in_window, capped * cap, -float("inf"))
    weights = tl.exp(logits - tl.max(logits, 1)[:, None])
    return offsets, query, key, value, relative, weights / tl.sum(weights, 1)[:, None], capped


@triton.jit
def forward_kernel(
    qkv: tl.tensor,
    delay_keys: tl.tensor,
    position: tl.tensor,
    output: tl.tensor,
    frame_count: tl.tensor,
    cap: tl.tensor,
    H: tl.constexpr,
    C: tl.constexpr,
    W: tl.constexpr,
    TILE: tl.constexpr,
) -> None:
    """Compute the attention output. The first W - 1 rows of a tile serve only as keys."""
    head, row = tl.program_id(0) % H, tl.arange(0, TILE)
    frame = (tl.program_id(0) // H * (TILE - W + 1) - (W - 1) + row).to(tl.int64)
    valid = (frame >= 0) & (frame < frame_count)
    _, _, _, value, _, probabilities, _ = _compute_probabilities(
        qkv, delay_keys, position, frame, valid, cap, H, C, W, TILE
    )
    offsets = (frame[:, None] * H + head) * C + tl.arange(0, C)[None, :]
    is_output_row = (valid & (row >= W - 1))[:, None]
    tl.store(output + offsets, tl.dot(probabilities.to(value.dtype), value), is_output_row)


@triton.jit
def backward_kernel(
    qkv: tl.tensor,
    delay_keys: tl.tensor,
    position: tl.tensor,
    grad_output: tl.tensor,
    grad_qkv: tl.tensor,
    grad_bias: tl.tensor,
    frame_count: tl.tensor,
    cap: tl.tensor,
    H: tl.constexpr,
    C: tl.constexpr,
    W: tl.constexpr,
    TILE: tl.constexpr,
) -> None:
    """Compute the gradients. A key needs the W - 1 queries after it, so both tile ends overlap."""
    head, row = tl.program_id(0) % H, tl.arange(0, TILE)
    frame = (tl.program_id(0) // H * (TILE - 2 * (W - 1)) - (W - 1) + row).to(tl.int64)
    valid = (frame >= 0) & (frame < frame_count)
    offsets, query, key, value, relative, probabilities, capped = _compute_probabilities(
        qkv, delay_keys, position, frame, valid, cap, H, C, W, TILE
    )
    is_output_row = (valid & (row >= W - 1) & (row < TILE - (W - 1)))[:, None]
    head_row, delay = frame[:, None] * H + head, tl.arange(0, MAX_WINDOW)[None, :]
    grad = tl.load(grad_output + head_row * C + tl.arange(0, C)[None, :], valid[:, None], 0)
    grad_value = tl.dot(tl.trans(probabilities.to(grad.dtype)), grad)
    tl.store(grad_qkv + offsets + 2 * H * C, grad_value, is_output_row)

    grad_probabilities = tl.dot(grad, tl.trans(value))
    centered = grad_probabilities - tl.sum(probabilities * grad_probabilities, 1)[:, None]
    grad_logits = probabilities * centered * (1 - capped * capped)
    grad_delays = tl.gather(grad_logits, tl.maximum(row[:, None] - delay, 0), 1).to(grad.dtype)
    tl.store(grad_bias + head_row * MAX_WINDOW + delay, grad_delays, is_output_row)
    grad_logits = grad_logits.to(grad.dtype)
    tl.store(grad_qkv + offsets + H * C, tl.dot(tl.trans(grad_logits), query), is_output_row)
    grad_query = tl.dot(grad_logits, key) + tl.dot(grad_delays, relative)
    tl.store(grad_qkv + offsets, grad_query, is_output_row)


def _launch_kernel(kernel: Any, overlap_count: int, cap: float, *tensors: Tensor) -> None:
    """`tensors` are the pointer arguments. `overlap_count` is a tile's number of shared ends."""
    frame_count, (window, head_count, head_width) = len(tensors[0]), tensors[1].shape
    if window > MAX_WINDOW.value:
        raise ValueError(f"window={window} exceeds the kernel's limit of {MAX_WINDOW.value}")
    tile_count = triton.cdiv(frame_count, TILE_FRAMES - overlap_count * (window - 1))
    pointers = [tensor.contiguous() for tensor in tensors]
    sizes = head_count, head_width, window, TILE_FRAMES
    kernel[(tile_count * head_count,)](*pointers, frame_count, cap, *sizes)


def _allocate_output(qkv_T3HC: Tensor, *_: object) -> Tensor:
    return qkv_T3HC.new_empty(qkv_T3HC[:, 0].shape)


def _allocate_gradients(qkv_T3HC: Tensor, *_: object) -> tuple[Tensor, Tensor]:
    frame_count, _qkv, heads, _channels = qkv_T3HC.shape
    grad_bias_THW = qkv_T3HC.new_empty(frame_count, heads, MAX_WINDOW.value)
    return qkv_T3HC.new_empty(qkv_T3HC.shape), grad_bias_THW


@torch.library.custom_op("triveni::banded_attention", mutates_args=())
def compute_attention(
    qkv_T3HC: Tensor, delay_keys_WHC: Tensor, position_T: Tensor, cap: float
) -> Tensor:
    """Attend from each frame to itself and the W - 1 frames before it in its utterance.

    The queries are already scaled. `delay_keys_WHC[d]` is added to the key `d` frames back, and
    the logits are soft-capped at `cap`. Returns [T, H, C].
    """
    output_THC = _allocate_output(qkv_T3HC)
    _launch_kernel(forward_kernel, 1, cap, qkv_T3HC, delay_keys_WHC, position_T, output_THC)
    return output_THC


@torch.library.custom_op("triveni::banded_attention_backward", mutates_args=())
def _compute_gradients(
    qkv_T3HC: Tensor, delay_keys_WHC: Tensor, position_T: Tensor, grad_THC: Tensor, cap: float
) -> tuple[Tensor, Tensor]:
    """Return the gradients of `qkv_T3HC` and of each query's logit at each delay."""
    gradients = _allocate_gradients(qkv_T3HC)
    _launch_kernel(
        backward_kernel, 2, cap, qkv_T3HC, delay_keys_WHC, position_T, grad_THC, *gradients
    )
    return gradients


def _save_inputs(ctx: Any, inputs: tuple[Any, ...], output: Tensor) -> None:
    *tensors, ctx.cap = inputs
    ctx.save_for_backward(*tensors)


def _backpropagate_attention(ctx: Any, grad_THC: Tensor) -> tuple[Tensor | None, ...]:
    qkv_T3HC, delay_keys_WHC, _ = inputs = ctx.saved_tensors
    grad_qkv, grad_bias = _compute_gradients(*inputs, grad_THC, ctx.cap)
    if not ctx.needs_input_grad[1]:
        return grad_qkv, None, None, None
    grad_keys_WHC = torch.einsum("thw,thc->whc", grad_bias, qkv_T3HC[:, 0])[: len(delay_keys_WHC)]
    return grad_qkv, grad_keys_WHC.to(delay_keys_WHC.dtype), None, None


compute_attention.register_fake(_allocate_output)
_compute_gradients.register_fake(_allocate_gradients)
compute_attention.register_autograd(_backpropagate_attention, setup_context=_save_inputs)
