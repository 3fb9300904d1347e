"""Non-speech clips have no text, cover all levels, and are disjoint between splits."""

import numpy as np
import pyarrow.parquet as pq
import pytest

from triveni.jobs.synthetic.corpora import generate_shards
from triveni.jobs.synthetic.noise import generate_noise_clip
from triveni.pipeline import audio
from triveni.storage.store import Store

pytestmark = pytest.mark.slow


@pytest.fixture(scope="module")
def splits(tmp_path_factory):
    urls = [f"synthetic://noise/none/{split}" for split in ("train", "test")]
    directory = Store(str(tmp_path_factory.mktemp("noise")))
    files = generate_shards(urls, directory, lambda title, tasks: [task() for task in tasks])
    tables = (pq.read_table(files[url]).to_pylist() for url in urls)
    return [
        [r | {"samples": audio.decode_audio(r["audio"]["bytes"])} for r in rows] for rows in tables
    ]


def test_clips_have_empty_text_and_durations_of_1_to_8_seconds(splits):
    assert list(map(len, splits)) == [400, 100]
    for row in splits[0] + splits[1]:
        assert row["text"] == ""
        assert 1 <= row["duration"] == len(row["samples"]) / 16_000 <= 8


def test_peak_levels_cover_every_decade_down_to_silence(splits):
    for rows in splits:
        peaks = [np.abs(row["samples"]).max() for row in rows]
        counts, _ = np.histogram(peaks, [0, 1, 10, 100, 1000, 10_400])
        assert counts[0] == len(rows) / 20
        assert counts.min() >= len(rows) / 20 and counts.sum() == len(rows)


def test_splits_share_no_speaker_or_audio(splits):
    for key in (lambda row: row["speaker_id"], lambda row: row["samples"].tobytes()):
        train, test = (set(map(key, rows)) for rows in splits)
        assert not train & test


def test_clip_depends_only_on_split_and_index(splits):
    assert np.array_equal(generate_noise_clip("test", 7), splits[1][7]["samples"])


def compute_spectrum(samples):
    return np.abs(np.fft.rfft(samples[:16_000].astype(float))) ** 2  # 1 Hz per bin.


def test_hum_has_five_harmonics_of_50_or_60_hz(splits):
    mains = set()
    clips = [row["samples"] for row in splits[0][1:60:3] if row["samples"].any()]
    for power in map(compute_spectrum, clips):
        [hz] = [hz for hz in (50, 60) if power[hz : 5 * hz + 1 : hz].sum() > 0.99 * power.sum()]
        mains.add(hz)
    assert mains == {50, 60}


def test_noise_has_white_pink_and_brown_spectra(splits):
    loud = [row["samples"] for row in splits[0][::3] if row["samples"].max() > 1000]
    slopes = [
        np.log10(p[100:200].mean() / p[1000:2000].mean()) for p in map(compute_spectrum, loud)
    ]
    assert set(np.rint(slopes)) == {0, 1, 2}
