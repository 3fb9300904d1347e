"""Drop the words that a model hallucinates in silence or stationary noise.

The power of speech fluctuates several times a second in at least one frequency band, unlike that
of hiss or hum. Only power ratios are compared, so the filter is independent of loudness.

Axes: T frames, B bands.
"""

from collections import deque
from collections.abc import Iterable, Iterator

import numpy as np
from numpy.lib.stride_tricks import sliding_window_view

from triveni.model.decoding.decoder import DecodedWord
from triveni.pipeline.batch import FRAME_SAMPLES, SAMPLE_RATE, Samples

BAND_EDGES_HZ = (150, *range(500, SAMPLE_RATE // 2, 500))
SMOOTHING_FRAMES = 3
WINDOW_FRAMES = 12
MIN_POWER_CHANGE_DB = 6.5
"""Exceeds the random fluctuation of a band of stationary noise within one window."""
MARGIN_FRAMES = 10
"""The maximum distance from a word to a power change, as pieces are emitted early or late."""

_HANN_WINDOW = np.hanning(FRAME_SAMPLES).astype(np.float32)
_BAND_START_BINS = [hertz * FRAME_SAMPLES // SAMPLE_RATE for hertz in BAND_EDGES_HZ]
_POWER_FLOOR = 16 * FRAME_SAMPLES
"""The power of about one int16 step, so that quantization noise does not count as a change."""


class NonSpeechFilter:
    """The filter state of one recording. Its output is independent of the chunk size."""

    def __init__(self) -> None:
        # The frames before the recording are NaN, because they are unknown rather than silent.
        history_frames = SMOOTHING_FRAMES + WINDOW_FRAMES - 2
        self._power_TB = np.full((history_frames, len(BAND_EDGES_HZ)), np.nan, np.float32)
        self._change_flags = bytearray()
        self._pending: deque[DecodedWord] = deque()

    def append_samples(self, samples: Samples) -> None:
        """Detect power changes in the next frames of the recording."""
        if not (frame_count := len(samples) // FRAME_SAMPLES):
            return
        frames = samples[: frame_count * FRAME_SAMPLES].reshape(frame_count, -1) * _HANN_WINDOW
        spectra = np.abs(np.fft.rfft(frames)) ** 2
        power_TB = np.add.reduceat(spectra, _BAND_START_BINS, axis=1) + _POWER_FLOOR
        power_TB = np.concatenate([self._power_TB, power_TB])
        self._power_TB = power_TB[frame_count:]
        smooth_TB = sliding_window_view(power_TB, SMOOTHING_FRAMES, axis=0).sum(-1)
        windows = sliding_window_view(smooth_TB, WINDOW_FRAMES, axis=0)
        ratio_TB = np.fmax.reduce(windows, -1) / np.fmin.reduce(windows, -1)
        self._change_flags += (ratio_TB > 10 ** (MIN_POWER_CHANGE_DB / 10)).any(1).tobytes()

    def filter_words(self, words: Iterable[DecodedWord], *, is_last: bool) -> Iterator[DecodedWord]:
        """Yield the words near a power change. A word is buffered until its margin has arrived."""
        self._pending += words
        while self._pending:
            word = self._pending[0]
            start, stop = max(word.start_frame - MARGIN_FRAMES, 0), word.stop_frame + MARGIN_FRAMES
            if any(self._change_flags[start:stop]):
                yield word
            elif stop > len(self._change_flags) and not is_last:
                return
            self._pending.popleft()
