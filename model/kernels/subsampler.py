"""Both strided convolutions of the subsampler, with their norms, in one kernel.

The first convolution's output (64 kB a frame in float32) never reaches memory: each of the second
convolution's nine taps recomputes the channels that it reads.

Axes: T frames, R log-mel rows of a frame, F frequencies.
"""

import torch
import triton
import triton.language as tl
from torch import Tensor

from triveni.model.frames import NUM_MELS

FRAMES_PER_PROGRAM = 2
INPUT_COLUMNS = tl.constexpr(NUM_MELS)
OUTPUT_COLUMNS = tl.constexpr(NUM_MELS // 4)


@triton.jit
def forward_kernel(
    mel: tl.tensor,
    row_mask: tl.tensor,
    position: tl.tensor,
    first_weight: tl.tensor,
    first_gain: tl.tensor,
    second_weight: tl.tensor,
    second_gain: tl.tensor,
    output: tl.tensor,
    frame_count: tl.tensor,
    eps: tl.tensor,
    HIDDEN: tl.constexpr,
    OUT: tl.constexpr,
    FRAMES: tl.constexpr,
) -> None:
    """Subsample FRAMES frames. The weight layout is [tap, input channel, output channel]."""
    index = tl.program_id(0) * FRAMES * OUTPUT_COLUMNS + tl.arange(0, FRAMES * OUTPUT_COLUMNS)
    frame, frequency = index // OUTPUT_COLUMNS, index % OUTPUT_COLUMNS
    valid = frame < frame_count
    # Rows before an utterance's first frame are its zero padding.
    min_row = tl.where(tl.load(position + frame, valid, 0) > 0, 0, 4 * frame)
    tap, hidden, out = tl.arange(0, 16), tl.arange(0, HIDDEN), tl.arange(0, OUT)
    first = tl.load(first_weight + tap[:, None] * HIDDEN + hidden[None, :], tap[:, None] < 9, 0)
    first -= tl.sum(first, 1)[:, None] / HIDDEN  # Centered weights give a zero-mean output.
    gain = tl.load(first_gain + hidden)[None, :]

    total = tl.zeros((FRAMES * OUTPUT_COLUMNS, OUT), tl.float32)
    for outer_tap in range(9):
        center_row = 4 * frame + 2 * (outer_tap // 3 - 1)
        center_column = 4 * frequency + 2 * (outer_tap % 3 - 1)
        inside = valid & (center_row >= min_row) & (center_column >= 0)
        inside &= tl.load(row_mask + center_row, inside, 0) != 0
        row = center_row[:, None] + tap[None, :] // 3 - 1
        column = center_column[:, None] + tap[None, :] % 3 - 1
        mask = inside[:, None] & (tap[None, :] < 9) & (row >= min_row[:, None]) & (column >= 0)
        x = tl.dot(tl.load(mel + row * INPUT_COLUMNS + column, mask, 0), first)
        x = tl.maximum(x * tl.rsqrt(tl.sum(x * x, 1) / HIDDEN + eps)[:, None] * gain, 0)
        weight_row = outer_tap * HIDDEN + hidden[:, None]
        second = tl.load(second_weight + weight_row * OUT + out[None, :])
        total = tl.dot(x.to(second.dtype), second, total)

    total -= tl.sum(total, 1)[:, None] / OUT
    total *= tl.rsqrt(tl.sum(total * total, 1) / OUT + eps)[:, None]
    total = tl.maximum(total * tl.load(second_gain + out)[None, :], 0)
    tl.store(output + index[:, None].to(tl.int64) * OUT + out[None, :], total, valid[:, None])


def _allocate_output(mel_TRF: Tensor, second_weight: Tensor) -> Tensor:
    return second_weight.new_empty(len(mel_TRF), OUTPUT_COLUMNS.value * len(second_weight))


@torch.library.custom_op("triveni::subsample", mutates_args=())
def subsample_mel(
    mel_TRF: Tensor,
    row_mask_TR: Tensor,
    position_T: Tensor,
    weights: list[Tensor],
    gains: list[Tensor],
    eps: float,
) -> Tensor:
    """Return the input of the subsampler's projection, in the dtype of `weights[1]`.

    `weights` are the two `conv2d` weights, and `gains` those of the layer norms after them.
    """
    output = _allocate_output(mel_TRF, weights[1])
    first, second = (weight.permute(2, 3, 1, 0).contiguous() for weight in weights)
    inputs = mel_TRF * row_mask_TR[..., None], row_mask_TR.view(torch.uint8), position_T
    pointers = *inputs, first, gains[0], second, gains[1], output
    grid = (triton.cdiv(len(mel_TRF), FRAMES_PER_PROGRAM),)
    forward_kernel[grid](*pointers, len(mel_TRF), eps, *map(len, weights), FRAMES_PER_PROGRAM)
    return output


subsample_mel.register_fake(
    lambda mel, _mask, _position, weights, *_: _allocate_output(mel, weights[1])
)
