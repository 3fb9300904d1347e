"""Read transcripts that are stored one per file, as `transcribe --output-dir` writes them."""

import html
import itertools
import re
from pathlib import Path

from triveni.errors import InputError
from triveni.pipeline.manifests import tabular
from triveni.pipeline.manifests.transcript_manifest import TranscriptManifest, TranscriptRow
from triveni.pipeline.text.transcript import MAX_REFERENCE_CHARS

SUBTITLE_SUFFIXES = (".vtt", ".srt")
TRANSCRIPT_SUFFIXES = (".txt", ".json", *SUBTITLE_SUFFIXES)
"""In order of preference, for a recording that has several."""
_WORD_KEYS = {"text", "start", "end", "confidence"}


def read_transcript_directory(directory: Path) -> TranscriptManifest:
    """Read all transcript files below `directory`. The id is the relative path without suffix."""
    transcripts = TranscriptManifest()
    for suffix in TRANSCRIPT_SUFFIXES:
        for path in sorted(directory.rglob(f"*{suffix}")):
            relative_path = path.relative_to(directory)
            clip_id = relative_path.as_posix().removesuffix(suffix)
            is_hidden = any(part.startswith(".") for part in relative_path.parts)
            if clip_id not in transcripts.rows and path.is_file() and not is_hidden:
                transcripts.rows[clip_id] = TranscriptRow(read_transcript_text(path))
    if not transcripts.rows:
        raise InputError(f"{directory} contains no {', '.join(TRANSCRIPT_SUFFIXES)} files.")
    return transcripts


def read_transcript_file(path: Path) -> TranscriptManifest:
    """Read one transcript file as a one-row manifest, whose id is the file's stem."""
    return TranscriptManifest({path.stem: TranscriptRow(read_transcript_text(path))})


def is_single_transcript_candidate(path: Path) -> bool:
    """Return whether `path` has at most one line of text, or a live transcript's JSON words."""
    if path.suffix not in TRANSCRIPT_SUFFIXES or not path.is_file():
        return False
    if path.suffix == ".json":
        return all(record.keys() >= _WORD_KEYS for _, record in tabular.read_json_objects(path))
    lines = (line for _, line in tabular.read_lines(path) if line.strip())
    top_lines = list(itertools.islice(lines, 2))
    return len(top_lines) < 2 and not any(re.search(r"^\s*[\[{]|\t", line) for line in top_lines)


def read_transcript_text(path: Path) -> str:
    """Return the plain text of a .txt, .json, .vtt or .srt transcript."""
    if path.suffix.lower() == ".json":  # One object, or one for each word of a live transcript.
        records = [record for _, record in tabular.read_json_objects(path)]
        if not all("text" in record for record in records):
            raise InputError(f"{path} is not a transcript: it has no `text` key.")
        text = " ".join(tabular.to_cell_text(record["text"]) for record in records)
    else:
        lines = [line for _, line in tabular.read_lines(path)]
        is_subtitles = path.suffix.lower() in SUBTITLE_SUFFIXES
        text = _join_cues(lines) if is_subtitles else " ".join(lines)
    if len(text) > MAX_REFERENCE_CHARS:
        raise InputError(f"{path} exceeds {MAX_REFERENCE_CHARS:,} characters. Split it.")
    return text


def _join_cues(lines: list[str]) -> str:
    """Concatenate subtitle cues. A cue's text follows its timing line, up to a blank line."""
    cue_lines: list[str] = []
    for _, block in itertools.groupby(lines, key=lambda line: bool(line.strip())):
        cue_lines += list(itertools.dropwhile(lambda line: "-->" not in line, block))[1:]
    return html.unescape(re.sub("<[^<>]*>", "", " ".join(cue_lines)))
