"""Loader throughput, from Parquet bytes through Ray to the packs that a trainer receives.

flac     versus a plain read-and-decode loop, `datasets` streaming and Lhotse
codecs   `full_warm`'s codecs on 15% of clips, versus one ffmpeg process per clip
cores    one stream on one core, and on two
waiting  data wait of a trainer that runs at 70% of the loader's rate, with 100 ms of Hub latency
bytes    bytes downloaded in one epoch, versus the size of the row groups that have usable rows
"""

import contextlib
import itertools
import os
import subprocess
import tempfile
import time
from argparse import Namespace
from collections.abc import Callable, Iterator, Sequence
from pathlib import Path
from typing import Any
from unittest import mock

import psutil
import pyarrow.parquet as pq

from benchmarks.clips import add_clip_options, make_clip_rows
from benchmarks.corpus import make_recipe, prepare_in_process, write_shards
from benchmarks.harness import BenchmarkResult, make_parser, print_result, run_in_subprocess
from benchmarks.workspace import measure_process_tree_bytes
from tests.support.hub import StandInHub
from triveni.cpus import count_usable_cpus
from triveni.jobs.config.recipe import HostSettings
from triveni.jobs.runtime.cluster import connect_to_ray
from triveni.jobs.training.batch_prefetcher import BatchPrefetcher
from triveni.memory import disable_malloc_trim
from triveni.pipeline import audio
from triveni.pipeline.audio import codecs
from triveni.pipeline.augment_settings import CODEC_BIT_RATES
from triveni.pipeline.batch import FRAME_RATE, SAMPLE_RATE, Samples
from triveni.pipeline.loader.loader import Loader
from triveni.pipeline.loader.pack_fetcher import PackFetcher
from triveni.pipeline.loader.planner import LoaderPosition
from triveni.pipeline.prep.directory import Summary
from triveni.pipeline.shards.row_decoder import BlockDecoder

STREAM_COUNT, SHARD_COUNT, SHARD_ROWS = 4, 2, 1000
WARM_UP_SECONDS = 5
PEERS = "bare", "hugging_face", "lhotse"


def measure_flac_throughput(work_directory: Path, options: Namespace) -> Iterator[BenchmarkResult]:
    """Yield each other loader's speed at its best worker count, and then Triveni's."""
    files, patterns = _write_streams(work_directory, options)
    cpu_count = os.cpu_count() or 1
    worker_counts, best = range(cpu_count - 1, cpu_count + 2), {}
    for peer in options.peers:
        runs = (
            run_in_subprocess(_time_peer, peer, files, n, options.duration) for n in worker_counts
        )
        best[peer] = max(runs, key=lambda result: result["times_real_time"])
        yield best[peer]
    measured = run_in_subprocess(
        _time_triveni, _prepare_loader(work_directory, patterns), options.duration
    )
    yield measured | {f"times_{peer}": _compute_speedup(measured, best[peer]) for peer in best}


def measure_codec_throughput(work_directory: Path, options: Namespace) -> Iterator[BenchmarkResult]:
    """Yield the speed of codec augmentation with one process per clip, and then Triveni's."""
    augment = {"codec_probability": 0.15, "codecs": options.augment_codecs}
    loader = _prepare_loader(
        work_directory, _write_streams(work_directory, options)[1], augment=augment
    )
    baseline = run_in_subprocess(_time_triveni, _SubprocessLoader(**vars(loader)), options.duration)
    yield baseline | {"path": "one process per clip"}
    measured = run_in_subprocess(_time_triveni, loader, options.duration)
    per_core = {"times_real_time_per_core": measured["times_real_time"] / count_usable_cpus()}
    yield measured | per_core | {"times_baseline": _compute_speedup(measured, baseline)}


def measure_core_scaling(work_directory: Path, options: Namespace) -> Iterator[BenchmarkResult]:
    """Yield the speed of one stream on one core, and on two."""
    loader = _prepare_loader(work_directory, _write_streams(work_directory, options)[1][:1])
    one, two = (
        run_in_subprocess(_time_on_cores, count, loader, options.duration) for count in (1, 2)
    )
    yield one
    yield two | {"times_one_core": _compute_speedup(two, one)}


