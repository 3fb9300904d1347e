"""Convert an evaluation record into the tables, heatmaps and word diffs of the report."""

import statistics
from collections import defaultdict
from collections.abc import Iterable
from dataclasses import dataclass
from typing import NamedTuple

from triveni.jobs.evaluation import tables
from triveni.jobs.evaluation.conditions import CLEAN
from triveni.jobs.evaluation.results import SUBSET_ALL
from triveni.jobs.report import plots
from triveni.jobs.report.run_summary import Record
from triveni.jobs.report.word_diff import build_diff_fields
from triveni.model.scoring.rules import STANDARD_RULE


class Heatmap(NamedTuple):
    """A sparse matrix of values with labelled rows and columns."""

    rows: list[str]
    columns: list[str]
    cells: dict[tuple[str, str], float]

    @classmethod
    def from_cells(cls, cells: Iterable[tuple[str, str, float]]) -> "Heatmap":
        """Build a heatmap from `(row, column, value)` triples, with labels in first-seen order."""
        values = {(row, column): value for row, column, value in cells}
        rows, columns = (list(dict.fromkeys(key[n] for key in values)) for n in (0, 1))
        return cls(rows, columns, values)


@dataclass(frozen=True)
class EvaluationView:
    """The template's view of one results record of `Evaluation.score_outputs`."""

    record: Record

    @property
    def primary_metric(self) -> str:
        """The key of the metric that the plots show."""
        return "sn_cer" if self.record["rule"] == STANDARD_RULE else "wer"

    @property
    def primary_metric_title(self) -> str:
        """The label of `primary_metric`."""
        return f"{tables.METRIC_TITLES[self.primary_metric]} %"

    def build_scores_table(self) -> list[list[str]]:
        """Return the header and the rows of the per-set scores, or [] if there are none."""
        return _build_table(self.record["rows"])

    def build_means_table(self) -> list[list[str]]:
        """Return the header and the rows of the means of families that have several sets."""
        return _build_table([row for row in self.record["families"] if row["sets"] > 1])

    def build_error_heatmap(self) -> Heatmap:
        """Return the first system's error rates on clean audio, by family and language."""
        return Heatmap.from_cells(
            (row["family"], row["language"], row[self.primary_metric])
            for row in self.record["rows"]
            if (row["system"], row["condition"], row["subset"])
            == (self.record["systems"][0], CLEAN, SUBSET_ALL)
            and row[self.primary_metric] is not None
        )

    def get_lid_metrics(self) -> Record | None:
        """Return the metrics of the first system that identifies languages, if any."""
        return next(iter(self.record["lid"].values()), None)

    def build_confusion_matrix(self) -> Heatmap:
        """Return the language confusion matrix, in percent of each reference language's clips."""
        counts = (self.get_lid_metrics() or {}).get("confusion", {})
        codes = list(dict.fromkeys([*counts, *(code for row in counts.values() for code in row)]))
        return Heatmap.from_cells(
            (reference, detected, 100 * row.get(detected, 0) / sum(row.values()))
            for reference, row in counts.items()
            for detected in codes
        )

    def render_robustness_plot(self) -> str | None:
        """Plot the mean error rate by condition. Return None if only clean audio was evaluated."""
        rates: dict[str, dict[str, list[float]]] = defaultdict(lambda: defaultdict(list))
        for row in self.record["families"]:
            if row[self.primary_metric] is not None:
                rates[row["system"]][row["condition"]] += [row[self.primary_metric]] * row["sets"]
        if all(list(by_condition) == [CLEAN] for by_condition in rates.values()):
            return None
        means = {s: {c: statistics.fmean(v) for c, v in rates[s].items()} for s in rates}
        return plots.plot_robustness(means, f"{self.primary_metric_title}, mean over sets")

    def diff_worst_clips(self) -> list[Record]:
        """Return the worst clips, each with its word diffs and its text direction."""
        return [c | build_diff_fields(c["reference"], c["text"]) for c in self.record["worst"]]


def _build_table(rows: list[Record]) -> list[list[str]]:
    return tables.build_results_table(rows, tables.find_label_columns(rows)) if rows else []
