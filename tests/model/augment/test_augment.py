"""Each effect's measured output matches its parameters and stays within its utterance."""

import numpy as np
import pytest
import torch

from triveni.model.augment.augmenter import Augmenter
from triveni.model.augment.noise import generate_colored_noise
from triveni.model.frames import PackedFrames
from triveni.pipeline.batch import (
    FRAME_SAMPLES,
    INT16_FULL_SCALE,
    SAMPLE_RATE,
    DecodedClip,
    Effect,
    EffectKind,
    Utterance,
    assemble_pack,
)
from triveni.pipeline.text.labels import NO_LANGUAGE, Labels

CPU = torch.device("cpu")
SPEECH, NO_SPEECH = Labels((1,), (1,), 0, ()), Labels((), (), NO_LANGUAGE, ())
EFFECTS = [Effect(kind, seed=7, snr_db=10) for kind in EffectKind if kind is not EffectKind.SPEED]
EFFECTS += [Effect(EffectKind.SPEED, speed_percent=percent) for percent in (90, 110)]
parametrize_effects = pytest.mark.parametrize(
    "effect", EFFECTS, ids=lambda e: f"{e.kind}{e.speed_percent}"
)


def make_augmenter(room_count=8, rt60_seconds=(0.3, 0.9), device=CPU, **recordings):
    return Augmenter(
        room_count=room_count, rt60_seconds=rt60_seconds, seed=0, device=device, **recordings
    )


@pytest.fixture(scope="module")
def augmenter():
    return make_augmenter()


def make_tone(frequency_hz, length=SAMPLE_RATE, peak=3000):
    return np.rint(
        peak * np.sin(2 * np.pi * frequency_hz * np.arange(length) / SAMPLE_RATE)
    ).astype("i2")


def make_white_noise(length, seed=0, peak=3000):
    return np.random.default_rng(seed).integers(-peak, peak, length).astype(np.int16)


def make_impulse(length=SAMPLE_RATE, index=0):
    clip = np.zeros(length, np.int16)
    clip[index] = 10_000
    return clip


def make_pack(*rows, frame_count=200):
    """Build a pack. Each row is `(clip, effect)` or `(clip, effect, labels)`."""
    clips = []
    for samples, effect, *labels in rows:
        length = effect.count_output_samples(len(samples)) if effect else len(samples)
        clips.append(
            DecodedClip(Utterance(length, labels[0] if labels else SPEECH, effect), samples)
        )
    return assemble_pack(clips, frame_count)


def augment_packs(augmenter, *packs):
    """Return the augmented samples of each utterance, and the samples outside all utterances."""
    frames = augmenter(PackedFrames.from_packs(packs, CPU), packs)
    audio = frames.audio.double().numpy() * INT16_FULL_SCALE
    outside, clips = np.ones(len(audio), bool), []
    utterances = [utterance for pack in packs for utterance in pack.utterances]
    for utterance, span in zip(utterances, frames.spans, strict=True):
        sample_range = slice(span.start * FRAME_SAMPLES, span.stop * FRAME_SAMPLES)
        clips.append(audio[sample_range][: utterance.num_samples])
        outside[sample_range][: utterance.num_samples] = False
    return clips, audio[outside]


def compute_ratio_db(signal, reference):
    return 20 * np.log10(np.linalg.norm(signal) / np.linalg.norm(reference))


def compute_spectrum(waveform):
    magnitudes = abs(np.fft.rfft(waveform * np.hanning(len(waveform))))
    return np.fft.rfftfreq(len(waveform), 1 / SAMPLE_RATE), magnitudes


def compute_power_fraction(waveform, frequency_hz):
    frequencies, magnitudes = compute_spectrum(waveform)
    return (
        np.square(magnitudes[abs(frequencies - frequency_hz) < 20]).sum()
        / np.square(magnitudes).sum()
    )


def estimate_rt60(response):
    """Use Schroeder's method: the slope of the energy decay curve from -5 to -35 dB."""
    remaining = np.cumsum(response[::-1] ** 2)[::-1]
    curve = 10 * np.log10(remaining / remaining[0] + 1e-30)
    [fitted] = np.nonzero((curve < -5) & (curve > -35))
    return -60 / np.polyfit(fitted / SAMPLE_RATE, curve[fitted], 1)[0]


@pytest.mark.parametrize("kind", [EffectKind.NOISE, EffectKind.BABBLE, EffectKind.REVERB_NOISE])
@pytest.mark.parametrize("snr_db", [5, 12.5, 20])
def test_measured_snr_matches_effect(augmenter, kind, snr_db):
    clips = [
        make_white_noise(8_900, 1, peak=40),
        make_tone(300, 50_201),
        make_white_noise(20_345, 2),
    ]
    pack = make_pack(*[(clip, Effect(kind, seed, snr_db)) for seed, clip in enumerate(clips)])
    if kind is EffectKind.REVERB_NOISE:
        rows = [(clip, Effect(EffectKind.REVERB, seed)) for seed, clip in enumerate(clips)]
        clips, _ = augment_packs(augmenter, make_pack(*rows))
    for speech, noisy in zip(clips, augment_packs(augmenter, pack)[0], strict=True):
        assert compute_ratio_db(speech, noisy - speech) == pytest.approx(snr_db, abs=0.01)


