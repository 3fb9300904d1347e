"""Print the result rows of `score`, `evaluate`, `ablate` and `probe` as a terminal table."""

from collections.abc import Sequence

from rich.console import Console
from rich.table import Table

from triveni.jobs.evaluation.tables import ResultRow, build_results_table

NON_TERMINAL_WIDTH = 250


def print_results_table(rows: Sequence[ResultRow], label_columns: Sequence[str]) -> None:
    """Print `label_columns` and the metrics of `rows` on standard output."""
    header, *cell_rows = build_results_table(rows, label_columns)
    table = Table(*header, box=None, pad_edge=False)
    for cells in cell_rows:
        table.add_row(*cells)
    console = Console(markup=False, emoji=False, highlight=False)
    console.width = console.width if console.is_terminal else NON_TERMINAL_WIDTH
    console.print(table)
