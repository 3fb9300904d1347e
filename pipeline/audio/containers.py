"""Detect truncated files by comparing their size with the size that the container declares.

Most decoders return the available audio of a truncated file without an error.
"""

import os
from typing import IO, Literal

from triveni.pipeline.audio.wav import is_placeholder

# By magic number, the offset, width and byte order of the header's length field.
_LENGTH_FIELDS: dict[bytes, tuple[int, int, Literal["little", "big"]]] = {
    b"RIFF": (4, 4, "little"),  # AVI
    b"RF64": (20, 8, "little"),
    b"riff": (16, 8, "little"),  # Wave64
    b"FORM": (4, 4, "big"),  # AIFF
    b".snd": (8, 4, "big"),
}
_ID3V1_BYTES = 128
_MATROSKA_MAGIC = b"\x1a\x45\xdf\xa3"


def is_truncated(file: IO[bytes]) -> bool:
    """Return whether `file` is shorter than its container declares, if it declares a size.

    `WavHeader.is_truncated` checks WAV, and the FLAC decoder checks its own sample count.
    """
    size = file.seek(0, os.SEEK_END)
    return _read_declared_size(file, size) > size


def is_finalized_matroska(file: IO[bytes]) -> bool:
    """Return whether the muxer wrote the segment size, and therefore the exact duration."""
    return _read_at(file, 0, 4) == _MATROSKA_MAGIC and _find_matroska_end(file) > 0


def _read_declared_size(file: IO[bytes], size: int) -> int:
    head = _read_at(file, 0, 32)
    if field := _LENGTH_FIELDS.get(head[:4]):
        offset, width, byte_order = field
        length = int.from_bytes(head[offset : offset + width], byte_order)
        return 0 if is_placeholder(length) else length
    if head[4:8] == b"ftyp":
        return _find_mp4_end(file)
    if head[:4] == b"OggS":
        return _find_ogg_end(file)
    if head[:4] == _MATROSKA_MAGIC:
        return _find_matroska_end(file)
    return _find_mp3_end(file, size)


def _find_mp4_end(file: IO[bytes]) -> int:
    position = end = 0
    while len(box := _read_at(file, position, 16)) >= 8:
        length = int.from_bytes(box[:4])
        length = int.from_bytes(box[8:]) if length == 1 else length
        if length < 8:  # The box runs to the end of the file.
            break
        position += length
        if box[4:8] in (b"moov", b"moof", b"mdat"):  # Phones append non-box data.
            end = position
    return end


def _find_ogg_end(file: IO[bytes]) -> int:
    """Return the end offset of the last page. Recorders omit the end-of-stream flag."""
    position = 0
    while (page := _read_at(file, position, 27 + 255)) and b"OggS".startswith(page[:4]):
        segment_count = sum(page[26:27])
        position += 27 + segment_count + sum(page[27 : 27 + segment_count])
    return position


def _find_matroska_end(file: IO[bytes]) -> int:
    """Return the end offset of the segment, or 0 if a live recorder left its size unknown."""
    position = 0
    for _ in ("header", "segment"):
        field = _read_at(file, position + 4, 8)
        width = 9 - sum(field[:1]).bit_length()
        unknown = (1 << 7 * width) - 1
        if (length := int.from_bytes(field[:width]) & unknown) == unknown:
            return 0
        position += 4 + width + length
    return position


def _find_mp3_end(file: IO[bytes], size: int) -> int:
    """Return the end offset from the first frame's Xing or VBRI header, if it has one."""
    start = 0
    while (frame := _read_at(file, start, 64))[:3] == b"ID3":
        start += 10 + sum(byte << 7 * index for index, byte in enumerate(frame[9:5:-1]))
    if frame[:1] != b"\xff":
        return start
    length = int.from_bytes(frame[46:50]) if frame[36:40] == b"VBRI" else 0
    for position in (13, 21, 36):  # By version and channel count.
        if (
            frame[position : position + 4] in (b"Xing", b"Info")
            and sum(frame[position + 7 : position + 8]) & 3 == 3
        ):
            length = int.from_bytes(frame[position + 12 : position + 16])
    includes_tags = length in (size, size - _ID3V1_BYTES)
    return length if includes_tags else start + length


def _read_at(file: IO[bytes], position: int, size_bytes: int) -> bytes:
    if position >= file.seek(0, os.SEEK_END):
        return b""
    file.seek(position)
    return file.read(size_bytes)
