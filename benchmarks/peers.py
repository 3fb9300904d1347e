"""Baseline loaders of Parquet shards. Each yields every batch's audio duration in seconds."""

import io
import itertools
import os
from collections.abc import Iterator, Sequence
from pathlib import Path
from typing import Any

import numpy as np
import pyarrow.parquet as pq
import soundfile
import soxr
import torch
from torch.utils.data import DataLoader, IterableDataset, get_worker_info

from triveni.pipeline.batch import SAMPLE_RATE

BATCH_SECONDS = 600
BATCH_ROWS = 80


def iterate_decode_only(files: Sequence[Path], num_workers: int) -> Iterator[float]:
    """Read and decode without returning the samples. This is the upper bound for any loader."""
    yield from DataLoader(_DecodeOnlyDataset(files), batch_size=None, num_workers=num_workers)


def iterate_hugging_face(files: Sequence[Path], num_workers: int) -> Iterator[float]:
    """Stream and shuffle with `datasets`, decode to int16 with soundfile, and pad."""
    os.environ["HF_HUB_OFFLINE"] = "1"
    from datasets import IterableDataset

    rows = IterableDataset.from_parquet([str(file) for file in files])
    rows = rows.shuffle(seed=0, max_buffer_input_shards=1)  # More would starve the workers.
    loader = DataLoader(
        rows.repeat(None), BATCH_ROWS, num_workers=num_workers, collate_fn=_decode_and_pad
    )
    for _, lengths, _ in loader:
        yield sum(lengths) / SAMPLE_RATE


def iterate_lhotse(files: Sequence[Path], num_workers: int) -> Iterator[float]:
    """Read Shar, Lhotse's streaming format, with duration bucketing."""
    from lhotse import CutSet
    from lhotse.dataset import DynamicBucketingSampler, IterableDatasetWrapper

    cuts = CutSet.from_shar(
        in_dir=_convert_to_shar(files), shuffle_shards=True, split_for_dataloading=num_workers > 0
    )
    sampler = DynamicBucketingSampler(
        cuts.repeat(), max_duration=BATCH_SECONDS, shuffle=True, num_buckets=10, buffer_size=1500
    )
    batches = IterableDatasetWrapper(_CutAudioDataset(), sampler)
    for _, lengths in DataLoader(batches, batch_size=None, num_workers=num_workers):
        yield int(lengths.sum()) / SAMPLE_RATE


LOADERS = {
    "bare": iterate_decode_only,
    "hugging_face": iterate_hugging_face,
    "lhotse": iterate_lhotse,
}


class _DecodeOnlyDataset(IterableDataset[float]):
    def __init__(self, files: Sequence[Path]) -> None:
        self.files = files

    def __iter__(self) -> Iterator[float]:
        worker = get_worker_info()
        worker_files = self.files[worker.id :: worker.num_workers] if worker else self.files
        for file in itertools.cycle(worker_files):
            shard = pq.ParquetFile(file)
            for rows in shard.iter_batches(100, columns=["audio"], use_threads=False):
                clips = (_decode_clip(row["bytes"]) for row in rows["audio"].to_pylist())
                yield sum(map(len, clips)) / SAMPLE_RATE


class _CutAudioDataset:
    def __getitem__(self, cuts: Any) -> Any:
        from lhotse.dataset.collation import collate_audio

        return collate_audio(cuts)


def _decode_clip(data: bytes) -> np.ndarray:
    samples, sample_rate = soundfile.read(io.BytesIO(data), dtype="int16")
    if sample_rate == SAMPLE_RATE:
        return samples
    return soxr.resample(samples, sample_rate, SAMPLE_RATE)


def _decode_and_pad(rows: list[dict[str, Any]]) -> tuple[torch.Tensor, list[int], list[str]]:
    clips = [torch.from_numpy(_decode_clip(row["audio"]["bytes"])) for row in rows]
    padded = torch.nn.utils.rnn.pad_sequence(clips, batch_first=True)
    return padded, [len(clip) for clip in clips], [row["text"] for row in rows]


def _convert_to_shar(files: Sequence[Path]) -> Path:
    from lhotse import Recording
    from lhotse.shar import SharWriter

    if not (directory := files[0].parent.parent / "shar").exists():
        directory.mkdir()
        shard_size = pq.read_metadata(files[0]).num_rows
        with SharWriter(directory, {"recording": "flac"}, shard_size=shard_size) as writer:
            rows = (row for file in files for row in pq.read_table(file)["audio"].to_pylist())
            for index, row in enumerate(rows):
                writer.write(Recording.from_bytes(row["bytes"], str(index)).to_cut())
    return directory
