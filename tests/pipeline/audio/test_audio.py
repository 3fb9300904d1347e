"""Decoding gives 16 kHz mono at the original pitch, and only invalid data is a decode error."""

import io
import pickle
import tracemalloc

import av
import numpy as np
import pytest
import soundfile
import soxr

from triveni.errors import InputError
from triveni.pipeline import audio
from triveni.pipeline.audio import AudioDecodeError, AudioTooLongError, decode_audio, encode_flac

NOISE = np.random.default_rng(0).integers(-32768, 32768, 20_000).astype(np.int16)


def make_tone(rate=16_000, channels=1, seconds=1):
    wave = 0.5 * np.sin(2 * np.pi * 440 * np.arange(rate * seconds) / rate)
    return np.tile(wave[:, None], channels).astype(np.float32)


def encode_samples(samples, rate=16_000, format="WAV", subtype=None):
    file = io.BytesIO()
    soundfile.write(file, samples, rate, format=format, subtype=subtype)
    return file.getvalue()


def mux_samples(samples, rate, format, codec):
    file, layout = io.BytesIO(), {1: "mono", 2: "stereo", 6: "5.1"}[samples.shape[1]]
    with av.open(file, "w", format=format) as container:
        stream = container.add_stream(codec, rate=rate, layout=layout)
        frame = av.AudioFrame.from_ndarray(samples.reshape(1, -1), format="flt", layout=layout)
        frame.sample_rate, frame.pts = rate, 0
        container.mux([*stream.encode(frame), *stream.encode(None)])
    return file.getvalue()


def set_flac_length(flac, num_samples):
    """Rewrite the 36-bit sample count in a FLAC header, where zero means unknown."""
    fields = int.from_bytes(flac[18:26]) >> 36 << 36 | num_samples
    return flac[:18] + fields.to_bytes(8) + flac[26:]


def flip_byte(data, offset):
    return data[:offset] + bytes([data[offset] ^ 0xFF]) + data[offset + 1 :]


def measure_pitch_hz(samples):
    return np.abs(np.fft.rfft(samples)).argmax() * 16_000 / len(samples)


@pytest.mark.parametrize("subtype", ["PCM_16", "PCM_24", "FLOAT"])
@pytest.mark.parametrize("channels", [1, 2, 6])
@pytest.mark.parametrize("rate", [8_000, 16_000, 22_050, 44_100, 48_000])
def test_one_second_tone_decodes_to_16000_mono_samples_at_440_hz(tmp_path, rate, channels, subtype):
    path = tmp_path / "tone.wav"
    path.write_bytes(encode_samples(make_tone(rate, channels), rate, subtype=subtype))
    samples = decode_audio(path.read_bytes())
    assert (samples.shape, samples.dtype) == ((16_000,), np.int16)
    assert measure_pitch_hz(samples) == 440
    np.testing.assert_allclose(samples[200:-200], make_tone()[200:-200, 0] * 32768, atol=20)
    np.testing.assert_array_equal(audio.load_audio(path), samples)


@pytest.mark.parametrize(
    ("format", "codec", "rate", "channels"),
    [
        ("ipod", "aac", 44_100, 2),
        ("ipod", "aac", 48_000, 6),
        ("adts", "aac", 16_000, 1),
        ("mp3", "libmp3lame", 44_100, 2),
        ("webm", "libopus", 48_000, 1),
        ("ogg", "libopus", 48_000, 2),
        ("flac", "flac", 22_050, 2),
        ("wav", "pcm_mulaw", 8_000, 1),
    ],
)
def test_codec_is_detected_from_content(format, codec, rate, channels):
    data = mux_samples(make_tone(rate, channels), rate, format, codec)
    samples = decode_audio(data)
    assert len(samples) == pytest.approx(16_000, abs=1_500)  # AAC pads to whole frames.
    assert measure_pitch_hz(samples) == pytest.approx(440, abs=1)
    np.testing.assert_array_equal(decode_audio(data), samples)


def test_non_seekable_codec_decodes():
    samples = decode_audio(encode_samples(make_tone(8_000), 8_000, subtype="GSM610"))
    assert measure_pitch_hz(samples) == pytest.approx(440, abs=1)


@pytest.mark.parametrize(
    "data",
    [encode_flac(NOISE), encode_samples(NOISE), set_flac_length(encode_flac(NOISE), 0)],
    ids=["flac", "wav", "flac of unknown length"],
)
def test_16_khz_mono_is_bit_exact(data):
    np.testing.assert_array_equal(decode_audio(data), NOISE)


