"""Gather packed utterances into padded rows, so that no effect crosses an utterance boundary."""

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np
import torch
from torch import Tensor

from triveni.model.backend.transfer import copy_to_device
from triveni.pipeline.batch import FRAME_SAMPLES


class SampleRange(NamedTuple):
    """The offset and length of a clip within a longer waveform, in samples."""

    start: int
    length: int


class UtteranceRows:
    """Maps frame-aligned utterances between packed audio and zero-padded [U, S] rows."""

    def __init__(self, sample_ranges: Sequence[SampleRange], device: torch.device) -> None:
        starts_U, lengths_U = np.array(sample_ranges).T
        frame_offsets = np.arange(0, lengths_U.max(), FRAME_SAMPLES)
        valid_UT = frame_offsets < lengths_U[:, None]
        frames_UT = (starts_U[:, None] + frame_offsets) // FRAME_SAMPLES * valid_UT
        self.padded_length = len(frame_offsets) * FRAME_SAMPLES
        self._frames_UT = copy_to_device(frames_UT, device)
        self._valid_cells = copy_to_device(np.flatnonzero(valid_UT), device)
        self._valid_frames = copy_to_device(frames_UT[valid_UT], device)
        samples_S = torch.arange(self.padded_length, device=device)
        self._valid_mask_US = samples_S < copy_to_device(lengths_U[:, None], device)

    def gather_rows(self, audio: Tensor) -> Tensor:
        """Copy the utterances out of the packed `audio`."""
        return self.mask_padding(audio.view(-1, FRAME_SAMPLES)[self._frames_UT].flatten(1))

    def scatter_rows(self, audio: Tensor, x_US: Tensor) -> None:
        """Write `x_US` back into the packed `audio`, in place."""
        cells_TF = self.mask_padding(x_US).reshape(-1, FRAME_SAMPLES)[self._valid_cells]
        audio.view(-1, FRAME_SAMPLES).index_copy_(0, self._valid_frames, cells_TF)

    def mask_padding(self, x_US: Tensor) -> Tensor:
        """Truncate the rows to `padded_length`, and zero each one after its utterance's end."""
        return x_US[:, : self.padded_length] * self._valid_mask_US


def gather_looped_rows(
    source: Tensor,
    sample_ranges: Sequence[SampleRange],
    rngs: Sequence[np.random.Generator],
    num_samples: int,
) -> Tensor:
    """Return one row per range of `source`, which starts at a random offset and wraps around."""
    table = [(*e, rng.integers(e.length)) for e, rng in zip(sample_ranges, rngs, strict=True)]
    table_U3 = copy_to_device(np.array(table, np.int32), source.device)
    start_U, length_U, offset_U = table_U3.split(1, dim=1)
    samples_S = torch.arange(num_samples, dtype=torch.int32, device=source.device)
    index_US = (offset_U + samples_S) % length_U + start_U
    return source.index_select(0, index_US.flatten()).view(-1, num_samples).float()