def test_peak_is_limited_by_gain_without_clipping(augmenter):
    clip = make_tone(300, peak=32_000).astype(float)
    [noisy], _ = augment_packs(
        augmenter, make_pack((clip.astype(np.int16), Effect(EffectKind.NOISE, 1, 5)))
    )
    speech = clip * (noisy @ clip) / (clip @ clip)
    assert (abs(noisy) >= INT16_FULL_SCALE - 0.01).sum() == 1
    assert compute_ratio_db(speech, noisy - speech) == pytest.approx(5, abs=0.5)


@pytest.mark.parametrize("seconds", [0.3, 0.6, 0.9])
def test_measured_rt60_matches_setting(seconds):
    rows = [(make_impulse(), Effect(EffectKind.REVERB, seed)) for seed in range(40)]
    responses, _ = augment_packs(
        make_augmenter(128, (seconds, seconds)), make_pack(*rows, frame_count=1000)
    )
    assert [estimate_rt60(response) for response in responses] == pytest.approx(
        [seconds] * 40, rel=0.05
    )


def test_rooms_cover_rt60_range():
    rows = [(make_impulse(), Effect(EffectKind.REVERB, seed)) for seed in range(80)]
    times = [
        estimate_rt60(r)
        for r in augment_packs(make_augmenter(128), make_pack(*rows, frame_count=2000))[0]
    ]
    assert 0.285 < min(times) < 0.36 and 0.84 < max(times) < 0.945


def test_reverb_preserves_energy_and_onset(augmenter):
    clip = make_impulse(index=4_000)
    [reverberant], _ = augment_packs(augmenter, make_pack((clip, Effect(EffectKind.REVERB, 3))))
    assert np.flatnonzero(abs(reverberant) > 0.1)[0] == 4_000
    assert compute_ratio_db(reverberant, clip) == pytest.approx(0, abs=0.01)


def test_measured_response_matches_direct_convolution():
    response, clip = make_white_noise(700, 1), make_white_noise(20_345)
    [reverberant], _ = augment_packs(
        make_augmenter(0, impulse_responses=[response]),
        make_pack((clip, Effect(EffectKind.REVERB))),
    )
    expected = np.convolve(clip.astype(float), response)[: len(clip)]
    expected *= np.linalg.norm(clip) / np.linalg.norm(expected)
    np.testing.assert_allclose(reverberant, expected, atol=0.05)


def test_user_recordings_are_sampled_with_probability_half():
    augmenter = make_augmenter(
        noise_clips=[make_tone(2000, 1600)], impulse_responses=[make_impulse(10)]
    )
    clip = make_white_noise(3200)

    def compute_differences(kind):
        rows = [(clip, Effect(kind, seed, 10)) for seed in range(100)]
        return [
            augmented - clip
            for augmented in augment_packs(augmenter, make_pack(*rows, frame_count=500))[0]
        ]

    assert (
        35
        < sum(
            compute_power_fraction(difference, 2000) > 0.99
            for difference in compute_differences(EffectKind.NOISE)
        )
        < 65
    )
    assert (
        35
        < sum(abs(difference).max() < 0.1 for difference in compute_differences(EffectKind.REVERB))
        < 65
    )


@pytest.mark.parametrize("exponent", [0, 1, 2])
def test_noise_spectral_slope_matches_exponent(exponent):
    frequency_hz, magnitudes = compute_spectrum(
        generate_colored_noise(exponent, np.random.default_rng(0))
    )
    low, high = (magnitudes[(frequency_hz > f) & (frequency_hz < 2 * f)] for f in (500, 1000))
    assert np.log2(np.mean(low**2) / np.mean(high**2)) == pytest.approx(exponent, abs=0.1)


def test_narrowband_removes_stopband_and_preserves_passband(augmenter):
    effect, low = Effect(EffectKind.NARROWBAND), make_tone(3400)
    [noise, kept], _ = augment_packs(
        augmenter, make_pack((make_white_noise(40_000), effect), (low, effect))
    )
    frequency_hz, magnitudes = compute_spectrum(noise)
    assert compute_ratio_db(magnitudes[frequency_hz < 4000], magnitudes[frequency_hz >= 4000]) > 80
    np.testing.assert_allclose(kept[200:-200], low[200:-200], atol=1.5)


@pytest.mark.parametrize("percent", [50, 90, 97, 100, 110, 200])
def test_speed_scales_length_and_pitch_without_truncation(augmenter, percent):
    effect, lengths = Effect(EffectKind.SPEED, speed_percent=percent), (17_777, 9_001)
    clips, _ = augment_packs(
        augmenter, make_pack(*[(make_tone(1000, length), effect) for length in lengths])
    )
    for clip, length in zip(clips, lengths, strict=True):
        assert len(clip) == pytest.approx(length * 100 / percent, abs=160)
        expected = make_tone(10 * percent, len(clip))
        np.testing.assert_allclose(clip[100:-100], expected[100:-100], atol=10)


