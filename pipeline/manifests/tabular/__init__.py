"""Read tabular manifests: JSON, delimited text or workbooks.

A line that could be parsed in two ways raises an InputError with its line number.
"""

from triveni.pipeline.manifests.tabular.columns import (
    AUDIO_COLUMN_NAMES,
    ID_COLUMN_NAMES,
    LANGUAGE_COLUMN_NAMES,
    SPEAKER_COLUMN_NAMES,
    TEXT_COLUMN_NAMES,
    is_missing_value,
    split_column_name,
    to_cell_text,
)
from triveni.pipeline.manifests.tabular.json_objects import JSON_FORMATS, Record, read_json_objects
from triveni.pipeline.manifests.tabular.lines import (
    build_line_error,
    get_format_suffix,
    read_kaldi_table,
    read_lines,
)
from triveni.pipeline.manifests.tabular.table import (
    MissingColumnError,
    Table,
    TableSchema,
    open_tables,
)
from triveni.pipeline.manifests.tabular.workbooks import WORKBOOK_FORMATS

__all__ = [
    "AUDIO_COLUMN_NAMES",
    "ID_COLUMN_NAMES",
    "JSON_FORMATS",
    "LANGUAGE_COLUMN_NAMES",
    "SPEAKER_COLUMN_NAMES",
    "TEXT_COLUMN_NAMES",
    "WORKBOOK_FORMATS",
    "MissingColumnError",
    "Record",
    "Table",
    "TableSchema",
    "build_line_error",
    "get_format_suffix",
    "is_missing_value",
    "open_tables",
    "read_json_objects",
    "read_kaldi_table",
    "read_lines",
    "split_column_name",
    "to_cell_text",
]
