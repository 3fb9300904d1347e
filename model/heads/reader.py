"""The reader: a convolution and bidirectional Transformer blocks, applied within each utterance.

The tower is causal, so the reader is a frame's only source of right context.

Axes: T frames, D model width, H heads, C channels of a head, W convolution taps.
"""

import itertools
from collections.abc import Sequence
from dataclasses import dataclass
from typing import NamedTuple, Self, cast

import numpy as np
import torch
import torch.nn.functional as F
from torch import Tensor, nn

from triveni.model.backend.transfer import copy_to_device
from triveni.model.heads.regularizer import NO_REGULARIZER, Regularizer
from triveni.model.settings import ReaderSettings

ROTARY_BASE = 1000


class AttentionContext(NamedTuple):
    """The number of frames before and after a frame that can affect it."""

    left_frames: int
    right_frames: int


@dataclass(frozen=True)
class ChunkLayout:
    """The chunks of a pack: utterances and padding. No context crosses a chunk boundary."""

    lengths: list[int]
    boundaries: Tensor
    frames_before_T: Tensor
    frames_after_T: Tensor
    """The number of frames of the same chunk before and after each frame."""

    @classmethod
    def from_spans(cls, spans: Sequence[slice], num_frames: int, device: torch.device) -> Self:
        """Split `num_frames` frames at the start and the end of every span."""
        bounds = itertools.chain.from_iterable((span.start, span.stop) for span in spans)
        edges = np.array(sorted({0, *bounds, num_frames}), np.int32)
        sizes, frames = np.diff(edges), np.arange(num_frames, dtype=np.int32)
        before, after = frames - edges[:-1].repeat(sizes), edges[1:].repeat(sizes) - frames - 1
        tensors = (copy_to_device(values, device) for values in (edges, before, after))
        return cls(sizes.tolist(), *tensors)


class Reader(nn.Module):
    """A Transformer encoder with rotary positions. `receptive_field` is None if unbounded."""

    def __init__(self, input_width: int, settings: ReaderSettings, *, is_streaming: bool) -> None:
        """If `is_streaming`, the convolution uses the lookahead first, and block 0 the rest."""
        super().__init__()
        self.settings = settings
        conv_lookahead = settings.kernel // 2
        self.receptive_field: AttentionContext | None = None
        self.attention_contexts: list[AttentionContext] = []
        """The attention window of each block. Empty if they are unbounded."""
        if is_streaming:
            history, lookahead = settings.history_frames, settings.lookahead_frames
            conv_lookahead = min(conv_lookahead, lookahead)
            self.attention_contexts = [AttentionContext(history, lookahead - conv_lookahead)]
            self.attention_contexts += [AttentionContext(history, 0)] * (settings.blocks - 1)
            left_frames = settings.kernel - 1 - conv_lookahead + history * settings.blocks
            self.receptive_field = AttentionContext(left_frames, lookahead)
        self.entry = InputProjection(input_width, settings, conv_lookahead)
        self.blocks = nn.ModuleList(ReaderBlock(settings) for _ in range(settings.blocks))

    def list_compilable_modules(self) -> list[nn.Module]:
        """Return all submodules except attention, whose shapes differ between packs."""
        return [self.entry, *(part for block in self.blocks for part in block.children())]

    def compute_rotary_frequencies(self, device: torch.device) -> Tensor:
        """Return the rotation of each pair of a head's channels, in radians per frame."""
        pair_count = self.settings.width // self.settings.heads // 2
        return ROTARY_BASE ** -(torch.arange(pair_count, device=device) / pair_count)

    def forward(
        self, x_TD: Tensor, spans: Sequence[slice], regularizer: Regularizer = NO_REGULARIZER
    ) -> Tensor:
        layout = ChunkLayout.from_spans(spans, len(x_TD), x_TD.device)
        angles_TC = layout.frames_before_T[:, None] * self.compute_rotary_frequencies(x_TD.device)
        rotary_cos_sin = angles_TC.cos(), angles_TC.sin()
        x_TD = self.entry(x_TD, layout.frames_before_T, layout.frames_after_T)
        for block, context in itertools.zip_longest(self.blocks, self.attention_contexts):
            if not regularizer.should_skip_layer():
                x_TD = regularizer.apply_dropout(block(x_TD, rotary_cos_sin, layout, context), x_TD)
        return x_TD


