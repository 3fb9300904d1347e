"""Detect a shard's audio column: encoded files or sample arrays, top-level or in a struct."""

from collections.abc import Mapping
from dataclasses import dataclass
from typing import Any, Self

import numpy as np
import pyarrow as pa

from triveni.errors import InputError
from triveni.pipeline import audio
from triveni.pipeline.audio import conversion
from triveni.pipeline.batch import INT16_FULL_SCALE

_SAMPLE_RATE_COLUMNS = ("sampling_rate", "sample_rate")
_BINARY_TYPES = (pa.binary(), pa.large_binary(), pa.binary_view())
_LIST_TYPES = (pa.ListType, pa.LargeListType, pa.FixedSizeListType)
_SAMPLE_TYPES = (pa.int16(), pa.int32(), pa.int64(), pa.float16(), pa.float32(), pa.float64())
_UNDECODABLE_BYTES = b"not audio"
EMBED_AUDIO_REMEDY = "If it holds paths, run `triveni import` to embed the files in shards."


@dataclass(frozen=True)
class AudioColumn:
    """The location and representation of the audio in a shard."""

    name: str
    """The dotted path of the column or struct field that holds the clips."""
    max_amplitude: float | None = None
    """The largest valid magnitude in a sample array. None for encoded files."""
    sample_rate_or_column: str | int | None = None
    """For sample arrays, the name of the sample rate column, or the rate in Hz."""

    @classmethod
    def from_column_types(
        cls,
        column_types: Mapping[str, pa.DataType],
        column: str,
        uri: str,
        default_sample_rate: int | None,
    ) -> Self:
        """Detect the representation of `column`, and raise `InputError` if it is not audio."""
        for name in (column, f"{column}.bytes"):
            if name in column_types and column_types[name] in _BINARY_TYPES:
                return cls(name)
        for name in (column, f"{column}.array"):
            data_type = column_types.get(name)
            if isinstance(data_type, _LIST_TYPES) and data_type.value_type in _SAMPLE_TYPES:
                is_float = pa.types.is_floating(data_type.value_type)
                rate = _find_sample_rate(column_types, column, uri, default_sample_rate)
                return cls(name, conversion.MAX_FLOAT_PEAK if is_float else INT16_FULL_SCALE, rate)
        raise InputError(
            f"Column {column!r} of {uri} does not hold audio, but {column_types[column]}. "
            "Set columns.audio to a column of encoded files or of mono samples, or to a struct "
            f"with a field 'bytes' or 'array'. {EMBED_AUDIO_REMEDY}"
        )


def encode_array_as_wav(array: pa.ListScalar, sample_rate: Any) -> bytes | None:
    """Encode a sample array as 16 kHz WAV, so that later stages handle it like an encoded file.

    Returns:
        None for a null or empty array, and undecodable bytes for invalid samples or `sample_rate`.
    """
    if not array.is_valid or not len(array):
        return None
    samples = array.values.to_numpy(zero_copy_only=False)
    if samples.dtype.kind == "i":
        if not -INT16_FULL_SCALE <= samples.min() <= samples.max() < INT16_FULL_SCALE:
            return _UNDECODABLE_BYTES
        samples = samples.astype(np.int16)
    if sample_rate is None or not len(samples) <= sample_rate * audio.MAX_CLIP_SECONDS < np.inf:
        return _UNDECODABLE_BYTES
    try:
        chunks = list(audio.stream_audio(samples, round(sample_rate)))
        return audio.encode_wav(np.concatenate(chunks))
    except InputError:
        return _UNDECODABLE_BYTES


def _find_sample_rate(
    types: Mapping[str, pa.DataType], column: str, uri: str, default_rate: int | None
) -> str | int:
    numeric = [n for n, t in types.items() if pa.types.is_integer(t) or pa.types.is_floating(t)]
    for name in (prefix + rate for prefix in (f"{column}.", "") for rate in _SAMPLE_RATE_COLUMNS):
        if name in numeric:
            return name
    if default_rate:
        return default_rate
    raise InputError(
        f"Column {column!r} of {uri} holds samples, but their sample rate is unknown. "
        "Set the source's sample_rate, or add a numeric column named sampling_rate."
    )
