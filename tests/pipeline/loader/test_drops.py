"""An unusable row is dropped with its address and reason, and the other rows are trained on."""

import io
import itertools
import json

import numpy as np
import pytest
import soundfile

from tests.support.local_loader import iterate_batches, prepare_test_loader, take_batches
from tests.support.shards import get_clip_numbers, make_row, write_shard
from triveni.errors import InputError


def make_row_with_audio(number, data):
    return make_row(number, audio={"bytes": data, "path": "clip.wav"})


def make_nan_wav():
    file = io.BytesIO()
    soundfile.write(file, np.full(16_000, np.nan), 16_000, format="WAV", subtype="FLOAT")
    return file.getvalue()


def prepare_rows(directory, rows):
    files = write_shard(directory / "talk.parquet", rows)
    return prepare_test_loader(directory, [{"name": "talk", "language": "en", "files": files}])


def test_dropped_rows_are_reported_identically_after_resume(tmp_path):
    invalid_rows = [
        ("undecodable", make_row_with_audio(0, make_row(0)["audio"]["bytes"][:5000])),
        ("no_audio", make_row_with_audio(1, b"")),
        ("no_audio", make_row(2, audio=None)),
        ("undecodable", make_row_with_audio(3, b"<html><body>Not found</body></html>")),
        ("undecodable", make_row_with_audio(4, make_nan_wav())),
        ("too_long", make_row(5, seconds=5, duration=1.0)),
        ("too_many_labels", make_row(6, seconds=0.5, text="a b c d e " * 6)),
        ("no_text", make_row(7, text=None)),
        ("empty_text", make_row(8, text=" ?! ")),
        ("too_short", make_row(9, seconds=0.2)),
    ]
    loader = prepare_rows(
        tmp_path, [row for _, row in invalid_rows] + [make_row(n) for n in range(10, 40)]
    )
    batches, positions = zip(*itertools.islice(iterate_batches(loader), 20), strict=True)

    prep_file = loader.prep_directory.get_dropped_rows_file(loader.get_active_sources()["talk"])
    prep_lines = prep_file.read_bytes().splitlines()
    drops = {(d["shard"], d["row"], d["reason"]) for d in map(json.loads, prep_lines)}
    drops |= {drop for batch in batches for stream, drop in batch.dropped_rows if stream == "talk"}
    assert drops == {("talk.parquet", row, reason) for row, (reason, _) in enumerate(invalid_rows)}
    trained = {n for batch in batches for pack in batch.packs for n in get_clip_numbers(pack)}
    assert trained == set(range(10, 40))
    assert [b.dropped_rows for b in take_batches(loader, 12, positions[7])] == [
        b.dropped_rows for b in batches[8:]
    ]


@pytest.mark.parametrize(
    ("text", "head"),
    [("7777777", "pieces"), ("internationalisation", "phones")],
    ids=["only through repeats", "only for the phonetic head"],
)
def test_a_clip_too_short_for_one_head_is_dropped(tmp_path, text, head):
    words = f"{text} go" if head == "pieces" else text
    rows = [make_row(n, seconds=0.5 if n == 0 else 2, text=words) for n in range(30)]
    batches = take_batches(prepare_rows(tmp_path, rows), 20)
    labels = batches[0].packs[0].utterances[0].labels
    assert len(labels.pieces) <= 13 < labels.min_frames
    assert {drop[1:] for b in batches for _, drop in b.dropped_rows} == {(0, "too_many_labels")}


def test_a_stream_of_mostly_unreadable_audio_stops_the_run(tmp_path):
    rows = [make_row_with_audio(n, b"junk") if n % 4 else make_row(n) for n in range(40)]
    with pytest.raises(InputError, match=r"clips of talk cannot be read, such as row \d+ of talk"):
        take_batches(prepare_rows(tmp_path, rows), 20)


def test_a_stream_of_mostly_unusable_text_stops_prep(tmp_path):
    rows = [make_row(n, "ta" if n % 4 else "en") for n in range(40)]
    with pytest.raises(InputError, match="Most rows of talk are unusable: 30 wrong_script"):
        prepare_rows(tmp_path, rows)


def test_stream_with_every_row_dropped_raises_instead_of_looping(tmp_path):
    rows = [make_row(n, seconds=0.5, text="a b c d e " * 6) for n in range(5)]
    with pytest.raises(InputError, match="Every row in one epoch of talk was dropped"):
        take_batches(prepare_rows(tmp_path, rows), 1)
