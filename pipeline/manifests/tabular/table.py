"""Find the header of a table, and yield its rows by column role."""

import itertools
import re
from collections.abc import Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass, field, replace
from pathlib import Path

from triveni.errors import InputError, format_suggestion
from triveni.pipeline.manifests.tabular import delimited, headerless
from triveni.pipeline.manifests.tabular.columns import normalize_column_name
from triveni.pipeline.manifests.tabular.delimited import DELIMITERS, NumberedRow
from triveni.pipeline.manifests.tabular.json_objects import (
    JSON_FORMATS,
    JSON_START_PATTERN,
    Record,
    parse_json_objects,
)
from triveni.pipeline.manifests.tabular.lines import (
    NumberedLine,
    build_line_error,
    get_format_suffix,
    read_chunks,
    split_lines,
)
from triveni.pipeline.manifests.tabular.workbooks import (
    WORKBOOK_FORMATS,
    MergedCell,
    Worksheet,
    read_worksheets,
)

HEADER_SEARCH_LINES = 30
_MARKDOWN_RULE_PATTERN = re.compile(r"[:\s-]*---[:\s-]*")

NumberedRecords = Iterator[tuple[int, Record]]


class MissingColumnError(InputError):
    """The table has no header, or its header is missing a required column."""


@dataclass(frozen=True)
class TableSchema:
    """The columns to look for in a table, by role (such as "audio" or "text")."""

    column_names_by_role: Mapping[str, Sequence[str]]
    """The possible column names of each role, in order of preference."""
    required_roles: Sequence[str]
    """The first role is that of the file name or id, and the second that of the transcript."""
    missing_column_hint: str = "Rename the column"
    """The remedy in a missing-column error. `{}` is replaced by the column's role."""
    ignored_columns: Sequence[str] = ()
    allows_headerless: bool = False
    allows_kaldi_text: bool = False
    """Whether spaces may separate the key from the transcript in a headerless table."""
    is_text_optional: bool = False
    """Whether a table with a header may lack the second of `required_roles`."""

    def match_columns(self, header: Iterable[str]) -> dict[str, str]:
        """Map each role to its most preferred column in `header`, omitting roles without one."""
        columns = {normalize_column_name(n): n for n in header if not self.is_ignored(n)}
        matches = {
            role: next((columns[k] for k in map(normalize_column_name, names) if k in columns), "")
            for role, names in self.column_names_by_role.items()
        }
        return {role: name for role, name in matches.items() if name}

    def is_ignored(self, name: str) -> bool:
        """Return whether the column `name` is in `ignored_columns`, after normalization."""
        return normalize_column_name(name) in map(normalize_column_name, self.ignored_columns)


