"""Sampled augmentations follow the settings, and invalid settings are rejected."""

from collections import Counter

import numpy as np
import pytest

from triveni.pipeline.augment_settings import (
    AugmentSettings,
    EffectWeights,
    sample_codec,
    sample_effect,
)
from triveni.pipeline.batch import EffectKind


def test_sampled_frequencies_match_the_settings():
    settings, sample_count = AugmentSettings(probability=0.5, codec_probability=0.15), 20_000
    rng = np.random.default_rng(0)
    effects = [e for _ in range(sample_count) if (e := sample_effect(settings, rng))]
    codecs = [c for _ in range(sample_count) if (c := sample_codec(settings, rng))]

    frequencies = {kind: n / sample_count for kind, n in Counter(e.kind for e in effects).items()}
    assert frequencies == pytest.approx(
        {k: w / 2 for k, w in vars(settings.weights).items()}, abs=0.007
    )
    frequencies = {name: n / sample_count for name, n in Counter(c.name for c in codecs).items()}
    assert frequencies == pytest.approx({"gsm": 0.05, "opus": 0.05, "amr": 0.05}, abs=0.005)
    snrs = [e.snr_db for e in effects if e.kind is EffectKind.NOISE]
    assert np.quantile(snrs, [0, 0.5, 1]) == pytest.approx([5, 12.5, 20], abs=0.5)
    speeds = {(e.kind is EffectKind.SPEED, e.speed_percent) for e in effects}
    assert speeds == {(False, 100), (True, 90), (True, 110)}


@pytest.mark.parametrize(
    ("settings", "message"),
    [
        ({"probability": 50}, "from 0 to 1"),
        ({"codec_probability": float("nan")}, "from 0 to 1"),
        ({"snr_db": (20, 5)}, "low <= high"),
        ({"rt60_seconds": (300, 900)}, "high <= 2"),
        ({"rooms": -1}, "from 0 to"),
        ({"rooms": 0}, "give impulse_folders"),
        ({"speeds": (0.905,)}, "steps of 0.01"),
        ({"speeds": ()}, "speeds is empty"),
        ({"codecs": ("amrnb",)}, "Did you mean 'amr'"),
        ({"codecs": (), "codec_probability": 0.1}, "codecs is empty"),
        ({"weights": EffectWeights(**dict.fromkeys(EffectKind, 0))}, "all weights are 0"),
    ],
)
def test_invalid_settings_are_rejected(settings, message):
    with pytest.raises(ValueError, match=message):
        AugmentSettings(**{"probability": 0.5} | settings)
