"""Convert a set's downloaded archives to one Parquet shard.

Transcripts may follow the audio, so one pass reads the tables and a second the audio. Every listed
utterance becomes a row, in archive order. A row whose audio is missing or corrupt has a null
duration, and is counted as dropped by the stage that reads it.
"""

import re
from collections import defaultdict
from collections.abc import Iterator
from functools import partial
from pathlib import PurePosixPath

import pyarrow as pa

from triveni.errors import InputError
from triveni.pipeline import audio
from triveni.pipeline.archives.download import ArchiveDownload
from triveni.pipeline.archives.layouts import ArchiveUtterance
from triveni.pipeline.archives.members import (
    MAX_COMPRESSION_RATIO,
    get_max_uncompressed_bytes,
    read_members,
)
from triveni.pipeline.archives.sets import ArchiveSet
from triveni.pipeline.batch import SAMPLE_RATE
from triveni.pipeline.shards.shard_writer import (
    SHARD_SCHEMA,
    ShardRow,
    count_audio_bytes,
    open_shard_writer,
    split_into_row_groups,
)
from triveni.plural import format_count
from triveni.storage.store import Store

MAX_TABLE_BYTES = 64 << 20
MAX_RECORDING_S = 3 * 3600
MAX_UNREADABLE_FRACTION = 0.1  # Above this, the archive is assumed to have another layout.
_AUDIO_SUFFIXES = {".wav", ".m4a", ".mp3", ".flac"}


def write_archive_shard(
    archive_set: ArchiveSet, archives_directory: Store, output_file: Store
) -> None:
    """Write the set's utterances to `output_file`, atomically.

    Raises:
        InputError: An archive is corrupt, exceeds a size limit or has an unexpected layout.
    """
    transcripts = ArchiveDownload(archive_set.transcript_archive, archives_directory)
    utterances = _read_utterances(archive_set, transcripts)
    download = ArchiveDownload(archive_set.audio_archive, archives_directory)
    max_bytes, written_bytes, unreadable_ids = get_max_uncompressed_bytes(download), 0, []
    with output_file.open_atomic_writer() as output, open_shard_writer(output) as writer:
        for rows in split_into_row_groups(_generate_rows(archive_set, download, utterances)):
            written_bytes += sum(map(count_audio_bytes, rows))
            if written_bytes > max_bytes:
                problem = f"its clips exceed {MAX_COMPRESSION_RATIO} times its size"
                raise _make_layout_error(download, problem)
            unreadable_ids += [row["id"] for row in rows if row["duration"] is None]
            writer.write_table(pa.Table.from_pylist(rows, SHARD_SCHEMA))
        if len(unreadable_ids) > MAX_UNREADABLE_FRACTION * len(utterances):
            count = f"{len(unreadable_ids)} of {format_count(len(utterances), 'utterance')}"
            problem = f"no audio is readable for {count}, such as {unreadable_ids[0]!r}"
            raise _make_layout_error(download, problem)


def _read_utterances(archive_set: ArchiveSet, download: ArchiveDownload) -> list[ArchiveUtterance]:
    directories = [d for d in (archive_set.language_directory, archive_set.split_directory) if d]
    tables: dict[str, list[str]] = {name: [] for name in archive_set.layout.table_names}
    total_bytes = 0
    members = read_members(download, lambda p: p.name in tables and _is_under(p, *directories))
    for name, data in members:
        if (total_bytes := total_bytes + len(data)) > MAX_TABLE_BYTES:
            raise _make_layout_error(download, f"its transcripts exceed {MAX_TABLE_BYTES:,} bytes")
        # Not `splitlines`, which also breaks at characters that a transcript may hold.
        lines = re.split(r"\r?\n", data.decode("utf-8-sig", errors="replace"))
        tables[name.name] += filter(str.strip, lines)
    if missing := [name for name, lines in tables.items() if not lines]:
        location = f" under {'/'.join(directories)}" if directories else ""
        raise _make_layout_error(download, f"it has no {' or '.join(map(repr, missing))}{location}")
    try:
        return list(archive_set.layout.parse_tables(tables))
    except ValueError as error:
        raise _make_layout_error(download, str(error)) from None


def _generate_rows(
    archive_set: ArchiveSet, download: ArchiveDownload, utterances: list[ArchiveUtterance]
) -> Iterator[ShardRow]:
    make_row, pending = partial(_make_row, archive_set.speaker_pattern), defaultdict(list)
    for utterance in utterances:
        pending[utterance.audio_stem].append(utterance)

    def is_pending_audio(name: PurePosixPath) -> bool:
        is_pending = name.suffix.lower() in _AUDIO_SUFFIXES and name.stem in pending
        return is_pending and _is_under(name, archive_set.language_directory)

    for name, data in read_members(download, is_pending_audio):
        try:
            samples = audio.decode_audio(data, max_seconds=MAX_RECORDING_S)
        except (audio.AudioDecodeError, audio.AudioTooLongError):
            continue
        for utterance in pending.pop(name.stem):
            if not utterance.span_s:
                yield make_row(utterance, data, name.name, len(samples))
                continue
            start, end = (max(round(seconds * SAMPLE_RATE), 0) for seconds in utterance.span_s)
            segment = samples[start:end]
            flac = audio.encode_flac(segment) if len(segment) else None
            yield make_row(utterance, flac, f"{utterance.id}.flac", len(segment))
    for without_audio in pending.values():
        yield from (make_row(u, None, u.id, 0) for u in without_audio)


def _make_row(
    speaker_pattern: str, utterance: ArchiveUtterance, data: bytes | None, path: str, length: int
) -> ShardRow:
    """Build a shard row. `length` is in samples, and 0 marks unreadable audio."""
    match = speaker_pattern and re.fullmatch(speaker_pattern, utterance.id)
    return {
        "audio": {"bytes": data, "path": path},
        "text": utterance.text,
        "speaker_id": match[1] if match else utterance.speaker,
        "recording": utterance.audio_stem if utterance.span_s else None,
        "duration": length / SAMPLE_RATE or None,
        "id": utterance.id,
    }


def _is_under(name: PurePosixPath, *directories: str) -> bool:
    return set(filter(None, directories)) <= {part.lower() for part in name.parent.parts}


def _make_layout_error(download: ArchiveDownload, problem: str) -> InputError:
    return InputError(
        f"{download.archive} has an unexpected layout: {problem}. Delete {download.directory} to "
        "download it again, or convert the set to Parquet and list those files in the recipe."
    )
