"""Parse segment boundaries from a manifest's start, end and duration columns."""

import contextlib
import functools
import re
import unicodedata
from collections.abc import Mapping

from triveni.pipeline.manifests.entries import ManifestEntry
from triveni.pipeline.manifests.tabular import (
    Record,
    build_line_error,
    is_missing_value,
    split_column_name,
    to_cell_text,
)

SECOND_UNITS = ("", "s", "sec", "secs", "seconds")
MILLISECOND_UNITS = ("ms", "msec", "millis", "milliseconds")

_CLOCK_TIME_PATTERN = re.compile(r"(?:(\d{1,3}):)?(\d{1,4}):([0-5]\d(?:\.\d+)?)")
_AMBIGUOUS_COMMA_PATTERN = re.compile(r"[1-9]\d{0,2},\d{3}")
_DIGIT_GROUPS_PATTERN = re.compile(r"\d{1,3}(?:,\d{2,3})*,\d{3}(?:\.\d+)?")
_UNIT_SUFFIX_PATTERN = re.compile(r"(.*\d) ?([a-z]+)")


def parse_segment_times(
    entry: ManifestEntry, record: Record, columns_by_role: Mapping[str, str]
) -> None:
    """Set the segment of `entry` from `record`. `columns_by_role` gives the units, by column name.

    Raises:
        ValueError: A time is invalid, or only one boundary is present.
        InputError: A time's comma may be a decimal separator or a thousands separator.
    """
    values = {role: to_cell_text(record.get(role)) for role in ("start", "end", "duration")}
    present_roles = {
        role for role, value in values.items() if value and not is_missing_value(value)
    }

    def parse_time(role: str) -> float:
        return _parse_seconds(values[role], _is_in_milliseconds(columns_by_role[role]), entry)

    if present_roles >= {"start", "end"}:
        entry.set_segment(parse_time("start"), parse_time("end"))
    elif present_roles >= {"start", "duration"}:
        entry.set_segment(parse_time("start"), parse_time("start") + parse_time("duration"))
    elif present_roles - {"duration"}:
        raise ValueError("it needs both a start and an end. See --start-column and --end-column")
    elif present_roles and not _AMBIGUOUS_COMMA_PATTERN.fullmatch(values["duration"]):
        with contextlib.suppress(ValueError):
            entry.end_s = parse_time("duration")


def is_timestamp(text: str) -> bool:
    """Return whether `text` resembles a time, such as `75.5`, `1:15` or `500 ms`."""
    return bool(re.fullmatch(r"[\d.,:]+ ?[a-z]*", text))


@functools.lru_cache
def _is_in_milliseconds(column: str) -> bool:
    match = re.fullmatch(r"(start|begin|offset|end|stop|duration)(time)?ms", column.lower())
    return bool(match) or any(word in MILLISECOND_UNITS for word in split_column_name(column))


def _parse_seconds(text: str, is_in_milliseconds: bool, entry: ManifestEntry) -> float:
    number = unicodedata.normalize("NFKC", text)
    match = _UNIT_SUFFIX_PATTERN.fullmatch(number)
    if match and match[2] in SECOND_UNITS + MILLISECOND_UNITS:
        number, is_in_milliseconds = match[1], match[2] in MILLISECOND_UNITS
    if _AMBIGUOUS_COMMA_PATTERN.fullmatch(number) and not is_in_milliseconds:
        message = f"has the time {text}, whose comma is ambiguous. Use a point, or no separator."
        raise build_line_error(entry.manifest_path, entry.line_number, message)
    is_grouped = _DIGIT_GROUPS_PATTERN.fullmatch(number) and (is_in_milliseconds or "." in number)
    number = number.replace(",", "" if is_grouped else ".")
    if clock := _CLOCK_TIME_PATTERN.fullmatch(number):
        hours, minutes, seconds = map(float, clock.groups("0"))
        return 3600 * hours + 60 * minutes + seconds
    try:
        return float(number) / (1000 if is_in_milliseconds else 1)
    except ValueError:
        raise ValueError(f"{text!r} is not a time, such as 75.5 or 1:15.5") from None
