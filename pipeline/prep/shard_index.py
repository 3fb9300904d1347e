"""Index a shard without decoding audio: each row's split keys, transcript and duration."""

from collections.abc import Iterator
from dataclasses import dataclass
from typing import Any, NamedTuple

import pyarrow as pa
import pyarrow.parquet as pq

from triveni.pipeline.prep.row_metadata import ColumnStatistics, RowMetadata, read_row_metadata
from triveni.pipeline.settings import DataSettings, StreamSource
from triveni.pipeline.shards.cache import RangeCache
from triveni.pipeline.shards.listing import Shard
from triveni.pipeline.shards.shard_reader import ShardReader
from triveni.pipeline.text.markup import get_markup
from triveni.pipeline.text.scripts import LANGUAGES, LanguageTable
from triveni.pipeline.text.transcript import Transcript, TranscriptError, clean
from triveni.storage.store import Store

FILTERED = "filtered"
INDEX_SCHEMA = pa.schema(
    {
        "group": pa.int32(),
        "row": pa.int32(),
        "keys": pa.list_(pa.string()),
        "text": pa.string(),
        "native": pa.string(),
        "glosses": pa.list_(pa.list_(pa.string())),
        "seconds": pa.float64(),
        "estimated": pa.bool_(),
        "reason": pa.string(),
        "is_model_labelled": pa.bool_(),
    }
)


class IndexRow(NamedTuple):
    """One row of a shard's index. `row` is relative to the row group `group`."""

    group: int
    row: int
    keys: list[str]
    text: str
    native: str
    glosses: list[list[str]]
    seconds: float
    estimated: bool
    reason: str
    """The drop reason that applies regardless of exclusion, or ""."""
    is_model_labelled: bool = False

    @property
    def transcript(self) -> Transcript:
        return Transcript(self.text, self.native, tuple((a, b) for a, b in self.glosses))

    @property
    def known_duration_s(self) -> float | None:
        return None if self.estimated else self.seconds


@dataclass(frozen=True)
class IndexedShard:
    """A shard and its index file."""

    shard: Shard
    index_file: Store
    group_audio_bytes: list[int]
    """The compressed audio size of each row group."""

    def read_rows(self) -> list[IndexRow]:
        """Read the whole index."""
        return [IndexRow(*row) for row in self.read_columns(*IndexRow._fields)]

    def read_columns(self, *columns: str) -> Iterator[tuple[Any, ...]]:
        """Return one tuple per row, with the values of `columns`."""
        with self.index_file.open() as file:
            table = pq.ParquetFile(file).read(columns, use_threads=False)
        return zip(*(table[name].to_pylist() for name in columns), strict=True)


def index_shard(
    source: StreamSource,
    bytes_per_second: float,
    data_settings: DataSettings,
    cache: RangeCache,
    shard: Shard,
    index_file: Store,
    known_languages: LanguageTable = LANGUAGES,
) -> tuple[list[int], ColumnStatistics]:
    """Write the index of `shard` to `index_file`.

    Args:
        bytes_per_second: Used to estimate the duration of a row that has none.

    Returns:
        The audio size of each row group in bytes, and the column statistics.
    """
    entries, statistics = [], ColumnStatistics()
    with ShardReader(shard, cache, source.sample_rate) as reader:
        audio_bytes = reader.get_audio_chunk_sizes(source.columns.audio)
        for row in read_row_metadata(reader, source, statistics):
            transcript, reason = _validate_row(row, source, data_settings, known_languages)
            row_bytes = audio_bytes[row.group_index] / reader.row_group_sizes[row.group_index]
            estimate_s = max(row_bytes / bytes_per_second, data_settings.min_seconds)
            entry = IndexRow(
                group=row.group_index,
                row=row.row_index,
                keys=list(row.keys),
                text=transcript.text,
                native=transcript.native,
                glosses=[list(pair) for pair in transcript.glosses],
                seconds=row.duration_s or min(estimate_s, data_settings.max_seconds),
                estimated=not row.duration_s,
                reason=reason,
                is_model_labelled=row.label.is_model_labelled,
            )
            entries.append(entry._asdict())
    with index_file.open_atomic_writer() as output:
        pq.write_table(pa.Table.from_pylist(entries, INDEX_SCHEMA), output)
    return audio_bytes, statistics


def _validate_row(
    row: RowMetadata, source: StreamSource, data: DataSettings, known: LanguageTable
) -> tuple[Transcript, str]:
    """Return the cleaned transcript and the drop reason, which is "" for a usable row."""
    try:
        if not row.passes_filter:
            raise TranscriptError(FILTERED)
        if reason := row.label.get_drop_reason(row.text, source):
            raise TranscriptError(reason)
        if row.verbatim and get_markup(source.markup).has_unintelligible_marker(row.verbatim):
            raise TranscriptError("unintelligible")
        transcript = clean(row.text, source.language, source.markup, known)
    except TranscriptError as error:
        return Transcript("", ""), error.reason
    return transcript, data.get_duration_drop_reason(row.duration_s) if row.duration_s else ""
