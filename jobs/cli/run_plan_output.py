"""Print a run plan: the table of streams and the resource estimate."""

import math
from collections.abc import Iterator

from rich.console import Console
from rich.table import Table

from triveni.jobs.preparation.run_plan import ResourceEstimate, RunPlan
from triveni.pipeline.prep.row_statistics import format_drop_counts
from triveni.plural import format_count

NON_TERMINAL_WIDTH = 200


def print_run_plan(plan: RunPlan, console: Console) -> None:
    """Print one row per stream, the tokenizer's fertility, and the estimate if there is one."""
    numeric_titles = ("Rows", "Hours before", "Hours left", "Share", "Passes", "GB per pass")
    table = Table("Stream", "Access", box=None, pad_edge=False)
    for title in numeric_titles:
        table.add_column(title, justify="right", no_wrap=True)
    table.add_column("Dropped")
    for stream in plan.streams:
        estimate_mark = "~" * stream.estimated
        table.add_row(
            stream.stream,
            f"{stream.access}, ok",
            f"{stream.rows:,}",
            f"{estimate_mark}{stream.hours_before:.2f}",
            f"{estimate_mark}{stream.hours:.2f}",
            f"{stream.share:.2%}",
            f"{stream.passes:.1f}",
            f"{stream.download_bytes / 1e9:.2f}",
            format_drop_counts(stream.drops),
        )
    if not console.is_terminal:
        console.width = NON_TERMINAL_WIDTH
    ratios = ", ".join(f"{code} {ratio:.2f}" for code, ratio in plan.pieces_per_word.items())
    console.print(f"{plan.run}: {format_count(plan.steps, 'step')}", table, markup=False)
    console.print(f"Pieces per word: {ratios}", markup=False)
    if plan.estimate:
        console.print(*format_resource_estimate(plan.estimate), sep="\n")


def format_resource_estimate(estimate: ResourceEstimate) -> Iterator[str]:
    """Yield the lines that report GPU utilization, loader speed, duration and download size."""
    utilization = ", ".join(
        f"{fraction:.0%} on {count}" for count, fraction in estimate.gpu_utilization.items()
    )
    packs = format_count(estimate.packs_per_step, "pack")
    yield f"GPU utilization with {packs} per step: {utilization}."
    yield (
        f"The loader produces {estimate.loader_frames_per_second:,.0f} frames/s on "
        f"{format_count(round(estimate.cores), 'core')}."
    )
    yield (
        f"For {format_count(estimate.gpus, 'GPU')} at {estimate.gpu_frames_per_second:,.0f} "
        f"frames/s per GPU, it needs {estimate.cores_needed:.1f} cores and "
        f"{estimate.megabits_per_second:,.0f} Mbit/s."
    )
    if estimate.trains_on_gpu:
        yield f"On this cluster training would take {format_duration(estimate.wall_hours)}."
    else:
        yield (
            "This run trains without a CUDA GPU, so its duration is not projected. "
            "`triveni status` shows the time left after the first steps."
        )
    warning = "" if estimate.cache_holds_all else " The cache is too small to serve later passes."
    yield f"It would download {estimate.egress_bytes / 1e9:,.1f} GB from the Hub.{warning}"


def format_duration(hours: float) -> str:
    """Format a duration in hours, or in whole minutes if it is under one hour."""
    return f"{hours:.1f} hours" if hours >= 1 else format_count(math.ceil(60 * hours), "minute")
