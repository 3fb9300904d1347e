"""Parse manifests with one row per clip: CSV, spreadsheets, NeMo, Common Voice and OpenSLR."""

import itertools
import re
from collections.abc import Iterator, Mapping, Sequence

from triveni.errors import InputError
from triveni.pipeline.manifests import channels, tabular, timestamps
from triveni.pipeline.manifests.entries import ManifestEntry, infer_split
from triveni.pipeline.manifests.tabular import (
    Record,
    Table,
    TableSchema,
    is_missing_value,
    split_column_name,
    to_cell_text,
)

_START_WORDS, _END_WORDS = ("start", "offset", "begin", "onset"), ("end", "stop")
_TIME_UNITS = timestamps.SECOND_UNITS + timestamps.MILLISECOND_UNITS


def _list_time_column_names(words: Sequence[str]) -> list[str]:
    combinations = itertools.product(_TIME_UNITS, words, ("", "time"))
    return [f"{word}_{infix}_{unit}" for unit, word, infix in combinations]


COLUMN_NAMES_BY_ROLE = {
    "audio": (*tabular.AUDIO_COLUMN_NAMES, *tabular.ID_COLUMN_NAMES),
    "text": tabular.TEXT_COLUMN_NAMES,
    "speaker": tabular.SPEAKER_COLUMN_NAMES,
    "language": tabular.LANGUAGE_COLUMN_NAMES,
    "target_language": ("target_lang",),
    "split": ("split",),
    "start": _list_time_column_names(_START_WORDS),
    "end": _list_time_column_names(_END_WORDS),
    "duration": _list_time_column_names(["duration"]),
    "channel": (channels.NEMO_CHANNEL_COLUMN, "channel", "channel_id", "channel_index"),
    "id": tabular.ID_COLUMN_NAMES,
}
_SIGNIFICANT_COLUMNS = {
    "start": ({*_START_WORDS, "from", "tmin", "xmin"}, timestamps.is_timestamp),
    "end": ({*_END_WORDS, "finish", "tmax", "xmax"}, timestamps.is_timestamp),
    "channel": ({"channel", "chan", "ch"}, channels.is_channel_label),
    "split": ({"split", "set", "subset", "partition", "fold", "dataset"}, infer_split),
}
"""Per role, the column-name words and the value predicate that together suggest that role."""
_OPENSLR_ID_PATTERN = re.compile(r"([a-z]{3}_\d{4,5})_\d{6,}")


def build_schema(
    columns_by_role: Mapping[str, str],
    ignored_columns: Sequence[str],
    *,
    allows_headerless: bool,
    requires_text: bool = True,
) -> TableSchema:
    """Build the importer's table schema. `columns_by_role` has the `--ROLE-column` options."""
    return TableSchema(
        COLUMN_NAMES_BY_ROLE | {role: (name,) for role, name in columns_by_role.items()},
        required_roles=list(dict.fromkeys(["audio", "text", *columns_by_role])),
        missing_column_hint="Name the column with --{}-column",
        ignored_columns=ignored_columns,
        allows_headerless=allows_headerless and not columns_by_role,
        is_text_optional=not (requires_text or "text" in columns_by_role),
    )


def read_table_entries(table: Table) -> Iterator[ManifestEntry]:
    """Yield one entry per row, then raise InputError if an unused column seems significant."""
    is_openslr = table.path.name.startswith("line_index")
    for line_number, record in table:
        entry = _populate_entry(ManifestEntry(table.path, line_number), record)
        if is_openslr and (match := _OPENSLR_ID_PATTERN.fullmatch(entry.raw_audio_path)):
            entry.speaker = entry.speaker or match[1]
        try:
            timestamps.parse_segment_times(entry, record, table.columns_by_role)
        except ValueError as error:
            entry.mark_dropped("bad_times", str(error))
        yield entry
    _reject_significant_columns(table)


def _populate_entry(entry: ManifestEntry, record: Record) -> ManifestEntry:
    entry.raw_audio_path, entry.text, entry.id, entry.speaker, entry.language = (
        to_cell_text(record.get(role)) for role in ("audio", "text", "id", "speaker", "language")
    )
    if isinstance(record.get("text"), list | dict | bool):
        entry.mark_dropped("no_text", "its transcript is not text")
    target_language = to_cell_text(record.get("target_language"))
    if target_language and entry.language not in ("", target_language):
        detail = f"its text is in {target_language!r} and its audio in {entry.language!r}"
        entry.mark_dropped("translation", detail)
    if not is_missing_value(label := to_cell_text(record.get("channel"))):
        entry.channel_label = label.lower()
    if (split := to_cell_text(record.get("split"))) and not is_missing_value(split):
        entry.split = infer_split(split)
        if not entry.split:
            entry.mark_dropped("unknown_split", f"{split!r} is not train, dev or test")
    return entry


def _reject_significant_columns(table: Table) -> None:
    """Raise for an unused column that seems to select a segment, a channel or a split."""
    used_roles = set(table.column_roles.values())
    if {"start", "duration"} <= used_roles:
        used_roles.add("end")
    for name, example in table.unused_column_examples.items():
        for role, (words, is_valid) in _SIGNIFICANT_COLUMNS.items():
            if role in used_roles or words.isdisjoint(split_column_name(name)):
                continue
            if is_valid(to_cell_text(example)) and not table.schema.is_ignored(name):
                unit = " if it is in seconds or named for ms" * (role in ("start", "end"))
                raise InputError(
                    f"Cannot use {table.path}: its column {name!r}, with the value {example!r}, "
                    f"may give each row's {role}. Give --{role}-column {name!r}{unit}, or else "
                    f"--ignore-column {name!r}."
                )
