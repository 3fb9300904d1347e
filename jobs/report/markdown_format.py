"""Format Markdown tables, and escape user-supplied text."""

import re
from collections.abc import Iterable, Sequence


def escape_text(text: str) -> str:
    """Collapse whitespace, and escape the characters that could form markup, links or formulas."""
    return re.sub(r"[\\`*_~\[\]<>|&$@:#]|(?<=www)\.", r"\\\g<0>", " ".join(text.split()))


def format_escaped_table(rows: Iterable[Sequence[str]]) -> str:
    """Format a table whose first row is the header, escaping every cell."""
    header, *cells = ([*map(escape_text, row)] for row in rows)
    return format_table(header, cells)


def format_table(header: Sequence[str], rows: Iterable[Sequence[str]]) -> str:
    """Format a table whose cells are already Markdown."""
    return "\n".join(f"| {' | '.join(row)} |" for row in [header, ["---"] * len(header), *rows])
