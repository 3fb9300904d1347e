"""`triveni label`: transcribe a corpus into shards that a recipe can train on."""

from functools import partial
from pathlib import Path
from typing import Annotated

import typer

from triveni.jobs.cli import decoding_options as shared
from triveni.jobs.cli.options import (
    DeviceOption,
    JsonOption,
    PrecisionOption,
    TowerOption,
    parse_compute_options,
    print_json,
)

app = typer.Typer()

_source_option = partial(typer.Option, rich_help_panel="Source")
_column_option = partial(typer.Option, metavar="NAME", rich_help_panel="Columns with unusual names")
_host_option = partial(typer.Option, rich_help_panel="Workers")


@app.command("label")
def label_corpus(
    source: Annotated[
        str,
        typer.Argument(help="Parquet or audio (local, hf:// or a bucket), a manifest or a recipe."),
    ],
    model: Annotated[
        str,
        typer.Option(help="A run, package or Hub id, or a baseline such as openai/whisper-small."),
    ],
    out: Annotated[str, typer.Option(help="A new directory, or one to resume.")],
    language: Annotated[
        str | None, typer.Option(help="Language of rows that have none. Default: detected.")
    ] = None,
    max_seconds: Annotated[
        float, typer.Option(min=2, max=30, help="Longer recordings are cut at pauses.")
    ] = 20,
    shard_rows: Annotated[
        int | None, typer.Option(min=1, help="Clips per output shard. Default: 128 to 2,048.")
    ] = None,
    trust_remote_code: Annotated[
        bool, typer.Option("--trust-remote-code", help="Allow a baseline to run repository code.")
    ] = False,
    decode: shared.DecodeOption = None,
    hotwords: shared.HotwordsOption = None,
    stream: Annotated[str | None, _source_option(help="The stream to read from a recipe.")] = None,
    corpus: Annotated[str | None, _source_option(help="The namespace of the speaker ids.")] = None,
    speaker_pattern: Annotated[
        str | None, _source_option(help="A regular expression that captures the speaker in a path.")
    ] = None,
    channel: Annotated[
        str | None, _source_option(help="For audio files: a channel index, or each.")
    ] = None,
    ignore_manifests: Annotated[
        bool, _source_option("--ignore-manifests", help="Read every audio file of a directory.")
    ] = False,
    audio_directory: Annotated[
        Path | None, _source_option("--audio-folder", help="The root of a manifest's audio paths.")
    ] = None,
    first_channel: Annotated[
        int | None, _source_option(min=0, max=1, help="A manifest's number for the left channel.")
    ] = None,
    markup: Annotated[str | None, _source_option(help="The transcripts' brackets.")] = None,
    sample_rate: Annotated[int | None, _source_option(help="Of sample arrays, in Hz.")] = None,
    audio_column: Annotated[str | None, _column_option(help="Audio, or its file path.")] = None,
    text_column: Annotated[str | None, _column_option(help="Transcript to audit.")] = None,
    speaker_column: Annotated[str | None, _column_option(help="Speaker id.")] = None,
    id_column: Annotated[str | None, _column_option(help="Row id.")] = None,
    language_column: Annotated[str | None, _column_option(help="A manifest's language.")] = None,
    split_column: Annotated[str | None, _column_option(help="A manifest's split.")] = None,
    start_column: Annotated[str | None, _column_option(help="A segment's start.")] = None,
    end_column: Annotated[str | None, _column_option(help="A segment's end.")] = None,
    channel_column: Annotated[str | None, _column_option(help="A manifest's channel.")] = None,
    ignore_column: Annotated[
        list[str] | None, _column_option(help="A column to ignore. Repeatable.")
    ] = None,
    workers: Annotated[
        int | None, _host_option(min=1, help="Worker count. Default: one per GPU or node.")
    ] = None,
    cache_dir: Annotated[str | None, _host_option(help="As host.cache_dir.")] = None,
    cache_gb: Annotated[float | None, _host_option(min=0, help="As host.cache_gb.")] = None,
    tower: TowerOption = None,
    device: DeviceOption = None,
    precision: PrecisionOption = None,
    as_json: JsonOption = False,
) -> None:
    """Pseudo-label a corpus, or audit its transcripts. Run the same command again to resume."""
    from triveni.jobs.labelling.command import LabelRequest, run_label_request
    from triveni.jobs.labelling.options import SourceOptions, build_host_settings
    from triveni.jobs.labelling.summary import format_result
    from triveni.jobs.labelling.teachers import resolve_teacher
    from triveni.jobs.transcribe.inputs import parse_channel

    columns = {
        "audio": audio_column,
        "text": text_column,
        "speaker": speaker_column,
        "id": id_column,
        "language": language_column,
        "split": split_column,
        "start": start_column,
        "end": end_column,
        "channel": channel_column,
    }
    options = SourceOptions(
        location=source,
        stream=stream,
        language=language,
        corpus=corpus,
        columns={role: name for role, name in columns.items() if name},
        ignored_columns=tuple(ignore_column or ()),
        speaker_pattern=speaker_pattern,
        channel=parse_channel(channel),
        ignore_manifests=ignore_manifests,
        audio_directory=audio_directory,
        first_channel=first_channel,
        markup=markup,
        sample_rate=sample_rate,
    )
    compute = parse_compute_options(device, precision)
    host = build_host_settings(compute, workers, cache_dir, cache_gb)
    decoding = shared.parse_decoding_options(decode=decode, hotwords=hotwords)
    result = run_label_request(
        LabelRequest(
            source=options,
            teacher=resolve_teacher(model, decoding, tower, trust_remote_code=trust_remote_code),
            output_directory=out,
            max_seconds=max_seconds,
            shard_rows=shard_rows,
            host=host,
        )
    )
    if as_json:
        print_json(result)
    else:
        print(*format_result(result), sep="\n")
