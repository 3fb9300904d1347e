"""Read audio files, on a disk, on the Hub or in a bucket, with or without a manifest's rows."""

import contextlib
import os
import tempfile
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any, NamedTuple

from triveni.errors import InputError
from triveni.jobs.importing.clip_extraction import (
    MAX_HELD_OUT_CLIP_S,
    MAX_PASSTHROUGH_BYTES,
    extract_clips,
)
from triveni.jobs.labelling.options import SourceOptions
from triveni.jobs.labelling.rows import (
    TYPICAL_CLIP_BYTES,
    LabelSource,
    SourceAudio,
    SourceRow,
    UnlabelledRow,
)
from triveni.jobs.transcribe.inputs import ChannelSelector
from triveni.pipeline import audio
from triveni.pipeline.batch import SAMPLE_RATE, Samples
from triveni.pipeline.manifests.entries import TEST, ManifestEntry
from triveni.pipeline.prep.split_keys import make_recording_key, make_speaker_key
from triveni.pipeline.settings import Extract
from triveni.pipeline.shards.cache import RangeCache
from triveni.pipeline.shards.listing import Shard
from triveni.pipeline.shards.shard_file import read_remote_file
from triveni.storage.filesystems import translate_storage_errors

_MANIFEST_OPTIONS = (
    "audio_directory first_channel markup ignored_columns audio_column text_column speaker_column "
    "id_column language_column split_column start_column end_column channel_column"
)


class FileRow(NamedTuple):
    """A row whose audio is a whole file, or a segment of one from `row.start_s`."""

    row: SourceRow
    end_s: float | None = None

    @property
    def is_short_segment(self) -> bool:
        """Whether the importer can extract the row, along with the file's other segments."""
        return self.end_s is not None and self.end_s - self.row.start_s < MAX_HELD_OUT_CLIP_S


@dataclass(frozen=True, slots=True)
class FileSpan:
    """The rows of one audio file and channel. A local file has no `content_id`."""

    file: Shard
    channel: ChannelSelector
    rows: Sequence[FileRow]

    @property
    def weight(self) -> float:
        return max(len(self.rows), self.file.size / TYPICAL_CLIP_BYTES)

    @property
    def identity(self) -> list[Any]:
        rows = [
            [r.id, r.split_keys, r.text, r.language, r.split, r.start_s, e] for r, e in self.rows
        ]
        return [self.file.size, self.file.content_id, self.channel, rows]

    def read_rows(self, cache: RangeCache) -> Iterator[SourceAudio | UnlabelledRow]:
        with _open_local_copy(self.file, cache) as path:
            if self.channel != "each":
                yield from _read_channel(path, self.channel, self.rows)
                return
            # An unreadable file has no channels, and decoding it reports the cause.
            for index in range(max(audio.count_channels(path), 1)):
                rows = [FileRow(replace(row, id=f"{row.id}#{index}"), e) for row, e in self.rows]
                yield from _read_channel(path, index, rows)


def list_file_source(files: Iterable[Shard], options: SourceOptions) -> LabelSource:
    """List audio files that have no manifest. Each file's name is its id."""
    options.reject_options("audio files without a manifest", f"{_MANIFEST_OPTIONS} sample_rate")
    spans, unreadable, speaker_rule = [], [], options.build_speaker_rule("path")
    for file in files:
        row = build_file_row(file.name, speaker_rule, id=file.name, language=options.language)
        if file.is_remote or is_readable(file.uri):
            spans.append(FileSpan(file, options.channel, [FileRow(row)]))
        else:
            unreadable.append(UnlabelledRow(row.id, "unreadable", "it cannot be opened"))
    require_speaker_match(speaker_rule, spans)
    return LabelSource(spans=spans, languages={options.language}, unlabelled_rows=unreadable)


def build_file_row(path: str, speaker_rule: Extract | None, **fields: Any) -> SourceRow:
    """Build the row of the recording `path`, from `SourceRow`'s other `fields`."""
    fields = {
        name: escape_surrogates(value) for name, value in (fields | {"recording": path}).items()
    }
    extracted = "_".join(speaker_rule.extract_groups(fields["recording"])) if speaker_rule else ""
    speakers = list(filter(None, [fields.pop("speaker", None), extracted]))
    keys = [
        *(make_speaker_key("", s) for s in speakers),
        make_recording_key("", fields["recording"]),
    ]
    return SourceRow(
        speaker=next(iter(speakers), None), split_keys=(*filter(None, keys),), **fields
    )


