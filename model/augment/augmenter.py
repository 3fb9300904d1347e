"""Apply the sampled effect of each utterance, in one batch per effect kind."""

import dataclasses
from collections import defaultdict
from collections.abc import Iterator, Sequence
from typing import NamedTuple

import numpy as np
import torch
import torch.nn.functional as F
from torch import Tensor
from torchaudio.transforms import Resample

from triveni.model.augment import dsp
from triveni.model.augment.noise import NoiseBank
from triveni.model.augment.reverb import ImpulseResponseBank
from triveni.model.augment.rows import SampleRange, UtteranceRows, gather_looped_rows
from triveni.model.backend.transfer import copy_to_device
from triveni.model.frames import PackedFrames
from triveni.pipeline.batch import (
    FRAME_SAMPLES,
    INT16_FULL_SCALE,
    Effect,
    EffectKind,
    Pack,
    Samples,
)
from triveni.pipeline.text.labels import NO_LANGUAGE

BABBLE_SPEAKER_COUNT = 4


class _Target(NamedTuple):
    """An utterance to augment."""

    sample_range: SampleRange
    effect: Effect
    babble_sources: list[SampleRange]
    """The other speech utterances of its pack, if the effect is babble."""


class Augmenter:
    """Applies waveform effects. Up to rounding, a result depends only on the utterance's pack."""

    def __init__(
        self,
        *,
        room_count: int,
        rt60_seconds: tuple[float, float],
        seed: int,
        device: torch.device,
        noise_clips: Sequence[Samples] = (),
        impulse_responses: Sequence[Samples] = (),
    ) -> None:
        self._device = device
        self._response_bank = ImpulseResponseBank(
            room_count, rt60_seconds, impulse_responses, seed, device
        )
        self._noise_bank = NoiseBank(noise_clips, seed, device)
        self._narrowband_1R = copy_to_device(dsp.design_narrowband_filter()[None], device)
        self._resamplers: dict[int, Resample] = {}

    @torch.no_grad()
    def __call__(self, frames: PackedFrames, packs: Sequence[Pack]) -> PackedFrames:
        """Return `frames`, which must be built from `packs`, with augmented audio."""
        by_kind: dict[EffectKind, list[_Target]] = defaultdict(list)
        for target in _iter_targets(frames, packs):
            by_kind[target.effect.kind].append(target)
        if not by_kind:
            return frames

        clean = frames.audio.clone()
        speed_inputs = [clip for pack in packs for clip in pack.speed_perturbation_inputs]
        self._change_speeds(clean, by_kind.pop(EffectKind.SPEED, []), speed_inputs)
        # Babble is read from `clean`, so that it does not depend on the order of the effects.
        audio = clean.clone()
        for kind, targets in by_kind.items():
            rows = UtteranceRows([target.sample_range for target in targets], self._device)
            rows.scatter_rows(audio, dsp.limit_peak(self._apply_effect(kind, targets, rows, clean)))
        return dataclasses.replace(frames, audio=audio)

    def _apply_effect(
        self, kind: EffectKind, targets: Sequence[_Target], rows: UtteranceRows, clean: Tensor
    ) -> Tensor:
        x_US = rows.gather_rows(clean)
        if kind is EffectKind.NARROWBAND:
            delayed_US = dsp.convolve_fft(x_US, self._narrowband_1R)
            return rows.mask_padding(delayed_US[:, dsp.NARROWBAND_DELAY :])

        rngs = [np.random.default_rng(target.effect.seed) for target in targets]
        if kind is EffectKind.NOISE:
            noise_US = self._noise_bank.sample_noise(rngs, rows.padded_length)
            return _add_noise_at_snr(x_US, rows.mask_padding(noise_US), targets)
        if kind is EffectKind.BABBLE:
            return _add_noise_at_snr(x_US, _make_babble(targets, rngs, rows, clean), targets)

        speaker_UR, noise_UR = self._response_bank.sample_responses(rngs)
        reverberant_US = rows.mask_padding(dsp.convolve_fft(x_US, speaker_UR))
        reverberant_US = dsp.scale_to_norm(reverberant_US, dsp.compute_l2_norm(x_US))
        if kind is EffectKind.REVERB:
            return reverberant_US
        # The noise starts before the utterance, so its reverberation is in steady state.
        warmup_samples = noise_UR.shape[1]
        noise_US = self._noise_bank.sample_noise(rngs, warmup_samples + rows.padded_length)
        noise_US = dsp.convolve_fft(noise_US, noise_UR)[:, warmup_samples:]
        return _add_noise_at_snr(reverberant_US, rows.mask_padding(noise_US), targets)

    def _change_speeds(
        self, audio: Tensor, targets: Sequence[_Target], clips: Sequence[Samples]
    ) -> None:
        by_speed = defaultdict(list)
        for target, clip in zip(targets, clips, strict=True):
            by_speed[target.effect.speed_percent].append((target.sample_range, clip))
        for percent, group in by_speed.items():
            clips_US = np.zeros((len(group), max(len(clip) for _, clip in group)), np.int16)
            for row, (_, clip) in zip(clips_US, group, strict=True):
                row[: len(clip)] = clip
            rows = UtteranceRows([sample_range for sample_range, _ in group], self._device)
            resample = self._get_resampler(percent)
            x_US = resample(copy_to_device(clips_US, self._device) / INT16_FULL_SCALE)
            x_US = rows.mask_padding(F.pad(x_US, (0, rows.padded_length - x_US.shape[1])))
            rows.scatter_rows(audio, dsp.limit_peak(x_US))

    def _get_resampler(self, percent: int) -> Resample:
        if percent not in self._resamplers:
            resampler = Resample(percent, 100, lowpass_filter_width=32, rolloff=0.95)
            self._resamplers[percent] = resampler.to(self._device)
        return self._resamplers[percent]


