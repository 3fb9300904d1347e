"""Additive noise: generated colored noise from white to brown, and the user's recordings."""

from collections.abc import Sequence

import numpy as np
import torch
from torch import Tensor

from triveni.model.augment.rows import SampleRange, gather_looped_rows
from triveni.model.backend.transfer import copy_to_device
from triveni.pipeline.batch import SAMPLE_RATE, Samples
from triveni.seeding import derive_rng

SPECTRAL_EXPONENTS = (0.0, 0.5, 1.0, 1.5, 2.0)
"""Power is proportional to 1 / frequency ** exponent: 0 is white, 1 is pink and 2 is brown."""
LOOP_SAMPLES = 1 << 19
FLAT_BELOW_HZ = 100
"""Without this floor, nearly all the power of brown noise would be below the speech band."""


def generate_colored_noise(exponent: float, rng: np.random.Generator) -> Samples:
    """Generate `LOOP_SAMPLES` of noise. It is shaped by FFT, so it loops seamlessly."""
    frequencies_hz = np.fft.rfftfreq(LOOP_SAMPLES, 1 / SAMPLE_RATE).clip(min=FLAT_BELOW_HZ)
    white_spectrum = np.fft.rfft(rng.standard_normal(LOOP_SAMPLES))
    waveform = np.fft.irfft(white_spectrum * frequencies_hz ** (-exponent / 2))
    return np.rint(waveform / np.abs(waveform).max() * np.iinfo(np.int16).max).astype(np.int16)


class NoiseBank:
    """Generated and recorded noise clips, concatenated on the device."""

    def __init__(self, recorded_clips: Sequence[Samples], seed: int, device: torch.device) -> None:
        clips = [
            generate_colored_noise(e, derive_rng(seed, "noise", n))
            for n, e in enumerate(SPECTRAL_EXPONENTS)
        ]
        clips += recorded_clips
        ends = np.cumsum([len(clip) for clip in clips]).tolist()
        ranges = [SampleRange(end - len(c), len(c)) for c, end in zip(clips, ends, strict=True)]
        self._generated = ranges[: len(SPECTRAL_EXPONENTS)]
        self._recorded = ranges[len(SPECTRAL_EXPONENTS) :]
        self._samples = copy_to_device(np.concatenate(clips), device)

    def sample_noise(self, rngs: Sequence[np.random.Generator], num_samples: int) -> Tensor:
        """Return one row of `num_samples` noise samples for each generator."""
        ranges = [self._sample_clip(rng) for rng in rngs]
        return gather_looped_rows(self._samples, ranges, rngs, num_samples)

    def _sample_clip(self, rng: np.random.Generator) -> SampleRange:
        """Choose a recording with probability 0.5, regardless of how many there are."""
        clips = self._recorded if self._recorded and rng.random() < 0.5 else self._generated
        return clips[rng.integers(len(clips))]
