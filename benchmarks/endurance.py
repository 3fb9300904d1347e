"""Resource usage of `triveni train` over several epochs of a corpus 10 times the cache size.

It uses a tiny tower, and reports the cache's peak size on disk, and each process type's peak
private memory in each third of training.
"""

import contextlib
import os
import re
import tempfile
import time
from collections import defaultdict
from collections.abc import Iterator
from pathlib import Path
from unittest import mock

import psutil

from benchmarks.corpus import write_shards
from benchmarks.harness import BenchmarkResult, make_parser, print_result
from tests.support.hub import StandInHub
from tests.support.local_loader import write_recipe
from tests.support.processes import get_process_tree, start_triveni, wait_for_exit

STREAM_COUNT, SHARD_ROWS = 4, 500
PROCESS_TYPE_PATTERN = re.compile(
    r"StreamActor|PlannerActor|TrainerActor|RateLimiterActor|raylet/raylet|bin/triveni"
)


def sample_private_memory(processes: list[psutil.Process]) -> dict[str, int]:
    """Return the largest private memory in bytes of each process type."""
    sizes: dict[str, int] = defaultdict(int)
    for process in processes:
        with contextlib.suppress(psutil.Error):
            title, memory = " ".join(process.cmdline()[:2]), process.memory_info()
            match = PROCESS_TYPE_PATTERN.search(title)
            default_type = "task worker" if title.startswith("ray::") else "other"
            process_type = match[0] if match else default_type
            sizes[process_type] = max(sizes[process_type], memory.rss - memory.shared)
    return sizes


def count_disk_bytes(directory: Path) -> int:
    """Return the allocated size of the files in `directory`, which excludes sparse regions."""
    total = 0
    for file in directory.rglob("*"):
        with contextlib.suppress(FileNotFoundError):
            total += 512 * file.stat().st_blocks * file.is_file()
    return total


def measure_resource_usage(work_directory: Path, epochs: float) -> Iterator[BenchmarkResult]:
    """Train for `epochs`, and yield the cache statistics and then each process type's memory."""
    directories = (work_directory / f"hub/s{n}" for n in range(STREAM_COUNT))
    files = [file for directory in directories for file in write_shards(directory, 1, SHARD_ROWS)]
    corpus_bytes = sum(file.stat().st_size for file in files)
    streams = [
        {"name": f"s{n}", "language": "hi", "files": f"hf://datasets/org/corpus/s{n}"}
        for n in range(STREAM_COUNT)
    ]
    recipe = write_recipe(
        work_directory,
        streams,
        data={"pack_frames": 1024, "max_seconds": 20, "shuffle_seconds": 600},
        train={"epochs": epochs},
        host={"cache_gb": corpus_bytes / 1e10, "checkpoint_steps": 50, "block_rows": 32},
    )
    samples, peak_cache_bytes = [], 0
    with StandInHub() as hub, mock.patch.dict(os.environ, hub.env):
        hub.add_repo("org/corpus", work_directory / "hub")
        driver = start_triveni("train", recipe, "--run", work_directory / "run")
        while driver.poll() is None:
            with contextlib.suppress(psutil.NoSuchProcess):
                sizes = sample_private_memory(get_process_tree(driver))
                if (work_directory / "run/steps.jsonl").exists() and "TrainerActor" in sizes:
                    samples.append(sizes)
            peak_cache_bytes = max(peak_cache_bytes, count_disk_bytes(work_directory / "cache"))
            time.sleep(0.5)
        wait_for_exit(driver, 0)
        sent_bytes = sum(request.bytes_sent for request in hub.requests)
    byte_counts = {"corpus": corpus_bytes, "limit": corpus_bytes / 10}
    byte_counts |= {"cache": peak_cache_bytes, "sent": sent_bytes}
    yield {f"{name}_mb": size / 1e6 for name, size in byte_counts.items()}
    third_length = len(samples) // 3
    for process_type in samples[0]:
        series_mb = [sizes[process_type] / 1e6 for sizes in samples]
        thirds = (series_mb[n * third_length :][:third_length] for n in range(3))
        yield {"process": process_type} | {f"third_{n}_mb": max(t) for n, t in enumerate(thirds, 1)}


def main() -> None:
    parser = make_parser(__doc__)
    parser.add_argument("--passes", type=float, default=3, help="number of epochs")
    arguments = parser.parse_args()
    with tempfile.TemporaryDirectory() as directory:
        for result in measure_resource_usage(Path(directory), arguments.passes):
            print_result(arguments, result)


if __name__ == "__main__":
    main()
