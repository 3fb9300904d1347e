"""Decode blocks with libsndfile, which is faster than FFmpeg on the formats that it supports."""

from collections.abc import Iterator
from typing import IO

import soundfile

from triveni.pipeline.audio import conversion
from triveni.pipeline.audio.conversion import AudioBlock
from triveni.pipeline.batch import SAMPLE_RATE

_UNKNOWN_LENGTH = 2**63 - 1


def open_sound_file(file: IO[bytes]) -> soundfile.SoundFile | None:
    """Open `file`, or return None if libsndfile cannot decode all of it."""
    try:
        sound = soundfile.SoundFile(file)
    except soundfile.LibsndfileError:
        return None
    # It stops at its estimate of an MP3's length, and fails on FLAC that was written to a pipe.
    if sound.format == "MP3" or sound.frames == _UNKNOWN_LENGTH:
        sound.close()
        return None
    return sound


def read_blocks(sound: soundfile.SoundFile) -> Iterator[AudioBlock]:
    """Yield the samples of `sound`: int16 if it is 16 kHz mono PCM_16, otherwise float32."""
    is_native = (sound.samplerate, sound.channels, sound.subtype) == (SAMPLE_RATE, 1, "PCM_16")
    dtype = "int16" if is_native else "float32"
    remaining, block_length = sound.frames, conversion.BLOCK_VALUES // sound.channels
    # soundfile does not limit a read to the length of a non-seekable format, such as GSM.
    while len(samples_TC := sound.read(min(block_length, remaining), dtype, always_2d=True)):
        yield AudioBlock(sound.samplerate, samples_TC)
        remaining -= len(samples_TC)
