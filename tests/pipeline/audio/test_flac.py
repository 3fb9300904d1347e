"""dr_flac returns exactly the encoded samples, or leaves the clip to the other readers."""

import math

import numpy as np
import pytest

from tests.pipeline.audio.test_audio import encode_samples, mux_samples, set_flac_length
from triveni.errors import InputError
from triveni.pipeline.audio import AudioDecodeError, decode_audio, encode_flac, flac, legacy


def make_signal(rng, sample_count, channel_count):
    """Return a random walk, which linear prediction compresses, with silence and clipping."""
    walk = rng.normal(0, 10 ** rng.uniform(-4, -1), (sample_count, channel_count)).cumsum(0)
    walk[: rng.integers(sample_count)] *= rng.integers(2)
    return walk.clip(-1, 0.999).astype(np.float32)


def make_flac(rng):
    sample_rate, channel_count = rng.choice([8_000, 16_000, 16_000, 44_100]), rng.integers(1, 3)
    signal = make_signal(rng, rng.integers(1, 20_000), channel_count)
    return encode_samples(signal, sample_rate, "FLAC", rng.choice(["PCM_16", "PCM_24"]))


def corrupt_bytes(rng, data):
    """Overwrite, delete, repeat or insert some bytes, half of the time in the metadata."""
    start = rng.integers(rng.choice([100, len(data)]))
    stop = start + rng.choice([1, 2, 30, 5_000])
    replacements = rng.bytes(stop - start), b"", 2 * data[start:stop], bytes(4) + data[start:stop]
    return data[:start] + replacements[rng.integers(4)] + data[stop:]


def get_decode_result(data, **options):
    try:
        return decode_audio(data, **options).tobytes()
    except InputError as error:
        return type(error), str(error)


@pytest.mark.parametrize("seed", range(4))
def test_intact_clips_have_identical_samples(seed):
    rng = np.random.default_rng(seed)
    clips = [make_flac(rng) for _ in range(20)]
    clips.append(mux_samples(make_signal(rng, 9_000, 2), 48_000, "flac", "flac"))
    for data in clips:
        assert flac.read_intact_clip(data, math.inf)
        for limit_s in (None, 0.5):
            expected = get_decode_result(data, max_seconds=limit_s, use_dr_flac=False)
            assert get_decode_result(memoryview(data), max_seconds=limit_s) == expected


@pytest.mark.parametrize("seed", range(4))
def test_a_corrupt_clip_is_recovered_exactly_or_decodes_as_without_dr_flac(seed):
    rng = np.random.default_rng(seed)
    for _ in range(50):
        corrupt = corrupt_bytes(rng, intact := make_flac(rng))
        expected = get_decode_result(intact), get_decode_result(corrupt, use_dr_flac=False)
        assert get_decode_result(corrupt) in expected


def test_decoder_version_2_still_drops_a_clip_that_version_3_recovers():
    samples = np.arange(10_000, dtype=np.int16)
    data = encode_flac(samples)
    corrupt = data[:42] + b"\x80" + data[43:]  # The comment block becomes a second STREAMINFO.
    assert np.array_equal(legacy.select_decoder(3, strict=True)(corrupt), samples)
    with pytest.raises(AudioDecodeError):
        legacy.select_decoder(2, strict=True)(corrupt)


@pytest.mark.parametrize("declared_count", [0, 4_096, 9_999, 10_001, 2**36 - 1])
def test_a_wrong_sample_count_is_left_to_the_other_readers(declared_count):
    data = set_flac_length(encode_flac(np.arange(10_000, dtype=np.int16)), declared_count)
    assert flac.read_intact_clip(data, math.inf) is None


def test_concatenated_files_of_different_formats_are_decoded_whole():
    rng = np.random.default_rng(0)
    first, second = (rng.uniform(-1, 1, (16_000, channels)) for channels in (1, 2))
    data = encode_samples(first, format="FLAC") + encode_samples(second, format="FLAC")
    assert len(decode_audio(data)) == 32_000
