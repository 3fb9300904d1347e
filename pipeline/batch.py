"""The pipeline's output types (packs of concatenated utterances) and frame arithmetic."""

from collections.abc import Sequence
from dataclasses import dataclass
from enum import StrEnum, auto
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from triveni.pipeline.text.labels import Labels

SAMPLE_RATE = 16_000
MEL_HOP = 160
MELS_PER_FRAME = 4
FRAME_SAMPLES = MEL_HOP * MELS_PER_FRAME
FRAME_RATE = SAMPLE_RATE // FRAME_SAMPLES
INT16_FULL_SCALE = 32_768

Samples = NDArray[np.int16]


def count_mel_frames(num_samples: int) -> int:
    """Count the log-mel frames whose window lies entirely inside a clip."""
    return max(num_samples - 1, 0) // MEL_HOP


def count_frames(num_samples: int) -> int:
    """Count a clip's tower frames, which read only its first `frames * FRAME_SAMPLES` samples."""
    return -(-count_mel_frames(num_samples) // MELS_PER_FRAME)


class EffectKind(StrEnum):
    """The waveform augmentations. Each value names a field of `EffectWeights`."""

    NOISE = auto()
    BABBLE = auto()
    REVERB = auto()
    REVERB_NOISE = auto()
    SPEED = auto()
    NARROWBAND = auto()


class Effect(NamedTuple):
    """An augmentation that the pipeline has sampled and the trainer applies on its device."""

    kind: EffectKind
    seed: int = 0
    """Selects the impulse response, the noise clip or the babble speakers."""
    snr_db: float = 0.0
    speed_percent: int = 100

    def count_output_samples(self, num_samples: int) -> int:
        """Return the length of a clip of `num_samples` after speed perturbation."""
        return -(-num_samples * 100 // self.speed_percent)


class Utterance(NamedTuple):
    """The length, labels and augmentation of one clip in a pack."""

    num_samples: int
    """The length after speed perturbation."""
    labels: Labels
    effect: Effect | None = None

    @property
    def num_frames(self) -> int:
        return count_frames(self.num_samples)


class DecodedClip(NamedTuple):
    """An utterance and its decoded samples, to which its effect has not been applied."""

    utterance: Utterance
    samples: Samples


@dataclass(frozen=True, slots=True)
class Pack:
    """Utterances concatenated at frame boundaries, and zero-padded to a fixed frame count."""

    utterances: tuple[Utterance, ...]
    samples: Samples
    speed_perturbation_inputs: tuple[Samples, ...] = ()
    """The original samples of the clips with a speed effect, in order. Their spans in `samples`
    are zeros, because a clip does not fit its span until it has been sped up.
    """


def assemble_pack(clips: Sequence[DecodedClip], pack_frames: int) -> Pack:
    """Copy `clips` into a pack of `pack_frames` frames."""
    spans, unperturbed = [], []
    for utterance, samples in clips:
        if utterance.effect and utterance.effect.kind is EffectKind.SPEED:
            unperturbed.append(samples.copy())
            spans.append(np.zeros(utterance.num_samples, np.int16))
        else:
            spans.append(samples)
    utterances = tuple(clip.utterance for clip in clips)
    return Pack(utterances, concatenate_clips(spans, pack_frames), tuple(unperturbed))


def concatenate_clips(clips: Sequence[Samples], num_frames: int) -> Samples:
    """Concatenate `clips` at frame boundaries, and zero-pad the result to `num_frames` frames."""
    samples = np.zeros(num_frames * FRAME_SAMPLES, np.int16)
    start = 0
    for clip in clips:
        span_samples = count_frames(len(clip)) * FRAME_SAMPLES
        truncated = clip[:span_samples]
        samples[start : start + len(truncated)] = truncated
        start += span_samples
    return samples
