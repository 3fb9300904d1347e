"""Segments cover their recording, respect the length limits, and end in pauses."""

import numpy as np
import pytest

from triveni.pipeline.audio.segmentation import MIN_SEGMENT_FRACTION, split_at_pauses
from triveni.pipeline.batch import SAMPLE_RATE

MAX_SECONDS = 8


@pytest.mark.parametrize("seed", range(8))
def test_cuts_are_in_pauses_for_any_block_size(seed):
    rng = np.random.default_rng(seed)
    durations_s = np.stack([rng.uniform(0.3, 3, 20), rng.uniform(0.25, 1.5, 20)], axis=1).ravel()
    is_speech = np.repeat([True, False] * 20, (durations_s * SAMPLE_RATE).astype(int))
    noise_level = [0, 30, 300, 1000][seed % 4]
    samples = rng.normal(0, np.where(is_speech, 4000, noise_level)).astype(np.int16)
    segments, from_blocks = (
        list(split_at_pauses(np.array_split(samples, count), MAX_SECONDS)) for count in (1, 97)
    )
    offsets = [segment.offset for segment in segments]
    assert offsets == [segment.offset for segment in from_blocks]
    assert np.array_equal(np.concatenate([segment.samples for segment in from_blocks]), samples)
    assert not any(is_speech[cut - 800 : cut + 800].any() for cut in offsets[1:])
    lengths_s = np.diff([*offsets, len(samples)]) / SAMPLE_RATE
    assert MIN_SEGMENT_FRACTION * MAX_SECONDS <= lengths_s.min() <= lengths_s.max() <= MAX_SECONDS
    assert [segment.is_last for segment in segments] == [False] * (len(segments) - 1) + [True]


@pytest.mark.parametrize(("extra_samples", "expected_count"), [(0, 1), (1, 2)])
def test_only_a_recording_above_the_limit_is_cut(extra_samples, expected_count):
    samples = np.zeros(MAX_SECONDS * SAMPLE_RATE + extra_samples, np.int16)
    assert len(list(split_at_pauses([samples], MAX_SECONDS))) == expected_count
