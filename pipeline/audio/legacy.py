"""Earlier decoder versions, for the training rows of runs that were prepared with them.

One row that changes its length, or is no longer dropped, changes every later batch. So such a run
resumes exactly only with this behaviour, including its faults. It must not be changed.
"""

import io
from collections.abc import Buffer, Callable, Iterator
from functools import partial

import av
import numpy as np

from triveni.pipeline.audio import libav, libsndfile
from triveni.pipeline.audio.conversion import AudioBlock, resample_to_mono, validate_blocks
from triveni.pipeline.audio.decoder import decode_audio
from triveni.pipeline.audio.errors import (
    AudioDecodeError,
    AudioTooLongError,
    translate_decode_errors,
)
from triveni.pipeline.batch import Samples


def select_decoder(version: int, *, strict: bool) -> Callable[..., Samples]:
    """Return `decode_audio` as of `version`. Version 2 rejects some FLAC that dr_flac recovers."""
    if version == 1:
        return decode_version_1
    return partial(decode_audio, strict=strict, use_dr_flac=version > 2)


def decode_version_1(data: Buffer, *, max_seconds: float) -> Samples:
    """Decode a whole clip to 16 kHz mono int16, exactly as decoder version 1 did."""
    with translate_decode_errors():
        blocks = validate_blocks(_read_blocks(data, max_seconds), max_seconds)
        parts = list(resample_to_mono(blocks))
    if not any(map(len, parts)):
        raise AudioDecodeError("it contains no samples")
    return np.concatenate(parts)


def _read_blocks(data: Buffer, max_seconds: float) -> Iterator[AudioBlock]:
    if (sound := libsndfile.open_sound_file(io.BytesIO(data))) is not None:
        with sound:
            if sound.frames > max_seconds * sound.samplerate:
                raise AudioTooLongError(f"it lasts longer than {max_seconds:g} s")
            missing_count = sound.frames
            for block in libsndfile.read_blocks(sound):
                missing_count -= len(block.samples_TC)
                yield block
            if missing_count > 0 and sound.format == "FLAC":
                raise AudioDecodeError("it is truncated")
        return
    converter = av.AudioResampler(format="flt")
    with libav.open_container(io.BytesIO(data)) as container:
        for frame in container.decode(audio=0):
            try:
                yield from libav.convert_frame(frame, converter)
            except ValueError:
                raise AudioDecodeError("its format changes in mid-stream") from None
