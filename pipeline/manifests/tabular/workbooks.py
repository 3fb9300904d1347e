"""Read the worksheets of an Excel or OpenDocument workbook as rows of text."""

import contextlib
import datetime
import zipfile
from collections.abc import Iterator
from pathlib import Path
from typing import NamedTuple

from python_calamine import CalamineError, CalamineSheet, SheetVisibleEnum, load_workbook

from triveni.errors import InputError
from triveni.pipeline.manifests.tabular.columns import to_cell_text
from triveni.pipeline.manifests.tabular.delimited import NumberedRow

WORKBOOK_FORMATS = (".xlsx", ".xlsm", ".xls", ".ods")
MAX_EXPANDED_BYTES = 1 << 30


class MergedCell(str):
    """The value that a cell displays because it is merged with the cell above it."""


class Worksheet(NamedTuple):
    """The non-empty rows of one worksheet, numbered from 1."""

    name: str
    is_hidden: bool
    rows: list[NumberedRow]


def read_worksheets(path: Path) -> Iterator[Worksheet]:
    """Yield the worksheets that have any value. A formula error reads as an empty cell."""
    is_ods = path.suffix.lower() == ".ods"
    try:
        _check_expanded_size(path)
        with load_workbook(path) as workbook:
            for metadata in workbook.sheets_metadata:
                sheet = workbook.get_sheet_by_name(metadata.name, load_merged_cells=not is_ods)
                if rows := _read_rows(sheet):
                    is_hidden = metadata.visible != SheetVisibleEnum.Visible
                    yield Worksheet(metadata.name, is_hidden, rows)
    except CalamineError as error:
        raise InputError(
            f"Cannot read {path} as a workbook: {error}. Save it again without a password, or "
            "export it as CSV UTF-8."
        ) from None
    except OSError as error:
        raise InputError(f"Cannot read {path}: {error.strerror or error}.") from None


def _check_expanded_size(path: Path) -> None:
    with contextlib.suppress(zipfile.BadZipFile), zipfile.ZipFile(path) as archive:
        if sum(member.file_size for member in archive.infolist()) > MAX_EXPANDED_BYTES:
            raise InputError(
                f"{path} exceeds {MAX_EXPANDED_BYTES:,} bytes when decompressed. Export it as "
                "CSV UTF-8."
            )


def _read_rows(sheet: CalamineSheet) -> list[NumberedRow]:
    grid = [list(map(_format_cell, row)) for row in sheet.to_python(skip_empty_area=False)]
    for (top, column), (bottom, _) in sheet.merged_cell_ranges or ():
        for cells in grid[top + 1 : bottom + 1]:
            if column < len(cells):
                cells[column] = MergedCell(grid[top][column])
    return [(number, cells) for number, cells in enumerate(grid, 1) if any(cells)]


def _format_cell(value: object) -> str:
    return to_cell_text(value.total_seconds() if isinstance(value, datetime.timedelta) else value)
