"""`triveni export` and `triveni verify`: create a package, and check its files."""

import tempfile
from typing import Annotated

import typer

from triveni.errors import InputError
from triveni.jobs.cli.options import JsonOption, TowerOption, print_json

app = typer.Typer()


@app.command("export")
def export_model(
    run: Annotated[str, typer.Argument(help="A run directory, finished or not, or a package.")],
    out: Annotated[
        str | None, typer.Option(help="A new directory, or a package to replace.")
    ] = None,
    with_encoder: Annotated[
        bool, typer.Option("--with-encoder", help="Include the audio tower, for offline use.")
    ] = False,
    tower: TowerOption = None,
    push: Annotated[str | None, typer.Option(help="Upload to this Hub id, as ORG/NAME.")] = None,
    public: Annotated[bool, typer.Option("--public", help="Make a new Hub repo public.")] = False,
    as_json: JsonOption = False,
) -> None:
    """Export a run's model as a package with a model card, and optionally upload it."""
    from triveni.jobs.packages import upload
    from triveni.jobs.packages.export import export_package
    from triveni.model.package.resolution import HUB_ID_PATTERN
    from triveni.storage.store import Store

    if not (out or push):
        raise InputError("No destination. Pass --out DIRECTORY, --push ORG/NAME, or both.")
    if push is not None and not HUB_ID_PATTERN.fullmatch(push):
        raise InputError(f"--push takes a Hub id of the form ORG/NAME, not {push!r}.")
    if public and not push:
        raise InputError("--public has no effect without --push ORG/NAME.")
    if tower and not with_encoder:
        raise InputError("--tower has no effect without --with-encoder.")

    with tempfile.TemporaryDirectory() as temporary_directory:
        directory = Store(out or temporary_directory)
        package = export_package(run, directory, with_encoder=with_encoder, tower=tower)
        size_bytes = sum(map(len, package.to_files().values()))
        if out and not as_json:
            print(f"Exported step {package.step} to {out} ({size_bytes / 1e6:.1f} MB)", flush=True)
        is_private = upload.push_to_hub(directory, push, public=public) if push else None
    if as_json:
        destinations = {"out": out, "repo": push, "private": is_private}
        print_json({"step": package.step, "bytes": size_bytes} | destinations)
    elif push:
        visibility = "private" if is_private else "public"
        print(f"Uploaded step {package.step} to {push}, which is {visibility}")


@app.command("verify")
def verify_files(
    path: Annotated[str, typer.Argument(help="A package, a run directory or a Hub id.")],
    as_json: JsonOption = False,
) -> None:
    """Verify the checksums of a package, or of a run's package and checkpoints."""
    from triveni.jobs.packages import verify
    from triveni.model.package.resolution import resolve_model

    results = verify.verify_checksums(resolve_model(path))
    for result in results:
        if as_json:
            print_json(vars(result))
        elif not result.problems:
            print(f"{result.folder}: all {result.files} files match their checksums")
    if problems := [problem for result in results for problem in result.problems]:
        raise InputError("\n".join([*problems, "Restore these files from a backup."]))
