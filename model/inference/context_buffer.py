"""Buffer the frames of one recording until the reader has the attention context that they need.

Axes: T frames, D model width, L non-speech and the languages.
"""

from collections.abc import Iterator
from typing import NamedTuple

import numpy as np
import torch
from numpy.lib.stride_tricks import sliding_window_view
from torch import Tensor

from triveni.model.heads.reader import AttentionContext, Reader
from triveni.pipeline.batch import FRAME_SAMPLES, Samples, concatenate_clips

PAUSE_WINDOW_FRAMES = 8


class ContextWindow(NamedTuple):
    """Frames that the reader processes as one utterance."""

    hidden_TD: Tensor
    output_slice: slice
    """The frames whose outputs are kept. The others are only context."""
    frame_lid_TL: Tensor
    """The LID log-probabilities of the frames in `output_slice`."""


class ContextBuffer:
    """Splits a recording into reader windows. A frame's context is independent of the chunk size.

    A reader with unlimited context gets windows of at most `longest_frames`, split at pauses.
    """

    def __init__(self, reader: Reader | None) -> None:
        self._receptive_field = reader.receptive_field if reader else AttentionContext(0, 0)
        self._max_window_frames = reader.settings.longest_frames if reader else 0
        self._hidden: list[Tensor] = []
        self._frame_lid: list[Tensor] = []
        self._power_T = np.zeros(0)
        self._left_context_frames = 0

    def append_frames(self, samples: Samples, hidden_TD: Tensor, frame_lid_TL: Tensor) -> None:
        """Buffer the next frames. Their `samples` are used to find pauses."""
        self._hidden.append(hidden_TD)
        self._frame_lid.append(frame_lid_TL)
        if self._receptive_field is None:
            frames = concatenate_clips([samples], len(hidden_TD)).reshape(-1, FRAME_SAMPLES)
            self._power_T = np.append(self._power_T, frames.var(1))

    def pop_windows(self, *, is_last: bool) -> list[ContextWindow]:
        """Remove and return the windows that have their context. `is_last` flushes the buffer."""
        if not self._hidden:
            return []
        hidden_TD, lid_TL = torch.cat(self._hidden), torch.cat(self._frame_lid)
        left_frames = 0 if self._receptive_field is None else self._receptive_field.left_frames
        windows, start, output_start = [], 0, self._left_context_frames
        for stop, output_stop in self._find_window_stops(len(hidden_TD), is_last):
            if output_stop > output_start:
                output_slice = slice(output_start - start, output_stop - start)
                output_lid_TL = lid_TL[output_start:output_stop]
                windows.append(ContextWindow(hidden_TD[start:stop], output_slice, output_lid_TL))
                start, output_start = max(output_stop - left_frames, 0), output_stop
        self._hidden, self._frame_lid = [hidden_TD[start:]], [lid_TL[start:]]
        self._power_T, self._left_context_frames = self._power_T[start:], output_start - start
        return windows

    def _find_window_stops(self, frame_count: int, is_last: bool) -> Iterator[tuple[int, int]]:
        """Yield the stop index of each window, and that of its output frames."""
        start = 0
        while self._receptive_field is None and frame_count - start > self._max_window_frames:
            start += _find_pause(self._power_T[start : start + self._max_window_frames])
            yield start, start
        if is_last:
            yield frame_count, frame_count
        elif self._receptive_field is not None:
            yield frame_count, frame_count - self._receptive_field.right_frames


def _find_pause(power_T: np.ndarray) -> int:
    """Return the centre of the lowest-power `PAUSE_WINDOW_FRAMES` frames after the first third."""
    first = len(power_T) // 3
    quietest = sliding_window_view(power_T[first:], PAUSE_WINDOW_FRAMES).sum(1).argmin()
    return first + int(quietest) + PAUSE_WINDOW_FRAMES // 2
