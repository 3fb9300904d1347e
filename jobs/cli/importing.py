"""The `import` command, which converts audio files and a manifest into shards and a recipe."""

import shlex
from pathlib import Path
from typing import Annotated, Any

import typer

from triveni.jobs.cli.options import JsonOption, print_json
from triveni.plural import format_count

app = typer.Typer()


def _build_column_option(help_text: str) -> Any:
    panel = "Columns with unusual names"
    return typer.Option(help=help_text, metavar="NAME", rich_help_panel=panel)


@app.command("import")
def import_manifests(
    source: Annotated[Path, typer.Argument(help="A manifest, or a directory of them.")],
    output_directory: Annotated[
        Path, typer.Option("--out", help="A new directory for the shards and the recipe.")
    ],
    language: Annotated[
        str | None, typer.Option(help="Language of rows that have none, such as Hindi or hi.")
    ] = None,
    script: Annotated[
        str | None, typer.Option(help="Script of a --language that is not built in: ol_chiki.")
    ] = None,
    audio_directory: Annotated[
        Path | None,
        typer.Option("--audio-folder", help="Audio root directory. By default, the manifest's."),
    ] = None,
    audio_column: Annotated[str | None, _build_column_option("Audio file path.")] = None,
    text_column: Annotated[str | None, _build_column_option("Transcript.")] = None,
    speaker_column: Annotated[str | None, _build_column_option("Speaker id.")] = None,
    language_column: Annotated[str | None, _build_column_option("Language name or code.")] = None,
    split_column: Annotated[str | None, _build_column_option("train, dev or test.")] = None,
    start_column: Annotated[
        str | None, _build_column_option("Segment start, in s, or in ms if its name says so.")
    ] = None,
    end_column: Annotated[str | None, _build_column_option("Segment end.")] = None,
    channel_column: Annotated[
        str | None, _build_column_option("Channel number, or left or right.")
    ] = None,
    ignore_column: Annotated[
        list[str] | None, _build_column_option("A column to ignore. Repeatable.")
    ] = None,
    first_channel: Annotated[
        int | None, typer.Option(min=0, max=1, help="The number of the left channel.")
    ] = None,
    markup: Annotated[
        str | None, typer.Option(help="Bracket convention. By default, tags are removed.")
    ] = None,
    corpus: Annotated[
        str | None,
        typer.Option(help="Namespace of the speaker ids. By default, the source directory's name."),
    ] = None,
    after: Annotated[
        str | None,
        typer.Option(
            metavar="RUN", help="Keep this run's training speakers out of the test split."
        ),
    ] = None,
    as_json: JsonOption = False,
) -> None:
    """Convert audio with a spreadsheet, NeMo, Lhotse, Kaldi or Common Voice manifest to shards."""
    from triveni.jobs.importing.command import import_dataset
    from triveni.jobs.importing.discovery import format_skip_reasons
    from triveni.jobs.importing.output import DROPPED_ROWS_FILE

    column_options = {
        "audio": audio_column,
        "text": text_column,
        "speaker": speaker_column,
        "language": language_column,
        "split": split_column,
        "start": start_column,
        "end": end_column,
        "channel": channel_column,
    }
    columns = {role: name for role, name in column_options.items() if name}
    summary, drop_lines = import_dataset(
        source,
        output_directory,
        language=language,
        script=script,
        columns=columns,
        audio_directory=audio_directory,
        ignored_columns=ignore_column or (),
        first_channel=first_channel,
        markup=markup,
        corpus=corpus,
        after=after,
    )
    if as_json:
        print_json(summary)
        return
    for path, roles in summary["lists"].items():
        description = ", ".join(f"{name!r} ({role or 'not used'})" for name, role in roles.items())
        print(f"Read {path}{': ' if description else ''}{description}")
    for line in format_skip_reasons(summary["skipped"]):
        print(line)
    print(f"Imported {summary['imported']:,} of {format_count(summary['rows'], 'row')}:")
    for split in summary["splits"]:
        print(
            f"  {split['language']} {split['split']:<5} {format_count(split['rows'], 'row'):>14} "
            f"{split['seconds'] / 60:>10,.1f} min {format_count(split['speakers'], 'speaker'):>16}"
        )
    if drop_lines:
        print(
            f"Dropped, and listed in {output_directory / DROPPED_ROWS_FILE}:", *drop_lines, sep="\n"
        )
    print(
        f"The corpus is {summary['corpus']!r}. Give imports that share speakers the same --corpus."
    )
    parent_options = ["--init-from", after] if after else []
    next_step = shlex.join(["triveni", "train", summary["recipe"], "--run", "DIR", *parent_options])
    print(*summary["notes"], f"Next: {next_step}", sep="\n")
