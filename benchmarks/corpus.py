"""Synthetic shards for benchmarks: espeak-ng plus noise, in 16 kHz FLAC clips of about 5 s."""

import functools
import itertools
from collections.abc import Callable, Sequence
from pathlib import Path
from typing import Any

import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq

from triveni.jobs.config.recipe import Recipe
from triveni.jobs.run_directory.layout import RunDirectory
from triveni.jobs.stages.prep import prepare_run
from triveni.jobs.synthetic.sentences import generate_sentences
from triveni.jobs.synthetic.synthesizers import synthesize_espeak
from triveni.pipeline import audio
from triveni.pipeline.batch import SAMPLE_RATE
from triveni.pipeline.loader.loader import Loader

DISTINCT_CLIP_COUNT = 100
ROW_GROUP_SIZE = 100
ROWS_PER_SPEAKER = 50


@functools.cache
def make_clips() -> list[dict[str, Any]]:
    """Return `DISTINCT_CLIP_COUNT` code-mixed rows with `audio`, `text` and `duration` columns."""
    texts = generate_sentences("hi+en", 3 * DISTINCT_CLIP_COUNT, 0)
    rng, clips = np.random.default_rng(0), []
    for index in range(DISTINCT_CLIP_COUNT):
        text = " ".join(texts[3 * index :][: 1 + index % 3])
        samples = synthesize_espeak(text, "hi", index % 10) // 4
        samples += rng.normal(0, 30, len(samples)).astype(np.int16)
        flac = {"bytes": audio.encode_flac(samples), "path": f"{index}.flac"}
        clips.append({"audio": flac, "text": text, "duration": len(samples) / SAMPLE_RATE})
    return clips


def write_shards(
    directory: Path, shard_count: int, rows_per_shard: int, clips: Sequence[dict[str, Any]] = ()
) -> list[Path]:
    """Write shards that repeat `clips` or `make_clips()`, sorted by speaker as real shards are."""
    directory.mkdir(parents=True)
    files = [directory / f"train-{index:05d}.parquet" for index in range(shard_count)]
    for index, file in enumerate(files):
        rows = [
            clip | {"speaker_id": f"{directory.name}-{index}-{row // ROWS_PER_SPEAKER}"}
            for row, clip in zip(range(rows_per_shard), itertools.cycle(clips or make_clips()))
        ]
        pq.write_table(pa.Table.from_pylist(rows), file, ROW_GROUP_SIZE, use_dictionary=False)
    return files


def make_recipe(work_directory: Path, patterns: Sequence[str], **settings: Any) -> Recipe:
    """Return a recipe with one stream per pattern, and `full_warm`'s batch and shuffle sizes."""
    streams = [{"name": f"s{n}", "language": "hi", "files": p} for n, p in enumerate(patterns)]
    return Recipe.from_dict(
        {
            "streams": streams,
            "data": {"pack_frames": 2016, "max_seconds": 40},
            "dev": {"fraction": 0, "min_hours": 0},
            "train": {"steps": 1000, "packs_per_step": 28},
            "host": {"cache_dir": str(work_directory / "cache")},
        }
        | settings
    )


def prepare_in_process(recipe: Recipe, run_directory: Path) -> Loader:
    """Run prep without Ray, and return the run's loader."""
    return prepare_run(recipe, RunDirectory.from_location(str(run_directory)), None, _run_inline)


def _run_inline(title: str, tasks: Sequence[Callable[[], Any]]) -> list[Any]:
    return [task() for task in tasks]
