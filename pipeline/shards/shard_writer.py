"""The schema and row group size of the shards that Triveni writes."""

from collections.abc import Iterator
from typing import IO, Any

import pyarrow as pa
import pyarrow.parquet as pq

SHARD_SCHEMA = pa.schema(
    {
        "audio": pa.struct({"bytes": pa.binary(), "path": pa.string()}),
        "text": pa.string(),
        "speaker_id": pa.string(),
        "recording": pa.string(),
        "duration": pa.float64(),
        "id": pa.string(),
    }
)
ROW_GROUP_ROWS, ROW_GROUP_BYTES = 256, 16 << 20

ShardRow = dict[str, Any]


def open_shard_writer(output: IO[bytes], schema: pa.Schema = SHARD_SCHEMA) -> pq.ParquetWriter:
    """Open a Parquet writer without dictionaries or statistics."""
    return pq.ParquetWriter(output, schema, use_dictionary=False, write_statistics=False)


def split_into_row_groups(rows: Iterator[ShardRow]) -> Iterator[list[ShardRow]]:
    """Group `rows`, ending each group at `ROW_GROUP_ROWS` rows or `ROW_GROUP_BYTES` of audio."""
    group, size_bytes = [], 0
    for row in rows:
        group.append(row)
        size_bytes += count_audio_bytes(row)
        if len(group) >= ROW_GROUP_ROWS or size_bytes >= ROW_GROUP_BYTES:
            yield group
            group, size_bytes = [], 0
    if group:
        yield group


def count_audio_bytes(row: ShardRow) -> int:
    """Return the size of the row's encoded audio, or 0 if it is null."""
    return len(row["audio"]["bytes"] or b"")
