"""Single-process prep from a mock Hub, at two corpus sizes 10x apart.

It extrapolates to `full_warm` from the time per row and the requests per row group.
"""

import os
import tempfile
import time
from pathlib import Path
from unittest import mock

import pyarrow as pa
import pyarrow.parquet as pq

from benchmarks.corpus import make_clips, make_recipe, prepare_in_process
from benchmarks.harness import BenchmarkResult, make_parser, print_result, run_in_subprocess
from tests.support.hub import StandInHub
from triveni.jobs.config.recipe_files import load_recipe
from triveni.jobs.synthetic.sentences import generate_sentences
from triveni.pipeline.prep.shard_selection import CODE_MIXED_FRACTION, USABLE_FRACTION

SHARD_ROWS, ROW_GROUP_SIZE = 5000, 1000
REAL_SHARD_MB, REAL_ROW_SECONDS = 500, 6.5
REAL_ROW_GROUP_MB = {"indicvoices": 100, "kathbath": 16}
DEFAULT_ROW_GROUP_MB = 16
"""For corpora whose row group size is unknown: the smallest known size."""
LATENCY_SECONDS = 0.1


def write_shards(directory: Path, shard_count: int) -> None:
    """Write shards whose rows all have the same audio, which dictionary encoding stores once."""
    texts, clip = 2 * generate_sentences("hi+en", SHARD_ROWS // 2, 0), make_clips()[0]
    for index in range(shard_count):
        table = pa.table(
            {
                "text": [f"{text} {texts[row - 1 - index]}" for row, text in enumerate(texts)],
                "audio": [clip["audio"]["bytes"]] * SHARD_ROWS,
                "duration": [REAL_ROW_SECONDS] * SHARD_ROWS,
                "speaker_id": [f"{index}-{row // 200}" for row in range(SHARD_ROWS)],
            }
        )
        pq.write_table(table, directory / f"{index}.parquet", ROW_GROUP_SIZE)


def time_prep(work_directory: Path) -> BenchmarkResult:
    recipe = make_recipe(work_directory, ["hf://datasets/org/corpus"], dev={"max_hours": 0.1})
    start = time.perf_counter()
    prepare_in_process(recipe, work_directory / "run")
    return {"seconds": time.perf_counter() - start}


def measure_prep(shard_count: int) -> BenchmarkResult:
    """Return the time, peak memory and Hub request counts of preparing `shard_count` shards."""
    with tempfile.TemporaryDirectory() as directory, StandInHub() as hub:
        (shard_directory := Path(directory, "shards")).mkdir()
        write_shards(shard_directory, shard_count)
        hub.add_repo("org/corpus", shard_directory)
        with mock.patch.dict(os.environ, hub.env):
            result = run_in_subprocess(time_prep, Path(directory))
        requests = {kind: len(hub.get_requests(kind)) for kind in ("resolve", "cdn")}
    return {"rows": shard_count * SHARD_ROWS} | result | requests


def extrapolate_to_full_warm(measured: BenchmarkResult) -> BenchmarkResult:
    """Scale a result of `measure_prep` to the rows, shards and row groups of `full_warm`."""
    rows = shards = row_groups = 0.0
    for stream in load_recipe("full_warm").streams:
        usable_fraction = USABLE_FRACTION * (CODE_MIXED_FRACTION if stream.code_mixed_only else 1)
        hours = (stream.hours or 0) / usable_fraction
        megabytes = hours * (stream.megabytes_per_hour or 0)
        rows += hours * 3600 / REAL_ROW_SECONDS
        shards += megabytes / REAL_SHARD_MB
        row_groups += megabytes / REAL_ROW_GROUP_MB.get(stream.corpus, DEFAULT_ROW_GROUP_MB)
    range_requests = row_groups * measured["cdn"] / (measured["rows"] / ROW_GROUP_SIZE)
    return {
        "projected": "full_warm",
        "rows": round(rows),
        "resolve": round(shards * measured["resolve"] / (measured["rows"] / SHARD_ROWS)),
        "cdn": round(range_requests),
        "core_minutes": rows * measured["seconds"] / measured["rows"] / 60,
        "minutes_of_latency": range_requests * LATENCY_SECONDS / 60,
    }


def main() -> None:
    parser = make_parser(__doc__)
    parser.add_argument(
        "--shards", type=int, default=4, help="5,000-row shards at the smaller size"
    )
    arguments = parser.parse_args()
    small, large = measure_prep(arguments.shards), measure_prep(10 * arguments.shards)
    print_result(arguments, small)
    print_result(arguments, large | {"times_small": large["seconds"] / small["seconds"]})
    print_result(arguments, extrapolate_to_full_warm(large))


if __name__ == "__main__":
    main()