@dataclass
class Table:
    """A single-pass iterable of `(line_number, values_by_role)`, one per row."""

    path: Path
    """For a worksheet of a workbook that has several, this ends in `[name]`."""
    schema: TableSchema
    worksheet: Worksheet | None = None
    columns_by_role: dict[str, str] = field(default_factory=dict)
    """The column of each role in the current row. JSON objects may differ in their keys."""
    column_roles: dict[str, str | None] = field(default_factory=dict)
    """Each column seen so far, with its role."""
    unused_column_examples: dict[str, object] = field(default_factory=dict)
    """The first value of each column that has no role."""

    def __iter__(self) -> NumberedRecords:
        if self.worksheet:
            return self._read_worksheet(self.worksheet.rows)
        chunks = read_chunks(self.path)
        first_chunk = next(chunks, "")
        chunks = itertools.chain([first_chunk], chunks)
        if JSON_START_PATTERN.match(first_chunk) or get_format_suffix(self.path) in JSON_FORMATS:
            return self._read_objects(parse_json_objects(self.path, chunks))
        return self._read_delimited(split_lines(self.path, chunks))

    def _read_objects(self, objects: NumberedRecords) -> NumberedRecords:
        keys, unsampled = None, list[str]()
        for line_number, record in objects:
            if record.keys() != keys:
                keys = record.keys()
                self._set_header([*keys], line_number)
                unsampled = [name for name in keys if name not in self.columns_by_role.values()]
            if unsampled:
                unsampled = [n for n in unsampled if not self._record_example(n, record[n])]
            yield line_number, {role: record[name] for role, name in self.columns_by_role.items()}
        if keys is not None:
            self._require_columns()

    def _read_worksheet(self, rows: Sequence[NumberedRow]) -> NumberedRecords:
        top_rows = rows[:HEADER_SEARCH_LINES]
        if (index := self._find_header(top_rows)) is None:
            yield from self._read_headerless(iter(rows), "")
        else:
            yield from self._read_with_header(iter(rows[index:]), "")

    def _read_delimited(self, all_lines: Iterator[NumberedLine]) -> NumberedRecords:
        lines, preview = itertools.tee(all_lines)
        non_blank_lines = (line for line in preview if line[1].strip())
        top_lines = list(itertools.islice(non_blank_lines, HEADER_SEARCH_LINES))
        del preview, non_blank_lines  # Otherwise `tee` would buffer every line.
        if not top_lines:
            return
        candidates = [(number, line.split(d)) for number, line in top_lines for d in DELIMITERS]
        if (index := self._find_header(candidates)) is None:
            delimiter = headerless.detect_delimiter(self.path, top_lines)
            if delimiter == headerless.WHITESPACE and not self.schema.allows_kaldi_text:
                raise self._build_no_header_error()
            rows = headerless.split_headerless_rows(self.path, lines, delimiter)
            yield from self._read_headerless(_drop_blank_rows(rows), delimiter)
        else:
            delimiter = DELIMITERS[index % len(DELIMITERS)]
            table_lines = itertools.dropwhile(lambda line: line[0] < candidates[index][0], lines)
            rows = delimited.split_rows(self.path, table_lines, delimiter)
            yield from self._read_with_header(_drop_blank_rows(rows), delimiter)

    def _find_header(self, candidates: Sequence[NumberedRow]) -> int | None:
        """Return the header's index, if any. A title, or Excel's `sep=` line, may precede it."""

        def count_matches(index: int) -> tuple[int, int]:
            roles = self.schema.match_columns(cells := candidates[index][1]).keys()
            has_enough_cells = len(cells) > 1 or self.schema.is_text_optional
            return len(roles & self.schema.required_roles) * has_enough_cells, len(roles)

        best_index = max(range(len(candidates)), key=count_matches)
        line_number, cells = candidates[best_index]
        # One known name may be a transcript, unless it is on the first line and follows no id.
        has_id = delimited.is_structured_key(cells[0].strip())
        min_matches = 1 if line_number == candidates[0][0] and not has_id else 2
        return best_index if count_matches(best_index)[0] >= min_matches else None

    def _read_with_header(self, rows: Iterator[NumberedRow], delimiter: str) -> NumberedRecords:
        line_number, header = next(rows)
        header = [name.strip() for name in header]
        self._set_header(header, line_number)
        self._require_columns()
        indices = {role: header.index(name) for role, name in self.columns_by_role.items()}
        return self._read_rows(rows, header, indices, delimiter)

    def _read_headerless(self, rows: Iterator[NumberedRow], delimiter: str) -> NumberedRecords:
        if not self.schema.allows_headerless:
            raise self._build_no_header_error()
        top_rows = list(itertools.islice(rows, HEADER_SEARCH_LINES))
        if top_rows and headerless.is_key_header(top_rows[0][1][0].strip()):
            del top_rows[0]
        if not top_rows:
            return iter(())
        stripped_rows = [[cell.strip() for cell in cells] for _, cells in top_rows]
        if not (layout := headerless.infer_columns(self.path, stripped_rows)):
            raise self._build_no_header_error()
        column_count, indices = layout
        texts = "".join("".join(cells[indices["text"] :]) for cells in stripped_rows)
        if not self.schema.allows_kaldi_text and not any(map(str.isalpha, texts)):
            raise self._build_no_header_error()  # A table of durations, for example.
        key_role, text_role = self.schema.required_roles[:2]
        indices = {{"key": key_role, "text": text_role}.get(r, r): i for r, i in indices.items()}
        header = [f"column {number}" for number in range(1, column_count + 1)]
        self.columns_by_role = {role: header[index] for role, index in indices.items()}
        self.column_roles = dict.fromkeys(header) | {header[i]: r for r, i in indices.items()}
        self.unused_column_examples = dict.fromkeys(header)  # The layout explains every column.
        return self._read_rows(itertools.chain(top_rows, rows), header, indices, delimiter)

    def _read_rows(
        self,
        rows: Iterator[NumberedRow],
        header: list[str],
        indices: Mapping[str, int],
        delimiter: str,
    ) -> NumberedRecords:
        key_role, text_role = self.schema.required_roles[:2]
        key_index, text_index = indices[key_role], indices.get(text_role)
        if delimiter and delimiter in DELIMITERS and text_index is not None:
            rows = delimited.repair_rows(
                self.path, rows, len(header), key_index, text_index, delimiter
            )
        column_count = max(number for number, name in enumerate(header, 1) if name)
        unsampled = [i for i, name in enumerate(header) if name and i not in indices.values()]
        for line_number, raw_cells in rows:
            cells = [cell.strip() for cell in raw_cells] + [""] * (len(header) - len(raw_cells))
            if delimiter and any(cells[column_count:]):
                cause = "more cells than columns"
                raise delimited.build_malformed_error(self.path, line_number, cause)
            if cells[:column_count] == header[:column_count]:
                continue
            if (
                text_index is not None
                and not delimiter
                and isinstance(raw_cells[text_index], MergedCell)
            ):
                message = "shares a merged transcript cell. Unmerge it."
                raise build_line_error(self.path, line_number, message)
            if unsampled:
                unsampled = [i for i in unsampled if not self._record_example(header[i], cells[i])]
            yield line_number, {role: cells[index] for role, index in indices.items()}

    def _record_example(self, name: str, value: object) -> bool:
        """Record the first value of an unused column. Return whether it has one."""
        if value not in (None, ""):
            self.unused_column_examples.setdefault(name, value)
        return name in self.unused_column_examples

    def _set_header(self, header: Sequence[str], line_number: int) -> None:
        self.columns_by_role = self.schema.match_columns(header)
        normalized_names = list(map(normalize_column_name, header))
        for name in self.columns_by_role.values():
            if normalized_names.count(normalize_column_name(name)) > 1:
                message = f"has two columns named {name!r}. Rename one."
                raise build_line_error(self.path, line_number, message)
        for name in filter(None, header):
            self.column_roles.setdefault(name, None)
        self.column_roles |= {name: role for role, name in self.columns_by_role.items()}

    def _require_columns(self) -> None:
        matches = self.schema.match_columns(self.column_roles)
        optional_roles = self.schema.required_roles[1:2] if self.schema.is_text_optional else ()
        for role in (r for r in self.schema.required_roles if r not in (*matches, *optional_roles)):
            name = self.schema.column_names_by_role[role][0]
            unused = [column for column, used in self.column_roles.items() if not used]
            suggestion = format_suggestion(name, unused or self.column_roles)
            raise MissingColumnError(
                f"Cannot use {self.path}: it has no {role} column, such as {name!r}. "
                f"{suggestion} {self.schema.missing_column_hint.format(role)}."
            )

    def _build_no_header_error(self) -> MissingColumnError:
        names = self.schema.column_names_by_role
        key_role, text_role = self.schema.required_roles[:2]
        remedy = self.schema.missing_column_hint.format(text_role)
        return MissingColumnError(
            f"Cannot use {self.path}: it has no header that names its {key_role} and {text_role} "
            f"columns, such as {names[key_role][0]},{names[text_role][0]}. "
            f"Add one. If it has other names: {remedy[0].lower()}{remedy[1:]}."
        )


def open_tables(path: Path, schema: TableSchema) -> list[Table]:
    """Return one table for a text file, or one per worksheet of a workbook."""
    if path.suffix.lower() not in WORKBOOK_FORMATS:
        return [Table(path, schema)]
    worksheets = list(read_worksheets(path))
    if len(worksheets) == 1:
        return [Table(path, schema, worksheets[0])]
    # A worksheet of notes is not to be read as a headerless manifest.
    schema = replace(schema, allows_headerless=False)
    return [Table(Path(f"{path}[{sheet.name}]"), schema, sheet) for sheet in worksheets]


def _drop_blank_rows(rows: Iterator[NumberedRow]) -> Iterator[NumberedRow]:
    for line_number, cells in rows:
        if (content := "".join(cells).strip()) and not _MARKDOWN_RULE_PATTERN.fullmatch(content):
            yield line_number, cells
