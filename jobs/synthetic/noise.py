"""Generate non-speech clips, which train a model to output empty transcripts.

A third are white, pink or brown noise, a third mains hum, and a third a quiet room's noise floor.
Levels range down to digital silence, because a model trained only on loud noise hallucinates
words for a muted microphone.
"""

import numpy as np
from numpy.typing import NDArray

from triveni.pipeline.batch import SAMPLE_RATE, Samples
from triveni.seeding import derive_rng

CLIP_COUNT_BY_SPLIT = {"train": 400, "test": 100}
DURATION_RANGE_SECONDS = (1, 8)
NOISE_PEAK_DB = (-60, -10)
FLOOR_PEAK_DB = (-84, -50)  # At -84 dB the peak is two steps of a 16-bit sample.
SILENT_CLIP_INTERVAL = 20
_HARMONIC_COUNT = 5
_MIN_FREQUENCY_HZ = 20  # Inaudible drift would otherwise dominate the peak of brown noise.


def generate_noise_clip(split: str, clip_index: int) -> Samples:
    """Generate a clip, which depends only on `split` and `clip_index`."""
    rng = derive_rng("noise", split, clip_index)
    # Lengths are even in one split and odd in the other, so not even two silences are identical.
    low, high = (seconds * SAMPLE_RATE // 2 for seconds in DURATION_RANGE_SECONDS)
    num_samples = 2 * int(rng.integers(low, high)) + (split == "test")
    if clip_index % SILENT_CLIP_INTERVAL == SILENT_CLIP_INTERVAL - 1:
        return np.zeros(num_samples, np.int16)
    match clip_index % 3:
        case 0:
            slope = int(rng.integers(3))
            wave, levels_db = _generate_coloured_noise(rng, num_samples, slope), NOISE_PEAK_DB
        case 1:
            wave, levels_db = _generate_hum(rng, num_samples), NOISE_PEAK_DB
        case _:
            wave, levels_db = _generate_coloured_noise(rng, num_samples, slope=1), FLOOR_PEAK_DB
    peak = np.iinfo(np.int16).max * 10 ** (rng.uniform(*levels_db) / 20)
    samples: Samples = np.rint(wave * peak / np.abs(wave).max()).astype(np.int16)
    return samples


def _generate_coloured_noise(
    rng: np.random.Generator, num_samples: int, slope: int
) -> NDArray[np.float64]:
    """Generate noise whose power is `frequency ** -slope`: 0 is white, 1 pink and 2 brown."""
    fft_size = 1 << (num_samples - 1).bit_length()  # A power of two is many times faster.
    hz = np.fft.rfftfreq(fft_size, 1 / SAMPLE_RATE)
    gains = (hz >= _MIN_FREQUENCY_HZ) * np.maximum(hz, _MIN_FREQUENCY_HZ) ** (-slope / 2)
    return np.fft.irfft(np.fft.rfft(rng.standard_normal(fft_size)) * gains)[:num_samples]


def _generate_hum(rng: np.random.Generator, num_samples: int) -> NDArray[np.float64]:
    angle = 2 * np.pi * rng.choice([50, 60]) * np.arange(num_samples) / SAMPLE_RATE
    wave = np.zeros(num_samples)
    for harmonic in range(1, _HARMONIC_COUNT + 1):
        phase = rng.uniform(0, 2 * np.pi)
        wave += rng.uniform(0.3, 1) / harmonic * np.sin(harmonic * angle + phase)
    return wave
