"""Convert arrays of samples, with the same conversion as decoded audio."""

from collections.abc import Iterable, Iterator
from typing import Any

import numpy as np
from numpy.typing import ArrayLike, NDArray

from triveni.errors import InputError
from triveni.pipeline.audio.conversion import MAX_FLOAT_PEAK, AudioBlock, convert_blocks
from triveni.pipeline.audio.errors import AudioDecodeError
from triveni.pipeline.batch import INT16_FULL_SCALE, SAMPLE_RATE, Samples

_BLOCK_SAMPLES = 1 << 20


def stream_array(array: ArrayLike, sample_rate: int, channel: int | None) -> Iterator[Samples]:
    """Convert an int16 or float array of one whole recording to 16 kHz mono int16 blocks."""
    samples_TC = _reshape_array(array)
    starts = range(0, len(samples_TC), _BLOCK_SAMPLES)
    parts = (samples_TC[start : start + _BLOCK_SAMPLES] for start in starts)
    return _convert_arrays(parts, sample_rate, channel)


def stream_arrays(arrays: Iterable[ArrayLike], sample_rate: int) -> Iterator[Samples]:
    """Convert successive chunks of one recording to 16 kHz mono int16 blocks as they arrive."""
    # Copy each part, because a capture library reuses its buffer.
    return _convert_arrays((_reshape_array(array).copy() for array in arrays), sample_rate, None)


def _reshape_array(array: ArrayLike) -> NDArray[Any]:
    """Return shape (samples, channels). The shorter of two axes is the channel axis."""
    values = np.asarray(array)
    if values.ndim not in (1, 2) or not (values.dtype == np.int16 or values.dtype.kind == "f"):
        raise InputError(
            f"Cannot use an array of {values.dtype} with shape {values.shape}. "
            "Pass int16 or floats, with one time axis and at most one channel axis."
        )
    if values.ndim == 1 or not values.size:
        return values.reshape(-1, 1)
    return values if len(values) >= values.shape[1] else values.T


def _convert_arrays(
    arrays: Iterable[NDArray[Any]], sample_rate: int, channel: int | None
) -> Iterator[Samples]:
    blocks = (_create_block(samples_TC, sample_rate) for samples_TC in arrays)
    try:
        yield from convert_blocks(blocks, channel=channel, is_live=True)
    except AudioDecodeError as error:
        raise InputError(f"Cannot use the array: {error}.") from None


def _create_block(samples_TC: NDArray[Any], sample_rate: int) -> AudioBlock:
    if samples_TC.dtype == np.int16:
        is_native = (sample_rate, samples_TC.shape[1]) == (SAMPLE_RATE, 1)
        values_TC = samples_TC if is_native else samples_TC / np.float32(INT16_FULL_SCALE)
        return AudioBlock(sample_rate, values_TC)
    if np.abs(samples_TC).max(initial=0) > MAX_FLOAT_PEAK:
        raise AudioDecodeError("its floats are far outside -1 to 1, so scale them or pass int16")
    return AudioBlock(sample_rate, samples_TC.astype(np.float32))
