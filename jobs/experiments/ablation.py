"""Compute and save the results of an ablation from its finished runs."""

import math
from collections.abc import Sequence
from typing import Any

import safetensors

from triveni.errors import InputError
from triveni.jobs.evaluation import tables
from triveni.jobs.evaluation.conditions import CLEAN
from triveni.jobs.evaluation.eval_sets import EvalItem, EvalSet
from triveni.jobs.evaluation.results import EvalSetResult, Record, compute_family_means
from triveni.jobs.evaluation.sources import load_run_eval_sets
from triveni.jobs.evaluation.systems import SystemOutput
from triveni.jobs.experiments.variants import AblationVariant
from triveni.jobs.report.markdown_format import escape_text, format_escaped_table
from triveni.jobs.run_directory.layout import RunDirectory
from triveni.jobs.run_directory.monitoring import Throughput
from triveni.model.package.package import Package
from triveni.model.scoring.score import ERROR_RATES
from triveni.pipeline.batch import FRAME_RATE
from triveni.plural import format_count
from triveni.storage.store import Store

ABLATION_FORMAT_VERSION = 1
SAME_BATCHES, SAME_FRAME_COUNTS, DIFFERENT_FRAME_COUNTS = "same", "same frames", "other frames"
_DIFFERENCE_KEYS_BY_UNIT = {
    "points": ("differences", "difference_intervals"),
    "relative %": ("relative_differences", "relative_intervals"),
}
_LABELS_DIFFER_NOTE = (
    "Its labels differ from the baseline's by design, and so do its batch digests. CER and WER "
    "require the baseline's spelling of English words, and the sn- rates accept either."
)
_NOTES_BY_BATCH_MATCH = {
    SAME_FRAME_COUNTS: "Each of its steps had as many frames as the baseline's.",
    DIFFERENT_FRAME_COUNTS: "Its steps had different frame counts, and so different rows.",
}


def compare_variants(variants: Sequence[AblationVariant]) -> Record:
    """Return the `ablation.json` record of finished `variants`. The first is the baseline.

    Raises:
        InputError: The variants were trained on different batches or scored on different clips.
    """
    baseline, batches = variants[0], _check_batches(variants)
    rows: list[Record] = []
    for eval_set in load_run_eval_sets(baseline.run_directory, baseline.recipe.eval):
        outputs = {variant.name: _read_outputs(variant, baseline, eval_set) for variant in variants}
        rows += EvalSetResult.from_outputs(eval_set, CLEAN, outputs).compute_metric_rows()
    pooled = compute_family_means([row | {"family": ""} for row in rows], list(batches))
    means = {mean["system"]: {key: mean[key] for key in ("sets", *ERROR_RATES)} for mean in pooled}
    return {
        "format": ABLATION_FORMAT_VERSION,
        "baseline": baseline.name,
        "variants": [
            _summarize_variant(v) | {"batches": batches[v.name], "mean": means.get(v.name)}
            for v in variants
        ],
        "rows": rows,
    }


def save_ablation_results(record: Record, output_directory: Store) -> None:
    """Write `ablation.md` and `ablation.json`."""
    parts = ["# Ablation"]
    for title, rows, labels in build_ablation_tables(record):
        cells = tables.build_results_table(rows, labels)
        parts += [escape_text(title), format_escaped_table(cells)]
    parts += map(escape_text, format_ablation_notes(record))
    parts.append(f"<!-- format {ABLATION_FORMAT_VERSION} -->\n")
    (output_directory / "ablation.md").write_bytes("\n\n".join(parts).encode())
    (output_directory / "ablation.json").write_json(record)


def _check_batches(variants: Sequence[AblationVariant]) -> dict[str, str]:
    """Return how each variant's batches match the baseline's, by variant name.

    A batch digest includes the labels, so it is compared only between variants with equal labels.
    """
    baseline, matches = variants[0], {}
    for variant in variants:
        is_native = variant.recipe.has_native_labels
        peer = next(other for other in variants if other.recipe.has_native_labels == is_native)
        if _read_step_values(variant, "batch") != _read_step_values(peer, "batch"):
            raise InputError(
                f"{variant.name} and {peer.name} did not train on the same batches: one was "
                f"steered, or the data changed between them. Move {variant.run_directory.store} or "
                f"{peer.run_directory.store} away, and run this again."
            )
        is_equal = _read_step_values(variant, "frames") == _read_step_values(baseline, "frames")
        frame_match = SAME_FRAME_COUNTS if is_equal else DIFFERENT_FRAME_COUNTS
        matches[variant.name] = SAME_BATCHES if peer is baseline else frame_match
    return matches


