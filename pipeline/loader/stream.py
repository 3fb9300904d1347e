"""A stream: an infinite sequence of rows, so that one integer is a reader's whole state.

Each epoch shuffles the usable row groups, and the rows within each. Both orders derive from the
seed, so reading at any position costs one row group. A very large row group is buffered in parts,
without changing the order.
"""

import functools
from collections.abc import Iterator
from typing import NamedTuple

import numpy as np
import pyarrow.parquet as pq

from triveni.pipeline.settings import StreamSource
from triveni.pipeline.shards.cache import RangeCache
from triveni.pipeline.shards.listing import Shard
from triveni.pipeline.shards.rows import DroppedRow, EncodedRow, RowAddress
from triveni.pipeline.shards.shard_reader import ShardReader
from triveni.pipeline.text.labels import LabelEncoder
from triveni.pipeline.text.transcript import TranscriptError
from triveni.seeding import derive_rng
from triveni.storage.store import Store


class _IndexRow(NamedTuple):
    address: RowAddress
    text: str
    native: str | None


class Stream:
    """Reads a source's usable rows, which prep listed in `row_index_file`, in shuffled order."""

    def __init__(
        self,
        source: StreamSource,
        shards: list[Shard],
        row_index_file: Store,
        label_encoder: LabelEncoder,
        cache: RangeCache,
        seed: int,
    ) -> None:
        self._source = source
        self._shards = shards
        self._index_file = row_index_file
        self._label_encoder = label_encoder
        self._cache = cache
        self._seed = seed
        with row_index_file.open() as file:
            self._metadata = pq.read_metadata(file)
        groups = map(self._metadata.row_group, range(self._metadata.num_row_groups))
        self._group_sizes = np.array([group.num_rows for group in groups])
        self._get_group = functools.lru_cache(maxsize=1)(self._read_group)
        self._get_clips = functools.lru_cache(maxsize=1)(self._read_clips)

    def read_block(self, start: int, row_count: int) -> list[EncodedRow | DroppedRow]:
        """Return the rows at positions `[start, start + row_count)`, with their labels encoded."""
        block = []
        for epoch, group, span in self._split_range(start, start + row_count):
            rows, part_size = self._get_group(group)
            rng = derive_rng(self._seed, "rows", self._source.name, epoch, group)
            order = rng.permutation(len(rows))
            for first in range(span.start // part_size * part_size, span.stop, part_size):
                part = order[first : first + part_size].tolist()
                clips = self._get_clips(group, frozenset(part))
                for index in part[max(span.start - first, 0) : span.stop - first]:
                    block.append(self._encode_row(epoch, rows[index], clips[index]))
        return block

    def _split_range(self, start: int, stop: int) -> Iterator[tuple[int, int, slice]]:
        """Yield the epoch, row group and slice of its shuffled rows for `[start, stop)`."""
        while start < stop:
            epoch, offset = divmod(start, self._metadata.num_rows)
            rng = derive_rng(self._seed, "groups", self._source.name, epoch)
            order = rng.permutation(len(self._group_sizes))
            ends = np.cumsum(self._group_sizes[order])
            order_index = np.searchsorted(ends, offset, side="right")
            group, remaining = int(order[order_index]), int(ends[order_index]) - offset
            first, count = self._group_sizes[group] - remaining, min(remaining, stop - start)
            yield epoch, group, slice(first, first + count)
            start += count

    def _read_group(self, index: int) -> tuple[list[_IndexRow], int]:
        """Return a row group's usable rows, and the number of clips to buffer at a time."""
        with self._index_file.open() as file:
            table = pq.ParquetFile(file, metadata=self._metadata, pre_buffer=False)
            rows = table.read_row_group(index, use_threads=False).to_pylist()
        shard, group = self._shards[rows[0]["shard"]], rows[0]["group"]
        with ShardReader(shard, self._cache, self._source.sample_rate) as reader:
            part_size = reader.get_max_clips_per_read(self._source.columns.audio, group)
        return [
            # Release 0.1.0 stored no native column.
            _IndexRow(RowAddress(shard, group, r["row"], r["number"]), r["text"], r.get("native"))
            for r in rows
        ], part_size

    def _read_clips(self, group: int, indices: frozenset[int]) -> dict[int, bytes | None]:
        rows, _ = self._get_group(group)
        first, row_indices = rows[0].address, [rows[i].address.index_in_group for i in indices]
        with ShardReader(first.shard, self._cache, self._source.sample_rate) as reader:
            clips = reader.read_audio(first.row_group, row_indices, self._source.columns.audio)
        return dict(zip(indices, clips, strict=True))

    def _encode_row(
        self, epoch: int, row: _IndexRow, data: bytes | None
    ) -> EncodedRow | DroppedRow:
        # Without a native output no row has a native text, and `native_only` changes nothing.
        is_native_only = self._source.native_only and row.native is not None
        try:
            labels = self._label_encoder(
                row.text, self._source.language, row.native, is_native_only=is_native_only
            )
        except TranscriptError as error:
            return DroppedRow(row.address.shard.name, row.address.index_in_shard, error.reason)
        return EncodedRow(row.address, labels, data, epoch)
