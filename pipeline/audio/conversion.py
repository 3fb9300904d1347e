"""Convert decoded blocks to 16 kHz mono int16, in bounded memory.

Each stage is a generator over blocks. Axes: T samples, C channels.
"""

import itertools
import math
from collections.abc import Iterable, Iterator
from typing import Any, NamedTuple

import numpy as np
import soxr
from numpy.typing import NDArray

from triveni.pipeline.audio.errors import AudioDecodeError, AudioTooLongError
from triveni.pipeline.batch import INT16_FULL_SCALE, SAMPLE_RATE, Samples

BLOCK_VALUES = 1 << 22
"""The size of a block, in samples times channels."""
MAX_FLOAT_PEAK = 16
"""Floats with a higher peak are not on the scale -1 to 1."""

_SAMPLE_RATES = range(1_000, 768_001)
_INTEGER_SCALES = (2**15, 2**23, 2**31)
_MIN_SATURATED_FRACTION = 0.25
_MAX_UNDECIDED_VALUES = 1 << 18
_INVERTED_CORRELATION = -0.8
_CORRELATION_DECAY_S = 2
_MIN_CORRELATION_SAMPLES, _MAX_CORRELATION_SAMPLES = 256, 1 << 14


class AudioBlock(NamedTuple):
    """Consecutive decoded samples at their source sample rate and channel count."""

    sample_rate: int
    samples_TC: NDArray[Any]
    """float32, or int16 if it is already 16 kHz mono."""


