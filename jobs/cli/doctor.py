"""The `doctor` command."""

from typing import Annotated, Any

import typer

from triveni.jobs.cli.options import (
    DeviceOption,
    JsonOption,
    PrecisionOption,
    parse_compute_options,
    print_json,
)

app = typer.Typer()


@app.command("doctor")
def diagnose_machine(
    device: DeviceOption = None,
    precision: PrecisionOption = None,
    benchmark: Annotated[bool, typer.Option(help="Time a training step (slow).")] = True,
    as_json: JsonOption = False,
) -> None:
    """Check the GPUs and kernels, time a training step, and print the results for a bug report."""
    from triveni.jobs.config.recipe import HostSettings
    from triveni.jobs.diagnostics.doctor import run_diagnostics

    host = HostSettings(**vars(parse_compute_options(device, precision)))
    findings: dict[str, Any] = {}
    try:
        findings.update(run_diagnostics(host, benchmark=benchmark))
    finally:  # The findings before a failure are the ones that a bug report needs most.
        if as_json:
            print_json(findings)
        else:
            lines = (f"{name + ':':14}{value}" for name, value in findings.items())
            print("```", *(line.replace("\n", "\n" + " " * 14) for line in lines), "```", sep="\n")
