"""The commands that score transcripts, compare systems and write reports."""

import logging
from pathlib import Path
from typing import Annotated

import typer

from triveni.errors import InputError
from triveni.jobs.cli.options import (
    DeviceOption,
    JsonOption,
    PrecisionOption,
    TowerOption,
    parse_compute_options,
    print_json,
)
from triveni.jobs.cli.results_table import print_results_table
from triveni.jobs.evaluation.tables import find_label_columns
from triveni.plural import format_count

logger = logging.getLogger(__name__)

app = typer.Typer()

RULE_HELP = "Scoring rule: standard, vistaar or vaani."
OptionalStrings = list[str] | None


@app.command("score")
def score_transcripts(
    references: Annotated[Path, typer.Argument(help="JSON, CSV, TSV, .xlsx or Kaldi text.")],
    hypotheses: Annotated[
        list[Path], typer.Argument(help="Files in the same formats, or any output of transcribe.")
    ],
    rule: Annotated[str, typer.Option(help=RULE_HELP)] = "standard",
    language: Annotated[str | None, typer.Option(help="For the Vistaar normalizer.")] = None,
    markup: Annotated[
        str | None, typer.Option(help="Bracket convention of the references. By default, tags.")
    ] = None,
    reference_column: Annotated[str | None, typer.Option(help="Reference text column.")] = None,
    hypothesis_column: Annotated[str | None, typer.Option(help="Hypothesis text column.")] = None,
    id_column: Annotated[str | None, typer.Option(help="Id column, if a file has it.")] = None,
    as_json: JsonOption = False,
) -> None:
    """Score hypotheses against references: WER and CER, with 95% confidence intervals."""
    from triveni.jobs.evaluation.file_scoring import score_files
    from triveni.pipeline.text.scripts import resolve_language_code

    if language and rule == "vistaar":  # The other rules accept any language.
        language = resolve_language_code(language)
    rows = score_files(
        references,
        hypotheses,
        rule=rule,
        language=language,
        markup=markup,
        reference_column=reference_column,
        hypothesis_column=hypothesis_column,
        id_column=id_column,
    )
    for row in rows:
        if row["missing"]:
            missing_ids = ", ".join(row["missing_ids"])
            clips = format_count(row["missing"], "clip, which counts", "clips, which count")
            logger.info(f"{row['system']} is missing {clips} as deleted: {missing_ids}")
        if row["extra"]:
            clips = format_count(row["extra"], "clip")
            logger.info(f"{row['system']} has {clips} with no reference, which the rates exclude.")
        if as_json:
            print_json(row)
    if rows[0]["skipped"]:
        logger.info(f"The rates exclude {format_count(rows[0]['skipped'], 'empty reference')}.")
    if not as_json:
        print_results_table(rows, ["system"])
        units = format_count(rows[0]["speakers"], "speaker or clip", "speakers or clips")
        print(f"Brackets are 95% intervals, from {units}.")


@app.command("evaluate")
def evaluate_models(
    models: Annotated[list[str], typer.Argument(help="Runs, packages or Hub ids.")],
    sets: Annotated[
        OptionalStrings, typer.Option("--set", help="Evaluation set name or glob. Repeatable.")
    ] = None,
    recipe: Annotated[
        str | None,
        typer.Option(help="Recipe with the evaluation sets. By default, the first run's."),
    ] = None,
    baseline: Annotated[
        OptionalStrings,
        typer.Option(help="A Hub id, indicconformer, sravaani or FILE.py:FUNCTION."),
    ] = None,
    trust_remote_code: Annotated[
        bool, typer.Option("--trust-remote-code", help="Allow baselines to run repository code.")
    ] = False,
    mode: Annotated[
        OptionalStrings, typer.Option(help="Language mode: automatic, given or unconstrained.")
    ] = None,
    corrupt: Annotated[
        OptionalStrings, typer.Option(help="A corruption such as noise-10db, or all.")
    ] = None,
    pairs: Annotated[int, typer.Option(min=0, help="Spliced clips per language pair.")] = 0,
    clips: Annotated[int | None, typer.Option(min=1, help="Clips to sample per set.")] = None,
    first: Annotated[bool, typer.Option("--first", help="Take the first --clips.")] = False,
    seed: Annotated[int, typer.Option(help="Seed of --clips and --pairs.")] = 0,
    rule: Annotated[
        str | None, typer.Option(help=f"{RULE_HELP} By default, the rule of each set.")
    ] = None,
    decode: Annotated[
        str | None,
        typer.Option(help="greedy, beam or lm. Default: lm and greedy, if the model has an LM."),
    ] = None,
    out: Annotated[
        str | None, typer.Option(help="Output directory. By default, RUN/evaluation.")
    ] = None,
    benchmark: Annotated[
        str | None, typer.Option(help="A new directory for references, hypotheses and results.")
    ] = None,
    workers: Annotated[
        int | None, typer.Option(min=1, help="Worker count. By default, one per GPU or node.")
    ] = None,
    tower: TowerOption = None,
    device: DeviceOption = None,
    precision: PrecisionOption = None,
    as_json: JsonOption = False,
) -> None:
    """Compare models and baselines on the same clips. Run the same command again to resume."""

    from triveni.jobs.evaluation.command import EvaluationRequest, run_evaluation_request

    record = run_evaluation_request(
        EvaluationRequest(
            models=models,
            set_patterns=sets or [],
            recipe=recipe,
            baselines=baseline or [],
            trust_remote_code=trust_remote_code,
            modes=mode or [],
            corruptions=corrupt or [],
            pair_count=pairs,
            max_clips=clips,
            take_first=first,
            seed=seed,
            rule=rule,
            decode=decode,
            output_directory=out,
            benchmark_directory=benchmark,
            worker_count=workers,
            tower=tower,
            compute=parse_compute_options(device, precision),
        )
    )
    means = [row for row in record["families"] if row["sets"] > 1]
    lid = [{"system": name} | metrics for name, metrics in record["lid"].items()]
    if as_json:
        for kind, rows in {"set": record["rows"], "family": means, "lid": lid}.items():
            for row in rows:
                print_json({"kind": kind} | row)
        return
    for rows in filter(None, [record["rows"], means]):
        print_results_table(rows, find_label_columns(rows))
    for row in lid[:1]:
        print(f"LID accuracy {row['accuracy']:.1f}%, macro-F1 {row['macro_f1']:.1f}")


@app.command("report")
def write_run_report(
    runs: Annotated[list[str], typer.Argument(help="Run directories, finished or not.")],
    out: Annotated[
        str | None, typer.Option(help="Output directory. By default, that of a single run.")
    ] = None,
    evaluation: Annotated[
        OptionalStrings, typer.Option(help="An output directory of `evaluate --out`.")
    ] = None,
    as_json: JsonOption = False,
) -> None:
    """Write a self-contained report.html, and report.md."""
    from triveni.jobs.report.page import write_report
    from triveni.jobs.run_directory.layout import RunDirectory
    from triveni.storage.store import Store

    if len(runs) > 1 and not out:
        raise InputError("A report on several runs needs --out DIRECTORY.")
    run_directories = [RunDirectory.from_location(run) for run in runs]
    evaluation_directories = [Store(directory) for directory in evaluation or []]
    output_directory = Store(out) if out else run_directories[0].store
    page, summary = write_report(run_directories, output_directory, evaluation_directories)
    if as_json:
        print_json({"html": str(page), "markdown": str(summary)})
    else:
        print(f"Wrote {page} and {summary}")
