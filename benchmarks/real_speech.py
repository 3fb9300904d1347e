"""Read and write the Parquet rows of the labelling benchmarks, which need real speech."""

import json
import subprocess
from collections.abc import Sequence
from pathlib import Path
from typing import Any

import pyarrow as pa
import pyarrow.parquet as pq

from benchmarks.harness import TRIVENI_EXECUTABLE
from triveni.pipeline.shards.listing import list_shards

Row = dict[str, Any]


def read_rows(pattern: str, columns: Sequence[str] | None = None) -> list[Row]:
    """Return the rows of a local Parquet file, directory or glob."""
    tables = (pq.read_table(shard.uri, columns=columns) for shard in list_shards(pattern))
    return [row for table in tables for row in table.to_pylist()]


def write_rows(path: Path, rows: list[Row]) -> str:
    """Write `rows` as one shard, and return its path."""
    path.parent.mkdir(parents=True, exist_ok=True)
    pq.write_table(pa.Table.from_pylist(rows), path, row_group_size=100, use_dictionary=False)
    return str(path)


def run_triveni(*arguments: object) -> list[Any]:
    """Run a command with `--json`, and return the objects that it prints."""
    command = [TRIVENI_EXECUTABLE, *map(str, arguments), "--json"]
    output = subprocess.run(command, check=True, stdout=subprocess.PIPE, text=True).stdout
    return [json.loads(line) for line in output.splitlines()]
