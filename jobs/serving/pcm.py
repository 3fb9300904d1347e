"""Buffer and resample the 16-bit little-endian mono PCM of a live stream."""

import asyncio

import numpy as np
import soxr

from triveni.pipeline.audio.conversion import quantize_samples
from triveni.pipeline.batch import INT16_FULL_SCALE, SAMPLE_RATE, Samples

PCM_DTYPE = np.dtype("<i2")


class PcmBuffer:
    """A bounded queue of bytes, for one writer and one reader.

    A read returns everything that has arrived, up to `capacity_samples`. A stream that lags
    therefore catches up with longer forward passes, which cost less per frame.
    """

    def __init__(self, capacity_samples: int) -> None:
        self._capacity_bytes = capacity_samples * PCM_DTYPE.itemsize
        self._data, self._is_closed = bytearray(), False
        self._condition = asyncio.Condition()

    async def write_bytes(self, data: bytes) -> None:
        """Wait while the buffer is full. `data` may end in the middle of a sample."""
        async with self._condition:
            await self._condition.wait_for(lambda: len(self._data) < self._capacity_bytes)
            self._data += data
            self._condition.notify_all()

    async def close(self) -> None:
        async with self._condition:
            self._is_closed = True
            self._condition.notify_all()

    async def read_samples(self) -> Samples:
        """Wait for samples. The result is empty only when the buffer is closed and drained."""
        async with self._condition:
            await self._condition.wait_for(
                lambda: len(self._data) >= PCM_DTYPE.itemsize or self._is_closed
            )
            byte_count = min(len(self._data), self._capacity_bytes)
            byte_count -= byte_count % PCM_DTYPE.itemsize
            samples = np.frombuffer(self._data[:byte_count], PCM_DTYPE)
            del self._data[:byte_count]
            self._condition.notify_all()
        return samples


class PcmResampler:
    """Resamples consecutive blocks to 16 kHz, with the same output as the audio decoder."""

    def __init__(self, sample_rate: int) -> None:
        self._stream = None
        if sample_rate != SAMPLE_RATE:
            self._stream = soxr.ResampleStream(sample_rate, SAMPLE_RATE, 1, "float32")

    def resample_block(self, samples: Samples, *, is_last: bool) -> Samples:
        if self._stream is None:
            return samples
        scaled = samples / np.float32(INT16_FULL_SCALE)
        return quantize_samples(self._stream.resample_chunk(scaled, last=is_last))
