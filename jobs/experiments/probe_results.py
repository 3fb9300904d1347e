"""Save probe results as JSON, and as a plot of CER by layer."""

import io
import math
from collections import defaultdict
from typing import Any

import matplotlib
from matplotlib.axes import Axes
from matplotlib.figure import Figure
from matplotlib.ticker import MaxNLocator

from triveni.jobs.report.plots import PLOT_STYLE, format_axes
from triveni.storage.store import Store

PANELS_PER_ROW = 3

Record = dict[str, Any]


def save_probe_results(record: Record, output_directory: Store) -> None:
    """Write `probe.json` and `probe.png`."""
    (output_directory / "probe.json").write_json(record)
    (output_directory / "probe.png").write_bytes(_render_plot(record["results"]))


def _render_plot(results: list[Record]) -> bytes:
    """Render a PNG with one panel for a single encoder, or one panel per language for several."""
    is_relative = len({result["encoder"] for result in results}) > 1
    panel_key, line_key = ("language", "encoder") if is_relative else ("encoder", "language")
    panels = defaultdict(list)
    for result in results:
        panels[result[panel_key]].append(result)
    row_count = math.ceil(len(panels) / PANELS_PER_ROW)
    column_count = min(len(panels), PANELS_PER_ROW)
    with matplotlib.rc_context(PLOT_STYLE):
        figure = Figure(figsize=(6 * column_count, 3.6 * row_count), layout="constrained")
        for number, (name, panel_results) in enumerate(panels.items(), start=1):
            ax = figure.add_subplot(row_count, column_count, number)
            for result in panel_results:
                _plot_layer_curve(ax, result, result[line_key], is_relative=is_relative)
            format_axes(ax, f"Dev CER % of a linear CTC probe: {name}")
        figure.savefig(image := io.BytesIO(), format="png", dpi=110)
    return image.getvalue()


def _plot_layer_curve(ax: Axes, result: Record, name: str, *, is_relative: bool) -> None:
    layers, best = result["layers"], find_best_layer(result)
    depths = [layer["layer"] / (result["depth"] if is_relative else 1) for layer in layers]
    label = f"{name}: {best['cer']:.1f} at layer {best['layer']}"
    ax.plot(depths, [layer["cer"] for layer in layers], marker=".", label=label)
    ax.set_xlabel("Relative depth" if is_relative else "Layer")
    ax.xaxis.set_major_locator(MaxNLocator(12, steps=[1, 2, 5], integer=not is_relative))


def find_best_layer(result: Record) -> Record:
    """Return the layer record of `result` with the lowest CER."""
    best: Record = min(result["layers"], key=lambda layer: layer["cer"])
    return best
