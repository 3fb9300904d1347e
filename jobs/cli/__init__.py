"""The `triveni` command. Subcommands defer their imports, so that `--help` starts quickly."""

import sys
from collections.abc import Sequence

import typer

from triveni.jobs.cli import (
    doctor,
    evaluation,
    experiments,
    importing,
    labelling,
    lm,
    packaging,
    serve,
    storage,
    training,
    transcription,
)
from triveni.jobs.cli.console import configure_console
from triveni.jobs.cli.error_handling import exit_on_failure

app = typer.Typer(
    callback=configure_console,
    help="Train speech recognisers on streamed corpora, and transcribe with them.",
    no_args_is_help=True,
    add_completion=False,
    pretty_exceptions_enable=False,
)
for module in (
    importing,
    training,
    transcription,
    labelling,
    serve,
    evaluation,
    experiments,
    lm,
    packaging,
    storage,
    doctor,
):
    app.add_typer(module.app)


def main(arguments: Sequence[str] | None = None) -> None:
    """Run the command with `arguments`, or with `sys.argv`, and exit with its status."""
    with exit_on_failure():
        app(arguments, prog_name="triveni")


def train_recipe(name: str) -> None:
    """Run `triveni train NAME` with the calling script's arguments."""
    main(["train", name, *sys.argv[1:]])