def _read_step_values(variant: AblationVariant, key: str) -> list[Any]:
    run = variant.run_directory
    if not (steps := run.open_jsonl_log("steps").get_records()):
        raise InputError(f"{run.store} has no steps.jsonl. Restore it, or move that run away.")
    return [line[key] for line in run.pilot.open_jsonl_log("steps").get_records() + steps]


def _read_outputs(
    variant: AblationVariant, baseline: AblationVariant, eval_set: EvalSet
) -> list[SystemOutput]:
    """Read the variant's hypotheses, and check that their references are the baseline's.

    A variant with different labels may have been scored on an alternative spelling.
    """
    is_respelled = variant.recipe.has_native_labels != baseline.recipe.has_native_labels
    lines = variant.run_directory.get_transcripts_file(eval_set.name).read_jsonl()

    def matches_item(line: Record, item: EvalItem) -> bool:
        alternatives = item.reference.alternatives if is_respelled else ()
        return line["id"] == item.id and line["reference"] in (item.reference.text, *alternatives)

    if len(lines) != len(eval_set.items) or not all(map(matches_item, lines, eval_set.items)):
        raise InputError(
            f"{variant.name} was scored on other clips of {eval_set.name} than the baseline. "
            f"Move {variant.run_directory.store} away, and run this again."
        )
    return [SystemOutput(line["text"], line["language"]) for line in lines]


def _summarize_variant(variant: AblationVariant) -> Record:
    run, frames = variant.run_directory, _read_step_values(variant, "frames")
    package = Package.from_directory(run.package)
    dev_cer_by_step = {r["step"]: r["cer"] for r in run.open_jsonl_log("dev").get_records()}
    tensors = safetensors.deserialize(package.weights)
    return {
        "variant": variant.name,
        "parameters": sum(math.prod(tensor["shape"]) for _, tensor in tensors),
        "steps": len(frames),
        "audio_hours": sum(frames) / FRAME_RATE / 3600,
        "training_seconds": sum(map(_estimate_training_seconds, (run.pilot, run))),
        "exported_step": package.step,
        "dev_cer": dev_cer_by_step.get(package.step),
    }


def _estimate_training_seconds(run: RunDirectory) -> float:
    """Multiply the step count by the typical step time, excluding compilation and dev scoring."""
    steps = run.open_jsonl_log("steps").get_records()
    dev_steps = {line["step"] for line in run.open_jsonl_log("dev").get_records()}
    timed_steps = [line for line in steps if line["step"] - 1 not in dev_steps]
    return len(steps) * Throughput.from_step_records(timed_steps).step_seconds if steps else 0


def build_ablation_tables(record: Record) -> list[tuple[str, list[Record], list[str]]]:
    """Return the title, rows and label columns of each table of an ablation `record`."""
    variants = record["variants"]
    cells = [
        {
            "variant": variant["variant"],
            "parameters": f"{variant['parameters']:,}",
            "minutes": f"{variant['training_seconds'] / 60:,.1f}",
            "dev CER %": tables.format_metric(variant, "dev_cer"),
        }
        for variant in variants
    ]
    means = [row | (variant["mean"] or {}) for row, variant in zip(cells, variants, strict=True)]
    sections = [("Each variant, with its mean over the evaluation sets.", means, list(cells[0]))]
    if rows := record["rows"]:
        labels = tables.find_label_columns(rows)
        scores = [row | {"differences": {}} for row in rows]
        sections.append(("Each set, with 95% intervals.", scores, labels))
        if deltas := [_format_differences(row, labels) for row in rows if row.get("differences")]:
            title = f"Difference from {record['baseline']}, with paired 95% intervals."
            sections.append((title, deltas, list(deltas[0])))
    return sections


def _format_differences(row: Record, labels: Sequence[str]) -> Record:
    cells = {label: row[label] for label in labels}
    for rate in ("cer", "wer"):
        for unit, (values, intervals) in _DIFFERENCE_KEYS_BY_UNIT.items():
            cell = tables.format_delta(row[values].get(rate), row[intervals].get(rate))
            cells[f"{tables.METRIC_TITLES[rate]}, {unit}"] = cell
    return cells


def format_ablation_notes(record: Record) -> list[str]:
    """Return lines that state which variants trained on the baseline's batches."""
    baseline = record["variants"][0]
    matches = {variant["variant"]: variant["batches"] for variant in record["variants"]}
    names = ", ".join(name for name, match in matches.items() if match == SAME_BATCHES)
    batch_count = format_count(baseline["steps"], "batch", "batches")
    return [f"The same {batch_count}, {baseline['audio_hours']:,.2f} hours in all: {names}."] + [
        f"{name}: {_LABELS_DIFFER_NOTE} {_NOTES_BY_BATCH_MATCH[match]}"
        for name, match in matches.items()
        if match != SAME_BATCHES
    ]
