"""Collect the data that the report shows from a run directory, finished or not."""

from collections import Counter
from dataclasses import dataclass
from typing import Any, NamedTuple

from triveni.errors import InputError
from triveni.jobs.evaluation import evaluation
from triveni.jobs.preparation import run_plan
from triveni.jobs.run_directory.layout import RunDirectory
from triveni.jobs.run_directory.loader import open_loader
from triveni.pipeline.batch import FRAME_RATE
from triveni.pipeline.prep.row_statistics import format_drop_counts
from triveni.storage.store import Store, check_format_version

Record = dict[str, Any]


class StreamUsage(NamedTuple):
    """The planned and actual sampling of one stream, and its formatted drop counts."""

    name: str
    hours: float
    planned_fraction: float
    sampled_fraction: float
    epochs: float
    dropped_in_prep: str
    dropped_in_training: str


@dataclass(frozen=True, kw_only=True)
class RunSummary:
    """The logs, stream usage and evaluation records of one run."""

    name: str
    planned_steps: int
    step_records: list[Record]
    dev_records: list[Record]
    steered_steps: list[int]
    streams: list[StreamUsage]
    evaluations: list[Record]

    @property
    def restarted_steps(self) -> list[int]:
        """The first step after each restart."""
        return [record["step"] for record in self.step_records[1:] if record.get("first")]

    def format_overview(self) -> dict[str, str]:
        """Return the run's cells of the overview table, by column title."""
        frame_count = sum(record["frames"] for record in self.step_records)
        duration_s = sum(record["seconds"] for record in self.step_records)
        best = min(reversed(self.dev_records), key=lambda record: record["cer"], default=None)
        return {
            "Run": self.name,
            "Steps": f"{len(self.step_records):,} of {self.planned_steps:,}",
            "Audio hours": f"{frame_count / FRAME_RATE / 3600:,.1f}",
            "Training hours": f"{duration_s / 3600:,.2f}",
            "Frames/s": f"{frame_count / duration_s:,.0f}" if duration_s else "-",
            "Restarts": str(len(self.restarted_steps)),
            "Best dev CER %": f"{best['cer']:.1f} at step {best['step']:,}" if best else "-",
        }


def collect_run_summary(run_directory: RunDirectory, name: str) -> RunSummary:
    """Read the summary of a prepared run. `name` labels the run in the report."""
    if not (recipe := run_directory.read_prepared_recipe()):
        raise InputError(
            f"{run_directory.store} is not a prepared run, so there is nothing to report."
        )
    plan = run_plan.build_run_plan(name, open_loader(recipe, run_directory))
    step_records, dev_records, drops = (
        run_directory.open_jsonl_log(log).get_records() for log in ("steps", "dev", "drops")
    )
    state = run_directory.checkpoints.load_latest_state()
    sampled_row_counts = state.position.cursors if state else {}
    total_row_count = sum(sampled_row_counts.values()) or 1
    streams = [
        StreamUsage(
            name=stream.stream,
            hours=stream.hours,
            planned_fraction=stream.share,
            sampled_fraction=sampled_row_counts.get(stream.stream, 0) / total_row_count,
            epochs=sampled_row_counts.get(stream.stream, 0) / (stream.rows or 1),
            dropped_in_prep=format_drop_counts(stream.drops),
            dropped_in_training=format_drop_counts(
                Counter(drop["reason"] for drop in drops if drop["stream"] == stream.stream)
            ),
        )
        for stream in plan.streams
    ]
    steering_changes = run_directory.steering.read_applied_changes()
    return RunSummary(
        name=name,
        planned_steps=plan.steps,
        step_records=step_records,
        dev_records=dev_records,
        steered_steps=sorted({change.step for change in steering_changes}),
        streams=streams,
        evaluations=read_evaluations(run_directory.evaluation),
    )


def read_evaluations(evaluation_directory: Store) -> list[Record]:
    """Read the results records, oldest first. In a run, the first is from its evaluate stage."""
    records, results_directory = [], evaluation_directory / "results"
    for name in results_directory.list_children():
        if name.endswith(".json"):
            records.append(record := (file := results_directory / name).read_json())
            check_format_version(file, record["format"], evaluation.RESULTS_FORMAT_VERSION)
    return sorted(records, key=lambda record: record["time"])
