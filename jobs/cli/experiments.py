"""The `ablate` and `probe` commands, and their terminal output."""

import re
from pathlib import Path
from typing import Annotated, Any

import typer

from triveni.errors import InputError, format_suggestion
from triveni.jobs.cli.options import (
    DeviceOption,
    JsonOption,
    OverridesArgument,
    PrecisionOption,
    RecipeArgument,
    add_host_overrides,
    print_json,
)
from triveni.jobs.cli.results_table import print_results_table
from triveni.plural import format_count

DEFAULT_VARIANTS = "v1,v2,v3,v4,v4+lid,reader"

app = typer.Typer()


@app.command("ablate")
def run_ablation(
    recipe: RecipeArgument,
    overrides: OverridesArgument = None,
    run: Annotated[
        str | None,
        typer.Option(help="Parent directory of the runs. By default, runs/RECIPE-ablation."),
    ] = None,
    variant: Annotated[
        list[str] | None,
        typer.Option(
            help=f"Variants, repeated or comma-separated. By default, {DEFAULT_VARIANTS}."
        ),
    ] = None,
    baseline: Annotated[
        str | None, typer.Option(help="Variant to compare with. By default, the first.")
    ] = None,
    device: DeviceOption = None,
    precision: PrecisionOption = None,
    as_json: JsonOption = False,
) -> None:
    """Train variants on the same batches, and compare them. Run it again to resume."""
    from triveni.jobs.experiments import ablation
    from triveni.jobs.experiments.variants import open_variants, run_unfinished_variants
    from triveni.jobs.run_directory.layout import open_persistent_store

    names = _split_on_commas(variant or [DEFAULT_VARIANTS])
    if baseline and baseline not in names:
        suggestion = format_suggestion(baseline, names)
        raise InputError(f"The baseline {baseline!r} is not a variant. {suggestion}")
    ablation_directory = open_persistent_store(run or f"runs/{Path(recipe).stem}-ablation", "--run")
    overrides = add_host_overrides(overrides, device, precision)
    variants = open_variants(recipe, overrides, names, ablation_directory)
    run_unfinished_variants(variants)
    record = ablation.compare_variants(sorted(variants, key=lambda v: v.name != baseline))
    ablation.save_ablation_results(record, ablation_directory)
    (print_json if as_json else print_ablation_results)(record)


@app.command("probe")
def probe_encoders(
    recipe: RecipeArgument,
    overrides: OverridesArgument = None,
    run: Annotated[
        str | None, typer.Option(help="A local directory. By default, runs/RECIPE-probe.")
    ] = None,
    encoder: Annotated[
        list[str] | None,
        typer.Option(help="tower (the default), a Hub id or a directory. Repeatable."),
    ] = None,
    language: Annotated[
        list[str] | None, typer.Option(help="Language codes. By default, all.")
    ] = None,
    hours: Annotated[float, typer.Option(help="Hours of training speech per language.")] = 3,
    layers: Annotated[str, typer.Option(help="Such as 3,6,9-12. By default, all.")] = "",
    pieces: Annotated[int, typer.Option(min=1, max=32_000, help="Vocabulary size.")] = 256,
    epochs: Annotated[int, typer.Option(min=1, max=1000, help="Epochs per probe.")] = 6,
    keep_states: Annotated[
        bool,
        typer.Option(
            "--keep-states",
            help="Keep the hidden states, to reuse with other --pieces or --epochs.",
        ),
    ] = False,
    device: DeviceOption = None,
    precision: PrecisionOption = None,
    as_json: JsonOption = False,
) -> None:
    """Train a linear CTC probe on each layer of frozen encoders, and plot error by depth."""
    from triveni.jobs.config.recipe_files import load_recipe
    from triveni.jobs.run_directory.layout import RunDirectory

    if not hours > 0:
        raise InputError(f"--hours must be above 0, not {hours:g}.")
    layer_numbers = _parse_layers(layers)
    loaded_recipe = load_recipe(recipe, add_host_overrides(overrides, device, precision))
    run_directory = RunDirectory.from_location(run or f"runs/{Path(recipe).stem}-probe")

    from triveni.jobs.experiments import probe_results
    from triveni.jobs.experiments.encoders import TOWER_ENCODER_NAME
    from triveni.jobs.experiments.probe import ProbeSettings, run_probes

    settings = ProbeSettings(
        hours=hours,
        vocabulary_size=pieces,
        epochs=epochs,
        layers=layer_numbers,
        keep_states=keep_states,
    )
    encoders, languages = encoder or [TOWER_ENCODER_NAME], _split_on_commas(language or [])
    record = run_probes(loaded_recipe, run_directory, encoders, languages, settings)
    probe_results.save_probe_results(record, run_directory.store)
    (print_json if as_json else print_probe_results)(record)


def print_ablation_results(record: dict[str, Any]) -> None:
    """Print the tables and notes of an `ablation.json` record."""
    from triveni.jobs.experiments.ablation import build_ablation_tables, format_ablation_notes

    for title, rows, labels in build_ablation_tables(record):
        print(title)
        print_results_table(rows, labels)
        print()
    print(*format_ablation_notes(record), sep="\n")


def print_probe_results(record: dict[str, Any]) -> None:
    """Print the error rates by layer and the clip counts of a `probe.json` record."""
    from triveni.jobs.experiments.probe_results import find_best_layer

    rows = [
        {"encoder": result["encoder"], "language": result["language"]}
        | layer
        | {"layer": f"{layer['layer']}{' best' * (layer is find_best_layer(result))}"}
        for result in record["results"]
        for layer in result["layers"]
    ]
    print_results_table(rows, ["encoder", "language", "layer"])
    for result in record["results"]:
        print(
            f"{result['encoder']} in {result['language']}: trained on "
            f"{format_count(result['trained_clips'], 'clip')}, and excluded "
            f"{result['unfit_clips']:,} whose labels do not fit their frames."
        )


def _parse_layers(text: str) -> list[int]:
    layers: set[int] = set()
    for part in _split_on_commas([text]):
        match = re.fullmatch(r"(\d{1,3})(?:-(\d{1,3}))?", part)
        if not match or not 0 < int(match[1]) <= int(match[2] or match[1]):
            raise InputError(f"--layers has {part!r}. Layers count from 1, as in 3,6,9-12.")
        layers.update(range(int(match[1]), int(match[2] or match[1]) + 1))
    return sorted(layers)


def _split_on_commas(values: list[str]) -> list[str]:
    return [part.strip() for value in values for part in value.split(",") if part.strip()]
