"""Find and read the transcript of each recording."""

from collections import Counter
from collections.abc import Iterator, Sequence
from pathlib import Path

from triveni.errors import InputError
from triveni.jobs.transcribe.inputs import MEDIA_SUFFIXES, AudioInput
from triveni.model.alignment.text import TranscriptWord, split_words
from triveni.pipeline.manifests.tabular.lines import read_lines
from triveni.pipeline.manifests.transcript_files import TRANSCRIPT_SUFFIXES, read_transcript_text
from triveni.pipeline.text.annotations import has_encoding_damage

MAX_TRANSCRIPT_CHARS = 5_000_000
"""About 90 hours of speech."""
_DOCUMENT_SUFFIXES = (".doc", ".docx", ".odt", ".pages", ".pdf", ".rtf")


def find_transcripts(
    inputs: Sequence[AudioInput], transcript_path: Path, errors: list[str]
) -> dict[AudioInput, Path]:
    """Return each input's transcript, and add a message to `errors` for one that has none.

    In a directory, a transcript has its recording's relative path, with another suffix.
    """
    if not transcript_path.is_dir():
        if len(inputs) > 1:
            raise InputError(
                f"There are {len(inputs):,} recordings, but {transcript_path} is not a directory. "
                "Pass one recording, or a directory with a transcript for each."
            )
        return dict.fromkeys(inputs, transcript_path)
    paths = {}
    stem_counts = Counter(source.relative_path.with_suffix("") for source in inputs)
    for source in inputs:
        stem = source.relative_path.with_suffix("")
        # `talk.txt` would be ambiguous for both `talk.mp3` and `talk.wav`.
        stem = stem if stem_counts[stem] == 1 else source.relative_path
        candidates = [transcript_path / f"{stem}{suffix}" for suffix in TRANSCRIPT_SUFFIXES]
        if path := next(filter(Path.is_file, candidates), None):
            paths[source] = path
        else:
            errors.append(f"{source.name} has no transcript. Save it as {candidates[0]}.")
    return paths


def read_transcript_words(path: Path) -> list[TranscriptWord]:
    """Read plain text, subtitles or `transcribe`'s JSON. Any times in the file are ignored."""
    suffix = path.suffix.lower()
    if suffix[1:] in MEDIA_SUFFIXES:
        raise InputError(f"{path} is audio. Pass the recording first, and then its transcript.")
    if suffix in _DOCUMENT_SUFFIXES:
        raise InputError(f"{path} is not plain text. Save it as a UTF-8 .txt file.")
    is_structured = suffix in TRANSCRIPT_SUFFIXES and suffix != ".txt"
    lines = [read_transcript_text(path)] if is_structured else list(_read_plain_lines(path))
    if has_encoding_damage(" ".join(lines), is_latin_script=True):
        raise InputError(f"{path} was saved in the wrong encoding. Save the original as UTF-8.")
    if not (words := split_words(lines)):
        raise InputError(f"{path} contains no words.")
    return words


def _read_plain_lines(path: Path) -> Iterator[str]:
    char_count = 0
    for _, line in read_lines(path):
        if (char_count := char_count + len(line) + 1) > MAX_TRANSCRIPT_CHARS:
            raise InputError(
                f"{path} exceeds {MAX_TRANSCRIPT_CHARS:,} characters. "
                "Keep only the part that the recording contains."
            )
        yield line
