"""Choose a reader from the content of encoded audio, and yield its blocks."""

import io
import math
import shutil
import tempfile
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from typing import IO, Any, cast

import soundfile

from triveni.pipeline.audio import containers, libav, libsndfile, ogg, wav
from triveni.pipeline.audio.byte_streams import FileSlice, PushbackReader
from triveni.pipeline.audio.conversion import AudioBlock
from triveni.pipeline.audio.errors import AudioDecodeError, AudioTooLongError
from triveni.pipeline.audio.flac import FLAC_HEADER
from triveni.pipeline.audio.libav import DecodeStatistics
from triveni.pipeline.audio.wav import WavHeader
from triveni.storage.filesystems import translate_storage_errors

_MAX_SHORTFALL_S = 0.1
_FLAC_READ_AHEAD_BYTES = 1 << 18


def read_file_blocks(
    file: IO[bytes], statistics: DecodeStatistics, max_seconds: float = math.inf
) -> Iterator[AudioBlock]:
    """Select a reader for the seekable `file`, and return its blocks.

    Raises:
        AudioTooLongError: Before decoding, if the header declares more than `max_seconds`.
    """
    size_bytes, reader = file.seek(0, io.SEEK_END), PushbackReader(file)
    file.seek(0)
    if not (magic := reader.peek(4)):
        raise AudioDecodeError("it is empty")
    if magic == b"fLaC":  # Its decoder detects truncation from the declared sample count.
        return _read_flac(file, statistics, max_seconds)
    header = wav.peek_header(reader)
    if header.is_truncated(size_bytes) if header else containers.is_truncated(file):
        raise AudioDecodeError("it is truncated, so copy or record it again")
    if header and (header.subtype or header.data_bytes is None):
        return _read_sequentially(reader, header, statistics)
    return (_read_ogg if magic == b"OggS" else _read_stream)(file, statistics, max_seconds)


def read_pipe_blocks(
    pipe: Any, statistics: DecodeStatistics, *, is_live: bool
) -> Iterator[AudioBlock]:
    """Yield the blocks of a non-seekable input.

    Unless `is_live`, the input is spooled, since it may be truncated or have its index at the end.
    """
    reader = PushbackReader(pipe)
    header = wav.peek_header(reader)
    if is_live or (header and header.data_bytes is None):
        yield from _read_sequentially(reader, header, statistics, **libav.LOW_LATENCY_OPTIONS)
        return
    with spool_pipe(reader) as file:
        yield from read_file_blocks(file, statistics)


@contextmanager
def spool_pipe(pipe: Any, *, is_named: bool = False) -> Iterator[IO[bytes]]:
    """Copy `pipe` to a temporary file, and return it. With `is_named`, `name` is its path."""
    file = (tempfile.NamedTemporaryFile if is_named else tempfile.TemporaryFile)()
    try:
        with translate_storage_errors("write", tempfile.gettempdir()):
            shutil.copyfileobj(pipe, file)
            file.flush()
        yield file
    finally:
        with suppress(OSError):  # On a full disk, closing repeats the failed flush.
            file.close()


def _read_sequentially(
    reader: PushbackReader, header: WavHeader | None, statistics: DecodeStatistics, **options: str
) -> Iterator[AudioBlock]:
    if header:
        if header.subtype:
            return wav.read_blocks(reader, header)
        options["ignore_length"] = str(int(header.data_bytes is None))
    return libav.read_blocks(cast(IO[bytes], reader), statistics, has_duration=False, **options)


def _read_flac(
    file: IO[bytes], statistics: DecodeStatistics, max_seconds: float
) -> Iterator[AudioBlock]:
    """Read concatenated FLAC files. libsndfile stops at the first one's declared sample count.

    Only unread data is searched, so a last file within its 8 KiB read buffer is not found.
    """
    size, start, stream = file.seek(0, io.SEEK_END), 0, file
    while True:
        yield from _read_stream(stream, statistics, max_seconds)
        if (position := start + stream.tell()) >= size:
            return
        search_start = file.seek(max(position - _FLAC_READ_AHEAD_BYTES, start + 1))
        if not (header := FLAC_HEADER.search(file.read(2 * _FLAC_READ_AHEAD_BYTES))):
            return
        start = search_start + header.start()
        stream = io.BufferedReader(FileSlice(file, start, size))


def _read_ogg(
    file: IO[bytes], statistics: DecodeStatistics, max_seconds: float
) -> Iterator[AudioBlock]:
    layout = ogg.scan_pages(file)
    statistics.corrupt_packet_count += layout.corrupt_page_count
    if not (layout.streams and layout.is_contiguous):
        file.seek(0)
        yield from libav.read_blocks(file, statistics)
        if layout.corrupt_page_count:
            statistics.count_gaps_as_corrupt()
        return
    is_whole_file = layout.streams == [(0, file.seek(0, io.SEEK_END))]
    for start, stop in layout.streams:
        stream = file if is_whole_file else io.BufferedReader(FileSlice(file, start, stop))
        yield from _read_stream(stream, statistics, max_seconds)


def _read_stream(
    file: IO[bytes], statistics: DecodeStatistics, max_seconds: float
) -> Iterator[AudioBlock]:
    """Read with libsndfile as far as it can, then with FFmpeg, which recovers from errors."""
    file.seek(0)
    is_mpeg = file.read(3).startswith((b"ID3", b"\xff"))
    file.seek(0)
    decoded_s = 0.0
    if not is_mpeg and (sound := libsndfile.open_sound_file(file)) is not None:
        with sound, suppress(soundfile.LibsndfileError):
            if sound.frames > max_seconds * sound.samplerate:
                raise AudioTooLongError(f"it lasts longer than {max_seconds:g} s")
            sample_count = 0
            for block in libsndfile.read_blocks(sound):
                yield block
                sample_count += len(block.samples_TC)
                decoded_s = sample_count / block.sample_rate
            tolerance_s = 0 if sound.format == "FLAC" else _MAX_SHORTFALL_S
            if sound.frames - sample_count <= tolerance_s * sound.samplerate:
                return
    has_duration = containers.is_finalized_matroska(file)
    file.seek(0)
    for sample_rate, samples_TC in libav.read_blocks(file, statistics, has_duration=has_duration):
        yield AudioBlock(sample_rate, samples_TC[max(round(decoded_s * sample_rate), 0) :])
        decoded_s -= len(samples_TC) / sample_rate
