"""The `copy` command."""

from typing import Annotated

import typer

from triveni.jobs.cli.options import JsonOption, RunArgument, print_json
from triveni.plural import format_count

app = typer.Typer()


@app.command("copy")
def copy_run_directory(
    run: RunArgument,
    destination: Annotated[str, typer.Argument(help="A new directory, or an s3:// or gs:// URL.")],
    as_json: JsonOption = False,
) -> None:
    """Copy a run and verify every file. Run the same command again after an interruption."""
    from triveni.jobs.run_directory.copying import copy_run
    from triveni.storage.store import Store

    sizes = copy_run(Store(run), Store(destination))
    if as_json:
        print_json({"destination": destination, "files": len(sizes), "bytes": sum(sizes.values())})
    else:
        files = format_count(len(sizes), "verified file")
        print(f"{destination} contains {files}, {sum(sizes.values()) / 1e6:,.1f} MB.")
