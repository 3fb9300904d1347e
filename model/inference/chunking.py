"""Concatenate recordings, and split them into chunks of bounded length for the encoder.

Short recordings share a chunk and a long one spans several. Only the first part of a chunk can
continue a recording from an earlier chunk.
"""

from collections.abc import Iterable, Iterator
from typing import NamedTuple

import numpy as np

from triveni.errors import InputError
from triveni.pipeline.batch import FRAME_SAMPLES, Samples, count_frames

TRAILING_SILENCE_SAMPLES = 8 * FRAME_SAMPLES
"""Follows a transcribed recording, because the causal tower emits a piece after its sound ends."""


class RecordingEnd(NamedTuple):
    """Marks the end of a recording, or the point at which decoding it raised `error`."""

    num_samples: int
    error: InputError | None = None


class AudioChunk(NamedTuple):
    """The input of one forward pass: samples of consecutive recordings, and their end markers."""

    parts: list[Samples | RecordingEnd]
    frame_offset: int
    """The number of frames of the first part's recording that are in earlier chunks."""
    recorded_lengths: list[int]
    """For each part that has samples, how many of them precede the trailing silence."""


def concatenate_recordings(
    recordings: Iterable[Iterable[Samples]],
) -> Iterator[Samples | RecordingEnd]:
    """Yield each recording's blocks of samples, followed by its `RecordingEnd`."""
    for blocks in recordings:
        num_samples = 0
        try:
            for block in blocks:
                num_samples += len(block)
                yield block
        except InputError as error:
            yield RecordingEnd(num_samples, error)
        else:
            yield RecordingEnd(num_samples)


def split_into_chunks(
    audio_stream: Iterable[Samples | RecordingEnd],
    min_frames: int,
    max_frames: int,
    silence_samples: int = 0,
) -> Iterator[AudioChunk]:
    """Yield chunks of `min_frames` to `max_frames` frames, each as early as possible.

    The last chunk may be shorter. Each recording that has a frame gains `silence_samples` zeros.
    """
    splitter = ChunkSplitter(min_frames, max_frames, silence_samples)
    for item in audio_stream:
        if isinstance(item, RecordingEnd):
            yield from splitter.end_recording(item)
        else:
            yield from splitter.append_samples(item)
    yield from splitter.flush_chunks()


class ChunkSplitter:
    """The state of `split_into_chunks`. Each method yields the chunks that it completes."""

    def __init__(self, min_frames: int, max_frames: int, silence_samples: int = 0) -> None:
        self._min_frames, self._max_frames = min_frames, max_frames
        self._silence = np.zeros(silence_samples, np.int16)
        self._recorded_lengths: list[int] = []
        self._parts: list[Samples | RecordingEnd] = []
        self._chunk_frames = self._frame_offset = 0
        self._blocks: list[Samples] = []
        """The samples of the current recording that are in no chunk yet."""
        self._pending_samples = self._recorded_samples = self._position = 0

    def append_samples(self, block: Samples) -> Iterator[AudioChunk]:
        self._recorded_samples += len(block)
        return self._split_block(block)

    def _split_block(self, block: Samples) -> Iterator[AudioChunk]:
        self._blocks.append(block)
        self._pending_samples += len(block)
        while True:
            # A frame is complete only when the sample after it has arrived.
            available_frames = (self._pending_samples - 1) // FRAME_SAMPLES
            if self._chunk_frames + available_frames < self._min_frames:
                return
            samples = np.concatenate(self._blocks) if len(self._blocks) > 1 else self._blocks[0]
            frame_count = min(available_frames, self._max_frames - self._chunk_frames)
            self._append_part(samples[: frame_count * FRAME_SAMPLES + 1])
            self._blocks = [samples[frame_count * FRAME_SAMPLES :]]
            self._pending_samples = len(self._blocks[0])
            self._position += frame_count
            yield from self.flush_chunks()

    def end_recording(self, end: RecordingEnd) -> Iterator[AudioChunk]:
        if not end.error and count_frames(self._recorded_samples):
            yield from self._split_block(self._silence)
        if not end.error and (frame_count := count_frames(self._pending_samples)):
            self._append_part(np.concatenate(self._blocks))
            self._chunk_frames += frame_count
        self._parts.append(end)
        self._blocks = []
        self._pending_samples = self._recorded_samples = self._position = 0
        if self._chunk_frames >= self._min_frames or not self._chunk_frames:
            yield from self.flush_chunks()

    def flush_chunks(self) -> Iterator[AudioChunk]:
        """Yield the current chunk, even if it is shorter than `min_frames`, unless it is empty."""
        if self._parts:
            chunk = AudioChunk(self._parts, self._frame_offset, self._recorded_lengths)
            self._recorded_lengths = []
            self._parts, self._chunk_frames, self._frame_offset = [], 0, self._position
            yield chunk

    def _append_part(self, samples: Samples) -> None:
        remaining_samples = max(self._recorded_samples - self._position * FRAME_SAMPLES, 0)
        self._parts.append(samples)
        self._recorded_lengths.append(min(remaining_samples, len(samples)))
