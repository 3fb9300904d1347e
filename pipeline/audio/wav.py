"""Read uncompressed WAV sequentially, from a file or a pipe, without trusting its data size.

Recorders leave a placeholder or a stale value in that field. libsndfile and FFmpeg both stop at
the declared size, and FFmpeg also buffers the first 64 KiB of a pipe.
"""

import io
import re
import struct
from collections.abc import Iterator
from typing import IO, NamedTuple

import soundfile

from triveni.pipeline.audio import conversion, libsndfile
from triveni.pipeline.audio.byte_streams import PushbackReader
from triveni.pipeline.audio.conversion import AudioBlock
from triveni.pipeline.audio.errors import AudioDecodeError

_EXTENSIBLE_TAG = 0xFFFE
_SUBTYPES = {  # By format tag and bits per sample.
    (1, 8): "PCM_U8",
    (1, 16): "PCM_16",
    (1, 24): "PCM_24",
    (1, 32): "PCM_32",
    (3, 32): "FLOAT",
    (3, 64): "DOUBLE",
    (6, 8): "ALAW",
    (7, 8): "ULAW",
}
_MAX_CHANNELS = 1024
_MAX_METADATA_BYTES = 1 << 26
_MAX_TRAILER_BYTES = 512
_MAX_SHORTFALL_BYTES = 64
_CHUNK_ID = re.compile(rb"[\w ]{4}")
_TAG_PREFIX = re.compile(rb"ID3[\2-\4]\0|APETAGEX")


class WavHeader(NamedTuple):
    """The sample format of a WAV file, and the location of its sample data."""

    subtype: str | None
    """libsndfile's name for the encoding, or None if it is compressed or inconsistent."""
    sample_rate: int
    channel_count: int
    frame_bytes: int
    data_offset: int
    data_bytes: int | None
    """None if the size field contains a placeholder."""

    def is_truncated(self, file_bytes: int) -> bool:
        """Return whether a file of `file_bytes` ends before the declared sample data does."""
        # Some recorders write the size of the file, or of the RIFF chunk, as the data size.
        is_overstated = self.data_bytes in (file_bytes, file_bytes - 8)
        end = self.data_offset + (self.data_bytes or 0)
        return not is_overstated and end - _MAX_SHORTFALL_BYTES > file_bytes


def is_placeholder(size: int) -> bool:
    """Return whether a size field is zero, or near the maximum of a signed or unsigned integer."""
    near_2_31, near_2_32 = range(0x7F00_0000, 0x8001_0000), range(0xFFFF_0000, 1 << 32)
    return size == 0 or size in near_2_31 or size in near_2_32 or size >= 1 << 62


def peek_header(reader: PushbackReader) -> WavHeader | None:
    """Parse the WAV header at `reader` without consuming it. Return None if it is incomplete."""
    if not re.match(rb"RIFF....WAVE", reader.peek(12), re.DOTALL):
        return None
    header, fields = bytearray(reader.read_exactly(12)), b""
    try:
        while len(chunk := reader.read_exactly(8)) == 8 and any(chunk):
            header += chunk
            size = int.from_bytes(chunk[4:], "little")
            if chunk[:4] == b"data" and len(fields) >= 16:
                return _parse_format(fields, len(header), size)
            if len(header) + size > _MAX_METADATA_BYTES:
                return None
            header += (body := reader.read_exactly(size + size % 2))
            fields = body if chunk[:4] == b"fmt " else fields
        header += chunk
        return None
    finally:
        reader.unread_bytes(bytes(header))


def read_blocks(reader: PushbackReader, header: WavHeader | None) -> Iterator[AudioBlock]:
    """Read the WAV whose `header` was peeked at `reader`, and any that are concatenated to it."""
    while header:
        if not header.subtype:
            raise AudioDecodeError("it is several concatenated WAV files, and one is compressed")
        reader.read_exactly(header.data_offset)
        for data in _read_frames(reader, header):
            with _open_raw_samples(io.BytesIO(data), header) as sound:
                yield from libsndfile.read_blocks(sound)
        header = peek_header(reader)


def _parse_format(fields: bytes, data_offset: int, data_bytes: int) -> WavHeader:
    tag, channel_count, sample_rate, _, frame_bytes, bits = struct.unpack_from("<HHiIHH", fields)
    if tag == _EXTENSIBLE_TAG:
        tag = int.from_bytes(fields[24:26], "little")
    is_valid = sample_rate > 0 and 0 < channel_count <= _MAX_CHANNELS
    is_packed = 8 * frame_bytes == channel_count * bits
    subtype = _SUBTYPES.get((tag, bits)) if is_valid and is_packed else None
    size = None if is_placeholder(data_bytes) else data_bytes
    return WavHeader(subtype, sample_rate, channel_count, frame_bytes, data_offset, size)


def _open_raw_samples(file: IO[bytes], header: WavHeader) -> soundfile.SoundFile:
    return soundfile.SoundFile(
        file, "r", header.sample_rate, header.channel_count, header.subtype, "LITTLE", "RAW"
    )


def _read_frames(reader: PushbackReader, header: WavHeader) -> Iterator[bytes]:
    """Yield the sample data in whole frames, including any that follows the declared size."""
    read_bytes = max(conversion.BLOCK_VALUES // header.channel_count, 1) * header.frame_bytes
    partial_frame = b""
    for data in _read_data(reader, header.data_bytes, read_bytes):
        data = partial_frame + data
        end = len(data) - len(data) % header.frame_bytes
        partial_frame = data[end:]
        yield data[:end]


def _read_data(reader: PushbackReader, data_bytes: int | None, read_bytes: int) -> Iterator[bytes]:
    padding_bytes = 0
    if data_bytes is not None:
        remaining = data_bytes
        while remaining and (data := reader.read(min(remaining, read_bytes))):
            remaining -= len(data)
            yield data
        if _skip_trailer(reader, is_odd=data_bytes % 2 == 1):
            return
        # Zeros up to the end are padding. Zeros before further samples are silence.
        while (data := reader.read(read_bytes)) and data.count(0) == len(data):
            padding_bytes += len(data)
        if not data:
            return
        reader.unread_bytes(data)
    for remaining in range(padding_bytes, 0, -read_bytes):
        yield bytes(min(remaining, read_bytes))
    while data := reader.read(read_bytes):
        yield data


def _skip_trailer(reader: PushbackReader, *, is_odd: bool) -> bool:
    """Skip the metadata after the declared data. Return False if samples follow instead."""
    has_metadata = False
    while head := reader.peek(_MAX_TRAILER_BYTES):
        # An odd-sized chunk should be followed by a zero byte, which some writers omit.
        pad_bytes = int(is_odd and head[0] == 0)
        chunk_id, size = head[pad_bytes:][:4], int.from_bytes(head[pad_bytes:][4:8], "little")
        if chunk_id == b"RIFF":
            reader.read_exactly(pad_bytes)
            return True
        if not (_CHUNK_ID.fullmatch(chunk_id) and size < _MAX_METADATA_BYTES):
            is_tag = bool(_TAG_PREFIX.match(head, pad_bytes))
            return has_metadata or is_tag or len(head) < _MAX_TRAILER_BYTES
        reader.read_exactly(pad_bytes + 8 + size)
        has_metadata, is_odd = True, size % 2 == 1
    return True
