"""`triveni lm`: build a language model for a run's package."""

from pathlib import Path
from typing import Annotated

import typer

from triveni.jobs.cli.options import (
    DeviceOption,
    JsonOption,
    PrecisionOption,
    TowerOption,
    parse_compute_options,
    print_json,
)
from triveni.plural import format_count

app = typer.Typer()


@app.command("lm")
def build_language_model(
    run: Annotated[str, typer.Argument(help="The directory of a finished run.")],
    text: Annotated[
        list[Path] | None, typer.Option(help="A UTF-8 file of additional text. Repeatable.")
    ] = None,
    tower: TowerOption = None,
    device: DeviceOption = None,
    precision: PrecisionOption = None,
    as_json: JsonOption = False,
) -> None:
    """Train an n-gram language model, tune it on the dev set, and add it to the package."""
    from triveni.jobs.lm.build import build_and_install_language_model

    compute = parse_compute_options(device, precision)
    result = build_and_install_language_model(run, text or [], compute, tower)
    if as_json:
        print_json(result)
        return
    reasons = (f"{n:,} {reason.replace('_', ' ')}" for reason, n in result["left_out"].items())
    print(f"{sum(result['ngrams']):,} n-grams from {format_count(result['sentences'], 'sentence')}")
    print(f"Excluded: {', '.join(reasons)}")
    if result["wer"] is None:
        print("The run has no dev clips, so the weights are not tuned.")
    else:
        print(f"Dev WER: {result['greedy_wer']:.1f}% greedy, {result['wer']:.1f}% with the model")
    print(f"Saved in {result['package']}, with alpha {result['alpha']} and beta {result['beta']}.")
