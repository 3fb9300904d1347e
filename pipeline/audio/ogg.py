"""Split an Ogg file into its chained streams.

libsndfile decodes only the first stream of a chain, and omits corrupt pages and timestamp gaps
without an error. So the pages are validated before it is given a stream.
"""

import struct
import zlib
from collections.abc import Iterator
from typing import IO, NamedTuple

_CAPTURE_PATTERN = b"OggS"
_PAGE_HEADER = struct.Struct("<4sxBqI4xIB")
_BEGINNING_OF_STREAM = 2
_MAX_PAGE_BYTES = 1 << 16
_REVERSED_BITS = bytes(int(f"{byte:08b}"[::-1], 2) for byte in range(256))
_OPUS_FRAME_SAMPLES = (480, 960, 1920, 2880) * 3 + (480, 960) * 2 + (120, 240, 480, 960) * 4
"""At 48 kHz, by the configuration number in a packet's first byte (RFC 6716, section 3.1)."""
_MAX_GRANULE_DRIFT = 4800


class OggLayout(NamedTuple):
    """The chained streams of an Ogg file, and whether libsndfile can decode them correctly."""

    streams: list[tuple[int, int]]
    """The start and stop offset of each chained stream."""
    corrupt_page_count: int
    is_contiguous: bool
    """False if a page is corrupt, timestamps have a gap, or streams are multiplexed."""


class _Page(NamedTuple):
    start: int
    stop: int
    flags: int
    granule: int
    serial: int
    lacing: bytes
    body: bytes


def scan_pages(file: IO[bytes]) -> OggLayout:
    """Validate every page of `file`, and locate its chained streams."""
    streams: list[tuple[int, int]] = []
    corrupt_count, is_contiguous, serial, is_opus = 0, True, None, False
    expected_granule = None
    for page in _read_pages(file):
        if page is None:
            corrupt_count += 1
            continue
        if page.flags & _BEGINNING_OF_STREAM or not streams:
            streams.append((page.start, page.stop))
            serial, is_opus = page.serial, page.body.startswith(b"OpusHead")
            expected_granule = None
        streams[-1] = streams[-1][0], page.stop
        is_contiguous &= page.serial == serial
        if is_opus and expected_granule is not None:
            expected_granule += _count_opus_samples(page)
            is_contiguous &= page.granule < expected_granule + _MAX_GRANULE_DRIFT
        elif page.granule > 0:
            expected_granule = page.granule
    return OggLayout(streams, corrupt_count, is_contiguous and not corrupt_count)


def _read_pages(file: IO[bytes]) -> Iterator[_Page | None]:
    """Yield None for each corrupt region between pages. Data after the last page is ignored."""
    offset, is_resynchronizing = 0, False
    while True:
        file.seek(offset)
        if page := _read_page(file, offset):
            yield from [None, page] if is_resynchronizing else [page]
            offset, is_resynchronizing = page.stop, False
            continue
        file.seek(offset + 1)
        if len(data := file.read(_MAX_PAGE_BYTES)) < _PAGE_HEADER.size:
            return
        index = data.find(_CAPTURE_PATTERN)
        offset += 1 + (index if index >= 0 else len(data) - len(_CAPTURE_PATTERN))
        is_resynchronizing = True


def _read_page(file: IO[bytes], offset: int) -> _Page | None:
    header = file.read(_PAGE_HEADER.size)
    if len(header) < _PAGE_HEADER.size or not header.startswith(_CAPTURE_PATTERN):
        return None
    _, flags, granule, serial, checksum, segment_count = _PAGE_HEADER.unpack(header)
    lacing = file.read(segment_count)
    body = file.read(sum(lacing))
    data = header[:22] + bytes(4) + header[26:] + lacing + body
    if compute_checksum(data) != checksum:
        return None
    return _Page(offset, offset + len(data), flags, granule, serial, lacing, body)


def compute_checksum(page: bytes) -> int:
    """Compute Ogg's CRC-32: zlib's with reversed bit order and no initial or final inversion."""
    reflected = zlib.crc32(page.translate(_REVERSED_BITS), 0xFFFF_FFFF) ^ 0xFFFF_FFFF
    return int.from_bytes(reflected.to_bytes(4, "little").translate(_REVERSED_BITS))


def _count_opus_samples(page: _Page) -> int:
    """Return the duration, in samples at 48 kHz, of the packets that start in `page`."""
    sample_count, offset, is_continued = 0, 0, bool(page.flags & 1)
    for length in page.lacing:
        if length and not is_continued:
            toc = page.body[offset]
            frame_count = (1, 2, 2, sum(page.body[offset + 1 : offset + 2]) & 63)[toc & 3]
            sample_count += frame_count * _OPUS_FRAME_SAMPLES[toc >> 3]
        offset, is_continued = offset + length, length == 255
    return sample_count
