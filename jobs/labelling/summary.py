"""The statistics of labelled shards. Each shard stores its own, so a resume rereads no rows."""

import heapq
from collections import Counter
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass, field
from typing import Any, NamedTuple

from triveni.jobs.labelling.rows import UnlabelledRow
from triveni.model.scoring.score import Score, compute_percentage
from triveni.pipeline.prep.row_statistics import format_drop_counts
from triveni.pipeline.prep.split_keys import is_speaker_key
from triveni.pipeline.shards.shard_writer import ShardRow
from triveni.plural import format_count

WORST_CLIP_COUNT = 50
CONFIDENCE_THRESHOLDS = (0.5, 0.6, 0.7, 0.8, 0.9, 0.95)
CER_THRESHOLDS = (100, 75, 50, 30, 20, 10, 5)


class RankedClip(NamedTuple):
    """The location of an output row. A higher `rank` is worse."""

    rank: float
    shard: int
    row: int


@dataclass
class RowTotals:
    """The totals of either the model-labelled or the audited rows."""

    rows: int = 0
    seconds: float = 0
    kept_seconds: dict[float, float] = field(default_factory=dict)
    """By value of `min_confidence` or `max_cer`, the duration of the rows that pass it."""
    worst: list[RankedClip] = field(default_factory=list)

    def merge_totals(self, other: "RowTotals") -> None:
        """Add `other` to these totals."""
        self.rows += other.rows
        self.seconds += other.seconds
        for threshold, seconds in other.kept_seconds.items():
            self.kept_seconds[threshold] = self.kept_seconds.get(threshold, 0) + seconds
        self.worst = heapq.nlargest(WORST_CLIP_COUNT, [*self.worst, *other.worst])


@dataclass
class LabelSummary:
    """The totals of one shard, or of all."""

    model_labelled: RowTotals = field(default_factory=RowTotals)
    audited: RowTotals = field(default_factory=RowTotals)
    languages: Counter[str] = field(default_factory=Counter)
    """By language, the number of rows whose `text` is not empty."""
    longest_s: float = 0
    unknown_speaker_rows: int = 0
    character_edits: int = 0
    characters: int = 0
    unlabelled_rows: list[UnlabelledRow] = field(default_factory=list)

    @property
    def row_count(self) -> int:
        return self.model_labelled.rows + self.audited.rows

    def add_row(self, row: ShardRow, score: Score, shard_index: int) -> None:
        """Count the next output row of the shard `shard_index`."""
        duration_s, confidence, cer = row["duration"], row["confidence"], row["cer"]
        totals = RowTotals(1, duration_s)
        if row["model_labelled"] and confidence is not None and row["text"]:
            totals.kept_seconds = {t: duration_s * (confidence >= t) for t in CONFIDENCE_THRESHOLDS}
            totals.worst = [RankedClip(-confidence, shard_index, self.row_count)]
        elif cer is not None:
            totals.kept_seconds = {t: duration_s * (cer <= t) for t in CER_THRESHOLDS}
            totals.worst = [RankedClip(cer, shard_index, self.row_count)]
        (self.model_labelled if row["model_labelled"] else self.audited).merge_totals(totals)
        if row["text"] and row["language"]:
            self.languages[row["language"]] += 1
        self.longest_s = max(self.longest_s, duration_s)
        self.unknown_speaker_rows += not any(map(is_speaker_key, row["split_keys"]))
        self.character_edits += score.sn_character_edits
        self.characters += score.sn_characters

    def merge_summary(self, other: "LabelSummary") -> None:
        """Add `other` to this summary."""
        self.model_labelled.merge_totals(other.model_labelled)
        self.audited.merge_totals(other.audited)
        self.languages += other.languages
        self.longest_s = max(self.longest_s, other.longest_s)
        self.unknown_speaker_rows += other.unknown_speaker_rows
        self.character_edits += other.character_edits
        self.characters += other.characters
        self.unlabelled_rows += other.unlabelled_rows

    def to_record(self) -> dict[str, Any]:
        """Return the counts that `--json` prints."""
        return {
            "rows": self.row_count,
            "seconds": round(self.model_labelled.seconds + self.audited.seconds, 2),
            "model_labelled": self.model_labelled.rows,
            "audited": self.audited.rows,
            "cer": compute_percentage(self.character_edits, self.characters),
            "languages": dict(self.languages.most_common()),
            "unknown_speaker_rows": self.unknown_speaker_rows,
            "dropped": dict(Counter(row.reason for row in self.unlabelled_rows).most_common()),
        }


def format_unlabelled_rows(rows: Sequence[UnlabelledRow]) -> Iterator[str]:
    """Yield one line per reason, with its count and its first row."""
    first_rows = {row.reason: row for row in reversed(rows)}
    for reason, count in Counter(row.reason for row in rows).most_common():
        row = first_rows[reason]
        yield f"  {count:,} {reason}, first {row.id[:200]!r}: {row.detail.rstrip('.')}."


def format_result(result: Mapping[str, Any]) -> Iterator[str]:
    """Yield the lines that the command prints for the result of `run_label_request`."""
    languages = ", ".join(f"{code} {count:,}" for code, count in result["languages"].items())
    rows, minutes = format_count(result["rows"], "row"), result["seconds"] / 60
    yield f"Wrote {rows}, {minutes:,.1f} min, to {result['out']} ({languages or 'no speech'})."
    if count := result["model_labelled"]:
        yield f"{format_count(count, 'row is', 'rows are')} model-labelled."
    if count := result["audited"]:
        rate = "" if result["cer"] is None else f" The model's CER on them is {result['cer']:.1f}%."
        yield (
            f"{format_count(count, 'row keeps its', 'rows keep their')} transcript in `text`, "
            f"with the model's in `hypothesis`.{rate}"
        )
    if result["dropped"]:
        counts = format_drop_counts(result["dropped"])
        yield f"Dropped, and listed in {result['dropped_rows']}: {counts}."
    if count := result["unknown_speaker_rows"]:
        yield (
            f"{format_count(count, 'row has', 'rows have')} no speaker id, so training cannot "
            "exclude them by speaker. See --speaker-column and --speaker-pattern."
        )
    yield f"Report: {result['report']}"
    if result["recipe"]:
        yield f"Streams to train on: {result['recipe']}"
