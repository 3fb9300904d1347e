"""Run a live reader on a stream with a key-value cache, so that each frame is computed once.

Axes: T frames, D model width, H heads, C channels of a head, L non-speech and the languages.
"""

from typing import cast

import numpy as np
import torch
from torch import Tensor

from triveni.model.backend.transfer import copy_to_device
from triveni.model.heads.reader import (
    AttentionContext,
    InputProjection,
    Reader,
    ReaderBlock,
    compute_windowed_attention,
)
from triveni.model.inference.context_buffer import ContextWindow
from triveni.pipeline.batch import Samples


class ReaderCache:
    """A `ContextBuffer` whose windows are the reader's output, and so have no context frames."""

    def __init__(self, reader: Reader) -> None:
        frequencies_C = reader.compute_rotary_frequencies(torch.device("cpu")).numpy()
        self._entry = _ConvolutionCache(reader.entry)
        self._blocks = [
            _AttentionCache(cast(ReaderBlock, block), context, frequencies_C)
            for block, context in zip(reader.blocks, reader.attention_contexts, strict=True)
        ]
        self._hidden: list[Tensor] = []
        self._frame_lid: list[Tensor] = []

    def append_frames(self, samples: Samples, hidden_TD: Tensor, frame_lid_TL: Tensor) -> None:
        """Buffer the next frames."""
        self._hidden.append(hidden_TD)
        self._frame_lid.append(frame_lid_TL)

    def pop_windows(self, *, is_last: bool) -> list[ContextWindow]:
        """Encode and return the frames whose lookahead has arrived, or all frames if `is_last`."""
        if not self._hidden:
            return []
        x_TD, lid_TL = torch.cat(self._hidden), torch.cat(self._frame_lid)
        self._hidden = [x_TD[:0]]
        x_TD = self._entry.encode_frames(x_TD, is_last)
        for block in self._blocks:
            x_TD = block.encode_frames(x_TD, is_last)
        self._frame_lid = [lid_TL[len(x_TD) :]]
        return [ContextWindow(x_TD, slice(None), lid_TL[: len(x_TD)])] if len(x_TD) else []


class _ConvolutionCache:
    """The inputs that the convolution's next outputs depend on."""

    def __init__(self, entry: InputProjection) -> None:
        self._entry = entry
        self._inputs: list[Tensor] = []
        self._history_frames = 0
        """The number of leading `_inputs` frames whose outputs have been returned."""

    def encode_frames(self, x_TD: Tensor, is_last: bool) -> Tensor:
        x_TD, shifts = torch.cat([*self._inputs, x_TD]), self._entry.shifts
        start = self._history_frames
        stop = len(x_TD) if is_last else max(len(x_TD) - shifts[-1], start)
        self._history_frames = min(stop, -shifts[0])
        self._inputs = [x_TD[stop - self._history_frames :]]
        index_T = torch.arange(len(x_TD), device=x_TD.device)
        return self._entry(x_TD, index_T, index_T.flip(0))[start:stop]


class _AttentionCache:
    """One block's recent keys and values, and the frames that wait for their lookahead."""

    def __init__(
        self, block: ReaderBlock, context: AttentionContext, frequencies_C: np.ndarray
    ) -> None:
        self._block, self._context, self._frequencies_C = block, context, frequencies_C
        self._position = 0
        self._cached: tuple[Tensor, ...] = ()
        """The inputs and queries of the waiting frames, and the keys and values in their window."""

    def encode_frames(self, x_TD: Tensor, is_last: bool) -> Tensor:
        tensors = x_TD, *self._block.ask(x_TD, *self._advance_rotary(len(x_TD), x_TD.device))
        if self._cached:
            tensors = tuple(map(torch.cat, zip(self._cached, tensors, strict=True)))
        x_TD, query_THC, key_THC, value_THC = tensors
        history_frames = len(key_THC) - len(query_THC)
        stop = len(x_TD) if is_last else max(len(x_TD) - self._context.right_frames, 0)
        first_key = max(history_frames + stop - self._context.left_frames, 0)
        self._cached = x_TD[stop:], query_THC[stop:], key_THC[first_key:], value_THC[first_key:]
        if not stop:
            return x_TD[:0]
        attention_THC = compute_windowed_attention(
            query_THC[:stop], key_THC, value_THC, self._context, history_frames
        )
        return self._block.update(x_TD[:stop], attention_THC.flatten(1))

    def _advance_rotary(self, frame_count: int, device: torch.device) -> list[Tensor]:
        """Return the next frames' cosines and sines. float32 angles would drift within an hour."""
        positions_T = np.arange(frame_count, dtype=np.float64) + self._position
        self._position += frame_count
        angles_TC = np.outer(positions_T, self._frequencies_C)
        return [copy_to_device(f(angles_TC).astype(np.float32), device) for f in (np.cos, np.sin)]