def escape_surrogates(value: Any) -> Any:
    """Make a string valid UTF-8, which a file name in a legacy encoding is not."""
    return value.encode(errors="backslashreplace").decode() if isinstance(value, str) else value


def require_speaker_match(speaker_rule: Extract | None, spans: Sequence[FileSpan]) -> None:
    """Reject a `--speaker-pattern` that matches no path."""
    paths = [row.recording for span in spans for row, _ in span.rows]
    if speaker_rule and paths and not any(map(speaker_rule.extract_groups, paths)):
        raise InputError(f"--speaker-pattern matches no path, such as {paths[0]!r}. Change it.")


def describe_local_file(path: str, name: str) -> Shard:
    """Return the file's record, without hashing it: a corpus would take hours to read."""
    return Shard(
        name, str(Path(path).absolute()), Path(path).stat().st_size if is_readable(path) else 0, ""
    )


def is_readable(path: str) -> bool:
    """Return whether `path` is a regular file that this process may read."""
    return os.access(path, os.R_OK) and Path(path).is_file()


@contextlib.contextmanager
def _open_local_copy(file: Shard, cache: RangeCache) -> Iterator[Path]:
    """Yield a path with the file's content. Only corrupt content may drop a row, so this raises."""
    if not file.is_remote:
        if not is_readable(file.uri):
            raise InputError(f"Cannot read {file.uri}. Every node needs the file at that path.")
        yield Path(file.uri)
        return
    with tempfile.NamedTemporaryFile(prefix="triveni-") as copy:
        for part in read_remote_file(file, cache):
            with translate_storage_errors("write", tempfile.gettempdir()):
                copy.write(part)
                copy.flush()
        yield Path(copy.name)


def _read_channel(
    path: Path, channel: int | None, rows: Sequence[FileRow]
) -> Iterator[SourceAudio | UnlabelledRow]:
    if segments := [row for row in rows if row.is_short_segment]:
        yield from _extract_segments(path, channel, segments)
    for row, end_s in (row for row in rows if not row.is_short_segment):
        is_whole_file = channel is None and not row.start_s and end_s is None
        is_small = path.stat().st_size <= MAX_PASSTHROUGH_BYTES
        encoded = path.read_bytes() if is_whole_file and is_small else None
        source = audio.AudioSource(path if encoded is None else encoded, row.id, channel)
        with contextlib.closing(audio.stream_audio(source)) as blocks:
            yield SourceAudio(row, _slice_blocks(blocks, row.start_s, end_s), encoded)


def _extract_segments(
    path: Path, channel: int | None, rows: Sequence[FileRow]
) -> Iterator[SourceAudio | UnlabelledRow]:
    """Decode the file once for all `rows`. The split TEST selects the widest duration limits."""
    entries = [
        ManifestEntry(
            path,
            index,
            split=TEST,
            start_s=row.start_s,
            end_s=end_s,
            channel=channel,
            resolved_audio_path=str(path),
        )
        for index, (row, end_s) in enumerate(rows)
    ]
    for entry, encoded, _ in extract_clips(entries):
        yield SourceAudio(rows[entry.line_number].row, audio.stream_audio(encoded), encoded)
    for entry, (row, _) in zip(entries, rows, strict=True):
        if entry.drop_reason:
            yield UnlabelledRow(row.id, entry.drop_reason, escape_surrogates(entry.drop_detail))


def _slice_blocks(
    blocks: Iterable[Samples], start_s: float, end_s: float | None
) -> Iterator[Samples]:
    start, position = round(start_s * SAMPLE_RATE), 0
    stop = None if end_s is None else round(end_s * SAMPLE_RATE)
    for block in blocks:
        yield block[max(start - position, 0) : None if stop is None else stop - position]
        position += len(block)
        if stop is not None and position >= stop:
            return
