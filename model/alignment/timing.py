"""Convert emission frames to the frames in which the words are spoken.

A causal encoder emits a piece only after it has heard it, by a delay that depends on the model.
The delay is therefore estimated from the recording itself. Axes: T frames.
"""

from collections.abc import Sequence

import numpy as np
from numpy.typing import NDArray

from triveni.model.alignment.viterbi import Match
from triveni.model.decoding.pieces import Float32Array
from triveni.pipeline.batch import FRAME_SAMPLES, Samples

MAX_DELAY_FRAMES = 12
MIN_PAUSE_FRAMES = 6
"""The shortest distance between the emissions of two words that may be a pause."""
MAX_EXTENSION_FRAMES = 8
"""How far a word may extend into a pause, beyond its emissions."""
SPEECH_THRESHOLD = 0.4
"""The level above which a frame is speech, from 0 (a pause's) to 1 (the adjacent word's peak)."""
MAX_SPEECH_RANGE_DB = 45
"""Limits that range, so that noise next to digital silence is not speech."""


def compute_levels(samples: Samples) -> Float32Array:
    """Return the level in dB of each complete frame."""
    frames = samples[: len(samples) // FRAME_SAMPLES * FRAME_SAMPLES].reshape(-1, FRAME_SAMPLES)
    return (10 * np.log10(frames.var(1) + 1)).astype(np.float32)


def estimate_delay(is_emitting_T: NDArray[np.bool_], levels_T: Float32Array) -> int:
    """Return the lag in frames that maximizes the cross-correlation of emissions and levels."""
    if not len(levels_T):
        return 0
    padded_T = np.pad(levels_T - levels_T.mean(), (MAX_DELAY_FRAMES, 0))
    frames = np.flatnonzero(is_emitting_T) + MAX_DELAY_FRAMES
    return int(np.argmax([padded_T[frames - lag].sum() for lag in range(MAX_DELAY_FRAMES + 1)]))


def correct_times(matches: Sequence[Match], delay: int, levels_T: Float32Array) -> list[Match]:
    """Move `matches` earlier by `delay` frames, and extend each over all of its sound.

    CTC emits in only a few frames of a word. So a word lasts until the next one, or, next to a
    pause, for as long as the level is that of speech. The results do not overlap.
    """
    starts, stops = [], [0]
    for match in matches:
        starts.append(max(match.start_frame - delay, stops[-1]))
        stops.append(max(match.stop_frame - delay, starts[-1] + 1))
    del stops[0]
    for index in range(len(matches) + 1):
        first = stops[index - 1] if index else 0
        last = starts[index] if index < len(matches) else len(levels_T)
        if last - first < MIN_PAUSE_FRAMES and 0 < index < len(matches):
            stops[index - 1] = last
        elif first < last:
            pause_T = levels_T[first:last]
            if index:
                stops[index - 1] += _count_speech_frames(
                    pause_T, levels_T[starts[index - 1] : first]
                )
            if index < len(matches):
                starts[index] -= _count_speech_frames(pause_T[::-1], levels_T[last : stops[index]])
    return [
        match._replace(start_frame=start, stop_frame=stop)
        for match, start, stop in zip(matches, starts, stops, strict=True)
    ]


def _count_speech_frames(pause_T: Float32Array, word_T: Float32Array) -> int:
    """Count the leading frames of `pause_T` that continue the word. They exclude its minimum."""
    peak = max(word_T.max(), pause_T[:MAX_EXTENSION_FRAMES].max())
    floor = max(pause_T[: 2 * MAX_EXTENSION_FRAMES].min(), peak - MAX_SPEECH_RANGE_DB)
    is_speech_T = pause_T[:MAX_EXTENSION_FRAMES] > floor + SPEECH_THRESHOLD * (peak - floor)
    return int(np.logical_and.accumulate(is_speech_T).sum())
