"""Read the references or hypotheses of `triveni score` from a manifest."""

import contextlib
import functools
from collections.abc import Iterator
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any, NamedTuple

from triveni.errors import InputError
from triveni.pipeline.manifests import tabular
from triveni.pipeline.manifests.tabular import (
    MissingColumnError,
    Record,
    Table,
    TableSchema,
    build_line_error,
    to_cell_text,
)
from triveni.pipeline.text.scripts import resolve_language_code
from triveni.pipeline.text.transcript import MAX_REFERENCE_CHARS

REFERENCE, HYPOTHESIS = "reference", "hypothesis"
_REFERENCE_COLUMN_NAMES = (
    *("reference", "ref", "reference_text", "ref_text", "ground_truth", "truth", "gt", "gold"),
)
HYPOTHESIS_COLUMN_NAMES = (
    *("pred_text", "hypothesis", "hyp", "hypo", "hypothesis_text", "hyp_text", "prediction"),
    *("predictions", "pred", "predicted", "predicted_text", "pred_str", "asr", "asr_text"),
    *("asr_output", "model_output", "decoded", "recognized"),
)
_TEXT_COLUMN_NAMES_BY_ROLE = {
    REFERENCE: (*_REFERENCE_COLUMN_NAMES, *tabular.TEXT_COLUMN_NAMES),
    HYPOTHESIS: (*HYPOTHESIS_COLUMN_NAMES, *tabular.TEXT_COLUMN_NAMES),
}
_ALTERNATIVE_COLUMN_NAMES = ("text2", "text3")
_FILE_COLUMN_NAMES = ("file", "file_name", "path", *tabular.AUDIO_COLUMN_NAMES)
_FALLBACK_ID_COLUMN_NAMES = (
    *("utt", "key", "uid", "audio_id", "file_id", "clip_id", "wav_id", "segment_id", "sample_id"),
    *("audio_name", "name"),
)
_COLUMN_NAMES_BY_ROLE = {
    "id": (*tabular.ID_COLUMN_NAMES, *_FILE_COLUMN_NAMES, *_FALLBACK_ID_COLUMN_NAMES),
    "file": _FILE_COLUMN_NAMES,
    "channel": ("channel_selector", "channel"),
    "speaker": tabular.SPEAKER_COLUMN_NAMES,
    "language": tabular.LANGUAGE_COLUMN_NAMES,
} | {name: (name,) for name in ("alternatives", "published", *_ALTERNATIVE_COLUMN_NAMES)}


class TranscriptRow(NamedTuple):
    """One reference or hypothesis, with its accepted alternative spellings and its metadata."""

    text: str
    alternatives: tuple[str, ...] = ()
    speaker: str = ""
    language: str = ""
    file: str = ""
    raw_transcripts: tuple[str, ...] = ()
    """The raw transcripts, which `evaluate --benchmark` writes beside the normalised ones."""


@dataclass
class TranscriptManifest:
    """The transcripts of one file or directory."""

    rows: dict[str, TranscriptRow] = field(default_factory=dict)
    """The transcripts by clip id."""
    text_column: str = ""
    """The column that the texts were read from."""
    unused_column_examples: dict[str, object] = field(default_factory=dict)


def read_transcripts(
    path: Path, role: str, text_column: str | None = None, id_column: str | None = None
) -> TranscriptManifest:
    """Read the transcripts of a table or workbook.

    Args:
        path: The manifest.
        role: REFERENCE or HYPOTHESIS, which selects the text column of a file that has both.
        text_column: Overrides the conventional text column names.
        id_column: Takes precedence over the conventional id column names.
    """
    text_names = (text_column,) if text_column else _TEXT_COLUMN_NAMES_BY_ROLE[role]
    column_names = _COLUMN_NAMES_BY_ROLE | {role: text_names}
    if id_column:
        column_names["id"] = (id_column, *column_names["id"])
    schema = TableSchema(
        column_names,
        required_roles=("id", role),
        missing_column_hint="Name the column with --{}-column",
        allows_headerless=not text_column,
        allows_kaldi_text=True,
    )
    transcripts = TranscriptManifest()
    for table, line_number, record in _read_records(path, schema):
        try:
            clip_id, row = _parse_row(record, role)
        except ValueError as error:
            raise build_line_error(table.path, line_number, str(error)) from None
        if (column := table.columns_by_role[role]) != (transcripts.text_column or column):
            message = f"has its {role} in {column!r}, and earlier rows in "
            message += f"{transcripts.text_column!r}. Use one column in every row."
            raise build_line_error(table.path, line_number, message)
        if transcripts.rows.setdefault(clip_id, row) is not row:
            message = f"repeats the id {clip_id!r}. Give each clip one line."
            raise build_line_error(table.path, line_number, message)
        transcripts.text_column = column
        transcripts.unused_column_examples = table.unused_column_examples
    if not transcripts.rows:
        raise InputError(f"{path} contains no transcripts.")
    return transcripts


def _read_records(path: Path, schema: TableSchema) -> Iterator[tuple[Table, int, Record]]:
    """Yield the rows of `path`, or of each visible worksheet that has the required columns."""
    tables = tabular.open_tables(path, schema)
    tables = [t for t in tables if not (t.worksheet and t.worksheet.is_hidden)]
    errors = []
    for table in tables:
        try:
            yield from ((table, line_number, record) for line_number, record in table)
        except MissingColumnError as error:
            errors.append(error)
    if errors and len(errors) == len(tables):
        raise errors[0]


def _parse_row(record: Record, role: str) -> tuple[str, TranscriptRow]:
    clip_id, speaker, language, file = (
        to_cell_text(record.get(key)) for key in ("id", "speaker", "language", "file")
    )
    if not clip_id or role not in record:
        raise ValueError(f"needs both an id and a text. See --id-column and --{role}-column.")
    if file and (channel := to_cell_text(record.get("channel"))).isdigit():
        clip_id, file = f"{clip_id}#{channel}" if clip_id == file else clip_id, f"{file}#{channel}"
    extra_texts = filter(None, map(record.get, _ALTERNATIVE_COLUMN_NAMES))
    candidates = [*_to_list(record.get("alternatives")), *extra_texts]
    published = record["published"] if isinstance(record.get("published"), list) else []
    text = record[role]
    text = to_cell_text(text) if text is None or type(text) in (int, float) else text
    values = (text, *candidates, *published)
    if not all(isinstance(value, str) and len(value) <= MAX_REFERENCE_CHARS for value in values):
        raise ValueError(f"needs a text of at most {MAX_REFERENCE_CHARS:,} characters.")
    text = "" if tabular.is_missing_value(text) else text
    alternatives = tuple(value for value in candidates if not tabular.is_missing_value(value))
    language = _normalize_language(language)
    row = TranscriptRow(text, alternatives, speaker, language, file, tuple(published))
    return clip_id.replace("\\", "/"), row


def _to_list(value: object) -> list[Any]:
    return value if isinstance(value, list) else [value] * bool(value)


@functools.lru_cache
def _normalize_language(language: str) -> str:
    """Return the language code. An unknown name is kept, as most rules score any language."""
    with contextlib.suppress(InputError):
        return resolve_language_code(language)
    return language
