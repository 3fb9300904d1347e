"""Decode audio of any common codec, sample rate and channel count to 16 kHz mono int16.

`decoder` has the entry points. `formats` chooses a reader (`wav`, `libsndfile` or `libav`), and
`conversion` turns its blocks into samples. `flac` is a faster reader for intact clips.
"""

from triveni.pipeline.audio.arrays import stream_arrays
from triveni.pipeline.audio.decoder import (
    DECODER_VERSION,
    MAX_CLIP_SECONDS,
    AudioSource,
    Recording,
    count_channels,
    decode_audio,
    load_audio,
    stream_audio,
)
from triveni.pipeline.audio.encoding import encode_flac, encode_wav
from triveni.pipeline.audio.errors import AudioDecodeError, AudioTooLongError, RecordingDecodeError

__all__ = [
    "DECODER_VERSION",
    "MAX_CLIP_SECONDS",
    "AudioDecodeError",
    "AudioSource",
    "AudioTooLongError",
    "Recording",
    "RecordingDecodeError",
    "count_channels",
    "decode_audio",
    "encode_flac",
    "encode_wav",
    "load_audio",
    "stream_arrays",
    "stream_audio",
]
