"""Count the imported rows by split and the dropped rows by reason, and write `dropped.csv`."""

import csv
from collections import Counter, defaultdict
from collections.abc import Iterator, Sequence
from pathlib import Path
from typing import Any

from triveni.pipeline.manifests.entries import SPLITS, ManifestEntry

_FORMULA_PREFIXES = tuple("=+-@\t\r")


def summarize_splits(kept_entries: Sequence[ManifestEntry]) -> list[dict[str, Any]]:
    """Return the row count, duration and speaker count of each language and split."""
    groups = defaultdict(list)
    for entry in kept_entries:
        groups[entry.language, SPLITS.index(entry.split)].append(entry)
    return [
        {
            "language": language,
            "split": SPLITS[split_index],
            "rows": len(group),
            "seconds": round(sum(entry.duration_s for entry in group), 2),
            "speakers": len({entry.speaker_key for entry in group} - {None}),
        }
        for (language, split_index), group in sorted(groups.items())
    ]


def count_drop_reasons(entries: Sequence[ManifestEntry]) -> dict[str, int]:
    """Count the dropped entries by reason, in descending order of count."""
    return dict(Counter(entry.drop_reason for entry in entries if entry.drop_reason).most_common())


def format_drop_reasons(entries: Sequence[ManifestEntry]) -> Iterator[str]:
    """Yield one line per drop reason, with its count and its first row."""
    first_entries = {entry.drop_reason: entry for entry in reversed(entries)}
    for reason, count in count_drop_reasons(entries).items():
        entry = first_entries[reason]
        key, detail = (entry.raw_audio_path or entry.id)[:200], entry.drop_detail or reason
        yield f"  {count:,} {reason}, first at {entry.location}, {key!r}: {detail.rstrip('.')}."


def write_dropped_rows(entries: Sequence[ManifestEntry], path: Path) -> None:
    """Write the dropped entries as CSV, with a BOM so that spreadsheets detect UTF-8."""
    with path.open("w", encoding="utf-8-sig", errors="backslashreplace", newline="") as file:
        writer = csv.writer(file, quoting=csv.QUOTE_NONNUMERIC)
        writer.writerow(["list", "line", "reason", "detail", "id", "audio", "text"])
        for entry in (entry for entry in entries if entry.drop_reason):
            texts = (entry.drop_detail, entry.id, entry.raw_audio_path, entry.text)
            manifest, *cells = map(escape_formula, (str(entry.manifest_path), *texts))
            writer.writerow([manifest, entry.line_number, entry.drop_reason, *cells])


def escape_formula(text: str) -> str:
    """Prefix an apostrophe to text that a spreadsheet would evaluate as a formula."""
    return f"'{text}" if text.startswith(_FORMULA_PREFIXES) else text
