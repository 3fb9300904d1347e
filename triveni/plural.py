"""Format a count with a singular or plural noun."""


def format_count(count: int, singular: str, plural: str | None = None) -> str:
    """Return "1 row" or "1,200 rows". `plural` defaults to `singular` with an "s" appended.

    Either form may include a verb: `format_count(count, "row has", "rows have")`.
    """
    return f"{count:,} {singular if count == 1 else plural or singular + 's'}"
