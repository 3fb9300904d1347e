"""Read the non-audio columns of a shard, as mapped by the source's settings."""

import math
from collections import Counter
from collections.abc import Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass, field
from typing import Any, NamedTuple, Self

import pyarrow as pa

from triveni.errors import InputError, format_suggestion
from triveni.pipeline.prep.label_columns import (
    HYPOTHESIS_COLUMN,
    SPLIT_KEYS_COLUMN,
    LabelMetadata,
    list_label_columns,
)
from triveni.pipeline.prep.split_keys import (
    ANY_CORPUS,
    is_recording_key,
    make_recording_key,
    make_row_block_key,
    make_speaker_key,
    replace_key_corpus,
)
from triveni.pipeline.settings import UNITS_PER_SECOND, Columns, Extract, Source, StreamSource
from triveni.pipeline.shards.shard_reader import ShardReader
from triveni.plural import format_count

RowValues = Mapping[str, Any]
_ID_COLUMNS = ("id", "utt_id", "utterance_id", "file_name", "path", "{}.path")
_MAX_EXACT_INTEGER = {pa.float16(): 2**11, pa.float32(): 2**24, pa.float64(): 2**53}


class RowMetadata(NamedTuple):
    """The raw metadata of one row. `row_index` is relative to its row group."""

    group_index: int
    row_index: int
    keys: tuple[str, ...]
    """Its speaker keys, then its recording keys. If it has neither, its row block key."""
    text: str | None
    verbatim: str | None
    alternatives: tuple[str, ...]
    duration_s: float | None
    passes_filter: bool
    """Whether it passes the source's `where`."""
    label: LabelMetadata
    source_id: str
    """Its value in the requested id column, or ""."""
    speaker: str
    """Its value in the speaker column, or ""."""


@dataclass
class ColumnStatistics:
    """Counts that show how well shards match their source's column settings."""

    rows: int = 0
    columns: set[str] = field(default_factory=set)
    speakers: set[str] = field(default_factory=set)
    placeholders: Counter[str] = field(default_factory=Counter)
    unmatched: Counter[str] = field(default_factory=Counter)
    """By setting, the number of rows that none of its patterns matched."""
    two_speaker_ids: int = 0
    labels: Counter[str] = field(default_factory=Counter)
    """The rows that pass `where` and are `model_labelled`, or have a `confidence` or a `cer`."""

    @classmethod
    def from_parts(cls, parts: Sequence["ColumnStatistics"]) -> Self:
        """Sum the statistics of several shards."""
        total = cls()
        for part in parts:
            total.rows += part.rows
            total.columns |= part.columns
            total.speakers |= part.speakers
            total.placeholders += part.placeholders
            total.unmatched += part.unmatched
            total.two_speaker_ids += part.two_speaker_ids
            total.labels += part.labels
        return total

    def validate_source(self, source: Source) -> None:
        """Require each configured column in at least one shard, and a match for `speaker_in`."""
        defaults = {("columns.speaker", Columns.speaker), ("columns.duration", Columns.duration)}
        for setting, name in _list_optional_columns(source):
            if name not in self.columns and (setting, name) not in defaults:
                hint = format_suggestion(name, self.columns)
                raise InputError(f"no shard has the column {name!r} of {setting}. {hint}")
        if not self.speakers and self.unmatched["speaker_in"] == self.rows > 0:
            raise InputError(
                "speaker_in matches no row, so no speaker could be excluded from training. "
                f"Change its pattern to match the values of {source.speaker_in[0].column!r}."
            )
        if isinstance(source, StreamSource) and self.rows:
            self._validate_label_filters(source)

    def require_no_model_labels(self) -> None:
        """Reject an evaluation set whose references a model wrote."""
        if count := self.labels["model_labelled"]:
            raise InputError(
                f"it has {format_count(count, 'model-labelled row')}, and a model's transcripts "
                "cannot be references. Use it as a stream, or select its other rows with "
                "where: {model_labelled: false}."
            )

    def _validate_label_filters(self, stream: StreamSource) -> None:
        """Reject a threshold that would apply to no row."""
        if stream.min_confidence and not self.labels["model_labelled"]:
            raise InputError(
                "min_confidence applies to model-labelled rows, and it has none. To train on the "
                f"hypotheses of `triveni label`, set columns: {{text: {HYPOTHESIS_COLUMN}}}. For "
                "another tool's, set model_labelled: true."
            )
        if stream.min_confidence and not self.labels["confidence"]:
            raise InputError(
                "min_confidence is set, but no row has a number in the column 'confidence'. "
                "Remove it, or label the data with a model that reports a confidence."
            )
        if stream.max_cer is not None and not self.labels["cer"]:
            raise InputError(
                "max_cer is set, but no row has a number in the column 'cer'. Run `triveni label` "
                "on data with transcripts, and set files to its output."
            )


