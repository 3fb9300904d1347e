"""Augmentation audio is copied once, within size limits, and errors name the invalid file."""

import shutil

import av
import numpy as np
import pytest
import soundfile

from triveni.errors import InputError
from triveni.pipeline.audio import augmentation_audio
from triveni.pipeline.augment_settings import AugmentSettings
from triveni.pipeline.batch import SAMPLE_RATE
from triveni.storage.store import ChecksumError, Store


def make_tone(seconds, rate=SAMPLE_RATE, frequency_hz=440):
    return 0.3 * np.sin(2 * np.pi * frequency_hz * np.arange(round(seconds * rate)) / rate)


@pytest.fixture
def directory(tmp_path):
    (tmp_path / "sounds/deeper").mkdir(parents=True)
    return tmp_path / "sounds"


def copy_and_load(directory, setting="noise_folders", prep="prep"):
    settings = AugmentSettings(probability=0.5, **{setting: (str(directory),)})
    store = Store(str(directory.parent / prep))
    augmentation_audio.copy_augmentation_audio(settings, 0, store)
    return augmentation_audio.load_augmentation_audio(settings, store)


def test_every_format_is_converted_to_16_khz_mono(directory):
    soundfile.write(directory / "a.WAV", make_tone(1, 8_000), 8_000)
    soundfile.write(
        directory / "b.flac", np.outer(make_tone(1, 44_100), [0, 1, -1]), 44_100, "PCM_24"
    )
    soundfile.write(directory / "deeper/c.mp3", make_tone(1, 48_000), 48_000)
    with av.open(str(directory / "d.m4a"), "w") as container:
        stream = container.add_stream("aac", 48_000, layout="mono")
        frame = av.AudioFrame.from_ndarray(make_tone(1, 48_000)[None], format="dbl", layout="mono")
        frame.sample_rate = 48_000
        container.mux([*stream.encode(frame), *stream.encode(None)])
    (directory / "README").write_text("not a sound")
    (directory / "._a.wav").write_text("not a sound")

    noises = copy_and_load(directory).noises
    assert [len(noise) for noise in noises] == pytest.approx([SAMPLE_RATE] * 4, rel=0.05)
    assert [abs(np.fft.rfft(noise, SAMPLE_RATE)).argmax() for noise in noises] == [440] * 4


def test_impulse_response_is_trimmed_to_peak_and_keeps_tail_precision(directory):
    response = np.zeros(5 * SAMPLE_RATE)
    response[[8_000, 9_000]] = 1e-3, 1e-6
    soundfile.write(directory / "hall.wav", response, SAMPLE_RATE, "FLOAT")
    [impulse] = copy_and_load(directory, "impulse_folders").impulses
    assert len(impulse) == 2 * SAMPLE_RATE
    assert {n: impulse[n] for n in np.flatnonzero(impulse)} == {16: 32_767, 1_016: 33}


def test_copy_is_size_limited_and_deterministic(directory, monkeypatch):
    monkeypatch.setattr(augmentation_audio, "MAX_SOUND_FILES", 4)
    monkeypatch.setattr(augmentation_audio, "MAX_NOISE_SECONDS", 2)
    for n in range(12):
        soundfile.write(
            directory / f"{n}.wav", make_tone(3, frequency_hz=100 * n + 100), SAMPLE_RATE
        )
    noises = copy_and_load(directory).noises
    assert [len(noise) for noise in noises] == [SAMPLE_RATE // 2] * 4
    assert np.array_equal(noises, copy_and_load(directory, prep="again").noises)


def test_copy_is_independent_of_source_directory_and_checksummed(directory):
    soundfile.write(directory / "a.wav", make_tone(1), SAMPLE_RATE)
    expected = copy_and_load(directory).noises
    soundfile.write(directory / "a.wav", make_tone(1, frequency_hz=900), SAMPLE_RATE)
    copy_and_load(directory, prep="other")
    prep, other = (Store(str(directory.parent / name)) for name in ("prep", "other"))
    digests, other_digests = map(augmentation_audio.compute_bundle_digests, (prep, other))
    assert digests != other_digests

    shutil.rmtree(directory)
    assert np.array_equal(expected, copy_and_load(directory).noises)
    (prep / "sounds/noises.safetensors").write_bytes(b"cut")
    with pytest.raises(ChecksumError, match="checksum"):
        copy_and_load(directory)


def test_directories_are_not_read_when_augmentation_is_disabled(tmp_path):
    settings, prep = AugmentSettings(noise_folders=("/no/such/folder",)), Store(str(tmp_path))
    assert augmentation_audio.copy_augmentation_audio(settings, 0, prep) == []
    assert augmentation_audio.load_augmentation_audio(settings, prep) == ((), ())
    assert augmentation_audio.compute_bundle_digests(prep) == {}


@pytest.mark.parametrize(
    ("content", "cause"),
    [
        (b"<html>Not found</html>", "Invalid data"),
        (b"", ""),
        (np.zeros(0), ""),
        (np.zeros(SAMPLE_RATE), "silent"),
        (np.full(SAMPLE_RATE, np.nan), "NaN"),
        (make_tone(0.01), "less than 0.1 s"),
    ],
)
def test_invalid_file_error_includes_name_and_cause(directory, content, cause):
    if isinstance(content, bytes):
        (directory / "bad.wav").write_bytes(content)
    else:
        soundfile.write(directory / "bad.wav", content, SAMPLE_RATE, "FLOAT")
    with pytest.raises(InputError, match=rf"bad\.wav: .*{cause}.*remove the file"):
        copy_and_load(directory)


def test_missing_or_empty_directory_error_includes_setting(directory):
    with pytest.raises(InputError, match=r"augment\.noise_folders .* contains no audio file"):
        copy_and_load(directory)
    with pytest.raises(InputError, match=r"augment\.impulse_folders .* is not a directory"):
        copy_and_load(directory / "absent", "impulse_folders")