@parametrize_effects
@pytest.mark.parametrize("length", [12_800, 12_801, 12_900, 12_961, 14_080])
def test_effect_changes_no_sample_outside_its_utterance(augmenter, effect, length):
    clean = make_white_noise(7_000, 1)
    pack = make_pack(
        (clean, None),
        (make_white_noise(length), effect),
        (clean, None),
        (make_white_noise(900), effect),
    )
    [before, changed, after, _], outside = augment_packs(augmenter, pack)
    assert np.array_equal(before, clean) and np.array_equal(after, clean)
    assert not outside.any()
    assert compute_ratio_db(changed[:6000] - make_white_noise(length)[:6000], changed[:6000]) > -15


@parametrize_effects
def test_only_babble_depends_on_adjacent_utterances(augmenter, effect):
    def augment_middle_clip(seed):
        adjacent_row = (make_white_noise(30_000, seed), effect)
        return augment_packs(
            augmenter, make_pack(adjacent_row, (make_white_noise(12_800), effect), adjacent_row)
        )[0][1]

    assert np.array_equal(augment_middle_clip(1), augment_middle_clip(2)) == (
        effect.kind is not EffectKind.BABBLE
    )


def test_babble_mixes_other_speech_of_same_pack(augmenter):
    pack = make_pack(
        (make_tone(500), Effect(EffectKind.BABBLE, 1, 10)),
        (make_tone(1000, 8000), Effect(EffectKind.NOISE, 1, 0)),
        (make_tone(1500, peak=100), None),
        (make_tone(2000), Effect(EffectKind.SPEED, speed_percent=110)),
        (make_tone(2500), None),
        (make_tone(3000), None, NO_SPEECH),
    )
    babble = augment_packs(augmenter, make_pack((make_tone(3500), None)), pack)[0][1] - make_tone(
        500
    )
    fractions = [
        compute_power_fraction(babble, frequency_hz) for frequency_hz in (1000, 1500, 2200, 2500)
    ]
    assert fractions == pytest.approx([0.25] * 4, abs=0.01)


@pytest.mark.parametrize(
    ("labels", "other_labels"), [(SPEECH, None), (SPEECH, NO_SPEECH), (NO_SPEECH, SPEECH)]
)
def test_babble_falls_back_to_noise(augmenter, labels, other_labels):
    def apply_effect(kind):
        rows = [(make_tone(500), Effect(kind, 1, 10), labels)] + [
            (make_tone(900), None, other_labels)
        ] * bool(other_labels)
        return augment_packs(augmenter, make_pack(*rows))[0][0]

    assert np.array_equal(apply_effect(EffectKind.BABBLE), apply_effect(EffectKind.NOISE))


@parametrize_effects
def test_silent_rows_stay_zero_and_do_not_affect_other_rows(augmenter, effect):
    silence = np.zeros(9_000, np.int16)
    pack = make_pack(
        (silence, effect), (silence, effect, NO_SPEECH), (make_white_noise(9_000), effect)
    )
    [speech, other, loud], _ = augment_packs(augmenter, pack)
    assert not speech.any() and not other.any()
    assert abs(compute_ratio_db(loud, make_white_noise(9_000))) < 4


def make_mixed_packs():
    return [
        make_pack(
            *[(make_white_noise(3_000 + 4_321 * p + 500 * n, p), e) for n, e in enumerate(EFFECTS)]
        )
        for p in range(3)
    ]


def test_result_is_independent_of_micro_batch(augmenter):
    packs = make_mixed_packs()
    separate = [clip for pack in packs for clip in augment_packs(make_augmenter(), pack)[0]]
    batched, _ = augment_packs(augmenter, *packs, make_pack())
    np.testing.assert_allclose(np.concatenate(batched), np.concatenate(separate), atol=0.01)


def test_augmenter_never_synchronizes_and_uses_two_fft_sizes(monkeypatch):
    """A meta tensor has no values, so any operation that would synchronize raises."""
    meta, packs, sizes, rfft = torch.device("meta"), make_mixed_packs(), set(), torch.fft.rfft
    monkeypatch.setattr(torch.fft, "rfft", lambda x, n: sizes.add(n) or rfft(x, n))
    assert make_augmenter(device=meta)(PackedFrames.from_packs(packs, meta), packs).audio.is_meta
    assert sizes == {1024, 32_768}


@pytest.mark.skipif(not torch.cuda.is_available(), reason="needs a GPU")
def test_gpu_matches_cpu_without_synchronizing(augmenter):
    cuda, packs = torch.device("cuda"), make_mixed_packs()
    gpu_augmenter, frames = make_augmenter(device=cuda), PackedFrames.from_packs(packs, cuda)
    gpu_augmenter(frames, packs)
    torch.cuda.set_sync_debug_mode("error")
    try:
        actual = gpu_augmenter(frames, packs).audio
    finally:
        torch.cuda.set_sync_debug_mode("default")
    expected = augmenter(PackedFrames.from_packs(packs, CPU), packs).audio
    torch.testing.assert_close(actual.cpu(), expected, atol=1e-3, rtol=0)
