"""Format result rows as table cells, for the terminal, Markdown and HTML."""

from collections.abc import Mapping, Sequence
from typing import Any

LEAKAGE_CHECKED_KEY = "leakage_checked"
"""False in the scores of a model whose training speakers are not all recorded."""
METRIC_TITLES = {
    "cer": "CER",
    "wer": "WER",
    "sn_cer": "sn-CER",
    "sn_cer_by_word": "sn-CER by word",
    "sn_wer": "sn-WER",
    "script_error": "Wrong script",
    "lid_accuracy": "LID accuracy",
    "false_speech": "False speech",
}


ResultRow = Mapping[str, Any]


def format_metric(row: ResultRow, metric: str) -> str:
    """Format a metric, with its confidence interval for CER and WER: `21.9 (19.8 to 24.0)`."""
    if row.get(metric) is None:
        return "-"
    interval = row.get("intervals", {}).get(metric) if metric in ("cer", "wer") else None
    return f"{row[metric]:.1f}" + (" ({:.1f} to {:.1f})".format(*interval) if interval else "")


def format_delta(delta: float | None, interval: Sequence[float] | None) -> str:
    """Format a signed difference with its confidence interval: `-1.2 (-2.0 to -0.4)`."""
    if delta is None:
        return "-"
    return f"{delta:+.1f}" + (" ({:+.1f} to {:+.1f})".format(*interval) if interval else "")


def format_difference(row: ResultRow) -> str:
    """Format the difference from the first system, in the first rate that the rule defines."""
    for rate, difference in row.get("differences", {}).items():
        interval = row["difference_intervals"].get(rate)
        return f"{METRIC_TITLES[rate]} {format_delta(difference, interval)}"
    return ""


def build_results_table(rows: Sequence[ResultRow], label_columns: Sequence[str]) -> list[list[str]]:
    """Return the header and the cell rows, omitting metrics that are empty or redundant."""

    def is_informative(metric: str) -> bool:
        base = {"sn_cer": "cer", "sn_cer_by_word": "sn_cer", "sn_wer": "wer"}.get(metric, "")
        return any(row.get(metric) not in (None, row.get(base)) for row in rows)

    columns = {key[0].upper() + key[1:]: [str(row[key]) for row in rows] for key in label_columns}
    if "clips" in rows[0]:
        columns["Clips"] = [f"{row.get('negatives', row['clips']):,}" for row in rows]
    for metric in filter(is_informative, METRIC_TITLES):
        columns[f"{METRIC_TITLES[metric]} %"] = [format_metric(row, metric) for row in rows]
    if any(differences := list(map(format_difference, rows))):
        columns["Difference from first"] = differences
    if any(notes := ["" if row.get(LEAKAGE_CHECKED_KEY, True) else "unchecked" for row in rows]):
        columns["Leakage"] = notes
    return [list(columns), *map(list, zip(*columns.values(), strict=True))]


def find_label_columns(rows: Sequence[ResultRow]) -> list[str]:
    """Return the set or family column, and each other label column whose values vary in `rows`."""
    labels = ["set" if "set" in rows[0] else "family", "rule", "subset", "condition", "system"]
    return [k for n, k in enumerate(labels) if not n or len({row.get(k) for row in rows}) > 1]
