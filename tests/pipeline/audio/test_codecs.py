"""A codec round trip preserves a clip's length and alignment, and is independent of other clips."""

import os

import numpy as np
import pytest

from triveni.pipeline.audio import codecs
from triveni.pipeline.augment_settings import CODEC_BIT_RATES, CodecSpec
from triveni.pipeline.batch import SAMPLE_RATE

ALL_CODECS = [CodecSpec(name, rate) for name, rates in CODEC_BIT_RATES.items() for rate in rates]


@pytest.fixture
def require_codecs():
    if messages := codecs.find_codec_errors(CODEC_BIT_RATES):
        pytest.skip(messages[0])


def make_band_noise(length, seed=0, band_hz=(500, 2000)):
    frequencies = np.fft.rfftfreq(length, 1 / SAMPLE_RATE)
    spectrum = np.fft.rfft(np.random.default_rng(seed).normal(size=length))
    wave = np.fft.irfft(spectrum * (frequencies > band_hz[0]) * (frequencies < band_hz[1]), length)
    return (wave / wave.std() * 3000).astype(np.int16)


@pytest.mark.slow
def test_round_trip_preserves_length_and_alignment(require_codecs):
    clips = [make_band_noise(12_000 + 53 * n, n) for n in range(len(ALL_CODECS))]
    decoded_clips = codecs.apply_codecs(clips, ALL_CODECS)
    for codec, clip, decoded in zip(ALL_CODECS, clips, decoded_clips, strict=True):
        assert (decoded.dtype, len(decoded)) == (np.int16, len(clip)), codec
        correlation = np.correlate(decoded.astype(float), clip[400:-400].astype(float))
        assert abs(correlation.argmax() - 400) <= 1, codec
        assert 0.4 < np.corrcoef(decoded, clip)[0, 1] < 0.999, codec
        assert decoded[-40:].std() > 0.2 * decoded.std(), codec


@pytest.mark.parametrize("codec", [CodecSpec("gsm", 13_000), CodecSpec("amr", 12_200)])
def test_telephone_codecs_remove_energy_above_4_khz(require_codecs, codec):
    [decoded] = codecs.apply_codecs([make_band_noise(SAMPLE_RATE, band_hz=(100, 8000))], [codec])
    power = abs(np.fft.rfft(decoded * np.hanning(SAMPLE_RATE))) ** 2
    assert power[4000:].sum() < 1e-6 * power.sum()


def test_higher_bit_rate_gives_higher_fidelity(require_codecs):
    clip = make_band_noise(SAMPLE_RATE)
    for name in ("opus", "amr"):
        extreme_specs = [CodecSpec(name, CODEC_BIT_RATES[name][n]) for n in (0, -1)]
        worst, best = (
            np.corrcoef(c, clip)[0, 1] for c in codecs.apply_codecs([clip] * 2, extreme_specs)
        )
        assert best > worst + 0.1


@pytest.mark.slow
def test_output_is_independent_of_batch(require_codecs, monkeypatch):
    specs = [*ALL_CODECS[:7], None, *ALL_CODECS[-2:]]
    clips = [make_band_noise(3_000 + 777 * n, n) for n in range(len(specs))]
    clips[5] = np.zeros(1_600, np.int16)
    batched = codecs.apply_codecs(clips, specs)
    monkeypatch.setattr(codecs, "CLIPS_PER_PROCESS", 3)
    reversed_batch = codecs.apply_codecs(clips[::-1], specs[::-1])[::-1]
    for clip, codec, first, second in zip(clips, specs, batched, reversed_batch, strict=True):
        [unbatched] = codecs.apply_codecs([clip], [codec])
        assert np.array_equal(unbatched, first) and np.array_equal(unbatched, second), codec
    assert batched[7] is clips[7]


def install_fake_ffmpeg(directory, monkeypatch, script):
    (directory / "ffmpeg").write_text(f"#!/bin/sh\n{script}\n")
    (directory / "ffmpeg").chmod(0o755)
    monkeypatch.setenv("PATH", f"{directory}:{os.environ['PATH']}")


def test_one_process_encodes_many_clips(require_codecs, tmp_path, monkeypatch):
    script = f'echo >> {tmp_path}/calls; PATH="{os.environ["PATH"]}" exec ffmpeg "$@"'
    install_fake_ffmpeg(tmp_path, monkeypatch, script)
    codecs.apply_codecs([make_band_noise(2_000)] * 20, [CodecSpec("amr", 4_750)] * 20)
    assert (tmp_path / "calls").read_text() == "\n"


def test_missing_ffmpeg_is_reported_only_for_amr(tmp_path, monkeypatch):
    monkeypatch.setenv("PATH", str(tmp_path))
    [message] = codecs.find_codec_errors(CODEC_BIT_RATES)
    assert "amr" in message and "'ffmpeg'" in message and "apt-get install" in message


def test_ffmpeg_without_amr_raises_codec_error(tmp_path, monkeypatch):
    install_fake_ffmpeg(tmp_path, monkeypatch, "echo Unknown encoder >&2; exit 1")
    [message] = codecs.find_codec_errors(["amr"])
    assert "Unknown encoder" in message and "libavcodec-extra" in message
    with pytest.raises(codecs.CodecError, match=r"remove amr from augment\.codecs"):
        codecs.apply_codecs([make_band_noise(2_000)], [CodecSpec("amr", 4_750)])


def test_unknown_codec_error_suggests_name():
    assert codecs.find_codec_errors(["opsu"]) == ["Unknown codec 'opsu'. Did you mean 'opus'?"]
