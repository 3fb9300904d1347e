"""Planner speed on the streams of `full_warm`: sampling, shuffling, packing and digests.

Rows are precomputed, and are unpickled as they would be from Ray.
"""

import pickle
import time
from typing import Any

import numpy as np

from benchmarks.harness import BenchmarkResult, make_parser, print_result, run_in_subprocess
from triveni.jobs.config.recipe_files import load_recipe
from triveni.pipeline.batch import FRAME_RATE, SAMPLE_RATE
from triveni.pipeline.loader.planner import LoaderPosition, Planner, StreamSpec
from triveni.pipeline.loader.prefetcher import StreamPrefetcher
from triveni.pipeline.shards.rows import DecodedRow, DroppedRow

TARGET_TIMES_REAL_TIME = 100_000


class PrecomputedWorkers:
    """A `LoaderWorkers` that returns pickled blocks of random rows immediately."""

    def __init__(self, block_rows: int) -> None:
        rng = np.random.default_rng(0)
        blocks = ([_make_random_row(rng) for _ in range(block_rows)] for _ in range(101))
        self.blocks = [pickle.dumps(block) for block in blocks]

    def request_block(self, stream_name: str, start: int, row_count: int) -> tuple[Any, Any]:
        return self.blocks[(len(stream_name) + start) % len(self.blocks)], None

    def wait_for_rows(self, request: Any) -> list[DecodedRow | DroppedRow]:
        return pickle.loads(request)


def _make_random_row(rng: np.random.Generator) -> DecodedRow:
    seconds = float(np.clip(rng.gamma(2, 3.5), 0.5, 20))
    return DecodedRow(0, round(seconds * SAMPLE_RATE), rng.bytes(16))


def measure_planner(step_count: int) -> BenchmarkResult:
    """Plan `step_count` batches, and return the speed and the packing efficiency."""
    recipe = load_recipe("full_warm")
    stream_hours = {stream.name: stream.hours or 0 for stream in recipe.streams}
    total_hours, block_rows = sum(stream_hours.values()), recipe.host.block_rows
    specs = {
        name: StreamSpec(hours / total_hours, round(hours * 3600 / 7), hours * 3600)
        for name, hours in stream_hours.items()
    }
    prefetcher = StreamPrefetcher(PrecomputedWorkers(block_rows), block_rows)
    planner = Planner(prefetcher, specs, recipe.data, recipe.train.packs_per_step, 0, None)
    position, frame_count, start = LoaderPosition(), 0, time.perf_counter()
    for _ in range(step_count):
        batch, position = planner.plan_batch(position)
        frame_count += batch.frame_count
    speed = frame_count / FRAME_RATE / (time.perf_counter() - start)
    capacity_frames = step_count * recipe.train.packs_per_step * recipe.data.pack_frames
    return {
        "streams": len(specs),
        "times_real_time": speed,
        "times_target": speed / TARGET_TIMES_REAL_TIME,
        "percent_full": 100 * frame_count / capacity_frames,
    }


if __name__ == "__main__":
    print_result(make_parser(__doc__).parse_args(), run_in_subprocess(measure_planner, 500))
