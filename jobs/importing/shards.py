"""Write the shards in a process pool. The output does not depend on the number of processes."""

import contextlib
import multiprocessing
import os
import signal
import threading
from collections import defaultdict
from collections.abc import Iterator, Sequence
from concurrent.futures import BrokenExecutor, ProcessPoolExecutor
from contextlib import ExitStack
from functools import partial
from itertools import chain
from multiprocessing.connection import Connection, wait
from pathlib import Path

import pyarrow as pa
import pyarrow.parquet as pq

from triveni.cpus import count_usable_cpus
from triveni.errors import TriveniError
from triveni.jobs.importing.clip_extraction import EncodedClip, extract_clips
from triveni.jobs.runtime.progress import open_progress_bar
from triveni.pipeline.manifests.entries import ManifestEntry
from triveni.pipeline.shards.shard_writer import (
    SHARD_SCHEMA,
    ShardRow,
    open_shard_writer,
    split_into_row_groups,
)
from triveni.storage.store import Store

MIN_SHARD_ROWS, MAX_SHARD_ROWS = 200, 5000
"""Bounds of a shard's target row count, which it may exceed to complete its last recording."""
TARGET_SHARD_COUNT = 64

EntriesByRecording = list[list[ManifestEntry]]
DecodeResult = tuple[float, str, str]
"""An entry's `duration_s`, `drop_reason` and `drop_detail`."""


def get_split_directory(language: str, split: str) -> str:
    """Return the directory of a split's shards, relative to the output directory."""
    return f"{language}/{split}"


def write_shards(entries: Sequence[ManifestEntry], output_directory: Path) -> None:
    """Write `entries` as Parquet shards. Each entry gets its `duration_s` or is marked dropped."""
    tasks = _partition_entries(entries)
    with ExitStack() as stack:
        advance = stack.enter_context(open_progress_bar("Writing shards", len(tasks)))
        worker_count = min(len(tasks), count_usable_cpus())
        map_tasks = stack.enter_context(_start_pool(worker_count)).map if worker_count > 1 else map
        results = map_tasks(partial(_write_task_shards, output_directory), range(len(tasks)), tasks)
        try:
            for task, task_results in zip(tasks, results, strict=True):
                for entry, result in zip(chain(*task), task_results, strict=True):
                    entry.duration_s, entry.drop_reason, entry.drop_detail = result
                advance("")
        except BrokenExecutor:
            message = "A decoder process was killed, possibly out of memory. Run the import again."
            raise TriveniError(message) from None


@contextlib.contextmanager
def _start_pool(worker_count: int) -> Iterator[ProcessPoolExecutor]:
    """Yield a pool whose workers exit when a pipe closes: on an error, or if this process dies."""
    context = multiprocessing.get_context("spawn")
    receiver, sender = context.Pipe(duplex=False)
    pool = ProcessPoolExecutor(worker_count, context, _initialize_worker, (receiver,))
    with receiver, sender:
        try:
            yield pool
        except BaseException:
            sender.close()
            raise
        finally:
            pool.shutdown(cancel_futures=True)


def _initialize_worker(receiver: Connection) -> None:
    def exit_on_close() -> None:
        wait([receiver])
        os._exit(1)

    signal.signal(signal.SIGINT, signal.SIG_IGN)
    threading.Thread(target=exit_on_close, daemon=True).start()


def _partition_entries(entries: Sequence[ManifestEntry]) -> list[EntriesByRecording]:
    by_recording = defaultdict(list)
    for entry in sorted(entries, key=lambda entry: (entry.language, entry.split)):
        by_recording[entry.resolved_audio_path, entry.channel].append(entry)
    target_row_count = min(max(len(entries) // TARGET_SHARD_COUNT, MIN_SHARD_ROWS), MAX_SHARD_ROWS)
    tasks: list[EntriesByRecording] = []
    row_count = target_row_count
    for recording in by_recording.values():
        if row_count >= target_row_count:
            tasks.append([])
            row_count = 0
        tasks[-1].append(recording)
        row_count += len(recording)
    return tasks


def _write_task_shards(
    output_directory: Path, task_index: int, task: EntriesByRecording
) -> list[DecodeResult]:
    """Write one shard for each language and split in `task`."""
    writers: dict[str, pq.ParquetWriter] = {}
    rows = (_build_shard_row(clip) for entries in task for clip in extract_clips(entries))
    with ExitStack() as stack:
        for row_group in split_into_row_groups(rows):
            for directory in dict.fromkeys(row["directory"] for row in row_group):
                if directory not in writers:
                    file = Store(str(output_directory / directory / f"{task_index:05}.parquet"))
                    output = stack.enter_context(file.open_atomic_writer())
                    writers[directory] = stack.enter_context(open_shard_writer(output))
                split_rows = [row for row in row_group if row["directory"] == directory]
                writers[directory].write_table(pa.Table.from_pylist(split_rows, SHARD_SCHEMA))
    return [(entry.duration_s, entry.drop_reason, entry.drop_detail) for entry in chain(*task)]


def _build_shard_row(clip: EncodedClip) -> ShardRow:
    entry, audio_bytes, suffix = clip
    audio_path = entry.normalized_audio_path
    return {
        "directory": get_split_directory(entry.language, entry.split),
        "audio": {"bytes": audio_bytes, "path": Path(audio_path).stem + suffix},
        "text": entry.text,
        "speaker_id": entry.speaker or None,
        "recording": audio_path,
        "duration": entry.duration_s,
        "id": entry.row_id,
    }
