"""Run `triveni align`. Arguments and transcripts are validated before the model is loaded."""

import contextlib
import functools
import logging
from collections import Counter
from collections.abc import Callable, Iterable, Iterator, Sequence
from pathlib import Path

from triveni.errors import InputError
from triveni.jobs.alignment.formats import MANIFEST, SUFFIX_BY_FORMAT, render_alignment
from triveni.jobs.alignment.transcripts import find_transcripts, read_transcript_words
from triveni.jobs.runtime.periodic import run_periodically
from triveni.jobs.runtime.progress import PROGRESS_LOG_INTERVAL_S
from triveni.jobs.transcribe.formats import SUBTITLE_FORMATS
from triveni.jobs.transcribe.inputs import STDIN, AudioInput, find_inputs
from triveni.jobs.transcribe.outputs import OutputDirectory
from triveni.model.alignment.aligner import Aligner
from triveni.model.alignment.result import Alignment
from triveni.model.alignment.text import TranscriptWord
from triveni.model.decoding.settings import GREEDY, MIXED, Decoding
from triveni.model.inference.recogniser import Recogniser
from triveni.model.inference.streaming_encoder import EncodedFrames, EncoderEvent
from triveni.pipeline.batch import FRAME_RATE
from triveni.pipeline.text.scripts import LATIN
from triveni.plural import format_count

logger = logging.getLogger(__name__)

MAX_NATIVE_LATIN_FRACTION = 0.01
"""Transcripts with more Latin words are aligned with the mixed-script output."""


def align_files(
    load_recogniser: Callable[..., Recogniser],
    audio_path: str,
    transcript_path: Path,
    formats: Sequence[str],
    output_directory: Path | None,
    *,
    overwrite: bool = False,
    channel: int | None = None,
    language: str | None = None,
    speaker: str | None = None,
) -> Iterator[str]:
    """Align each recording. Without an `output_directory`, yield its output instead of writing it.

    Raises:
        InputError: Lists the invalid inputs, after all others have been aligned.
    """
    inputs, errors = find_inputs([audio_path])
    if audio_path == STDIN and MANIFEST in formats:
        raise InputError("A manifest needs the recording's path. Pass a file, or another --format.")
    is_one_stream = len(formats) == 1 and (len(inputs) < 2 or formats[0] not in SUBTITLE_FORMATS)
    if not (output_directory or is_one_stream):
        raise InputError("The output is more than one file. Pass --output-dir.")
    inputs = [source._replace(channel=channel) for source in inputs]
    paths = find_transcripts(inputs, transcript_path, errors)
    directory = output_directory and OutputDirectory(
        output_directory,
        list(paths),
        formats,
        overwrite=overwrite,
        suffix_by_format=SUFFIX_BY_FORMAT,
        transcript_paths=paths,
    )
    # A pipe can be read only once, and there is then only one transcript.
    read_words = functools.lru_cache(1)(read_transcript_words)
    pending, script_counts = [], Counter[str | None]()
    for source, path in paths.items():
        with _collect_error(errors):
            if directory and directory.is_finished(source):
                logger.info(f"Skipped {source.name}: it is aligned. Add --overwrite to redo.")
            else:
                script_counts.update(word.script for word in read_words(path))
                pending.append(source)
    if pending:
        is_mixed = script_counts[LATIN] > MAX_NATIVE_LATIN_FRACTION * script_counts.total()
        decoding = Decoding(decode=GREEDY, language=language, mode=MIXED if is_mixed else None)
        recogniser = load_recogniser(decoding=decoding)
    for source in pending:
        with _collect_error(errors):
            alignment = _align_recording(recogniser, source, read_words(paths[source]))
            render = functools.partial(
                render_alignment, source=source, alignment=alignment, speaker=speaker
            )
            if directory:
                directory.write_files(source, render)
            else:
                yield render(formats[0])
    if errors:
        raise InputError("\n".join(errors))


@contextlib.contextmanager
def _collect_error(errors: list[str]) -> Iterator[None]:
    try:
        yield
    except InputError as error:
        errors.append(str(error))


def _align_recording(
    recogniser: Recogniser, source: AudioInput, words: Sequence[TranscriptWord]
) -> Alignment:
    language = recogniser.decoder.language_rules.forced_language
    try:
        aligner = Aligner(words, recogniser.vocabulary, recogniser.language_table, language)
    except InputError as error:
        raise InputError(f"Cannot align {source.name}. {error}") from None
    events = recogniser.encode_recordings([source.audio_source])
    alignment = aligner.align_events(_log_progress(source.name, events))
    if not (spoken_count := len(alignment.spoken_words)):
        raise InputError(
            f"No word of the transcript was found in {source.name}. Check that they belong "
            "together, and that `triveni transcribe` recognizes this speech."
        )
    kept_s = sum(segment.end - segment.start for segment in alignment.segments)
    logger.info(
        f"{source.name}: aligned {spoken_count:,} of {format_count(len(words), 'word')}. "
        f"Segments: {len(alignment.segments):,}, with {kept_s / 60:,.1f} of its "
        f"{alignment.duration / 60:,.1f} min."
    )
    return alignment


def _log_progress(name: str, events: Iterable[EncoderEvent]) -> Iterator[EncoderEvent]:
    frame_count = 0

    def log_position() -> None:
        logger.info(f"{name}: read {frame_count / FRAME_RATE / 60:,.1f} min.")

    with run_periodically(log_position, PROGRESS_LOG_INTERVAL_S):
        for event in events:
            frame_count += len(event.log_probs_TV) if isinstance(event, EncodedFrames) else 0
            yield event
