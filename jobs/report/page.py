"""Write the report. The HTML page embeds its plots and audio, and contains no script."""

from collections.abc import Sequence

from triveni.errors import InputError
from triveni.jobs.report import plots
from triveni.jobs.report.markdown_format import escape_text, format_escaped_table
from triveni.jobs.report.run_summary import RunSummary, collect_run_summary, read_evaluations
from triveni.jobs.report.templates import render_template
from triveni.jobs.report.views import EvaluationView
from triveni.jobs.run_directory.layout import REPORT_FILE, RunDirectory
from triveni.storage.store import Store

REPORT_MARKER = "<!-- A Triveni report. -->"


def write_report(
    run_directories: Sequence[RunDirectory],
    output_directory: Store,
    evaluation_directories: Sequence[Store] = (),
) -> tuple[Store, Store]:
    """Write the HTML and Markdown reports, and return the two files.

    Args:
        run_directories: The runs to report. A pilot run is included with its parent.
        output_directory: Where to write. Only earlier reports are overwritten.
        evaluation_directories: Additional output directories of `triveni evaluate`.
    """
    html_file, markdown_file = output_directory / REPORT_FILE, output_directory / "report.md"
    for file in (html_file, markdown_file):
        if file.exists() and REPORT_MARKER.encode() not in file.read_bytes():
            raise InputError(f"{file} is not a report, and would be replaced. Move it away first.")
    has_unique_names = len({run.name for run in run_directories}) == len(run_directories)
    runs: list[RunSummary] = []
    for run_directory in run_directories:
        name = run_directory.name if has_unique_names else str(run_directory.store)
        runs.append(collect_run_summary(run_directory, name))
        if run_directory.pilot.checkpoints.find_latest_step():
            runs.append(collect_run_summary(run_directory.pilot, f"{name}/pilot"))
    records = [record for run in runs for record in run.evaluations]
    for store in evaluation_directories:
        if not (evaluations := read_evaluations(store)):
            raise InputError(f"{store} has no results. Give the --out of `triveni evaluate`.")
        records += evaluations
    views = list(map(EvaluationView, records))
    overview_rows = [run.format_overview() for run in runs]
    overview = [list(overview_rows[0]), *(list(row.values()) for row in overview_rows)]

    markdown_file.write_bytes(_render_markdown(overview, views).encode())
    page = render_template("page.html", runs=runs, overview=overview, views=views, plots=plots)
    html_file.write_bytes(f"{page}\n{REPORT_MARKER}\n".encode())
    return html_file, markdown_file


def _render_markdown(overview: list[list[str]], views: Sequence[EvaluationView]) -> str:
    parts = ["# Report", format_escaped_table(overview)]
    for view in views:
        parts.append(f"## Scores of {escape_text(', '.join(view.record['systems']))}")
        tables = filter(None, [view.build_means_table(), view.build_scores_table()])
        parts += map(format_escaped_table, tables)
        if lid := view.get_lid_metrics():
            parts.append(f"LID accuracy {lid['accuracy']:.1f}%, macro-F1 {lid['macro_f1']:.1f}.")
    parts.append("Brackets are 95% intervals from resampling speakers." * bool(views))
    return "\n\n".join([*filter(None, parts), REPORT_MARKER]) + "\n"
