"""Arguments, options and helpers that several commands share."""

import json
from typing import Annotated, Any

import typer

from triveni.errors import InputError
from triveni.model.settings import Compute

RecipeArgument = Annotated[str, typer.Argument(help="A built-in recipe's name, or a YAML file.")]
OverridesArgument = Annotated[
    list[str] | None, typer.Argument(help="Recipe overrides, such as train.steps=100.")
]
RunArgument = Annotated[str, typer.Argument(help="The directory of a running or stopped run.")]
DeviceOption = Annotated[
    str | None, typer.Option(help="cpu, cuda or mps. By default, the fastest available.")
]
PrecisionOption = Annotated[str | None, typer.Option(help="float8, int8, bfloat16 or float32.")]
TowerOption = Annotated[str | None, typer.Option(help="A directory with a copy of the tower.")]
JsonOption = Annotated[bool, typer.Option("--json", help="Print one JSON object per line.")]


def parse_compute_options(device: str | None, precision: str | None) -> Compute:
    """Validate `--device` and `--precision`. Raise `InputError` if either is invalid."""
    try:
        return Compute(device=device, precision=precision)
    except ValueError as error:
        raise InputError(str(error)) from None


def add_host_overrides(
    overrides: list[str] | None, device: str | None, precision: str | None
) -> list[str]:
    """Return `overrides` followed by the `host.*` equivalents of `--device` and `--precision`."""
    flags = {"host.device": device, "host.precision": precision}
    return [*(overrides or []), *(f"{key}={value}" for key, value in flags.items() if value)]


def print_json(record: dict[str, Any]) -> None:
    """Print `record` as one line of JSON, and flush it."""
    print(json.dumps(record, ensure_ascii=False), flush=True)
