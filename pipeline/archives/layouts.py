"""Parsers for each publisher's transcript tables, which yield one record per utterance."""

import json
from collections.abc import Callable, Iterator, Mapping
from dataclasses import dataclass
from pathlib import PurePosixPath

TranscriptTables = Mapping[str, list[str]]
"""The lines of each table, by file name."""


@dataclass(frozen=True, slots=True)
class ArchiveUtterance:
    """One utterance that an archive's transcript tables list."""

    id: str
    text: str | None
    audio_stem: str
    """The stem of the audio file that contains the utterance."""
    span_s: tuple[float, float] | None = None
    """The start and end within that file, or None for the whole file."""
    speaker: str | None = None


@dataclass(frozen=True)
class TranscriptLayout:
    """The file names of a publisher's transcript tables, and their parser."""

    table_names: tuple[str, ...]
    parse_tables: Callable[[TranscriptTables], Iterator[ArchiveUtterance]]
    """Raises `ValueError` on a malformed line."""


def _parse_id_table(lines: list[str]) -> dict[str, str]:
    return {key: "".join(rest) for key, *rest in (line.split(maxsplit=1) for line in lines)}


def _parse_clip_table(tables: TranscriptTables) -> Iterator[ArchiveUtterance]:
    [lines] = tables.values()
    for name, text in _parse_id_table(lines).items():
        stem = PurePosixPath(name).stem
        yield ArchiveUtterance(stem, text, stem)


def _parse_jsonl_manifest(tables: TranscriptTables) -> Iterator[ArchiveUtterance]:
    for line in tables["manifest.json"]:
        try:
            entry = json.loads(line)
        except (ValueError, RecursionError):
            entry = None
        match entry:
            case {"audio_filepath": str(path), "text": str() | None as text}:
                stem = PurePosixPath(path).stem
                yield ArchiveUtterance(stem, text, stem)
            case _:
                raise ValueError(f"{line[:80]!r} is not JSON with audio_filepath and text")


def _parse_kaldi_segments(tables: TranscriptTables) -> Iterator[ArchiveUtterance]:
    table_names = ("text", "utt2spk", "segments")
    texts, speakers, segments = (_parse_id_table(tables[name]) for name in table_names)
    for name in segments | texts:
        recording, span_s = _parse_segment(name, segments[name]) if name in segments else ("", None)
        speaker = speakers.get(name, "").strip() or None
        yield ArchiveUtterance(name, texts.get(name), recording, span_s, speaker)


def _parse_segment(name: str, fields: str) -> tuple[str, tuple[float, float]]:
    try:
        recording, start, end = fields.split()
        if 0 <= float(start) < 1e6 and abs(float(end)) < 1e6:
            return recording, (float(start), float(end))
    except ValueError:
        pass
    raise ValueError(f"the segment {name[:80]!r} is not a recording, a start and an end")


KATHBATH = TranscriptLayout(("transcription_n2w.txt",), _parse_clip_table)
MUCS_CLIPS = TranscriptLayout(("transcription.txt",), _parse_clip_table)
KALDI_CLIPS = TranscriptLayout(("text",), _parse_clip_table)
KALDI_SEGMENTS = TranscriptLayout(("segments", "text", "utt2spk"), _parse_kaldi_segments)
JSONL_MANIFEST = TranscriptLayout(("manifest.json",), _parse_jsonl_manifest)
