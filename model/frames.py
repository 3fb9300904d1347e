"""Packs as tensors: one sequence of frames, and the span of each utterance in it.

Axes: T frames, R log-mel rows of a frame, U utterances, S frames of the longest utterance.
"""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from functools import cached_property
from typing import Self

import numpy as np
import torch
from torch import Tensor

from triveni.model.backend.transfer import concatenate_to_device, copy_to_device
from triveni.pipeline.batch import (
    FRAME_SAMPLES,
    INT16_FULL_SCALE,
    MELS_PER_FRAME,
    Pack,
    Samples,
    concatenate_clips,
    count_frames,
    count_mel_frames,
)

NUM_MELS = 128


@dataclass(frozen=True)
class PackedFrames:
    """A micro-batch on the device: concatenated audio, and the frame layout of its utterances."""

    audio: Tensor
    """Float32 samples in [-1, 1], `FRAME_SAMPLES` per frame."""
    position_T: Tensor
    """Each frame's index in its utterance. A padding frame is at position 0."""
    valid_mask_TR: Tensor
    """True for the log-mel rows that are inside their clip."""
    spans: tuple[slice, ...]
    """The frame range of each utterance."""

    def __len__(self) -> int:
        return len(self.position_T)

    @classmethod
    def from_packs(cls, packs: Sequence[Pack], device: torch.device) -> Self:
        """Concatenate `packs` on `device`."""
        buffers = [(pack.samples, [u.num_samples for u in pack.utterances]) for pack in packs]
        return cls._from_buffers(buffers, device)

    @classmethod
    def from_clips(
        cls, clips: Sequence[Samples], num_frames: int, device: torch.device, frame_offset: int = 0
    ) -> Self:
        """Concatenate `clips` on `device`, padded to `num_frames` frames.

        `frame_offset` is the position of the first frame, if the first clip continues a stream.
        """
        buffer = concatenate_clips(clips, num_frames), [len(clip) for clip in clips]
        return cls._from_buffers([buffer], device, frame_offset)

    @classmethod
    def _from_buffers(
        cls, buffers: list[tuple[Samples, list[int]]], device: torch.device, frame_offset: int = 0
    ) -> Self:
        """Each of `buffers` is a pack's samples and the sample count of each clip in it."""
        audio = concatenate_to_device([samples for samples, _ in buffers], device)
        position = np.zeros(len(audio) // FRAME_SAMPLES, np.int32)
        valid_mask = np.zeros(len(position) * MELS_PER_FRAME, bool)
        spans, buffer_start = [], 0
        for samples, lengths in buffers:
            start = buffer_start
            for length in lengths:
                stop = start + count_frames(length)
                position[start:stop] = np.arange(stop - start) + frame_offset
                valid_mask[start * MELS_PER_FRAME :][: count_mel_frames(length)] = True
                spans.append(slice(start, stop))
                start, frame_offset = stop, 0
            buffer_start += len(samples) // FRAME_SAMPLES
        return cls(
            audio=audio / INT16_FULL_SCALE,
            position_T=copy_to_device(position, device),
            valid_mask_TR=copy_to_device(valid_mask.reshape(-1, MELS_PER_FRAME), device),
            spans=tuple(spans),
        )

    @cached_property
    def padded_layout(self) -> tuple[Tensor, Tensor]:
        """The [U, S] frame indices of the utterances, and a mask that is False for padding.

        Padding repeats the index of the utterance's last frame.
        """
        bounds = [(span.start, span.stop) for span in self.spans]
        max_length = max(span.stop - span.start for span in self.spans)
        start, stop = copy_to_device(bounds, self.position_T.device).split(1, dim=1)
        index = start + torch.arange(max_length, device=start.device)
        return index.minimum(stop - 1), index < stop

    def to_padded(self, x_T: Tensor) -> Tensor:
        """Gather the rows of `x_T` into a padded [U, S, ...] batch, as in `padded_layout`."""
        index_US, _ = self.padded_layout
        return x_T.index_select(0, index_US.flatten()).unflatten(0, index_US.shape)

    def select_utterances(self, utterance_indices: Sequence[int]) -> Self:
        """Return the same frames with only the spans at `utterance_indices`."""
        spans = tuple(self.spans[index] for index in utterance_indices)
        return self if spans == self.spans else replace(self, spans=spans)


def get_starts_and_lengths(spans: Sequence[slice]) -> tuple[np.ndarray, np.ndarray]:
    """Return each utterance's first frame index and frame count."""
    starts_U, stops_U = np.array([(span.start, span.stop) for span in spans]).T
    return starts_U, stops_U - starts_U
