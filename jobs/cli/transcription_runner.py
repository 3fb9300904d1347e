"""Run `triveni transcribe` on files or on a live source, and print the results.

Arguments are validated before the model is loaded. This module imports torch.
"""

import signal
import sys
from collections.abc import Callable, Iterator, Sequence
from contextlib import ExitStack
from pathlib import Path

from triveni.errors import InputError
from triveni.jobs.transcribe.formats import (
    RTF_DECIMALS,
    SUBTITLE_FORMATS,
    render_live_transcript,
    render_transcript,
    render_tsv_row,
)
from triveni.jobs.transcribe.inputs import AudioInput, ChannelSelector, find_inputs, select_channels
from triveni.jobs.transcribe.outputs import OutputDirectory
from triveni.model.inference.recogniser import Recogniser
from triveni.model.inference.timing import IteratorTimer
from triveni.pipeline.batch import SAMPLE_RATE, Samples
from triveni.plural import format_count


def transcribe_files(
    load_recogniser: Callable[[], Recogniser],
    input_paths: Sequence[str],
    formats: Sequence[str],
    output_directory: Path | None,
    *,
    overwrite: bool,
    channel: ChannelSelector = None,
    show_rtf: bool = False,
) -> None:
    """Transcribe `input_paths`, writing to standard output and optionally to `output_directory`.

    Raises:
        InputError: Lists the invalid inputs, after all others have been transcribed. A storage
            failure, such as a full disk, is raised immediately instead.
    """
    inputs, errors = find_inputs(input_paths)
    with ExitStack() as stack:
        inputs = list(select_channels(inputs, channel, stack))
        directory, stdout_format = None, formats[0]
        if output_directory:
            inputs = list(dict.fromkeys(inputs))
            directory = OutputDirectory(output_directory, inputs, formats, overwrite=overwrite)
            stdout_format = "json" if formats == ["json"] else "text"
            inputs = _skip_finished_inputs(inputs, directory, errors)
        elif len(formats) > 1 or (stdout_format in SUBTITLE_FORMATS and len(inputs) > 1):
            raise InputError("The output is more than one file. Pass --output-dir.")

        recordings = (source.audio_source for source in inputs)
        results = load_recogniser().transcribe_each(recordings) if inputs else []
        processing_s = audio_s = 0.0
        for source, result in zip(inputs, results, strict=True):
            try:
                if isinstance(result, InputError):
                    raise result
                processing_s += (result.rtf or 0) * result.duration
                audio_s += result.duration
                if directory:
                    directory.write_transcript(source, result)
                if stdout_format == "text":
                    text = render_tsv_row(source.id, result, show_rtf=show_rtf)
                else:
                    text = render_transcript(stdout_format, source.name, result, source.json_fields)
                _write_stdout(text)
            except InputError as error:
                errors.append(str(error))
    if show_rtf:
        _print_rtf(processing_s, audio_s)
    if errors:
        raise InputError("\n".join(dict.fromkeys(errors)))


def _skip_finished_inputs(
    inputs: Sequence[AudioInput], directory: OutputDirectory, errors: list[str]
) -> list[AudioInput]:
    pending, finished_count = [], 0
    for source in inputs:
        try:
            if directory.is_finished(source):
                finished_count += 1
            else:
                pending.append(source)
        except InputError as error:
            errors.append(str(error))
    if finished_count:
        finished = format_count(finished_count, "input that is", "inputs that are")
        print(f"Skipped {finished} already transcribed. Add --overwrite to redo.", file=sys.stderr)
    return pending


def transcribe_live(
    load_recogniser: Callable[[], Recogniser],
    source: str,
    ffmpeg_options: Sequence[str],
    output_format: str,
    *,
    channel: ChannelSelector,
    show_rtf: bool,
) -> None:
    """Print the words of a live source. Ctrl-C ends the audio, so the last words are printed."""
    from triveni.pipeline.audio.live import LiveSource  # Files load faster without ffmpeg-python.

    if malformed := [option for option in ffmpeg_options if "=" not in option]:
        raise InputError(f"--ffmpeg takes KEY=VALUE, such as f=alsa, not {malformed[0]!r}.")
    if channel == "each":
        raise InputError("--live prints one transcript. Set --channel to an index instead of each.")
    input_options = dict(option.lstrip("-").split("=", 1) for option in ffmpeg_options)
    audio = LiveSource(source, input_options, channel)
    recogniser = load_recogniser()
    total_timer, input_timer, num_samples = IteratorTimer(), IteratorTimer(), 0

    def read_blocks() -> Iterator[Samples]:
        nonlocal num_samples
        for block in input_timer.time_iterator(audio):
            num_samples += len(block)
            yield block

    print("Listening. Press Ctrl-C to stop.", file=sys.stderr, flush=True)
    previous_handler = signal.signal(signal.SIGINT, lambda *_: audio.handle_interrupt())
    try:
        words = total_timer.time_iterator(recogniser.follow(read_blocks()))
        for part in render_live_transcript(output_format, words):
            _write_stdout(part)
    finally:
        signal.signal(signal.SIGINT, previous_handler)
    if show_rtf:
        processing_s = total_timer.pop_elapsed_seconds() - input_timer.pop_elapsed_seconds()
        _print_rtf(processing_s, num_samples / SAMPLE_RATE)


def _print_rtf(processing_s: float, audio_s: float) -> None:
    if audio_s:
        times = f"{processing_s:.2f} s of processing for {audio_s:.2f} s of audio"
        rtf = processing_s / audio_s
        print(f"Real-time factor {rtf:.{RTF_DECIMALS}f}: {times}.", file=sys.stderr)


def _write_stdout(text: str) -> None:
    """Write UTF-8 in any locale, preserving the bytes of undecodable file names."""
    sys.stdout.buffer.write(text.encode(errors="surrogateescape"))
    sys.stdout.buffer.flush()
