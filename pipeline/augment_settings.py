"""The `augment` settings of a recipe, and the sampling of each row's effect and codec."""

import math
from dataclasses import dataclass, field
from typing import NamedTuple

import numpy as np

from triveni.errors import validate_bounds, validate_choice
from triveni.pipeline.batch import Effect, EffectKind

CODEC_BIT_RATES = {
    "gsm": (13_000,),
    "opus": (8_000, 12_000, 16_000, 24_000),
    "amr": (4_750, 5_150, 5_900, 6_700, 7_400, 7_950, 10_200, 12_200),
}
MAX_IMPULSE_RESPONSE_SECONDS = 2.0
MIN_NOISE_SECONDS = 0.1
MAX_ROOMS = 1024
MAX_SOUND_FILES = 512
"""The limit on noises, and on impulse responses. It keeps a run's copy below 100 MB."""


@dataclass(frozen=True, kw_only=True)
class EffectWeights:
    """The relative probability of each effect among augmented rows. Only the ratios matter."""

    noise: float = 0.2
    """Additive noise: synthetic, from white to brown, or from `noise_folders`."""
    babble: float = 0.15
    """Additive speech from four other utterances in the same pack."""
    reverb: float = 0.3
    """Convolution with a room impulse response."""
    reverb_noise: float = 0.175
    """Reverberation, plus a noise source in the same room."""
    speed: float = 0.125
    """Speed perturbation by resampling, which also shifts the pitch."""
    narrowband: float = 0.05
    """A low-pass filter to the bandwidth of 8 kHz audio."""

    def __post_init__(self) -> None:
        validate_bounds(self, at_least=0, field_names=" ".join(EffectKind))


@dataclass(frozen=True, kw_only=True)
class AugmentSettings:
    """Waveform augmentation of training rows. It is off by default."""

    probability: float = 0.0
    """The probability that a row gets an effect. A row gets at most one."""
    weights: EffectWeights = field(default_factory=EffectWeights)
    """The relative probability of each effect."""
    snr_db: tuple[float, float] = (5.0, 20.0)
    """The uniform range `[low, high]` of the signal-to-noise ratio over an utterance, in dB."""
    rt60_seconds: tuple[float, float] = (0.3, 0.9)
    """The uniform range `[low, high]` of the synthetic rooms' reverberation time, in seconds."""
    rooms: int = 128
    """The number of synthetic rooms, generated from the seed. 0 uses only `impulse_folders`."""
    speeds: tuple[float, ...] = (0.9, 1.1)
    """The equally likely speed factors, each from 0.5 to 2 in steps of 0.01."""
    codec_probability: float = 0.0
    """The probability that a row is encoded and decoded by a codec, independently of effects."""
    codecs: tuple[str, ...] = tuple(CODEC_BIT_RATES)
    """The equally likely codecs, from `gsm`, `opus` and `amr`."""
    noise_folders: tuple[str, ...] = ()
    """Directories of noise recordings, or `archive://` URLs of published sets."""
    impulse_folders: tuple[str, ...] = ()
    """Directories of room impulse responses, or `archive://` URLs of published sets."""

    def __post_init__(self) -> None:
        for name in ("probability", "codec_probability"):
            if not 0 <= getattr(self, name) <= 1:
                raise ValueError(f"{name} must be from 0 to 1, not {getattr(self, name)}")
        _validate_range("snr_db", self.snr_db, -20, 100)
        _validate_range("rt60_seconds", self.rt60_seconds, 0.1, MAX_IMPULSE_RESPONSE_SECONDS)
        if not 0 <= self.rooms <= MAX_ROOMS:
            raise ValueError(f"rooms must be from 0 to {MAX_ROOMS}, not {self.rooms}")
        for speed in self.speeds:
            if not (0.5 <= speed <= 2 and math.isclose(speed, round(speed, 2))):
                raise ValueError(f"speeds must be from 0.5 to 2 in steps of 0.01, not {speed}")
        for name in self.codecs:
            validate_choice("codec", name, CODEC_BIT_RATES)
        self._validate_choices()

    def _validate_choices(self) -> None:
        if self.probability and not self.has_enabled_effect(*EffectKind):
            raise ValueError("all weights are 0; raise one, or set probability to 0")
        if self.has_enabled_effect(EffectKind.SPEED) and not self.speeds:
            raise ValueError("speeds is empty; list one, or set weights.speed to 0")
        has_reverb = self.has_enabled_effect(EffectKind.REVERB, EffectKind.REVERB_NOISE)
        if has_reverb and not (self.rooms or self.impulse_folders):
            raise ValueError("reverberation needs a room; raise rooms, or give impulse_folders")
        if self.codec_probability and not self.codecs:
            raise ValueError("codecs is empty; list one, or set codec_probability to 0")

    def has_enabled_effect(self, *kinds: EffectKind) -> bool:
        """Return whether any of `kinds` has a nonzero probability."""
        return bool(self.probability) and any(getattr(self.weights, kind) for kind in kinds)

    @property
    def enabled_codecs(self) -> tuple[str, ...]:
        """The codecs that every node that runs decode tasks must support."""
        return self.codecs if self.codec_probability else ()


class CodecSpec(NamedTuple):
    """A codec, and its bit rate in bits per second."""

    name: str
    bit_rate: int


def sample_effect(settings: AugmentSettings, rng: np.random.Generator) -> Effect | None:
    """Sample a row's effect and its parameters, or None for no effect."""
    if rng.random() >= settings.probability:
        return None
    weights = np.array([getattr(settings.weights, kind) for kind in EffectKind])
    kind = list(EffectKind)[rng.choice(len(weights), p=weights / weights.sum())]
    if kind is EffectKind.SPEED:
        return Effect(kind, speed_percent=round(100 * rng.choice(settings.speeds)))
    return Effect(kind, seed=int(rng.integers(2**63)), snr_db=rng.uniform(*settings.snr_db))


def sample_codec(settings: AugmentSettings, rng: np.random.Generator) -> CodecSpec | None:
    """Sample a row's codec and bit rate, or None for no codec."""
    if rng.random() >= settings.codec_probability:
        return None
    name = settings.codecs[rng.integers(len(settings.codecs))]
    return CodecSpec(name, int(rng.choice(CODEC_BIT_RATES[name])))


def _validate_range(name: str, bounds: tuple[float, float], minimum: float, maximum: float) -> None:
    if not minimum <= bounds[0] <= bounds[1] <= maximum:
        condition = f"{minimum} <= low <= high <= {maximum}"
        raise ValueError(f"{name} must be [low, high] with {condition}, not {list(bounds)}")