def _iter_targets(frames: PackedFrames, packs: Sequence[Pack]) -> Iterator[_Target]:
    """Yield the utterances that have an effect.

    Babble becomes noise if the pack has no other speech. It also does on a non-speech row, where
    it would be the only speech and contradict the empty transcript.
    """
    spans = iter(frames.spans)
    for pack in packs:
        located = []
        for utterance, span in zip(pack.utterances, spans, strict=False):
            sample_count = min(utterance.num_samples, (span.stop - span.start) * FRAME_SAMPLES)
            located.append((utterance, SampleRange(span.start * FRAME_SAMPLES, sample_count)))
        speech = [samples for u, samples in located if u.labels.language_index != NO_LANGUAGE]
        for utterance, sample_range in located:
            if not (effect := utterance.effect):
                continue
            babble_sources = []
            if effect.kind is EffectKind.BABBLE:
                if sample_range in speech:
                    babble_sources = [other for other in speech if other != sample_range]
                if not babble_sources:
                    effect = effect._replace(kind=EffectKind.NOISE)
            yield _Target(sample_range, effect, babble_sources)


def _make_babble(
    targets: Sequence[_Target],
    rngs: Sequence[np.random.Generator],
    rows: UtteranceRows,
    clean: Tensor,
) -> Tensor:
    """Sum speakers of equal energy. With too few sources, one is reused at another offset."""
    speaker_ranges, speakers = [], []
    for target, rng in zip(targets, rngs, strict=True):
        indices = np.resize(rng.permutation(len(target.babble_sources)), BABBLE_SPEAKER_COUNT)
        speaker_ranges.append([target.babble_sources[index] for index in indices])
    for ranges in zip(*speaker_ranges, strict=True):
        speaker_US = gather_looped_rows(clean, ranges, rngs, rows.padded_length)
        speakers.append(dsp.scale_to_norm(rows.mask_padding(speaker_US), 1.0))
    return torch.stack(speakers).sum(0)


def _add_noise_at_snr(x_US: Tensor, noise_US: Tensor, targets: Sequence[_Target]) -> Tensor:
    gains = np.array([[10 ** (-target.effect.snr_db / 20)] for target in targets], np.float32)
    noise_norm_U1 = dsp.compute_l2_norm(x_US) * copy_to_device(gains, x_US.device)
    return x_US + dsp.scale_to_norm(noise_US, noise_norm_U1)
