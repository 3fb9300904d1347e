"""The decoder for shards, imports, files and live input: intact audio decodes equally."""

import io
import logging
import math
import os
from collections.abc import Buffer, Generator, Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from typing import IO, Any

import av
import numpy as np
from numpy.typing import NDArray

from triveni.errors import InputError, TriveniError
from triveni.pipeline.audio import arrays, flac, formats, libav
from triveni.pipeline.audio.conversion import concatenate_parts, convert_blocks
from triveni.pipeline.audio.errors import (
    AudioDecodeError,
    RecordingDecodeError,
    translate_decode_errors,
)
from triveni.pipeline.batch import SAMPLE_RATE, Samples
from triveni.plural import format_count

DECODER_VERSION = 3
"""Increment it when any input decodes differently, and keep the old behaviour in `legacy`."""
MAX_CLIP_SECONDS = 3600

_MAX_CORRUPT_FRACTION = 0.1
_TOLERATED_CORRUPT_S = 0.1

_logger = logging.getLogger(__name__)

EncodedAudio = str | os.PathLike[str] | bytes | io.BufferedIOBase


@dataclass(frozen=True)
class AudioSource:
    """Encoded audio with its own `channel`, and a `name` for error messages."""

    content: EncodedAudio
    name: str
    channel: int | None = None


Recording = EncodedAudio | AudioSource | NDArray[Any]


def decode_audio(
    data: Buffer,
    *,
    max_seconds: float | None = None,
    strict: bool = False,
    use_dr_flac: bool = True,
) -> Samples:
    """Decode a whole clip. With `strict`, one corrupt packet is an error instead of silence.

    `AudioDecodeError` and `AudioTooLongError` depend only on the arguments, never on the machine.
    """
    limit_s, statistics = math.inf if max_seconds is None else max_seconds, libav.DecodeStatistics()
    if use_dr_flac and (block := flac.read_intact_clip(data, limit_s)):
        parts = list(convert_blocks([block]))
        if any(map(len, parts)):  # Resampling may leave nothing of a few samples.
            return concatenate_parts(parts)
    parts = list(_decode_file(io.BytesIO(data), statistics, max_seconds=limit_s))
    if strict and statistics.corrupt_packet_count:
        raise AudioDecodeError("it has corrupt packets")
    return concatenate_parts(parts)


def load_audio(path: str | os.PathLike[str]) -> Samples:
    """Decode the whole file at `path` to 16 kHz mono int16 samples."""
    return np.concatenate(list(stream_audio(path)))


def stream_audio(
    recording: Recording, sample_rate: int = SAMPLE_RATE, *, channel: int | None = None
) -> Generator[Samples]:
    """Yield 16 kHz mono blocks. An `InputError` names the recording, and may follow some blocks.

    `sample_rate` applies to an array. `channel` is a zero-based index; None downmixes all channels.
    """
    if isinstance(recording, str | os.PathLike):
        recording = AudioSource(recording, os.fspath(recording), channel)
    elif isinstance(recording, bytes | io.BufferedIOBase):
        recording = AudioSource(recording, str(getattr(recording, "name", "the bytes")), channel)
    if not isinstance(recording, AudioSource):
        yield from arrays.stream_array(recording, sample_rate, channel)
        return
    with _add_name_to_errors(recording.name), _open_content(recording.content) as file:
        yield from stream_file(file, recording.name, recording.channel)


def stream_file(
    file: Any, name: str, channel: int | None, *, is_live: bool = False
) -> Iterator[Samples]:
    """Decode an open file or pipe. With `is_live`, a pipe is decoded as its data arrives."""
    statistics = libav.DecodeStatistics()
    with _add_name_to_errors(name):
        yield from _decode_file(file, statistics, channel=channel, is_live=is_live)
    if statistics.corrupt_packet_count:
        packets = format_count(statistics.corrupt_packet_count, "packet")
        _logger.warning("%s is partly corrupt: %s could not be decoded.", name, packets)


def count_channels(content: EncodedAudio) -> int:
    """Return the channel count of the first audio track, or 0 if there is no readable track."""
    try:
        with _open_content(content) as file:
            file.seek(0)
            return libav.count_channels(file)
    except (OSError, AudioDecodeError, av.FFmpegError):
        return 0


def _decode_file(
    file: IO[bytes],
    statistics: libav.DecodeStatistics,
    *,
    channel: int | None = None,
    max_seconds: float = math.inf,
    is_live: bool = False,
) -> Iterator[Samples]:
    sample_count = 0
    with translate_decode_errors():
        if file.seekable():
            blocks, is_live = formats.read_file_blocks(file, statistics, max_seconds), False
        else:
            blocks = formats.read_pipe_blocks(file, statistics, is_live=is_live)
        for samples in convert_blocks(
            blocks, channel=channel, max_seconds=max_seconds, is_live=is_live
        ):
            sample_count += len(samples)
            yield samples
    if not sample_count:
        raise AudioDecodeError("it contains no samples")
    duration_s = sample_count / SAMPLE_RATE
    if statistics.corrupt_s > max(_MAX_CORRUPT_FRACTION * duration_s, _TOLERATED_CORRUPT_S):
        raise AudioDecodeError(
            f"{statistics.corrupt_s:.1f} s of it are corrupt, which is over "
            f"{_MAX_CORRUPT_FRACTION:.0%}, so copy or record it again"
        )


@contextmanager
def _open_content(content: EncodedAudio) -> Iterator[Any]:
    if isinstance(content, str | os.PathLike):
        raw = io.FileIO(content)
        raw.name = ""  # Both libraries would otherwise infer the format from the extension.
        with io.BufferedReader(raw) as file:
            yield file
    else:
        yield io.BytesIO(content) if isinstance(content, bytes) else content


@contextmanager
def _add_name_to_errors(name: str) -> Iterator[None]:
    try:
        yield
    except AudioDecodeError as error:
        raise RecordingDecodeError(f"Cannot decode {name}: {error}.") from None
    except TriveniError:  # A StoreError is also an OSError.
        raise
    except OSError as error:
        raise InputError(f"Cannot read {name}: {error.strerror or error}.") from None
