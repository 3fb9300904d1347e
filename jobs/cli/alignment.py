"""`triveni align`: forced alignment of recordings with their transcripts."""

import sys
from functools import partial
from pathlib import Path
from typing import Annotated

import typer

from triveni.jobs.cli.decoding_options import ModelOption, output_option
from triveni.jobs.cli.options import (
    DeviceOption,
    JsonOption,
    PrecisionOption,
    TowerOption,
    parse_compute_options,
)
from triveni.memory import suspend_gc_for_imports

app = typer.Typer()


@app.command("align")
def align_transcripts(
    audio: Annotated[str, typer.Argument(help="An audio or video file, or a directory of them.")],
    transcript: Annotated[
        Path, typer.Argument(help="Its text or subtitles, or a directory with the same file names.")
    ],
    model: ModelOption,
    tower: TowerOption = None,
    device: DeviceOption = None,
    precision: PrecisionOption = None,
    channel: Annotated[
        int | None, typer.Option(min=0, help="A channel index, from 0 (left). Default: downmix.")
    ] = None,
    language: Annotated[
        str | None, typer.Option(help="The spoken language, such as hi. Default: detected.")
    ] = None,
    format: Annotated[
        list[str] | None,
        output_option(
            "--format",
            "-f",
            help="json, srt, vtt, ctm or manifest. Repeatable. Default: all with -o, else json.",
        ),
    ] = None,
    as_json: JsonOption = False,
    output_dir: Annotated[
        Path | None,
        output_option("--output-dir", "-o", help="Write a file for each recording and format."),
    ] = None,
    overwrite: Annotated[
        bool, output_option("--overwrite", help="Replace existing output files.")
    ] = False,
    speaker: Annotated[str | None, output_option(help="The speaker id for the manifest.")] = None,
) -> None:
    """Force-align audio with a transcript. Write word times, subtitles and training segments."""
    with suspend_gc_for_imports():
        from triveni import Recogniser
        from triveni.jobs.alignment.command import align_files
        from triveni.jobs.alignment.formats import SUFFIX_BY_FORMAT
        from triveni.jobs.transcribe.formats import parse_formats

    names = [*(format or []), *["json"] * as_json] or ["all"] * bool(output_dir)
    compute = parse_compute_options(device, precision)
    for text in align_files(
        partial(Recogniser.load, model, compute=compute, tower=tower),
        audio,
        transcript,
        parse_formats(names, SUFFIX_BY_FORMAT),
        output_dir,
        overwrite=overwrite,
        channel=channel,
        language=language,
        speaker=speaker,
    ):
        sys.stdout.buffer.write(text.encode(errors="surrogateescape"))
        sys.stdout.buffer.flush()
