"""Builders of tiny shards whose rows are identifiable from their samples."""

import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq

from triveni.pipeline import audio
from triveni.pipeline.batch import FRAME_SAMPLES, SAMPLE_RATE

TEXTS_BY_LANGUAGE = {
    "en": ["go home", "a cat", "see me"],
    "hi": ["घर चलो", "एक दिन", "मेरा bag"],
    "ta": ["வா", "நான் போ"],
}


def make_numbered_clip(number, seconds):
    """Return deterministic noise whose first sample is `number`."""
    samples = np.random.default_rng(number).integers(-3000, 3000, round(seconds * SAMPLE_RATE))
    samples[0] = number
    return samples.astype(np.int16)


def get_clip_numbers(pack):
    """Return the number of each clip in `pack`."""
    starts = np.cumsum([0] + [utterance.num_frames for utterance in pack.utterances])[:-1]
    return pack.samples[starts * FRAME_SAMPLES].tolist()


def make_row(number, language="en", seconds=None, **overrides):
    """Return a shard row with a numbered FLAC clip, a transcript, a speaker and a duration."""
    seconds = seconds or 0.6 + number * 37 % 29 / 20
    flac = audio.encode_flac(make_numbered_clip(number, seconds))
    row = {
        "audio": {"bytes": flac, "path": f"{number}.flac"},
        "text": TEXTS_BY_LANGUAGE[language][number % len(TEXTS_BY_LANGUAGE[language])],
        "speaker_id": f"s{number // 5}",
        "duration": seconds,
    }
    return row | overrides


def write_shard(path, rows, row_group_size=7):
    """Write `rows` as Parquet, and return the path as a string."""
    path.parent.mkdir(parents=True, exist_ok=True)
    pq.write_table(pa.Table.from_pylist(rows), path, row_group_size=row_group_size)
    return str(path)


def write_stream(directory, name, numbers, language="en", shard_count=2, **settings):
    """Write one row per number to `shard_count` shards, and return the stream's recipe entry."""
    rows = [make_row(number, language) for number in numbers]
    rows_per_shard = -(-len(rows) // shard_count)
    for start in range(0, len(rows), rows_per_shard):
        write_shard(
            directory / name / f"train-{start:04d}.parquet", rows[start : start + rows_per_shard]
        )
    return {"name": name, "language": language, "files": str(directory / name), **settings}
