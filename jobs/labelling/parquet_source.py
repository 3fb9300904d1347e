"""Read a Parquet source, as a stream of a recipe does: by row group, through the range cache."""

import itertools
import math
from collections.abc import Iterator
from dataclasses import astuple, dataclass, replace
from functools import partial
from typing import Any

from triveni.errors import InputError
from triveni.jobs.labelling.options import SourceOptions
from triveni.jobs.labelling.rows import (
    TYPICAL_CLIP_BYTES,
    LabelSource,
    SourceAudio,
    SourceRow,
    UnlabelledRow,
)
from triveni.jobs.preparation.inventory import build_inventory
from triveni.jobs.preparation.pins import pin_shards
from triveni.pipeline import audio
from triveni.pipeline.prep.directory import PrepDirectory
from triveni.pipeline.prep.row_metadata import (
    ColumnStatistics,
    RowMetadata,
    find_id_column,
    read_row_metadata,
)
from triveni.pipeline.prep.shard_index import FILTERED
from triveni.pipeline.prep.split_keys import get_speaker_ids, is_recording_key, replace_key_corpus
from triveni.pipeline.settings import Columns, CorpusSettings, StreamSource
from triveni.pipeline.shards.cache import RangeCache
from triveni.pipeline.shards.listing import Shard
from triveni.pipeline.shards.row_decoder import decode_row
from triveni.pipeline.shards.rows import RowAddress
from triveni.pipeline.shards.shard_reader import ShardReader
from triveni.pipeline.source_errors import RunTasksFn
from triveni.pipeline.text.markup import get_markup
from triveni.storage.store import Store

MAX_BUFFERED_CLIP_S = 60
"""A longer row is decoded in blocks, as it is cut."""
_INHERITED_KEYS = ("corpus", "licence", "markup", "loanwords", "native_only")


@dataclass(frozen=True)
class ParquetSpan:
    """The rows `rows` of one row group. `stream.language` is empty if it is to be detected."""

    stream: StreamSource
    id_column: str | None
    shard: Shard
    row_group: int
    rows: range
    weight: float

    @property
    def identity(self) -> list[Any]:
        stream, columns = self.stream, self.stream.columns
        return [
            [
                self.shard.name,
                self.shard.content_id,
                self.row_group,
                self.rows.start,
                self.rows.stop,
            ],
            [self.id_column, columns.audio, columns.text, columns.speaker, columns.recording],
            [stream.language, stream.markup, stream.sample_rate, stream.where],
            [[*map(astuple, rules)] for rules in (stream.speaker_in, stream.recording_in)],
        ]

    def split_span(self, max_weight: float) -> Iterator["ParquetSpan"]:
        """Yield equal parts of about `max_weight`, so that workers can share a large row group."""
        row_count = math.ceil(len(self.rows) / max(round(self.weight / max_weight), 1))
        for start in range(0, len(self.rows), row_count):
            rows = self.rows[start : start + row_count]
            yield replace(self, rows=rows, weight=self.weight * len(rows) / len(self.rows))

    def read_rows(self, cache: RangeCache) -> Iterator[SourceAudio | UnlabelledRow]:
        stream, group = self.stream, self.row_group
        with ShardReader(self.shard, cache, stream.sample_rate) as reader:
            first_index = sum(reader.row_group_sizes[:group])
            metadata = read_row_metadata(
                reader, stream, ColumnStatistics(), row_groups=[group], id_column=self.id_column
            )
            rows = itertools.islice(metadata, self.rows.start, self.rows.stop)
            batch_size = reader.get_max_clips_per_read(stream.columns.audio, group)
            for batch in itertools.batched(rows, batch_size):
                indices = [row.row_index for row in batch if row.passes_filter]
                clips = iter(reader.read_audio(group, indices, stream.columns.audio))
                for row in batch:
                    address = RowAddress(
                        self.shard, group, row.row_index, first_index + row.row_index
                    )
                    source_row = self._build_source_row(row, address)
                    if row.passes_filter:
                        yield self._decode_row(source_row, address, next(clips), cache)
                    else:
                        yield UnlabelledRow(source_row.id, FILTERED, "it does not pass `where`")

    def _build_source_row(self, row: RowMetadata, address: RowAddress) -> SourceRow:
        keys, markup = replace_key_corpus(row.keys, ""), get_markup(self.stream.markup)
        is_incomplete = row.verbatim and markup.has_unintelligible_marker(row.verbatim)
        has_transcript = (row.text or "").strip() and not (
            row.label.is_model_labelled or is_incomplete
        )
        return SourceRow(
            id=row.source_id or str(address),
            speaker=row.speaker or next(iter(get_speaker_ids(keys)), None),
            recording=next((key.split(":", 2)[2] for key in filter(is_recording_key, keys)), None),
            split_keys=tuple(dict.fromkeys(keys)),
            text=row.text if has_transcript else None,
            language=self.stream.language or None,
            split=row.label.split,
        )

    def _decode_row(
        self, row: SourceRow, address: RowAddress, data: bytes | None, cache: RangeCache
    ) -> SourceAudio | UnlabelledRow:
        samples, encoded, reason = decode_row(
            address, data, self.stream, cache, MAX_BUFFERED_CLIP_S
        )
        if data and reason == "too_long":
            return SourceAudio(row, audio.stream_audio(audio.AudioSource(data, row.id)), data)
        if reason:
            return UnlabelledRow(row.id, reason, f"it is row {address}")
        return SourceAudio(row, [samples], bytes(encoded))


