"""`triveni transcribe`: its options. `transcription_runner` runs it."""

from functools import partial
from pathlib import Path
from typing import Annotated

import typer

from triveni.errors import InputError
from triveni.jobs.cli import alignment
from triveni.jobs.cli import decoding_options as shared
from triveni.jobs.cli.decoding_options import output_option
from triveni.jobs.cli.options import (
    DeviceOption,
    JsonOption,
    PrecisionOption,
    TowerOption,
    parse_compute_options,
)
from triveni.memory import suspend_gc_for_imports

app = typer.Typer()
app.add_typer(alignment.app)

_live_option = partial(typer.Option, rich_help_panel="Live audio")


@app.command("transcribe")
def transcribe_audio(
    files: Annotated[
        list[str], typer.Argument(help="Audio or video files, directories, or - for stdin.")
    ],
    model: shared.ModelOption,
    tower: TowerOption = None,
    device: DeviceOption = None,
    precision: PrecisionOption = None,
    channel: Annotated[
        str | None,
        typer.Option(help="A channel index, from 0 (left), or each. Default: downmix to mono."),
    ] = None,
    format: Annotated[
        list[str] | None,
        output_option("--format", "-f", help="text, json, srt, vtt or all. Repeatable."),
    ] = None,
    as_json: JsonOption = False,
    output_dir: Annotated[
        Path | None,
        output_option("--output-dir", "-o", help="Write a file for each input and format."),
    ] = None,
    overwrite: Annotated[
        bool, output_option("--overwrite", help="Replace existing output files.")
    ] = False,
    mode: shared.ModeOption = None,
    digits: shared.DigitsOption = False,
    normalize: shared.NormalizeOption = False,
    rtf: Annotated[
        bool, output_option("--rtf", help="Print the real-time factor, per file and in total.")
    ] = False,
    live: Annotated[
        bool, _live_option("--live", help="Stream words from -, a URL or a device.")
    ] = False,
    ffmpeg: Annotated[
        list[str] | None,
        _live_option(help="An input option for FFmpeg, such as f=alsa. Repeatable."),
    ] = None,
    language: shared.LanguageOption = None,
    script_rules: shared.ScriptRulesOption = True,
    prefer_script: shared.PreferScriptOption = None,
    decode: shared.DecodeOption = None,
    hotwords: shared.HotwordsOption = None,
    lm: shared.LmOption = None,
    unigrams: shared.UnigramsOption = None,
    beam: shared.BeamOption = None,
    alpha: shared.AlphaOption = None,
    beta: shared.BetaOption = None,
) -> None:
    """Transcribe audio. Print each file's name, a tab and its text, or write JSON or subtitles."""
    with suspend_gc_for_imports():
        from triveni import Recogniser
        from triveni.jobs.cli.transcription_runner import transcribe_files, transcribe_live
        from triveni.jobs.transcribe.formats import parse_formats
        from triveni.jobs.transcribe.inputs import parse_channel

    formats = parse_formats([*(format or []), *["json"] * as_json])
    selector = parse_channel(channel)
    decoding = shared.parse_decoding_options(
        mode=mode,
        digits=digits,
        normalize=normalize,
        language=language,
        script_rules=script_rules,
        prefer_script=prefer_script,
        decode=decode,
        hotwords=hotwords,
        lm=lm,
        unigrams=unigrams,
        beam=beam,
        alpha=alpha,
        beta=beta,
    )
    compute = parse_compute_options(device, precision)
    load = partial(Recogniser.load, model, decoding=decoding, compute=compute, tower=tower)
    if live:
        if len(files) > 1 or len(formats) > 1 or output_dir:
            raise InputError("--live takes one source and one format, and no --output-dir.")
        transcribe_live(load, files[0], ffmpeg or [], formats[0], channel=selector, show_rtf=rtf)
    elif ffmpeg:
        raise InputError("--ffmpeg has no effect without --live.")
    else:
        transcribe_files(
            load, files, formats, output_dir, overwrite=overwrite, channel=selector, show_rtf=rtf
        )
