"""The filter keeps words near power changes at any level, and drops all others."""

import numpy as np
import pytest

from tests.support.models import synthesize_speech
from triveni.model.decoding.decoder import DecodedWord
from triveni.model.inference.non_speech_filter import NonSpeechFilter
from triveni.pipeline.batch import FRAME_SAMPLES, SAMPLE_RATE

TIME = np.arange(4 * SAMPLE_RATE) / SAMPLE_RATE
WHITE = np.random.default_rng(0).normal(size=len(TIME))
STATIONARY_NOISES = {
    "white": WHITE,
    "pink": np.fft.irfft(np.fft.rfft(WHITE) / np.sqrt(np.arange(len(TIME) // 2 + 1).clip(80))),
    "hum": sum(np.sin(2 * np.pi * 60 * k * TIME) / k for k in range(1, 20)),
}


def scale_to_rms(wave, rms):
    return np.rint(wave / wave.std() * rms).astype(np.int16)


def find_kept_frames(samples, chunk_frames=1000):
    """Filter one word per frame, and return the frames whose words are kept."""
    speech_filter, kept, frame_count = NonSpeechFilter(), [], len(samples) // FRAME_SAMPLES
    for start in range(0, frame_count, chunk_frames):
        stop = min(start + chunk_frames, frame_count)
        speech_filter.append_samples(samples[start * FRAME_SAMPLES : stop * FRAME_SAMPLES])
        words = [DecodedWord("a", frame, frame + 1, 1, "en") for frame in range(start, stop)]
        kept += speech_filter.filter_words(words, is_last=stop == frame_count)
    return [word.start_frame for word in kept]


@pytest.mark.parametrize("rms", [0, 0.5, 30, 3000])
@pytest.mark.parametrize("name", STATIONARY_NOISES)
def test_words_in_silence_and_stationary_noise_are_dropped(name, rms):
    assert find_kept_frames(scale_to_rms(STATIONARY_NOISES[name], rms)) == []


@pytest.mark.parametrize(("rms", "noise_rms"), [(3000, 0), (10, 0), (1000, 1000)])
def test_words_in_quiet_or_noisy_speech_are_kept_at_any_chunk_size(rms, noise_rms):
    samples = scale_to_rms(WHITE, noise_rms)
    samples[SAMPLE_RATE : 2 * SAMPLE_RATE] += scale_to_rms(synthesize_speech(1), rms)
    kept = find_kept_frames(samples)
    assert set(range(25, 50)) <= set(kept) <= set(range(14, 75))
    assert find_kept_frames(samples, 1) == find_kept_frames(samples, 7) == kept
