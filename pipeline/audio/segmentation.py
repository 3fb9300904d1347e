"""Split a long recording at its pauses, with one segment in memory.

The segments cover the recording without gaps or overlaps. Each cut is at the minimum of the
smoothed log power, which lies in the middle of the longest or quietest pause, and needs no
threshold. The cuts do not depend on the sizes of the input blocks.
"""

from collections.abc import Iterable, Iterator
from typing import NamedTuple

import numpy as np

from triveni.pipeline.batch import SAMPLE_RATE, Samples

MIN_SEGMENT_FRACTION = 0.25
"""The minimum length of a segment, as a fraction of the maximum."""

_HOP_SAMPLES = SAMPLE_RATE // 50
_SMOOTHING_WINDOW = np.hanning(31) / np.hanning(31).sum()  # 0.6 s


class Segment(NamedTuple):
    """Consecutive samples, from the sample index `offset` of their recording."""

    offset: int
    samples: Samples
    is_last: bool


def split_at_pauses(blocks: Iterable[Samples], max_seconds: float) -> Iterator[Segment]:
    """Yield segments of at most `max_seconds`. A recording within that limit is one segment."""
    max_length = int(max_seconds * SAMPLE_RATE)
    min_length = int(MIN_SEGMENT_FRACTION * max_length)
    pending, pending_length, offset = [np.zeros(0, np.int16)], 0, 0
    for block in blocks:
        pending.append(block)
        pending_length += len(block)
        if pending_length >= max_length + min_length:
            samples = np.concatenate(pending)
            while len(samples) >= max_length + min_length:
                cut = _find_pause(samples[: max_length + min_length], min_length)
                yield Segment(offset, samples[:cut], is_last=False)
                samples, offset = samples[cut:], offset + cut
            pending, pending_length = [samples], len(samples)
    if len(samples := np.concatenate(pending)) > max_length:
        cut = _find_pause(samples, min_length)
        yield Segment(offset, samples[:cut], is_last=False)
        samples, offset = samples[cut:], offset + cut
    yield Segment(offset, samples, is_last=True)


def _find_pause(samples: Samples, margin: int) -> int:
    """Return the sample index of the best cut that is at least `margin` from both ends."""
    frames = samples[: len(samples) // _HOP_SAMPLES * _HOP_SAMPLES].reshape(-1, _HOP_SAMPLES)
    power_db = 10 * np.log10(frames.var(axis=1) + 1)
    smoothed_db = np.convolve(power_db, _SMOOTHING_WINDOW, "same")
    first, last = -(-margin // _HOP_SAMPLES), (len(samples) - margin) // _HOP_SAMPLES
    candidates = np.arange(last, first - 1, -1)  # A tie, as in digital silence, takes the latest.
    return int(candidates[smoothed_db[candidates].argmin()]) * _HOP_SAMPLES
