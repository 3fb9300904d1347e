"""Measure the real-time factor (RTF): processing time divided by audio duration."""

import dataclasses
import time
from collections import deque
from collections.abc import Iterable, Iterator

import numpy as np

from triveni.errors import InputError
from triveni.model.inference.streaming_encoder import EncodedRecordingEnd, EncoderEvent
from triveni.model.inference.transcript import Transcript


class IteratorTimer:
    """Accumulates the time that an iterator takes to produce items, excluding the consumer's."""

    def __init__(self) -> None:
        self._elapsed_s = 0.0

    def time_iterator[T](self, items: Iterable[T]) -> Iterator[T]:
        """Yield `items` unchanged, timing each step."""
        start = time.perf_counter()
        for item in items:
            self._elapsed_s += time.perf_counter() - start
            yield item
            start = time.perf_counter()
        self._elapsed_s += time.perf_counter() - start

    def pop_elapsed_seconds(self) -> float:
        """Return the accumulated time, and reset it to zero."""
        elapsed_s, self._elapsed_s = self._elapsed_s, 0.0
        return elapsed_s


class RtfMeter:
    """Attributes to each recording its fraction of every forward pass, plus its decoding time."""

    def __init__(self) -> None:
        self._recording_times_s = deque([0.0])
        self._encoder_time_s = 0.0

    def time_chunks(self, encoded_chunks: Iterable[list[EncoderEvent]]) -> Iterator[EncoderEvent]:
        """Yield each chunk's events, dividing its time among recordings by their sample counts."""
        timer = IteratorTimer()
        for events in timer.time_iterator(encoded_chunks):
            elapsed_s = timer.pop_elapsed_seconds()
            self._encoder_time_s += elapsed_s
            weights = [len(item) if isinstance(item, np.ndarray) else 1 for item in events]
            seconds_per_weight = elapsed_s / sum(weights)
            for item, weight in zip(events, weights, strict=True):
                self._recording_times_s[-1] += weight * seconds_per_weight
                if isinstance(item, EncodedRecordingEnd):
                    self._recording_times_s.append(0.0)
                yield item

    def attach_rtf(
        self, results: Iterable[Transcript | InputError]
    ) -> Iterator[Transcript | InputError]:
        """Set `rtf` on each transcript. `results` must be decoded from `time_chunks`."""
        timer = IteratorTimer()
        for result in timer.time_iterator(results):
            decoding_s = timer.pop_elapsed_seconds() - self._encoder_time_s
            processing_s = decoding_s + self._recording_times_s.popleft()
            self._encoder_time_s = 0.0
            if isinstance(result, Transcript) and result.duration:
                result = dataclasses.replace(result, rtf=processing_s / result.duration)
            yield result
