"""Lossless encoding of 16 kHz mono samples."""

import io

import soundfile

from triveni.pipeline.batch import SAMPLE_RATE, Samples


def encode_flac(samples: Samples) -> bytes:
    """Encode `samples` as a 16-bit FLAC file."""
    return _encode_samples(samples, "FLAC")


def encode_wav(samples: Samples) -> bytes:
    """Encode `samples` as a 16-bit PCM WAV file."""
    return _encode_samples(samples, "WAV")


def _encode_samples(samples: Samples, container: str) -> bytes:
    file = io.BytesIO()
    soundfile.write(file, samples, SAMPLE_RATE, format=container, subtype="PCM_16")
    return file.getvalue()