def read_row_metadata(
    reader: ShardReader,
    source: Source,
    column_statistics: ColumnStatistics,
    *,
    row_groups: Iterable[int] | None = None,
    id_column: str | None = None,
) -> Iterator[RowMetadata]:
    """Yield the metadata of every row of `row_groups`, updating `column_statistics` in place."""
    columns = source.columns
    column_statistics.columns.update(reader.column_types)
    present = [name for _, name in _list_optional_columns(source) if name in reader.column_types]
    present += [*list_label_columns(reader.column_types, source), *filter(None, [id_column])]
    names = list(dict.fromkeys([*get_required_columns(source), *present]))
    sizes = reader.row_group_sizes
    for group in filter(sizes.__getitem__, range(len(sizes)) if row_groups is None else row_groups):
        table = reader.read_columns(names, group) if names else _make_null_table(sizes[group])
        for name in {columns.speaker, columns.recording} & {*names}:
            _require_exact_ids(table[name], name, reader)
        for row, values in enumerate(table.to_pylist()):
            column_statistics.rows += 1
            alternatives = (_get_text(values, name, reader) for name in columns.alternatives)
            passes_filter = all(_is_equal(values[n], value) for n, value in source.where.items())
            label = LabelMetadata.from_values(values, source)
            if passes_filter:
                _count_label(label, column_statistics.labels)
            yield RowMetadata(
                group,
                row,
                _make_split_keys(values, source, column_statistics)
                or (make_row_block_key(reader.shard, group, row),),
                _get_text(values, columns.text, reader),
                _get_text(values, columns.verbatim, reader),
                tuple(filter(None, alternatives)),
                _parse_duration_s(values, source, column_statistics),
                passes_filter,
                label,
                _format_id(values.get(id_column or "")),
                _format_id(values.get(columns.speaker or "")),
            )


def find_id_column(reader: ShardReader, source: Source) -> str | None:
    """Return the shard's column of row ids, or else of file names, if it has one."""
    names = (name.format(source.columns.audio) for name in _ID_COLUMNS)
    types = reader.column_types
    return next((n for n in names if n in types and not pa.types.is_nested(types[n])), None)


def get_required_columns(source: Source) -> list[str]:
    """Return the names of the non-audio columns that every shard must have."""
    return [*filter(None, [source.columns.text]), *source.columns.alternatives, *source.where]


def _make_null_table(row_count: int) -> pa.Table:
    """Stand in for the columns of a shard that has only audio, since a table needs a column."""
    return pa.table({"": pa.nulls(row_count)})


def _count_label(label: LabelMetadata, counts: Counter[str]) -> None:
    if label.is_model_labelled:
        counts["model_labelled"] += 1
        counts["confidence"] += label.confidence is not None
    if label.cer is not None:
        counts["cer"] += 1


def _format_id(value: object) -> str:
    if isinstance(value, bytes):
        return value.decode(errors="backslashreplace")
    return "" if value is None else str(value)


def _list_optional_columns(source: Source) -> Iterator[tuple[str, str]]:
    """Yield (setting, column name) for each configured column that a shard may omit."""
    for role in ("speaker", "recording", "duration", "verbatim"):
        if name := getattr(source.columns, role):
            yield f"columns.{role}", name
    yield from (("speaker_in", extract.column) for extract in source.speaker_in)
    yield from (("recording_in", extract.column) for extract in source.recording_in)
    if source.span_in:
        yield "span_in", source.span_in.column


def _require_exact_ids(ids: pa.ChunkedArray, column: str | None, reader: ShardReader) -> None:
    """Reject rounded float ids, which would not match the same speaker's id in another file."""
    limit = _MAX_EXACT_INTEGER.get(ids.type)
    if limit and any(abs(value) >= limit for value in ids.drop_null().to_pylist()):
        raise InputError(
            f"the ids in column {column!r} of {reader.shard.name} are too large for {ids.type}, "
            "and have lost digits. Store them as integers or as text."
        )


def _get_text(values: RowValues, column: str | None, reader: ShardReader) -> str | None:
    text = values.get(column) if column else None
    if not isinstance(text, str | None):
        raise InputError(
            f"the column {column!r} of {reader.shard.name} is not text. "
            "Set columns.text to the column of transcripts."
        )
    return text


def _make_split_keys(
    values: RowValues, source: Source, statistics: ColumnStatistics
) -> tuple[str, ...]:
    def collect_ids(column: str | None, extracts: Sequence[Extract], setting: str) -> list[object]:
        matches = (extract.extract_groups(values.get(extract.column)) for extract in extracts)
        extracted = ["_".join(groups) for groups in matches if groups]
        if extracts and not extracted:
            statistics.unmatched[setting] += 1
        return [*([values[column]] if column and column in values else []), *extracted]

    speakers: dict[str, None] = {}
    for value in collect_ids(source.columns.speaker, source.speaker_in, "speaker_in"):
        if key := make_speaker_key(source.corpus, value):
            speakers[key] = None
        else:
            statistics.placeholders["null" if value is None else repr(value)] += 1
    statistics.speakers.update(speakers)
    statistics.two_speaker_ids += len(speakers) > 1
    recordings = collect_ids(source.columns.recording, source.recording_in, "recording_in")
    keys = (*speakers, *filter(None, (make_recording_key(source.corpus, r) for r in recordings)))
    if stored_keys := values.get(SPLIT_KEYS_COLUMN):
        # Forgetting `corpus` on the output of `triveni label` must not let held-out speakers in.
        corpora = [source.corpus] if source.corpus else ["", ANY_CORPUS]
        added = (key for corpus in corpora for key in replace_key_corpus(stored_keys, corpus))
        return tuple(sorted(dict.fromkeys([*keys, *added]), key=is_recording_key))
    return keys


def _parse_duration_s(
    values: RowValues, source: Source, statistics: ColumnStatistics
) -> float | None:
    length = _parse_float(values.get(source.columns.duration or ""))
    if not length > 0 and (span := source.span_in):
        if len(bounds := span.extract_groups(values.get(span.column))) == 2:
            length = _parse_float(bounds[1]) - _parse_float(bounds[0])
        else:
            statistics.unmatched["span_in"] += 1
    return length / UNITS_PER_SECOND[source.duration_unit] if 0 < length < math.inf else None


def _parse_float(value: Any) -> float:
    try:
        return float(value)
    except (TypeError, ValueError):
        return math.nan


def _is_equal(value: object, expected: bool | str) -> bool:
    """Also compare as text, since corpora and YAML represent booleans inconsistently."""
    return value == expected or str(value).casefold() == str(expected).casefold()
