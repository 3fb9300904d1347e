"""Infer the columns of manifests that have no header: OpenSLR, LJSpeech, Kaldi, `transcribe`."""

import re
from collections.abc import Iterator, Sequence
from pathlib import Path

from rapidfuzz import fuzz

from triveni.pipeline.manifests.tabular.columns import split_column_name
from triveni.pipeline.manifests.tabular.delimited import (
    NumberedRow,
    is_similar_key,
    is_structured_key,
    split_rows,
)
from triveni.pipeline.manifests.tabular.lines import NumberedLine, get_format_suffix

WHITESPACE = " "
_COMMENT_PREFIX = "# "
_REAL_TIME_FACTOR_PATTERN = re.compile(r"(\d+\.\d{5})?")
_KEY_HEADER_WORDS = frozenset(
    "id uid utt uttid utterance file filename fname name path filepath audio wav wave clip key "  # noqa: SIM905
    "segment recording sample no number index".split()
)
_EXAMPLE_KEY = "1"
_MAX_HEADER_WORDS = 3
_MIN_NORMALIZED_SIMILARITY = 70


def detect_delimiter(path: Path, top_lines: Sequence[NumberedLine]) -> str:
    """Return the delimiter of `top_lines`, or WHITESPACE for a Kaldi-style table."""
    lines = [line for _, line in top_lines if not line.startswith(_COMMENT_PREFIX)] or [""]
    if any("\t" in line.strip(" ") for line in lines):
        return "\t"
    for delimiter in "|;,":
        keys = [line.partition(delimiter)[0].strip() for line in lines if delimiter in line]
        if len(keys) == len(lines) and " " not in keys[0]:
            return delimiter
    return "," if get_format_suffix(path) == ".csv" else WHITESPACE


def split_headerless_rows(
    path: Path, lines: Iterator[NumberedLine], delimiter: str
) -> Iterator[NumberedRow]:
    """Split lines into cells. In Kaldi tables, each line may use a tab or spaces after its id."""
    lines = (line for line in lines if not line[1].startswith(_COMMENT_PREFIX))
    if delimiter not in ("\t", WHITESPACE):
        yield from split_rows(path, lines, delimiter)
        return
    rows = split_rows(path, lines, "\t") if delimiter == "\t" else ((n, [x]) for n, x in lines)
    key = ""
    for line_number, cells in rows:
        if len(cells) == 1 and (parts := cells[0].split(maxsplit=1)):
            is_kaldi = delimiter == WHITESPACE or is_similar_key(parts[0], key or _EXAMPLE_KEY)
            cells = parts if is_kaldi else cells
        key = cells[0].strip() or key
        yield line_number, cells


def is_key_header(cell: str) -> bool:
    """Return whether `cell` is a column name such as `Audio ID`, and not an id."""
    words = split_column_name(cell)
    return bool(words) and not is_structured_key(cell) and _KEY_HEADER_WORDS.issuperset(words)


def infer_columns(path: Path, rows: Sequence[list[str]]) -> tuple[int, dict[str, int]] | None:
    """Return the column count and the indices of `key`, `text` and `speaker`; None if ambiguous."""
    first_row, *other_rows = rows
    is_outlier = (
        len(other_rows) > 1
        and not is_structured_key(first_row[0])
        and all(is_structured_key(cells[0]) for cells in other_rows)
    )
    is_short = len(" ".join(first_row[1:]).split()) <= _MAX_HEADER_WORDS
    if is_outlier and (is_short or " " in first_row[0]):
        return None  # A title or a header with unknown names, or else a clip.
    column_count = max(index for cells in rows for index, cell in enumerate(cells, 1) if cell)
    if column_count <= 2:
        return 2, {"key": 0, "text": 1}
    if column_count > 3:
        return None
    pairs = [(*cells, "", "")[1:3] for cells in rows]
    if all(_REAL_TIME_FACTOR_PATTERN.fullmatch(third) for _, third in pairs):
        return 3, {"key": 0, "text": 1}
    if path.name.startswith("utt_spk_text"):
        return 3, {"key": 0, "speaker": 1, "text": 2}
    is_ljspeech = 2 * sum(
        fuzz.ratio(second.lower(), third.lower()) >= _MIN_NORMALIZED_SIMILARITY
        for second, third in pairs
    ) > len(pairs)
    # LJSpeech's third column is its second, with numbers and abbreviations spelled out.
    if is_ljspeech or not any(second for second, _ in pairs):
        return 3, {"key": 0, "text": 2}
    return None
