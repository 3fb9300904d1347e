"""Run the network over consecutive audio chunks, carrying the tower's cache between them.

Axes: T frames, D model width, V the blank and the pieces, L non-speech and the languages.
"""

import itertools
import math
from collections.abc import Iterator
from contextlib import nullcontext
from typing import NamedTuple

import torch
from torch import Tensor

from triveni.model.frames import PackedFrames
from triveni.model.heads.lid import PoolingStatistics
from triveni.model.inference.chunking import AudioChunk, RecordingEnd
from triveni.model.inference.context_buffer import ContextBuffer, ContextWindow
from triveni.model.inference.reader_cache import ReaderCache
from triveni.model.network import Network
from triveni.pipeline.batch import Samples, count_frames


class EncodedFrames(NamedTuple):
    """The network outputs for the next frames of a recording."""

    log_probs_TV: Tensor
    frame_lid_TL: Tensor
    encoder_output_TD: Tensor
    """The input of the transducer head."""


class EncodedRecordingEnd(NamedTuple):
    """Follows the last `EncodedFrames` of a recording."""

    end: RecordingEnd
    posterior: list[float]
    """The language probabilities of the whole recording. Empty if it has no frames."""


EncoderEvent = Samples | EncodedFrames | EncodedRecordingEnd
"""A recording's samples precede their `EncodedFrames` by the reader's lookahead.

They exclude the trailing silence, whose onset the non-speech filter would mistake for speech.
"""


class StreamingEncoder:
    """Encodes the chunks of one `ChunkSplitter`, in order.

    Args:
        network: The model to run.
        static_frames: The padded chunk length for compiled modules. None runs in eager mode.
        native: Whether to use the native-script output, if the model has one.
        streaming: Whether chunks are short. A live reader then caches its keys and values.
            Otherwise it recomputes a chunk's context, in one batch with the other recordings.
    """

    def __init__(
        self,
        network: Network,
        static_frames: int | None,
        *,
        native: bool = False,
        streaming: bool = False,
    ) -> None:
        self._network, self._heads = network, network.heads
        self._output = (native and network.heads.native) or network.heads.output
        self._static_frames = static_frames
        self._cache = network.tower.create_cache()
        reader = self._heads.reader
        self._cached_reader = reader if streaming and reader and reader.receptive_field else None
        self._buffer = self._create_buffer()
        self._lid_statistics: PoolingStatistics | None = None

    @torch.no_grad()
    def encode_chunk(self, chunk: AudioChunk) -> list[EncoderEvent]:
        """Run one forward pass, and return its samples, outputs and end markers in order."""
        clips = [part for part in chunk.parts if not isinstance(part, RecordingEnd)]
        tower_outputs = self._run_tower(clips, chunk.frame_offset)
        events: list[Samples | ContextWindow | EncodedRecordingEnd] = []
        recorded_lengths = iter(chunk.recorded_lengths)
        for part in chunk.parts:
            if isinstance(part, RecordingEnd):
                events += self._pop_windows(is_last=True)
                events.append(EncodedRecordingEnd(part, self._compute_posterior(part)))
                self._buffer, self._lid_statistics = self._create_buffer(), None
                continue
            hidden_TD, frame_lid_TL, features_TD = next(tower_outputs)
            self._buffer.append_frames(part, hidden_TD, frame_lid_TL)
            recorded = part[: next(recorded_lengths)]
            frame_count = count_frames(len(recorded))
            if (lid := self._heads.utterance_lid) and features_TD is not None and frame_count:
                features_TD = features_TD[:frame_count]  # Trailing silence has no language.
                self._lid_statistics = lid.accumulate_statistics(features_TD, self._lid_statistics)
            events.append(recorded)
        events += self._pop_windows(is_last=False)
        outputs = self._run_heads([item for item in events if isinstance(item, ContextWindow)])
        return [next(outputs) if isinstance(item, ContextWindow) else item for item in events]

    def _create_buffer(self) -> ContextBuffer | ReaderCache:
        if self._cached_reader:
            return ReaderCache(self._cached_reader)
        return ContextBuffer(self._heads.reader)

    def _pop_windows(self, *, is_last: bool) -> list[ContextWindow]:
        with self._network.autocast(), self._network.disable_compilation():
            return self._buffer.pop_windows(is_last=is_last)

    def _run_tower(
        self, clips: list[Samples], frame_offset: int
    ) -> Iterator[tuple[Tensor, Tensor, Tensor | None]]:
        network, cache = self._network, self._cache
        # Padding invalidates the cache, but a static chunk is short only at the end of a recording.
        num_frames = self._static_frames or sum(count_frames(len(clip)) for clip in clips)
        frames = PackedFrames.from_clips(clips, num_frames, network.device, frame_offset)
        with nullcontext() if self._static_frames else network.disable_compilation():
            states = network.run_frozen_layers(frames, cache)
            hidden_TD, _, lid_TL, features_TD = network.run_adapted_layers(states, frames, cache)
        if lid_TL is None:  # Label every frame non-speech, which favours no language.
            lid_TL = hidden_TD.new_full((num_frames, 1 + self._heads.language_count), -math.inf)
            lid_TL[:, 0] = 0
        for span in frames.spans:
            yield hidden_TD[span], lid_TL[span], None if features_TD is None else features_TD[span]

    def _run_heads(self, windows: list[ContextWindow]) -> Iterator[EncodedFrames]:
        offsets = itertools.accumulate((len(window.hidden_TD) for window in windows), initial=0)
        spans = list(itertools.starmap(slice, itertools.pairwise(offsets)))
        with self._network.autocast(), self._network.disable_compilation():
            encoded_TD = torch.cat([window.hidden_TD for window in windows])
            if not self._cached_reader:
                encoded_TD = self._heads.apply_reader(encoded_TD, spans)
            kept = [encoded_TD[s][w.output_slice] for s, w in zip(spans, windows, strict=True)]
            log_probs_TV = self._output(self._output.project_features(torch.cat(kept)))
        parts = log_probs_TV.split([len(frames_TD) for frames_TD in kept])
        yield from map(EncodedFrames, parts, (window.frame_lid_TL for window in windows), kept)

    def _compute_posterior(self, end: RecordingEnd) -> list[float]:
        if (lid := self._heads.utterance_lid) and (statistics := self._lid_statistics):
            return lid.compute_logits(statistics.mean, statistics.variance)[0].softmax(0).tolist()
        language_count = self._heads.language_count if count_frames(end.num_samples) else 0
        return [1 / language_count for _ in range(language_count)]