def test_channels_are_averaged():
    left_only = np.stack([NOISE // 2 * 2, np.zeros_like(NOISE)], axis=1)
    np.testing.assert_array_equal(decode_audio(encode_samples(left_only)), NOISE // 2)


@pytest.mark.parametrize("rate", [16_000, 48_000])
@pytest.mark.parametrize("level", [1, 1.5, 16])
def test_floats_beyond_full_scale_clip(rate, level):
    square = np.repeat([level, -level], rate // 2).astype(np.float32)
    samples = decode_audio(encode_samples(square, rate, subtype="FLOAT"))
    assert samples[10:7_990].min() > 30_000
    assert samples[8_010:-10].max() < -30_000


@pytest.mark.parametrize("rate", [16_000, 44_100])
def test_output_is_independent_of_block_size(monkeypatch, rate):
    data = encode_samples(NOISE, rate, "FLAC")
    expected = decode_audio(data)
    monkeypatch.setattr(audio.conversion, "BLOCK_VALUES", 999)
    np.testing.assert_array_equal(decode_audio(data), expected)


INVALID_FILES = {
    "empty": b"",
    "no samples": encode_samples(NOISE[:0]),
    "html": b"<!DOCTYPE html><html><body>404 Not Found</body></html>",
    "zeros": bytes(5_000),
    "flac cut in its header": encode_flac(NOISE)[:60],
    "flac cut in the middle": encode_flac(NOISE)[:20_000],
    "flac short of a byte": encode_flac(NOISE)[:-1],
    "flac cut between frames": set_flac_length(encode_flac(NOISE), 30_000),
    "flac that claims a month": set_flac_length(encode_flac(NOISE), 2**36 - 1),
    "flac with a flipped byte": flip_byte(encode_flac(NOISE), 20_000),
    "m4a cut": mux_samples(make_tone(), 16_000, "ipod", "aac")[:2_000],
    "floats on no scale": encode_samples(np.full(100, 3e38), subtype="FLOAT"),
    "nan": encode_samples(np.array([0, np.nan, 0]), subtype="FLOAT"),
    "infinity": encode_samples(np.array([0, np.inf, 0]), subtype="FLOAT"),
    "one hertz": encode_samples(NOISE, 1),
    "picture": b"P5 2 2 255 abcd",
}


@pytest.mark.parametrize("name", INVALID_FILES)
def test_invalid_data_raises_picklable_decode_error(name):
    with pytest.raises(AudioDecodeError) as caught:
        decode_audio(INVALID_FILES[name])
    assert str(pickle.loads(pickle.dumps(caught.value))) == str(caught.value)


def test_playlist_does_not_open_referenced_files(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    (tmp_path / "other.wav").write_bytes(encode_samples(NOISE))
    with pytest.raises(AudioDecodeError):
        decode_audio(b"ffconcat version 1.0\nfile other.wav\n")


def test_max_seconds_is_inclusive():
    data = encode_samples(make_tone(8_000), 8_000)
    assert len(decode_audio(data, max_seconds=1)) == 16_000
    with pytest.raises(AudioTooLongError, match=r"0\.99 s"):
        decode_audio(data, max_seconds=0.99)


@pytest.mark.parametrize("is_length_known", [True, False])
def test_long_recording_is_rejected_in_bounded_memory(is_length_known):
    data = encode_flac(np.zeros(300 * 16_000, np.int16))
    tracemalloc.start()
    try:
        with pytest.raises(AudioTooLongError):
            decode_audio(data if is_length_known else set_flac_length(data, 0), max_seconds=2)
        _, peak_bytes = tracemalloc.get_traced_memory()
    finally:
        tracemalloc.stop()
    assert peak_bytes < 2_000_000


@pytest.mark.parametrize("error", [MemoryError(), OSError(5, "I/O"), av.error.MemoryError(12, "")])
def test_system_errors_are_not_translated_to_decode_errors(monkeypatch, error):
    def raise_error(*args):
        raise error

    monkeypatch.setattr(soxr, "ResampleStream", raise_error)
    with pytest.raises(type(error)):
        decode_audio(encode_samples(make_tone(8_000), 8_000))


@pytest.mark.parametrize("name", ["missing.wav", "page.wav", "directory"])
def test_load_audio_error_includes_file_name(tmp_path, name):
    (tmp_path / "page.wav").write_bytes(INVALID_FILES["html"])
    (tmp_path / "directory").mkdir()
    with pytest.raises(InputError, match=name):
        audio.load_audio(tmp_path / name)
