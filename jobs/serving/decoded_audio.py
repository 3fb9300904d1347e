"""Decode an upload before any inference, so that an invalid or overlong one fails early."""

import io
import tempfile
from collections.abc import AsyncIterator, Iterator
from contextlib import asynccontextmanager
from http import HTTPStatus
from typing import IO, cast

import numpy as np
from anyio import CapacityLimiter, to_thread

from triveni.errors import InputError
from triveni.jobs.serving.errors import ApiError, SizeLimitError
from triveni.pipeline.audio import AudioSource, stream_audio
from triveni.pipeline.batch import SAMPLE_RATE, Samples

_MAX_IN_MEMORY_BYTES = 1 << 21
_SAMPLE_BYTES = np.dtype(np.int16).itemsize


class DecodedAudio:
    """16 kHz samples in a temporary file, so that memory use is independent of their duration."""

    def __init__(self, file: IO[bytes]) -> None:
        self._file, self.sample_count = file, 0

    def append_next_block(self, blocks: Iterator[Samples]) -> bool:
        """Store the next of `blocks`, and return whether there was one."""
        if (block := next(blocks, None)) is None:
            return False
        self._file.write(block.tobytes())
        self.sample_count += len(block)
        return True

    def read_chunks(self, chunk_samples: int) -> Iterator[Samples]:
        self._file.seek(0)
        while data := self._file.read(chunk_samples * _SAMPLE_BYTES):
            yield np.frombuffer(data, np.int16)


@asynccontextmanager
async def decode_upload(
    upload: IO[bytes], max_seconds: float, thread_limiter: CapacityLimiter
) -> AsyncIterator[DecodedAudio]:
    """Decode one block per thread task, so that a long upload does not delay the others.

    The decoder receives only the bytes: never a file name, which could select a format or a URL.
    """
    source = AudioSource(cast(io.BufferedIOBase, upload), "the file")
    with tempfile.SpooledTemporaryFile(_MAX_IN_MEMORY_BYTES) as file:
        audio, blocks = DecodedAudio(file), stream_audio(source)
        try:
            while await to_thread.run_sync(audio.append_next_block, blocks, limiter=thread_limiter):
                _check_duration(audio.sample_count, max_seconds)
        except InputError as error:
            raise ApiError(HTTPStatus.BAD_REQUEST, "invalid_audio", str(error), "file") from None
        yield audio


def _check_duration(sample_count: int, max_seconds: float) -> None:
    if sample_count > max_seconds * SAMPLE_RATE:
        message = f"The audio exceeds --max-audio-seconds={max_seconds:g}."
        raise SizeLimitError("audio_too_long", message)