def measure_trainer_wait(work_directory: Path, options: Namespace) -> Iterator[BenchmarkResult]:
    """Yield the unthrottled speed, and then the data wait of a trainer at 70% of that speed."""
    _write_streams(work_directory, options)
    with _serve_shards(work_directory, latency_s=0.1):
        patterns = [f"hf://datasets/org/corpus/s{index}" for index in range(STREAM_COUNT)]
        host = {"cache_dir": str(work_directory / "cache"), "cache_gb": 0}
        loader = _prepare_loader(work_directory, patterns, host=host)
        yield (unthrottled := run_in_subprocess(_time_triveni, loader, options.duration))
        trainer_speed = 0.7 * unthrottled["times_real_time"]
        yield run_in_subprocess(_time_triveni, loader, 2 * options.duration, trainer_speed)


def measure_downloaded_bytes(work_directory: Path, options: Namespace) -> Iterator[BenchmarkResult]:
    """Yield the bytes downloaded by prep and one epoch. The first four row groups are held out."""
    files = write_shards(work_directory / "shards/s0", SHARD_COUNT, SHARD_ROWS)
    held_out = pq.read_table(files[0]).slice(0, 430)
    pq.write_table(held_out, work_directory / "test.parquet")
    test = {"name": "test", "language": "hi", "files": str(work_directory / "test.parquet")}
    with _serve_shards(work_directory) as hub:
        loader = _prepare_loader(work_directory, ["hf://datasets/org/corpus/s0"], eval=[test])
        result = run_in_subprocess(_read_one_epoch, loader)
        sent_bytes = sum(request.bytes_sent for request in hub.requests)
    groups = [pq.read_metadata(f).row_group(g) for f in files for g in range(SHARD_ROWS // 100)]
    chunks = (group.column(c) for group in groups[4:] for c in range(group.num_columns))
    usable_bytes = sum(chunk.total_compressed_size for chunk in chunks)
    ratio = sent_bytes / usable_bytes
    yield result | {"bytes_with_prep": sent_bytes, "usable_bytes": usable_bytes, "ratio": ratio}


def _prepare_loader(work_directory: Path, patterns: Sequence[str], **settings: Any) -> Loader:
    recipe = make_recipe(work_directory, patterns, **settings)
    return prepare_in_process(recipe, work_directory / "run")


def _write_streams(work_directory: Path, options: Namespace) -> tuple[list[Path], list[str]]:
    clips = make_clip_rows(options.codec, options.seconds)
    directories = [work_directory / f"shards/s{index}" for index in range(STREAM_COUNT)]
    files = [file for d in directories for file in write_shards(d, SHARD_COUNT, SHARD_ROWS, clips)]
    return files, [*map(str, directories)]


@contextlib.contextmanager
def _serve_shards(work_directory: Path, latency_s: float = 0) -> Iterator[Any]:
    with StandInHub(latency_s=latency_s) as hub, mock.patch.dict(os.environ, hub.env):
        hub.add_repo("org/corpus", work_directory / "shards")
        yield hub


def _compute_speedup(measured: BenchmarkResult, baseline: BenchmarkResult) -> float:
    return measured["times_real_time"] / baseline["times_real_time"]


def _measure_memory_gb() -> float:
    return measure_process_tree_bytes(psutil.Process()) / 1e9


def _time_peer(
    name: str, files: Sequence[Path], worker_count: int, seconds: float
) -> BenchmarkResult:
    import torch

    from benchmarks import peers

    torch.multiprocessing.set_start_method("fork", force=True)
    torch.set_num_threads(1)
    batch_durations = peers.LOADERS[name](files, worker_count)

    def measure_speed(duration_s: float) -> float:
        start, audio_s = time.perf_counter(), 0.0
        while time.perf_counter() - start < duration_s:
            audio_s += next(batch_durations)
        return audio_s / (time.perf_counter() - start)

    next(batch_durations)
    measure_speed(WARM_UP_SECONDS / 2)
    speed = measure_speed(seconds / 2)
    peak_gb = _measure_memory_gb()
    return {"path": name, "workers": worker_count, "times_real_time": speed, "peak_gb": peak_gb}


def _time_triveni(
    loader: Loader, seconds: float, trainer_speed: float | None = None
) -> BenchmarkResult:
    """Time whole shuffle windows, after a warm-up.

    With `trainer_speed` (a multiple of real time), sleep after each batch to simulate a trainer.
    """
    disable_malloc_trim()  # As in a trainer.
    with connect_to_ray():
        prefetcher = BatchPrefetcher(loader, LoaderPosition(), HostSettings())
        fetcher = PackFetcher(loader.corpus.data.pack_frames)

        def measure_speed(duration_s: float) -> BenchmarkResult:
            start, window = time.perf_counter(), None
            audio_s = wait_s = 0.0
            while True:
                request_start = time.perf_counter()
                _, position, pack_references, _ = prefetcher.get_next_batch(lambda: False)
                _, packs = fetcher.fetch_packs(*pack_references)
                wait_s += time.perf_counter() - request_start
                step_seconds = sum(u.num_frames for p in packs for u in p.utterances) / FRAME_RATE
                audio_s += step_seconds
                prefetcher.prefetch_batch()
                time.sleep(step_seconds / trainer_speed if trainer_speed else 0)
                elapsed_s = time.perf_counter() - start
                if elapsed_s > duration_s and window not in (None, position.window):
                    waits = {"percent_waiting": 100 * wait_s / elapsed_s} if trainer_speed else {}
                    return {"path": "triveni", "times_real_time": audio_s / elapsed_s} | waits
                window = position.window

        measure_speed(5 * WARM_UP_SECONDS)  # Lets each process map the object store's pages.
        return measure_speed(seconds) | {"peak_gb": _measure_memory_gb()}


def _time_on_cores(core_count: int, loader: Loader, seconds: float) -> BenchmarkResult:
    os.sched_setaffinity(0, sorted(os.sched_getaffinity(0))[:core_count])
    return _time_triveni(loader, seconds) | {"cores": core_count}


def _read_one_epoch(loader: Loader) -> BenchmarkResult:
    [(name, stream)] = loader.create_streams(loader.corpus.streams).items()
    rows = loader.prep_directory.load_record(Summary).streams[name].rows
    blocks = (stream.read_block(start, min(64, rows - start)) for start in range(0, rows, 64))
    return {"rows": sum(1 for _ in itertools.chain.from_iterable(blocks))}


def _apply_codec_in_subprocesses(name: str, jobs: Sequence[tuple[Samples, int]]) -> list[Samples]:
    """Encode and decode each clip. Only encoding starts a process, which favors this baseline."""
    outputs = {
        "gsm": "-ar 8000 -c:a libgsm_ms -f wav",
        "opus": "-c:a libopus -b:a {} -f ogg",
        "amr": "-ar 8000 -c:a libopencore_amrnb -b:a {} -f amr",
    }
    clips = []
    for clip, bit_rate in jobs:
        options = outputs[name].format(bit_rate)
        command = f"ffmpeg -v error -f s16le -ar {SAMPLE_RATE} -i - {options} -"
        encoded = subprocess.check_output(command.split(), input=clip.tobytes())
        clips.append(audio.decode_audio(encoded))
    return clips


class _SubprocessDecoder(BlockDecoder):
    def __call__(self, *arguments: Any) -> Any:
        with mock.patch.object(codecs, "_round_trip_clips", _apply_codec_in_subprocesses):
            return super().__call__(*arguments)


class _SubprocessLoader(Loader):
    def create_decoder(self) -> BlockDecoder:
        return _SubprocessDecoder(**vars(super().create_decoder()))


WORKLOADS: dict[str, Callable[[Path, Namespace], Iterator[BenchmarkResult]]] = {
    "flac": measure_flac_throughput,
    "codecs": measure_codec_throughput,
    "cores": measure_core_scaling,
    "waiting": measure_trainer_wait,
    "bytes": measure_downloaded_bytes,
}


def main() -> None:
    parser = make_parser(__doc__)
    parser.add_argument("work", choices=WORKLOADS)
    parser.add_argument("--duration", type=float, default=15, help="minimum seconds to measure")
    parser.add_argument("--peers", nargs="+", choices=PEERS, default=PEERS, help="of `flac`")
    parser.add_argument("--augment-codecs", nargs="+", default=list(CODEC_BIT_RATES))
    add_clip_options(parser)
    arguments = parser.parse_args()
    with tempfile.TemporaryDirectory() as directory:
        for result in WORKLOADS[arguments.work](Path(directory), arguments):
            print_result(arguments, result)


if __name__ == "__main__":
    from benchmarks import loader  # Ray's workers cannot import the classes of `__main__`.

    loader.main()