class InputProjection(nn.Module):
    """A projection, and a depthwise convolution as a sum of shifted copies."""

    def __init__(self, input_width: int, settings: ReaderSettings, lookahead_frames: int) -> None:
        super().__init__()
        self.project = nn.Linear(input_width, settings.width)
        taps_WD = torch.randn(settings.kernel, settings.width) / settings.kernel**0.5
        self.taps_WD = nn.Parameter(taps_WD)
        self.bias = nn.Parameter(torch.zeros(settings.width))
        self.shifts = range(lookahead_frames + 1 - settings.kernel, lookahead_frames + 1)

    def forward(self, x_TD: Tensor, frames_before_T: Tensor, frames_after_T: Tensor) -> Tensor:
        x_TD = self.project(x_TD)
        padded = F.pad(x_TD, (0, 0, -self.shifts[0], self.shifts[-1]))
        total: Tensor = self.bias
        for index, shift in enumerate(self.shifts):
            in_chunk_T = (frames_before_T >= -shift) & (frames_after_T >= shift)
            shifted = padded[index : index + len(x_TD)].where(in_chunk_T[:, None], 0)
            total = total + shifted * self.taps_WD[index]
        return x_TD + F.gelu(total)


class ReaderBlock(nn.Module):
    """One pre-norm Transformer block."""

    def __init__(self, settings: ReaderSettings) -> None:
        super().__init__()
        self.ask = QkvProjection(settings.width, settings.heads)
        self.update = BlockOutput(settings.width)

    def forward(
        self,
        x_TD: Tensor,
        rotary_cos_sin: tuple[Tensor, Tensor],
        layout: ChunkLayout,
        context: AttentionContext | None,
    ) -> Tensor:
        query, key, value = self.ask(x_TD, *rotary_cos_sin)
        attention_THC = compute_chunked_attention(query, key, value, layout, context)
        return self.update(x_TD, attention_THC.flatten(1))


class QkvProjection(nn.Module):
    """Computes queries, keys and values, with rotary position embeddings on the first two."""

    def __init__(self, width: int, head_count: int) -> None:
        super().__init__()
        self.head_count = head_count
        self.norm = nn.LayerNorm(width)
        self.qkv = nn.Linear(width, 3 * width)

    def forward(self, x_TD: Tensor, cos_TC: Tensor, sin_TC: Tensor) -> tuple[Tensor, ...]:
        def apply_rotary(x_THC: Tensor) -> Tensor:
            (a, b), cos, sin = x_THC.chunk(2, -1), cos_TC[:, None], sin_TC[:, None]
            return torch.cat([a * cos - b * sin, a * sin + b * cos], -1).to(x_THC.dtype)

        qkv_T3HC = self.qkv(self.norm(x_TD)).unflatten(1, (3, self.head_count, -1))
        query, key, value = qkv_T3HC.unbind(1)
        return apply_rotary(query), apply_rotary(key), value.contiguous()


class BlockOutput(nn.Module):
    """The attention output projection and the feed-forward layer, initialized to the identity."""

    def __init__(self, width: int) -> None:
        super().__init__()
        self.post = nn.Linear(width, width)
        self.norm = nn.LayerNorm(width)
        self.up = nn.Linear(width, 4 * width)
        self.down = nn.Linear(4 * width, width)
        for parameter in (*self.post.parameters(), *self.down.parameters()):
            nn.init.zeros_(parameter)

    def forward(self, x_TD: Tensor, attention_TD: Tensor) -> Tensor:
        x_TD = x_TD + self.post(attention_TD)
        return x_TD + self.down(F.gelu(self.up(self.norm(x_TD))))


def compute_chunked_attention(
    query_THC: Tensor,
    key_THC: Tensor,
    value_THC: Tensor,
    layout: ChunkLayout,
    context: AttentionContext | None,
) -> Tensor:
    """Attend within each chunk, limited to `context` if it is given.

    CUDA bfloat16 uses one variable-length FlashAttention call. Other inputs run chunk by chunk.
    """
    tensors = query_THC, key_THC, value_THC
    if query_THC.is_cuda and query_THC.dtype == torch.bfloat16:
        from torch.nn.attention.varlen import varlen_attn  # It imports the compiler.

        edges, max_length = layout.boundaries, max(layout.lengths)
        # Without a window torch selects cuDNN, which builds a new plan for every new shape.
        window = context or (max_length, max_length)
        output_THC = varlen_attn(*tensors, edges, edges, max_length, max_length, window_size=window)
        return cast(Tensor, output_THC)
    chunks = zip(*(x.split(layout.lengths) for x in tensors), strict=True)
    return torch.cat([compute_windowed_attention(q, k, v, context) for q, k, v in chunks])


def compute_windowed_attention(
    query_THC: Tensor,
    key_THC: Tensor,
    value_THC: Tensor,
    context: AttentionContext | None,
    query_offset: int = 0,
) -> Tensor:
    """Attend within one sequence. `query_offset` is the key index of the first query's frame."""
    mask = None
    if context:
        mask = query_THC.new_ones(len(query_THC), len(key_THC), dtype=torch.bool)
        mask = mask.triu(query_offset - context.left_frames)
        mask = mask.tril(query_offset + context.right_frames)
    query, key, value = (x.transpose(0, 1)[None] for x in (query_THC, key_THC, value_THC))
    return F.scaled_dot_product_attention(query, key, value, mask)[0].transpose(0, 1)
