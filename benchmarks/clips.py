"""Audio files for the benchmarks, in a chosen codec and duration."""

import argparse
import io
import math
from pathlib import Path
from typing import Any

import numpy as np
import soundfile
import soxr

from benchmarks.corpus import make_clips
from triveni.pipeline.audio import decode_audio
from triveni.pipeline.batch import INT16_FULL_SCALE, SAMPLE_RATE, Samples

CODECS = {
    "flac": (SAMPLE_RATE, "FLAC", "PCM_16"),
    "mp3": (48_000, "MP3", "MPEG_LAYER_III"),
    "opus": (48_000, "OGG", "OPUS"),
}
"""The sample rate, and libsndfile's format and subtype."""


def add_clip_options(parser: argparse.ArgumentParser) -> None:
    """Add the options that `write_clip_files` and `make_clip_rows` take."""
    parser.add_argument("--codec", choices=CODECS, default="flac", help="mp3 and opus are 48 kHz")
    parser.add_argument("--seconds", type=float, help="of each file (default: about 5)")


def make_speech_samples(index: int, seconds: float | None) -> Samples:
    """Return synthetic clip `index`, repeated or truncated to `seconds` unless that is None."""
    clips = make_clips()[1:]
    samples = decode_audio(clips[index % len(clips)]["audio"]["bytes"])
    return samples if seconds is None else np.resize(samples, round(seconds * SAMPLE_RATE))


def encode_clip(index: int, codec: str, seconds: float | None) -> bytes:
    """Return `make_speech_samples(index, seconds)` as a file in `codec`."""
    (sample_rate, file_format, subtype), file = CODECS[codec], io.BytesIO()
    waveform = make_speech_samples(index, seconds) / INT16_FULL_SCALE
    waveform = soxr.resample(waveform, SAMPLE_RATE, sample_rate)
    soundfile.write(file, waveform, sample_rate, subtype, format=file_format)
    return file.getvalue()


def make_clip_rows(codec: str, seconds: float | None) -> list[dict[str, Any]]:
    """Return `make_clips()` in `codec`. With `seconds`, each has about two words per second."""
    rows = []
    for index, row in enumerate(make_clips()[1:]):
        words = row["text"].split()
        text = " ".join(np.resize(words, math.ceil(2 * seconds)) if seconds else words)
        audio = {"bytes": encode_clip(index, codec, seconds), "path": f"{index}.{codec}"}
        rows.append({"audio": audio, "text": text, "duration": seconds or row["duration"]})
    return rows


def write_clip_files(directory: Path, count: int, codec: str, seconds: float | None) -> list[Path]:
    """Write `count` files to `directory`, and return their paths."""
    files = [directory / f"{index}.{codec}" for index in range(count)]
    for index, file in enumerate(files):
        file.write_bytes(encode_clip(index, codec, seconds))
    return files
