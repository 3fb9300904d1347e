"""A JSON-lines log indexed by step, which is truncated on resume so that no step appears twice."""

import contextlib
import json
import math
from collections.abc import Callable
from typing import Any

from triveni.storage.store import Store, to_jsonl_line


class JsonlLog:
    """Buffers the records and rewrites the file whole, because an object store cannot append."""

    def __init__(self, file: Store, last_step: float = math.inf) -> None:
        """Load `file`, discarding the records after `last_step`."""
        self._file = file
        self._lines: list[tuple[int, bytes]] = []
        for line in file.read_bytes().splitlines(keepends=True) if file.exists() else []:
            with contextlib.suppress(ValueError):  # A power loss can truncate the last line.
                if (step := json.loads(line)["step"]) <= last_step:
                    self._lines.append((step, line))

    def append_record(self, **record: Any) -> None:
        """Buffer `record`, which must have a `step`. NaN and infinity are stored as null."""
        line = to_jsonl_line({key: _replace_non_finite(value) for key, value in record.items()})
        self._lines.append((record["step"], line))

    def get_records(self, after_step: int = 0, last_step: float = math.inf) -> list[dict[str, Any]]:
        """Return the records with `after_step < step <= last_step`."""
        return [json.loads(line) for step, line in self._lines if after_step < step <= last_step]

    def get_latest_records(self, count: int) -> list[dict[str, Any]]:
        """Return the last `count` records, oldest first."""
        return [json.loads(line) for _, line in self._lines[-count:]]

    def make_flush_callback(self) -> Callable[[], None]:
        """Return a function that writes the records buffered so far. Any thread may call it."""
        count = len(self._lines)
        return lambda: self._file.write_bytes(b"".join(line for _, line in self._lines[:count]))


def _replace_non_finite(value: Any) -> Any:
    return None if isinstance(value, float) and not math.isfinite(value) else value
