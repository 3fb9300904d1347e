"""Decode intact FLAC clips with dr_flac, which is 1.7 times as fast as libsndfile.

dr_flac reports no errors, but it omits each frame whose checksum is wrong. So a clip is intact if
it has exactly the declared sample count. Any other clip is left to the readers in `formats`.
"""

import re
from collections.abc import Buffer

import numpy as np
from miniaudio import ffi, lib

from triveni.pipeline.audio.conversion import BLOCK_VALUES, AudioBlock
from triveni.pipeline.batch import SAMPLE_RATE

FLAC_HEADER = re.compile(rb"fLaC[\0\x80]\0\0\x22")
"""The magic number, and the header of the STREAMINFO block that must follow it."""


def read_intact_clip(data: Buffer, max_seconds: float) -> AudioBlock | None:
    """Return the samples as libsndfile would, or None unless `data` is one short, intact FLAC."""
    if not FLAC_HEADER.match(data) or _has_second_header(data):
        return None
    encoded = ffi.from_buffer(data)
    if not (flac := lib.ma_dr_flac_open_memory(encoded, len(encoded), ffi.NULL)):
        return None
    with ffi.gc(flac, lib.ma_dr_flac_close):
        length, sample_rate = flac.totalPCMFrameCount, flac.sampleRate
        max_length = min(max_seconds * sample_rate, BLOCK_VALUES // flac.channels)
        if not 0 < length <= max_length or flac.bitsPerSample not in (16, 24):
            return None
        if (sample_rate, flac.channels, flac.bitsPerSample) == (SAMPLE_RATE, 1, 16):
            read_frames, dtype = lib.ma_dr_flac_read_pcm_frames_s16, "int16"
        else:
            read_frames, dtype = lib.ma_dr_flac_read_pcm_frames_f32, "float32"
        samples_TC = np.empty((length + 1, flac.channels), dtype)  # A surplus must be noticed too.
        count = read_frames(flac, len(samples_TC), ffi.cast("void *", samples_TC.ctypes.data))
    return AudioBlock(sample_rate, samples_TC[:length]) if count == length else None


def _has_second_header(data: Buffer) -> bool:
    """Return whether files were concatenated. NumPy scans over twice as fast as `re.search`."""
    values = np.frombuffer(data, np.uint8)
    offsets = 1 + np.flatnonzero((values[1:-1] == ord("f")) & (values[2:] == ord("L")))
    return any(FLAC_HEADER.match(data, offset) for offset in offsets.tolist())
