"""Time to resume 52 streams at step 10 and at step 10,000, on a running cluster with a mock Hub.

`first_batch_seconds` is from the start of the command to the end of its first step (tiny tower).
`needed_megabytes` is the size of the row groups in the current and the next shuffle window.
The late checkpoint is the early one with the loader position of step 10,000.
"""

import itertools
import json
import os
import shutil
import tempfile
import time
from collections.abc import Iterator
from dataclasses import replace
from pathlib import Path
from unittest import mock

from benchmarks.harness import BenchmarkResult, make_parser, print_result
from tests.support.hub import StandInHub
from tests.support.local_loader import LocalWorkers, iterate_batches, write_recipe
from tests.support.processes import read_jsonl, run_triveni, start_local_cluster
from tests.support.shards import write_stream
from triveni.jobs.config.recipe_files import load_recipe
from triveni.jobs.run_directory.layout import RunDirectory
from triveni.jobs.run_directory.loader import open_loader
from triveni.pipeline.loader.loader import Loader
from triveni.pipeline.loader.planner import LoaderPosition

STREAM_COUNT, ROW_COUNT = 52, 420
EARLY_STEP, LATE_STEP = 10, 10_000


def write_corpus(work_directory: Path, hub: StandInHub) -> str:
    """Serve `STREAM_COUNT` copies of one stream on `hub`, and return the recipe's path."""
    write_stream(work_directory, "talk", range(ROW_COUNT), shard_count=3)
    for index in range(STREAM_COUNT):
        hub.add_repo(f"org/s{index}", work_directory / "talk")
    streams = [
        {"name": f"s{index}", "language": "en", "files": f"hf://datasets/org/s{index}"}
        for index in range(STREAM_COUNT)
    ]
    settings = {"data": {"shuffle_seconds": 600}, "train": {"steps": 2 * LATE_STEP}}
    recipe: str = write_recipe(work_directory, streams, host={"block_rows": 8}, **settings)
    return recipe


def advance_checkpoint(run_directory: Path, loader: Loader) -> None:
    """Rewrite the run's `EARLY_STEP` checkpoint and step log as those of `LATE_STEP`."""
    *_, (_, position) = itertools.islice(iterate_batches(loader), LATE_STEP)
    checkpoints = RunDirectory.from_location(str(run_directory)).checkpoints
    early = checkpoints.load_checkpoint(EARLY_STEP)
    late_state = replace(early.state, step=LATE_STEP, position=position)
    checkpoints.save_checkpoint(replace(early, state=late_state), keep_count=1)
    last_record = read_jsonl(run_directory / "steps.jsonl")[-1]
    lines = (json.dumps(last_record | {"step": step}) + "\n" for step in range(1, LATE_STEP + 1))
    (run_directory / "steps.jsonl").write_text("".join(lines))


def count_needed_bytes(loader: Loader, position: LoaderPosition, hub: StandInHub) -> int:
    """Return the bytes that the planner alone downloads for one batch, with an empty cache."""
    shutil.rmtree(loader.cache.directory)
    request_count = len(hub.requests)
    next(iterate_batches(loader, position, LocalWorkers(loader)))
    return _count_cdn_bytes(hub, request_count)


def _count_cdn_bytes(hub: StandInHub, start_index: int) -> int:
    return sum(r.bytes_sent for r in hub.requests[start_index:] if r.kind == "cdn")


def measure_resume(
    work_directory: Path, hub: StandInHub, env: dict[str, str]
) -> Iterator[BenchmarkResult]:
    """Yield a result for each resume step, with an empty and then a warm cache."""
    recipe = write_corpus(work_directory, hub)
    runs = {step: work_directory / f"run-{step}" for step in (EARLY_STEP, LATE_STEP)}

    def train_until(run: Path, step: int) -> None:
        command = ["train", recipe, "--run", run, "--stop-after", step]
        run_triveni(*command, expected_exit_code=75, env=env)

    train_until(runs[EARLY_STEP], EARLY_STEP)
    loader = open_loader(load_recipe(recipe), RunDirectory.from_location(str(runs[EARLY_STEP])))
    advance_checkpoint(shutil.copytree(runs[EARLY_STEP], runs[LATE_STEP]), loader)
    stream_bytes = sum(file.stat().st_size for file in (work_directory / "talk").iterdir())
    for step, run in runs.items():
        checkpoint = RunDirectory.from_location(str(run)).checkpoints.load_checkpoint(step)
        needed_bytes = count_needed_bytes(loader, checkpoint.state.position, hub)
        shutil.rmtree(loader.cache.directory)
        for cache in ("empty", "warm"):
            run_copy = shutil.copytree(run, work_directory / f"{step}-{cache}")
            request_count, start_s = len(hub.requests), time.time()
            train_until(run_copy, step + 1)
            yield {
                "step": step,
                "cache": cache,
                "first_batch_seconds": read_jsonl(run_copy / "steps.jsonl")[-1]["time"] - start_s,
                "megabytes": _count_cdn_bytes(hub, request_count) / 1e6,
                "needed_megabytes": needed_bytes / 1e6,
                "corpus_megabytes": STREAM_COUNT * stream_bytes / 1e6,
            }


def main() -> None:
    arguments = make_parser(__doc__).parse_args()
    with (
        tempfile.TemporaryDirectory() as directory,
        StandInHub() as hub,
        mock.patch.dict(os.environ, hub.env),
        start_local_cluster("--nodes", 1, "--no-jobs") as cluster,
    ):
        for result in measure_resume(Path(directory), hub, cluster.env):
            print_result(arguments, result)


if __name__ == "__main__":
    main()
