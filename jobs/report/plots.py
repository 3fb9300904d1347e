"""Render the report's plots as `data:` URIs of SVG images."""

import base64
import io
import warnings
from collections.abc import Callable, Sequence
from operator import itemgetter
from typing import Any

import matplotlib
import numpy as np
from matplotlib.axes import Axes
from matplotlib.figure import Figure
from matplotlib.rcsetup import cycler

from triveni.jobs.evaluation.conditions import CLEAN, CORRUPTIONS
from triveni.jobs.report.run_summary import Record, RunSummary
from triveni.jobs.run_directory.monitoring import get_cer_by_language

MAX_CURVE_POINTS = 200
_COLORS = matplotlib.colormaps["tab20"](np.r_[0:20:2, 1:20:2])
PLOT_STYLE: dict[Any, Any] = {
    "svg.fonttype": "none",
    "text.parse_math": False,
    "font.size": 9,
    "axes.titlelocation": "left",
    "axes.titlesize": 10,
    "axes.spines.top": False,
    "axes.spines.right": False,
    "axes.prop_cycle": cycler(color=list(_COLORS)),
    "legend.frameon": False,
}


def plot_training_curves(run: RunSummary) -> str:
    """Plot loss, learning rate, dev CER, throughput, utilization and gradient norm by step."""

    def draw_figure(figure: Figure) -> None:
        axes, records = figure.subplots(2, 3, sharex=True), run.step_records
        (loss_ax, lr_ax, dev_ax), (throughput_ax, utilization_ax, grad_norm_ax) = axes
        for key in ("loss", "ctc"):
            _plot_curve(loss_ax, records, itemgetter(key), key)
        _plot_curve(lr_ax, records, itemgetter("lr"))
        _plot_dev_cer(dev_ax, run.dev_records)
        _plot_curve(throughput_ax, records, lambda record: record["frames"] / record["seconds"])
        _plot_curve(
            utilization_ax, records, lambda r: 100 - 100 * r["data_wait"] / r["seconds"], "has data"
        )
        if any("gpu_percent" in record for record in records):
            _plot_curve(utilization_ax, records, lambda r: r.get("gpu_percent"), "GPU busy")
        utilization_ax.set_ylim(top=105)
        _plot_curve(grad_norm_ax, records, itemgetter("grad_norm"))
        titles = "Loss", "Learning rate", "Dev CER %", "Frames per second", "Trainer utilization %"
        for ax, title in zip(axes.flat, [*titles, "Gradient norm"], strict=True):
            for steps, style in ((run.restarted_steps, "-"), (run.steered_steps, ":")):
                for step in steps:
                    ax.axvline(step, color="grey", linestyle=style, linewidth=0.8, zorder=0)
            format_axes(ax, title)
        for ax in axes[1]:
            ax.set_xlabel("Step")

    return _render_data_uri(draw_figure, height_inches=5.2)


def plot_run_comparison(runs: Sequence[RunSummary]) -> str:
    """Plot the CTC loss and the mean dev CER of several runs on shared axes."""

    def draw_figure(figure: Figure) -> None:
        loss_ax, dev_ax = figure.subplots(1, 2)
        for run in runs:
            _plot_curve(loss_ax, run.step_records, itemgetter("ctc"), run.name)
            _plot_curve(dev_ax, run.dev_records, itemgetter("cer"), run.name, marker=".")
        for ax, title in ((loss_ax, "CTC loss"), (dev_ax, "Mean dev CER %")):
            format_axes(ax, title)
            ax.set_xlabel("Step")

    return _render_data_uri(draw_figure, height_inches=3)


def plot_robustness(error_rates: dict[str, dict[str, float]], title: str) -> str:
    """Plot a bar chart of `error_rates`, which is keyed by system and then by condition."""
    conditions = [c for c in (CLEAN, *CORRUPTIONS) if any(c in r for r in error_rates.values())]

    def draw_figure(figure: Figure) -> None:
        ax, width = figure.subplots(), 0.8 / len(error_rates)
        for index, (system, rates) in enumerate(error_rates.items()):
            positions = np.arange(len(conditions)) + (index - (len(error_rates) - 1) / 2) * width
            heights = [rates.get(condition, np.nan) for condition in conditions]
            bars = ax.bar(positions, heights, width, label=system)
            ax.bar_label(bars, fmt="%.0f", fontsize=8)
        ax.set_xticks(range(len(conditions)), conditions)
        format_axes(ax, title)

    return _render_data_uri(draw_figure, height_inches=3)


def _plot_curve(
    ax: Axes, records: Sequence[Record], get_y: Callable[..., Any], label: str = "", **style: Any
) -> None:
    """Plot `get_y` by step. Adjacent steps are averaged, to bound the size of the page."""
    points = np.array([(record["step"], get_y(record)) for record in records], float).reshape(-1, 2)
    if len(points := points[np.isfinite(points[:, 1])]):
        bins = np.array_split(points, min(MAX_CURVE_POINTS, len(points)))
        ax.plot(*np.transpose([b.mean(0) for b in bins]), label=label, linewidth=1.2, **style)


def _plot_dev_cer(ax: Axes, dev_records: Sequence[Record]) -> None:
    records = [{"step": r["step"]} | get_cer_by_language(r["languages"]) for r in dev_records]
    for code in sorted({code for record in records for code in record} - {"step"}):
        _plot_curve(ax, records, lambda record, code=code: record.get(code), code, marker=".")


def format_axes(ax: Axes, title: str) -> None:
    """Set the title, start the y axis at 0, and add a legend if any artist has a label."""
    ax.set_title(title)
    ax.set_ylim(bottom=0)
    if labels := ax.get_legend_handles_labels()[1]:
        ax.legend(ncols=1 + len(labels) // 5, fontsize=8)


def _render_data_uri(draw_figure: Callable[[Figure], None], height_inches: float) -> str:
    # The browser renders the text, so matplotlib's missing-glyph warnings do not apply.
    with matplotlib.rc_context(PLOT_STYLE), warnings.catch_warnings(action="ignore"):
        draw_figure(figure := Figure(figsize=(11, height_inches), layout="constrained"))
        figure.savefig(image := io.BytesIO(), format="svg")
    return f"data:image/svg+xml;base64,{base64.b64encode(image.getvalue()).decode()}"
