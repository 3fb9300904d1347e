"""Split delimited text into rows, and detect rows merged by a quote or split by a line feed."""

import csv
import itertools
import re
from collections.abc import Iterable, Iterator
from pathlib import Path

from triveni.errors import InputError
from triveni.pipeline.manifests.tabular.lines import MAX_LINE_CHARS, NumberedLine, build_line_error

DELIMITERS = "\t,;|"
_LITERAL_QUOTE_DELIMITERS = "\t|"
_EXTENSION_PATTERN = re.compile(r"\.[A-Za-z][A-Za-z0-9]{1,4}$")

NumberedRow = tuple[int, list[str]]


def build_malformed_error(path: Path, line_number: int, cause: str) -> InputError:
    """Build the error for a line that cannot be split into cells."""
    return build_line_error(path, line_number, f"is malformed ({cause}). Check its quoting.")


def split_rows(path: Path, lines: Iterator[NumberedLine], delimiter: str) -> Iterator[NumberedRow]:
    """Split `lines` into cells. A quoted cell may span several lines."""
    if delimiter in _LITERAL_QUOTE_DELIMITERS:
        return _split_with_literal_quotes(path, lines, delimiter)
    return _split_csv(path, lines, delimiter)


def is_structured_key(key: str) -> bool:
    """Return whether `key` has a file extension or is one token with a digit, unlike most prose."""
    return bool(_EXTENSION_PATTERN.search(key) or (re.search(r"\d", key) and " " not in key))


def is_similar_key(cell: str, key: str) -> bool:
    """Return whether `cell` could be a file name or id of the same manifest as `key`."""
    if _EXTENSION_PATTERN.search(key):
        return bool(_EXTENSION_PATTERN.search(cell))
    if is_structured_key(cell):
        return True
    return bool(cell) and not is_structured_key(key) and cell.count(" ") <= key.count(" ")


def repair_rows(
    path: Path,
    rows: Iterable[NumberedRow],
    column_count: int,
    key_index: int,
    text_index: int,
    delimiter: str,
) -> Iterator[NumberedRow]:
    """Rejoin the rows that an unquoted line feed split, and reject those that a quote merged.

    `column_count` is the header's cell count. `key_index` and `text_index` are the indices of the
    column of file names or ids and of the transcript column.
    """
    line_number, last_line_number, pending, was_joined = 0, 0, list[str](), False

    def get_key(cells: list[str]) -> str:
        return cells[key_index].strip() if key_index < len(cells) else ""

    def is_continuation(cells: list[str], is_adjacent: bool) -> bool:
        if not pending or len(pending) + len(cells) - 1 > column_count or cells[0].startswith("#"):
            return False
        if len(pending) == column_count and not (is_adjacent and text_index == column_count - 1):
            return False
        if len(pending) == 1 and text_index:
            return False  # A section title, or a key without a transcript.
        return len(pending) <= key_index or not is_similar_key(get_key(cells), get_key(pending))

    def validate_pending_row() -> NumberedRow:
        if was_joined and len(pending) != column_count:
            raise _build_split_row_error(path, line_number)
        for line in pending[text_index].split("\n")[1:] if text_index < len(pending) else ():
            # Only the cells after the closing quote are missing from a merged row.
            inner_cells = line.split(delimiter)
            key = get_key(inner_cells)
            if (
                len(inner_cells) > 1
                and is_structured_key(key)
                and is_similar_key(key, get_key(pending))
            ):
                cause = f"a quoted cell extends into the row of {key[:200]!r}"
                raise build_malformed_error(path, line_number, cause)
        return line_number, pending

    for next_line_number, cells in rows:
        if is_continuation(cells, next_line_number == last_line_number + 1):
            if len(pending) in (1, column_count):  # The fragment may also be a title or a footer.
                raise _build_split_row_error(path, line_number)
            pending[-1:], was_joined = [f"{pending[-1]} {cells[0]}", *cells[1:]], True
        else:
            if pending:
                yield validate_pending_row()
            line_number, pending, was_joined = next_line_number, cells, False
        last_line_number = next_line_number + "".join(cells).count("\n")
    if pending:
        yield validate_pending_row()


def _build_split_row_error(path: Path, line_number: int) -> InputError:
    return build_line_error(
        path,
        line_number,
        "seems to continue on the next line. Join the two lines or quote the cell; if the next "
        "line is not a row, delete it.",
    )


def _split_csv(path: Path, lines: Iterator[NumberedLine], delimiter: str) -> Iterator[NumberedRow]:
    csv.field_size_limit(MAX_LINE_CHARS)
    for line_number, line in lines:
        remaining_lines = itertools.chain(
            [f"{line}\n"], (f"{next_line}\n" for _, next_line in lines)
        )
        reader = csv.reader(
            remaining_lines, delimiter=delimiter, skipinitialspace=True, strict=True
        )
        try:
            yield line_number, next(reader)
        except csv.Error as error:
            raise build_malformed_error(path, line_number, str(error)) from None


def _split_with_literal_quotes(
    path: Path, lines: Iterator[NumberedLine], delimiter: str
) -> Iterator[NumberedRow]:
    """Treat quotes as literal unless they enclose a cell: only spreadsheets quote TSV cells."""
    cell_pattern = re.compile(rf'(?: *"((?:[^"]|"")*+)"|([^{delimiter}]*))[{delimiter}]')
    for line_number, row in _join_quoted_lines(lines, delimiter):
        cells = cell_pattern.findall(row + delimiter)
        if any("\n" in unquoted.rstrip() for _, unquoted in cells):
            raise build_malformed_error(path, line_number, "a quotation mark is never closed")
        yield line_number, [unquoted or quoted.replace('""', '"') for quoted, unquoted in cells]


def _join_quoted_lines(lines: Iterator[NumberedLine], delimiter: str) -> Iterator[NumberedLine]:
    content_regex = rf'(?:[^"{delimiter}]|"")*+'
    opening_pattern = re.compile(rf'(?:^|[{delimiter}])"{content_regex}\Z')
    continuation_pattern = re.compile(rf'{content_regex}(?:"[{delimiter}]|"?\Z)')
    first_line_number, parts, is_open = 0, list[str](), False
    for line_number, line in lines:
        is_continued = is_open and bool(continuation_pattern.match(line))
        if not is_continued:
            if parts:
                yield first_line_number, "\n".join(parts)
            first_line_number, parts = line_number, []
        parts.append(line)
        is_open = bool(opening_pattern.search(('"' * is_continued) + line + "\n"))
    yield first_line_number, "\n".join(parts)