def build_stream(options: SourceOptions, recipe_stream: StreamSource | None = None) -> StreamSource:
    """Apply `options` to a recipe's stream, or else to a stream of the files `options.location`."""
    options.reject_options(
        "Parquet",
        "channel audio_directory first_channel language_column split_column start_column "
        "end_column channel_column",
    )
    try:
        stream = recipe_stream or StreamSource(name="source", language="", files=options.location)
        names: dict[str, Any] = {
            role: options.columns.get(role, getattr(stream.columns, role))
            for role in ("audio", "text", "speaker")
        }
        for role in ("text", "speaker"):
            if {role, names[role]} & {*options.ignored_columns}:
                names[role] = None
        speaker_rule = options.build_speaker_rule(f"{names['audio']}.path")
        return replace(
            stream,
            language=options.language or stream.language,
            columns=replace(stream.columns, alternatives=(), **names),
            speaker_in=(*stream.speaker_in, *filter(None, [speaker_rule])),
            markup=options.markup or stream.markup,
            sample_rate=options.sample_rate or stream.sample_rate,
            min_confidence=None,
            max_cer=None,
        )
    except ValueError as error:
        raise InputError(f"Cannot use {options.location}: {error}.") from None


def list_parquet_source(
    corpus: CorpusSettings,
    id_column: str | None,
    work_directory: Store,
    cache: RangeCache,
    run_tasks: RunTasksFn,
) -> LabelSource:
    """Pin the shards of the one stream in `corpus`, and list their row groups.

    The inventory in `work_directory` keeps a Hub source at its first commit.
    """
    [stream] = corpus.streams
    # Measuring the size of an hour only serves `hours`, and would download a row group.
    listed = stream if stream.hours else replace(stream, megabytes_per_hour=1)
    corpus = replace(corpus, streams=(_remove_transcripts(listed),))
    prep = PrepDirectory(work_directory)
    inventory = build_inventory(corpus, prep, work_directory, cache, run_tasks)
    prep.save_record(inventory)
    shards = pin_shards(corpus, inventory).streams[stream.name]
    tasks = [partial(_list_row_groups, stream, id_column, shard, cache) for shard in shards]
    results = run_tasks("Reading footers", tasks)
    statistics = ColumnStatistics.from_parts([ColumnStatistics(columns=c) for _, c in results])
    spans = [span for shard_spans, _ in results for span in shard_spans]
    try:
        if spans:
            # No row has been read yet, so the check of `speaker_in` against the rows is skipped.
            statistics.validate_source(stream)
    except InputError as error:
        raise InputError(f"Cannot use {', '.join(stream.patterns)}: {error}") from None
    settings = {key: getattr(stream, key) for key in _INHERITED_KEYS}
    return LabelSource(
        spans=spans,
        languages={stream.language or None},
        stream_settings={k: v for k, v in settings.items() if v != getattr(StreamSource, k)},
    )


def _list_row_groups(
    stream: StreamSource, id_column: str | None, shard: Shard, cache: RangeCache
) -> tuple[list[ParquetSpan], set[str]]:
    """Return a span for each row group that has rows, and the shard's column names."""
    with ShardReader(shard, cache, stream.sample_rate) as reader:
        audio_bytes = reader.get_audio_chunk_sizes(stream.columns.audio)
        if stream.columns.text == Columns.text and Columns.text not in reader.column_types:
            stream = _remove_transcripts(stream)
        if any(reader.row_group_sizes):
            reader.require_columns([*filter(None, [stream.columns.text, id_column]), *stream.where])
        id_column = id_column or find_id_column(reader, stream)
        spans = [
            ParquetSpan(
                stream, id_column, shard, group, range(rows), max(rows, size / TYPICAL_CLIP_BYTES)
            )
            for group, (rows, size) in enumerate(
                zip(reader.row_group_sizes, audio_bytes, strict=True)
            )
            if rows
        ]
        return spans, set(reader.column_types)


def _remove_transcripts(stream: StreamSource) -> StreamSource:
    return replace(stream, columns=replace(stream.columns, text=None))
