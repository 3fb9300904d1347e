"""Read one row group of a shard, fetching only the requested column chunks.

Memory use is proportional to the page size, not to the row group size.
"""

import math
from collections.abc import Iterator, Sequence
from typing import Self

import pyarrow as pa
import pyarrow.parquet as pq

from triveni.errors import InputError, format_suggestion
from triveni.pipeline.shards.audio_column import (
    EMBED_AUDIO_REMEDY,
    AudioColumn,
    encode_array_as_wav,
)
from triveni.pipeline.shards.cache import RangeCache
from triveni.pipeline.shards.listing import Shard
from triveni.pipeline.shards.shard_file import ShardFile
from triveni.plural import format_count

MAX_READABLE_SHARD_ROWS = 2_000_000
MAX_ROW_GROUP_BYTES = 8 << 30
MAX_COMPRESSION_RATIO = 20
RATIO_EXEMPT_BYTES = 128 << 20
"""Any chunk may expand to this size, because ids and silence compress without limit."""
MAX_BUFFERED_AUDIO_BYTES = 256 << 20

_AUDIO_BATCH_ROWS = 16
_VALUE_BYTES = 8


class ShardReader:
    """Reads columns and audio from one shard, and rejects decompression bombs.

    Methods raise `InputError` for a missing column, a corrupt file or an exceeded limit.

    Args:
        shard: The file to open.
        cache: Holds the byte ranges of a remote shard.
        sample_rate: The rate in Hz of sample arrays, for a shard without a sample rate column.
    """

    def __init__(self, shard: Shard, cache: RangeCache, sample_rate: int | None = None) -> None:
        self.shard = shard
        self._sample_rate = sample_rate
        self._file = ShardFile(shard, cache)
        metadata = self._file.metadata
        self._leaf_paths = [column.path for column in metadata.schema]
        self._groups = [metadata.row_group(i) for i in range(metadata.num_row_groups)]
        self.schema: pa.Schema = metadata.schema.to_arrow_schema()
        self.column_types: dict[str, pa.DataType] = dict(_flatten_types(self.schema))
        self.row_group_sizes: list[int] = [group.num_rows for group in self._groups]

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *exception: object) -> None:
        self.close()

    def close(self) -> None:
        """Close the underlying file."""
        self._file.close()

    def get_audio_chunk_sizes(self, column: str) -> list[int]:
        """Validate the footer, and return the compressed bytes of audio in each row group."""
        uri = self.shard.uri
        if not (groups := [group for group, rows in enumerate(self.row_group_sizes) if rows]):
            return [0] * len(self._groups)  # An empty shard may have any schema, or none.
        if sum(self.row_group_sizes) > MAX_READABLE_SHARD_ROWS:
            raise InputError(f"{uri} has more than {MAX_READABLE_SHARD_ROWS:,} rows. Split it.")
        audio = self._find_audio_column(column)
        for group in groups:
            self._check_expanded_size([audio.name], group)
        chunks = [self._get_chunks([audio.name], group)[0] for group in range(len(self._groups))]
        if max(chunk.total_compressed_size for chunk in chunks) > MAX_ROW_GROUP_BYTES:
            raise InputError(
                f"{uri} has a row group with more than {MAX_ROW_GROUP_BYTES >> 30} GiB of "
                "audio. Write it again with row_group_size=100."
            )
        peaks = (_get_peak_amplitude(chunks[group]) for group in groups)
        if audio.max_amplitude and all(audio.max_amplitude < peak < math.inf for peak in peaks):
            raise InputError(
                f"The samples in column {column!r} of {uri} are on an unknown scale. "
                "Store floats from -1 to 1, or integers from -32,768 to 32,767."
            )
        if self._is_all_null(audio.name) and not self._is_all_null(f"{column}.path"):
            raise InputError(f"Column {column!r} of {uri} has no bytes. {EMBED_AUDIO_REMEDY}")
        return [chunk.total_compressed_size for chunk in chunks]

    def get_max_clips_per_read(self, column: str, row_group: int) -> int:
        """Return how many clips fit in `MAX_BUFFERED_AUDIO_BYTES`, on average.

        Request that many from `read_audio`, since each call reads the row group from its start.
        """
        size, _ = self._check_expanded_size([self._find_audio_column(column).name], row_group)
        return max(self.row_group_sizes[row_group] * MAX_BUFFERED_AUDIO_BYTES // size, 1)

    def read_columns(self, columns: Sequence[str], row_group: int) -> pa.Table:
        """Read `columns` as a flat table. A dotted name such as "audio.path" is a struct field."""
        self.require_columns(columns)
        row_count = self.row_group_sizes[row_group]

        def read_table(refresh: bool) -> pa.Table:
            batches = list(self._read_batches(columns, row_group, refresh, row_count))
            if sum(map(len, batches)) != row_count:
                raise pa.ArrowInvalid("its row count differs from the footer's")
            table = pa.concat_tables(batches)
            table.validate(full=True)
            return table

        if not row_count:
            return _select_columns(self.schema.empty_table(), columns)
        return self._file.parse_with_refetch(f"row group {row_group}", read_table)

    def read_audio(
        self, row_group: int, row_indices: Sequence[int], column: str, *, refresh: bool = False
    ) -> list[bytes | None]:
        """Return the encoded clips at `row_indices`, in that order. `refresh` skips the cache."""
        audio = self._find_audio_column(column)
        if not row_indices:
            return []
        row_count, rate = self.row_group_sizes[row_group], audio.sample_rate_or_column
        if min(row_indices) < 0 or max(row_indices) >= row_count:
            raise IndexError(f"Row group {row_group} has {format_count(row_count, 'row')}")
        rates = self.read_columns([rate], row_group)[0] if isinstance(rate, str) else None

        def encode_clip(clip: pa.Scalar, row: int) -> bytes | None:
            row_rate = rate if rates is None else rates[row].as_py()
            return encode_array_as_wav(clip, row_rate) if audio.max_amplitude else clip.as_py()

        def read_clips(refresh: bool) -> list[bytes | None]:
            requested, clips, row = set(row_indices), {}, 0
            for batch in self._read_batches([audio.name], row_group, refresh, _AUDIO_BATCH_ROWS):
                for clip in batch[0]:
                    if row in requested:
                        clips[row] = encode_clip(clip, row)
                    row += 1
                if len(clips) == len(requested):
                    return [clips[row] for row in row_indices]
            raise pa.ArrowInvalid(f"the audio ends after {format_count(row, 'row')}")

        return self._file.parse_with_refetch(f"row group {row_group}", read_clips, refresh)

    def require_columns(self, columns: Sequence[str]) -> None:
        """Raise `InputError`, with a suggested name, if any of `columns` is missing."""
        for column in columns:
            if column not in self.column_types:
                hint = format_suggestion(column, self.column_types)
                raise InputError(f"{self.shard.uri} has no column {column!r}. {hint}")

    def _find_audio_column(self, column: str) -> AudioColumn:
        self.require_columns([column])
        return AudioColumn.from_column_types(
            self.column_types, column, self.shard.uri, self._sample_rate
        )

    def _is_all_null(self, column: str) -> bool:
        """Return whether `column` is absent, or null in every row according to the footer."""
        chunks = (c for i in range(len(self._groups)) for c in self._get_chunks([column], i))
        return all(_count_nulls(chunk) == chunk.num_values for chunk in chunks)

    def _read_batches(
        self, columns: Sequence[str], group: int, refresh: bool, max_rows: int
    ) -> Iterator[pa.Table]:
        """Yield batches, checking their size: dictionary encoding can expand past the footer's."""
        size, remaining_bytes = self._check_expanded_size(columns, group)
        batch_rows = min(max(RATIO_EXEMPT_BYTES // size, 1), max_rows)
        file = self._file.open_row_group(group, self._get_leaf_indices(columns), refresh)
        for batch in file.iter_batches(batch_rows, [group], list(columns), use_threads=False):
            table = _select_columns(pa.table(batch), columns)
            if (remaining_bytes := remaining_bytes - table.nbytes) < 0:
                raise self._make_expansion_error(group)
            yield table

    def _check_expanded_size(self, columns: Sequence[str], group: int) -> tuple[int, int]:
        """Return the columns' uncompressed bytes according to the footer, and their limit."""
        chunks = self._get_chunks(columns, group)
        size = sum(max(c.total_uncompressed_size, c.num_values * _VALUE_BYTES) for c in chunks)
        compressed_bytes = sum(chunk.total_compressed_size for chunk in chunks)
        limit = RATIO_EXEMPT_BYTES + MAX_COMPRESSION_RATIO * compressed_bytes
        if size > limit:
            raise self._make_expansion_error(group)
        return max(size, 1), limit

    def _make_expansion_error(self, group: int) -> InputError:
        return InputError(
            f"Row group {group} of {self.shard.uri} expands to more than {MAX_COMPRESSION_RATIO} "
            "times its size, which speech and transcripts do not. Check the file's origin."
        )

    def _get_chunks(self, columns: Sequence[str], group: int) -> list[pq.ColumnChunkMetaData]:
        return [self._groups[group].column(leaf) for leaf in self._get_leaf_indices(columns)]

    def _get_leaf_indices(self, columns: Sequence[str]) -> list[int]:
        prefixes = tuple(f"{column}." for column in columns)
        return [i for i, leaf in enumerate(self._leaf_paths) if f"{leaf}.".startswith(prefixes)]


def _flatten_types(
    fields: pa.Schema | pa.StructType, prefix: str = ""
) -> Iterator[tuple[str, pa.DataType]]:
    for field in fields:
        yield prefix + field.name, _get_value_type(field.type)
        if pa.types.is_struct(field.type):
            yield from _flatten_types(field.type, f"{prefix}{field.name}.")


def _get_value_type(data_type: pa.DataType) -> pa.DataType:
    return data_type.value_type if pa.types.is_dictionary(data_type) else data_type


def _select_columns(table: pa.Table, columns: Sequence[str]) -> pa.Table:
    return pa.table({column: _get_nested_column(table, column) for column in columns})


def _get_nested_column(table: pa.Table, column: str) -> pa.ChunkedArray:
    for _ in range(column.count(".")):
        if column not in table.column_names:
            table = table.flatten()
    values = table[column]
    return values.cast(values.type.value_type) if pa.types.is_dictionary(values.type) else values


def _count_nulls(chunk: pq.ColumnChunkMetaData) -> int:
    return (chunk.is_stats_set and chunk.statistics.null_count) or 0


def _get_peak_amplitude(chunk: pq.ColumnChunkMetaData) -> float:
    """Return the largest sample magnitude in the footer's statistics, or 0 if there are none."""
    statistics = chunk.statistics
    if chunk.is_stats_set and statistics.has_min_max and isinstance(statistics.max, int | float):
        return max(-statistics.min, statistics.max)
    return 0
