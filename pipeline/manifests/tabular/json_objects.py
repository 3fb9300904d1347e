"""Stream JSON objects: one per line, indented over several lines, or in a top-level array."""

import json
import re
from collections.abc import Iterable, Iterator
from pathlib import Path
from typing import Any

from triveni.pipeline.manifests.tabular import lines
from triveni.pipeline.manifests.tabular.lines import build_line_error

JSON_FORMATS = (".json", ".jsonl", ".ndjson")
JSON_START_PATTERN = re.compile(r"(?:\s|```.*\n)*+(?:\{|\[\s*[{\]])")

_SEPARATORS_PATTERN = re.compile(r"(?:[\s,\ufeff]+|```[a-z]*)*+")
_DECODER = json.JSONDecoder(parse_constant=lambda name: None)  # pandas writes NaN for no value.
_SURROGATE_PATTERN = re.compile(r"\\u[dD][89a-fA-F]")

Record = dict[str, Any]


def read_json_objects(path: Path) -> Iterator[tuple[int, Record]]:
    """Yield each JSON object of the file with the number of its first line."""
    return parse_json_objects(path, lines.read_chunks(path))


def parse_json_objects(path: Path, text: Iterable[str]) -> Iterator[tuple[int, Record]]:
    """Yield each object in the chunks of `text` with its line number. `path` is for errors."""
    chunks, buffer, position = iter(text), "", 0
    line_number, object_count, in_array = 1, 0, False
    while True:
        start = _SEPARATORS_PATTERN.match(buffer, position).end()  # type: ignore[union-attr]
        line_number += buffer.count("\n", position, start)
        if max(line_number - 1, object_count) > lines.MAX_LINES:
            raise lines.build_limit_error(path, line_number)
        if buffer.startswith("]" if in_array else "[", start):
            position, in_array = start + 1, not in_array
        elif decoded := _decode_object(buffer, start):
            record, position = decoded
            yield line_number, record
            line_number += buffer.count("\n", start, position)
            object_count += 1
        elif len(buffer) - start <= lines.MAX_LINE_CHARS and (
            (chunk := next(chunks, None)) is not None
        ):
            buffer, position = buffer[start:] + chunk, 0
        elif start < len(buffer):
            message = "is not a JSON object. Write one object per line, or an array of objects."
            raise build_line_error(path, line_number, message)
        elif in_array:
            message = "ends inside a JSON array. The file is truncated."
            raise build_line_error(path, line_number, message)
        else:
            return


def _decode_object(buffer: str, start: int) -> tuple[Record, int] | None:
    """Return the object at `start` and its end offset, or None if it is incomplete or invalid."""
    if not buffer.startswith("{", start):
        return None
    try:
        record, end = _DECODER.raw_decode(buffer, start)
        if _SURROGATE_PATTERN.search(buffer, start, end):
            json.dumps(record, ensure_ascii=False).encode()  # Raises for a lone surrogate.
    except (ValueError, RecursionError):
        return None
    return record, end
