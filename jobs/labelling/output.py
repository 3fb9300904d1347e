"""The output directory of `triveni label`.

Each task writes one shard under a fixed name, and the atomic rename or upload is its commit. A
retried or duplicated task therefore replaces its own shard, and no row is ever written twice.
"""

import csv
import io
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass
from typing import Any

import pyarrow as pa
import pyarrow.parquet as pq
from pydantic import TypeAdapter

from triveni.errors import InputError
from triveni.jobs.importing.output import DROPPED_ROWS_FILE, RECIPE_FILE
from triveni.jobs.importing.row_statistics import escape_formula
from triveni.jobs.labelling.rows import UnlabelledRow
from triveni.jobs.labelling.summary import LabelSummary
from triveni.pipeline.archives.download import remove_partial_files
from triveni.pipeline.prep.label_columns import (
    HYPOTHESIS_COLUMN,
    MODEL_LABELLED_COLUMN,
    SPLIT_KEYS_COLUMN,
)
from triveni.pipeline.shards.shard_writer import (
    SHARD_SCHEMA,
    ShardRow,
    open_shard_writer,
    split_into_row_groups,
)
from triveni.storage.filesystems import PARTIAL_FILE_PATTERN
from triveni.storage.store import Store

LABEL_FORMAT_VERSION = 1
SHARDS_DIRECTORY = "shards"
LABEL_SCHEMA = pa.schema(
    [
        *SHARD_SCHEMA,
        ("source_id", pa.string()),
        ("start", pa.float64()),
        (HYPOTHESIS_COLUMN, pa.string()),
        ("language", pa.string()),
        ("confidence", pa.float64()),
        ("cer", pa.float64()),
        (MODEL_LABELLED_COLUMN, pa.bool_()),
        ("split", pa.string()),
        (SPLIT_KEYS_COLUMN, pa.list_(pa.string())),
    ]
)

_SETTINGS_FILE, _SOURCE_DIRECTORY, _LOCK_DIRECTORY = "label.json", ".source", "locks"
_SUMMARY_KEY = b"triveni.label_summary"
_SUMMARY_ADAPTER = TypeAdapter(LabelSummary)
_CHANGE_DESCRIPTIONS = {
    "model_digest": "another model, --decode or --hotwords",
    "max_seconds": "another --max-seconds",
    "source_digest": "other source files, source options or --shard-rows",
}


@dataclass(frozen=True)
class LabelDirectory:
    """Typed access to the files in `--out`, on a disk or in an object store."""

    store: Store

    @property
    def source_directory(self) -> Store:
        """Holds the source's pins. It is hidden, so that a stream of `store` skips its shards."""
        return self.store / _SOURCE_DIRECTORY

    @property
    def recipe_file(self) -> Store:
        return self.store / RECIPE_FILE

    @property
    def report_file(self) -> Store:
        return self.store / "report.html"

    @property
    def dropped_rows_file(self) -> Store:
        return self.store / DROPPED_ROWS_FILE

    def get_shard_file(self, index: int) -> Store:
        """Return the file of the task `index`."""
        return self.store / SHARDS_DIRECTORY / f"{index:06}.parquet"

    def require_own_directory(self) -> None:
        """Raise `InputError` unless the directory is new, empty, or an output of `label`."""
        names = {
            name for name in self.store.list_children() if not PARTIAL_FILE_PATTERN.search(name)
        }
        if _SETTINGS_FILE not in names and names - {_SOURCE_DIRECTORY, _LOCK_DIRECTORY}:
            raise InputError(f"{self.store} is not empty. Give --out a new directory.")

    def require_shared_storage(self) -> None:
        """Raise `InputError` if this node does not see the files that the driver wrote."""
        if not (self.store / _SETTINGS_FILE).exists():
            raise InputError(
                f"A worker node cannot see {self.store}. Set --out to a bucket, or to a directory "
                "that all nodes share."
            )

    def save_settings(self, settings: Mapping[str, Any]) -> None:
        """Write `label.json`, or raise `InputError` if existing shards have other `settings`."""
        file = self.store / _SETTINGS_FILE
        if file.exists():
            stored = file.read_mapping("label", LABEL_FORMAT_VERSION)
            changes = [
                text for k, text in _CHANGE_DESCRIPTIONS.items() if stored.get(k) != settings[k]
            ]
            if changes and self.list_finished_shards():
                raise InputError(
                    f"{self.store} has labels from {', and '.join(changes)}. Repeat the original "
                    "command to resume it, or give --out a new directory."
                )
        file.write_json({"format": LABEL_FORMAT_VERSION, "label": settings})

    def list_finished_shards(self) -> set[int]:
        """Return the indices of the committed shards."""
        names = (self.store / SHARDS_DIRECTORY).list_children()
        stems = (name.removesuffix(".parquet") for name in names if name.endswith(".parquet"))
        return {int(stem) for stem in stems if stem.isdecimal()}

    def remove_partial_files(self) -> None:
        """Delete the temporary files of killed writers."""
        for directory in (self.store, self.store / SHARDS_DIRECTORY):
            remove_partial_files(directory)

    def write_shard(self, index: int, rows: Iterator[ShardRow], summary: LabelSummary) -> None:
        """Write `rows`, and then `summary` to the footer, so that both are committed together."""
        with (
            self.get_shard_file(index).open_atomic_writer() as output,
            open_shard_writer(output, LABEL_SCHEMA) as writer,
        ):
            for row_group in split_into_row_groups(rows):
                writer.write_table(pa.Table.from_pylist(row_group, LABEL_SCHEMA))
            writer.add_key_value_metadata({_SUMMARY_KEY: _SUMMARY_ADAPTER.dump_json(summary)})

    def read_summary(self, index: int) -> LabelSummary:
        """Read the summary in the footer of the shard `index`."""
        shard_file = self.get_shard_file(index)
        with shard_file.open() as file:
            try:
                return _SUMMARY_ADAPTER.validate_json(pq.read_metadata(file).metadata[_SUMMARY_KEY])
            except (KeyError, TypeError, ValueError):
                raise InputError(
                    f"{shard_file} is damaged, or was rewritten. Delete it, and run the command "
                    "again to label its rows."
                ) from None

    def read_row(self, shard_index: int, row_index: int) -> ShardRow:
        """Read one output row, with its audio."""
        with self.get_shard_file(shard_index).open() as file:
            parquet = pq.ParquetFile(file)
            group = 0
            while row_index >= (row_count := parquet.metadata.row_group(group).num_rows):
                group, row_index = group + 1, row_index - row_count
            return parquet.read_row_group(group).slice(row_index, 1).to_pylist()[0]

    def write_dropped_rows(self, rows: Sequence[UnlabelledRow]) -> None:
        """Write `dropped.csv`, with a BOM so that spreadsheets detect UTF-8."""
        writer = csv.writer(text := io.StringIO(), quoting=csv.QUOTE_ALL)
        writer.writerows([UnlabelledRow._fields, *(map(escape_formula, row) for row in rows)])
        self.dropped_rows_file.write_bytes(text.getvalue().encode("utf-8-sig"))