def convert_blocks(
    blocks: Iterable[AudioBlock],
    *,
    channel: int | None = None,
    max_seconds: float = math.inf,
    is_live: bool = False,
) -> Iterator[Samples]:
    """Convert decoded blocks to 16 kHz mono int16.

    Args:
        channel: Zero-based index of the channel to keep. None averages all channels.
        is_live: Convert each block on arrival instead of merging it with the next.
    """
    blocks = validate_blocks(blocks, max_seconds)
    if channel is not None:
        blocks = _select_channel(blocks, channel)
    if not is_live:
        blocks = _merge_blocks(blocks, BLOCK_VALUES // 2)
    return resample_to_mono(_correct_polarity(_normalize_scale(blocks)))


def validate_blocks(blocks: Iterable[AudioBlock], max_seconds: float) -> Iterator[AudioBlock]:
    """Check the sample rate and the total duration, and omit empty blocks."""
    elapsed_s = 0.0
    for sample_rate, group in itertools.groupby(blocks, lambda block: block.sample_rate):
        if sample_rate not in _SAMPLE_RATES:
            raise AudioDecodeError(f"it declares a sample rate of {sample_rate} Hz")
        sample_count = 0
        for block in group:
            sample_count += len(block.samples_TC)
            if sample_count > (max_seconds - elapsed_s) * sample_rate:
                raise AudioTooLongError(f"it lasts longer than {max_seconds:g} s")
            if len(block.samples_TC):
                yield block
        elapsed_s += sample_count / sample_rate


def resample_to_mono(blocks: Iterable[AudioBlock]) -> Iterator[Samples]:
    """Clip to full scale, average the channels, resample and quantize."""
    for sample_rate, group in itertools.groupby(blocks, lambda block: block.sample_rate):
        resampler = None
        if sample_rate != SAMPLE_RATE:  # In float32, because soxr dithers int16 output.
            resampler = soxr.ResampleStream(sample_rate, SAMPLE_RATE, 1, "float32")
        for _, samples_TC in group:
            if samples_TC.dtype == np.int16:
                yield samples_TC[:, 0]
                continue
            if not np.isfinite(samples_TC).all():
                raise AudioDecodeError("it has NaN or infinite samples")
            # Adding whole channels is several times faster than a mean over the short axis.
            total_T = sum(samples_TC.clip(-1, 1).T, np.zeros(len(samples_TC), np.float32))
            mono_T = total_T / samples_TC.shape[1]
            yield quantize_samples(resampler.resample_chunk(mono_T) if resampler else mono_T)
        if resampler:
            yield quantize_samples(resampler.resample_chunk(np.zeros(0, np.float32), last=True))


def quantize_samples(mono_T: NDArray[np.floating]) -> Samples:
    scaled_T = np.rint(mono_T * INT16_FULL_SCALE)
    return scaled_T.clip(-INT16_FULL_SCALE, INT16_FULL_SCALE - 1).astype(np.int16)


def _select_channel(blocks: Iterable[AudioBlock], channel: int) -> Iterator[AudioBlock]:
    for sample_rate, samples_TC in blocks:
        if not 0 <= channel < (channel_count := samples_TC.shape[1]):
            raise AudioDecodeError(
                f"it has no channel {channel}: channels are numbered from 0, "
                f"and it has {channel_count}"
            )
        yield AudioBlock(sample_rate, samples_TC[:, channel : channel + 1])


def _merge_blocks(blocks: Iterable[AudioBlock], min_value_count: int) -> Iterator[AudioBlock]:
    """Join small blocks, so that scale and polarity are estimated from enough signal."""
    for (sample_rate, *_), group in itertools.groupby(
        blocks, lambda b: (b.sample_rate, b.samples_TC.shape[1], b.samples_TC.dtype)
    ):
        parts, value_count = [], 0
        for _, samples_TC in group:
            parts.append(samples_TC)
            value_count += samples_TC.size
            if value_count >= min_value_count:
                yield AudioBlock(sample_rate, concatenate_parts(parts))
                parts, value_count = [], 0
        if parts:
            yield AudioBlock(sample_rate, concatenate_parts(parts))


def concatenate_parts(parts: list[NDArray[Any]]) -> NDArray[Any]:
    """Concatenate `parts`, without copying a single one."""
    return np.concatenate(parts) if len(parts) > 1 else parts[0]


def _normalize_scale(blocks: Iterable[AudioBlock]) -> Iterator[AudioBlock]:
    """Rescale integers that were cast to float without division, which clipping would destroy.

    The peak alone is no evidence: one corrupt sample would silence a normalized recording.
    """
    peak, saturated_count, nonzero_count = 0.0, 0, 0
    pending: list[AudioBlock] = []
    for block in blocks:
        pending.append(block)
        if (samples_TC := block.samples_TC).dtype != np.int16:
            block_peak = float(max(samples_TC.max(), -samples_TC.min()))
            nonzero_count += int(np.count_nonzero(samples_TC != 0))
            if 1 <= block_peak < math.inf:
                peak = max(peak, block_peak)
                saturated_count += int(np.count_nonzero(np.abs(samples_TC) >= 1))
        if saturated_count > _MIN_SATURATED_FRACTION * nonzero_count:
            if peak > MAX_FLOAT_PEAK:
                scale = np.float32(_find_integer_scale(peak))
                pending = [AudioBlock(rate, values / scale) for rate, values in pending]
            elif nonzero_count < _MAX_UNDECIDED_VALUES:
                continue  # Either the quiet start of an integer scale, or heavy clipping.
        yield from pending
        pending = []
    yield from pending


def _find_integer_scale(peak: float) -> int:
    """Return the smallest integer scale that contains `peak`, allowing 6 dB of overshoot."""
    for scale in _INTEGER_SCALES:
        if peak <= 2 * scale:
            return scale
    raise AudioDecodeError(f"its samples reach {peak:g}, which is on no float or integer scale")


def _correct_polarity(blocks: Iterable[AudioBlock]) -> Iterator[AudioBlock]:
    """Negate each channel that is an inverted copy of an earlier one, which it would cancel."""
    for channel_count, group in itertools.groupby(blocks, lambda b: b.samples_TC.shape[1]):
        if channel_count == 1:
            yield from group
            continue
        covariance_CC = np.zeros((channel_count, channel_count))
        min_value_count = _MIN_CORRELATION_SAMPLES * channel_count
        for sample_rate, samples_TC in _merge_blocks(group, min_value_count):
            stride = 1 + len(samples_TC) // _MAX_CORRELATION_SAMPLES
            subset_CT = np.nan_to_num(samples_TC[::stride].T.astype(np.float64, order="C"))
            subset_CT = subset_CT.clip(-1, 1)
            subset_CT -= subset_CT.mean(axis=1, keepdims=True)
            covariance_CC *= math.exp(-len(samples_TC) / sample_rate / _CORRELATION_DECAY_S)
            covariance_CC += stride * np.einsum("it,jt->ij", subset_CT, subset_CT)
            signs_C = _estimate_signs(covariance_CC)
            if signs_C.min() < 0:
                samples_TC = samples_TC * signs_C
            yield AudioBlock(sample_rate, samples_TC)


def _estimate_signs(covariance_CC: NDArray[np.float64]) -> NDArray[np.float32]:
    deviations_C = np.sqrt(covariance_CC.diagonal())
    is_inverted_CC = covariance_CC < _INVERTED_CORRELATION * np.outer(deviations_C, deviations_C)
    signs_C = np.ones(len(covariance_CC), np.float32)
    for channel, earlier in zip(*np.tril(is_inverted_CC).nonzero(), strict=True):
        signs_C[channel] = -signs_C[earlier]
    return signs_C
