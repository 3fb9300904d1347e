"""Every FFmpeg output format decodes in bounded memory, and truncated files are rejected."""

import contextlib
import io
import subprocess
import tracemalloc

import numpy as np
import pytest
import soundfile

from tests.support.audio_files import (
    FORMATS,
    FORMATS_WITH_DURATION_HEADER,
    SPEECH_SAMPLES,
    encode_formats,
)
from triveni.errors import InputError
from triveni.pipeline.audio import stream_audio


@pytest.fixture(scope="module")
def directory(tmp_path_factory):
    encode_formats(path := tmp_path_factory.mktemp("formats"))
    return path


def read_samples(recording):
    return np.concatenate(list(stream_audio(recording)))


@contextlib.contextmanager
def open_pipe(path):
    with subprocess.Popen(["cat", path], stdout=subprocess.PIPE) as cat:
        yield cat.stdout


def compute_correlation(samples):
    """Return the maximum normalized cross-correlation with `SPEECH_SAMPLES`, over all delays."""
    size = 1 << 17
    spectra = np.fft.rfft(samples, size) * np.fft.rfft(SPEECH_SAMPLES, size).conj()
    return np.fft.irfft(spectra).max() / np.linalg.norm(samples) / np.linalg.norm(SPEECH_SAMPLES)


@pytest.mark.slow
@pytest.mark.parametrize("name", FORMATS)
def test_decoding_ignores_extension_and_supports_pipes(directory, tmp_path, name):
    samples = read_samples(directory / name)
    assert len(samples) == pytest.approx(len(SPEECH_SAMPLES), abs=2500)
    assert compute_correlation(samples) > 0.7
    for link_name in ("wrong.wav", "wrong.raw", "wrong.jpg"):
        (tmp_path / link_name).symlink_to(directory / name)
        np.testing.assert_array_equal(read_samples(tmp_path / link_name), samples)
    with open_pipe(directory / name) as pipe:
        np.testing.assert_array_equal(read_samples(pipe), samples)


@pytest.mark.parametrize("name", FORMATS_WITH_DURATION_HEADER)
def test_truncated_file_error_includes_name(directory, tmp_path, name):
    data = (directory / name).read_bytes()
    for length in (0, 3, 9, 30, 50, len(data) // 3, len(data) * 9 // 10):
        (tmp_path / name).write_bytes(data[:length])
        with pytest.raises(InputError, match=name):
            read_samples(tmp_path / name)


@pytest.mark.parametrize("length", [0, 0x7FFF_F000, 0x8000_0000, 0xFFFF_FFFF])
def test_wav_with_placeholder_size_decodes_completely(tmp_path, length):
    soundfile.write(path := tmp_path / "a.wav", SPEECH_SAMPLES, 16_000)
    data, field = path.read_bytes(), length.to_bytes(4, "little")
    path.write_bytes(data[:4] + field + data[8:40] + field + data[44:])
    np.testing.assert_array_equal(read_samples(path), SPEECH_SAMPLES)
    with open_pipe(path) as pipe:
        np.testing.assert_array_equal(read_samples(pipe), SPEECH_SAMPLES)


@pytest.mark.parametrize("names", [("mono.mp3", "stereo.mp3"), ("a.opus", "a.opus")])
def test_concatenated_files_decode_completely(directory, names):
    concatenated = b"".join((directory / name).read_bytes() for name in names)
    assert len(read_samples(concatenated)) == pytest.approx(2 * len(SPEECH_SAMPLES), rel=0.05)


def test_playlist_does_not_open_referenced_files(directory, monkeypatch):
    monkeypatch.chdir(directory)
    (directory / "list.wav").write_text("ffconcat version 1.0\nfile s16.wav\n")
    with pytest.raises(InputError, match=r"list\.wav"):
        read_samples("list.wav")


def test_long_file_streams_in_bounded_memory(monkeypatch):
    monkeypatch.setattr("triveni.pipeline.audio.conversion.BLOCK_VALUES", 1 << 14)
    soundfile.write(file := io.BytesIO(), np.zeros(200 * 8000, np.int16), 8000, format="FLAC")
    tracemalloc.start()
    try:
        assert sum(map(len, stream_audio(file))) == 200 * 16_000
        assert tracemalloc.get_traced_memory()[1] < 2_000_000
    finally:
        tracemalloc.stop()
