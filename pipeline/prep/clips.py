"""Dev and evaluation clips, copied into the run directory so that scoring needs no other source."""

import contextlib
import itertools
from collections.abc import Iterable, Iterator, Mapping, Sequence, Set
from dataclasses import dataclass, field
from typing import Any, NamedTuple

import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq

from triveni.pipeline import audio
from triveni.pipeline.audio import MAX_CLIP_SECONDS
from triveni.pipeline.batch import Samples
from triveni.pipeline.prep.dev_split import DevSelection
from triveni.pipeline.prep.directory import ClipSet, Lexicon, PrepDirectory
from triveni.pipeline.prep.row_metadata import (
    ColumnStatistics,
    RowMetadata,
    find_id_column,
    read_row_metadata,
)
from triveni.pipeline.prep.split_keys import is_speaker_key
from triveni.pipeline.settings import Source
from triveni.pipeline.shards.cache import RangeCache
from triveni.pipeline.shards.listing import Shard
from triveni.pipeline.shards.row_decoder import compute_audio_id, decode_row
from triveni.pipeline.shards.rows import RowAddress
from triveni.pipeline.shards.shard_reader import ShardReader
from triveni.pipeline.text.transcript import clean_reference, rewrite_loanwords
from triveni.storage.store import Store

READ_BATCH_ROWS = 128
CLIP_SCHEMA = pa.schema(
    {
        "id": pa.string(),
        "language": pa.string(),
        "text": pa.string(),
        "native": pa.string(),
        "alternatives": pa.list_(pa.string()),
        "published": pa.list_(pa.string()),
        "speaker": pa.string(),
        "source_id": pa.string(),
        "flac": pa.large_binary(),
    }
)


@dataclass(frozen=True)
class Clip:
    """A held-out clip with its reference transcripts."""

    id: str
    language: str
    text: str
    samples: Samples
    """Empty if the audio could not be decoded, in which case every word scores as a deletion."""
    native: str = ""
    """`text` with every glossed or rewritten loanword left in the language's script."""
    alternatives: tuple[str, ...] = ()
    """Other accepted references: the native form, the loanword rewrite and further transcripts."""
    published: tuple[str, ...] = ()
    """An evaluation clip's raw transcripts, for its publisher's metric."""
    speaker: str = ""
    """The speaker key, else the recording or row block key. Release 0.1.0 did not store it."""
    source_id: str = ""
    """An evaluation clip's id or file name in its shard. Empty up to release 0.4.0."""


@dataclass
class ClipCopyResult:
    """The output files and clip counts of one copy task."""

    files: list[str] = field(default_factory=list)
    clips: int = 0
    unreadable: int = 0
    unknown_speaker_clips: int = 0
    audio_ids: list[str] = field(default_factory=list)
    """The audio id of every decodable row, whether or not it was copied."""


class _ClipRequest(NamedTuple):
    group: int
    row: int
    key: str
    texts: dict[str, Any] | None
    """The text columns of `CLIP_SCHEMA`, or None for a row that is excluded but not copied."""
    source_id: str = ""


def copy_eval_clips(
    source: Source,
    shard: Shard,
    scored_rows: Set[int],
    lexicon: Mapping[str, str],
    cache: RangeCache,
    output_file: Store,
) -> ClipCopyResult:
    """Decode every row of `shard`, and copy the `scored_rows`. Training filters do not apply."""
    with ShardReader(shard, cache) as reader:
        rows, id_column = [], find_id_column(reader, source)
        metadata = read_row_metadata(reader, source, ColumnStatistics(), id_column=id_column)
        for index, row in enumerate(metadata):
            texts = _build_references(row, source, lexicon) if index in scored_rows else None
            rows.append(
                _ClipRequest(row.group_index, row.row_index, row.keys[0], texts, row.source_id)
            )
    return _write_clips(source, _decode_rows(source, shard, rows, cache), output_file)


def copy_dev_clips(
    source: Source,
    shards: Sequence[Shard],
    selection: DevSelection,
    prep_directory: PrepDirectory,
    eval_audio_ids_file: Store,
    cache: RangeCache,
    output_file: Store,
) -> ClipCopyResult:
    """Copy the selected rows, except duplicates of the audio of an evaluation or other dev clip."""
    lexicon = prep_directory.load_record(Lexicon).get_spellings(source)
    seen_audio_ids = set(eval_audio_ids_file.read_bytes().decode().split())

    def decode_unique_rows() -> Iterator[tuple[_ClipRequest, RowAddress, Samples]]:
        for shard, clips in itertools.groupby(selection.clips, key=lambda clip: clip[0]):
            rows = []
            for _, entry in clips:
                texts = _build_text_columns(rewrite_loanwords(entry.text, lexicon), entry.native)
                rows.append(_ClipRequest(entry.group, entry.row, entry.keys[0], texts))
            for row, address, samples in _decode_rows(source, shards[shard], rows, cache):
                audio_id = compute_audio_id(samples)
                if not len(samples) or audio_id not in seen_audio_ids:
                    seen_audio_ids.add(audio_id)
                    yield row, address, samples

    return _write_clips(source, decode_unique_rows(), output_file)


def _build_references(
    row: RowMetadata, source: Source, lexicon: Mapping[str, str]
) -> dict[str, Any]:
    """Keep the published spelling as the reference, and add the lexicon's as an alternative."""
    published = [row.text or "", *row.alternatives]
    first, *others = (clean_reference(raw, source.language, source.markup) for raw in published)
    variants = [form for other in others for form in (other.text, other.native)]
    rewritten = rewrite_loanwords(first.text, lexicon)
    return _build_text_columns(first.text, first.native, rewritten, *variants) | {
        "published": published
    }


def _build_text_columns(text: str, native: str, *variants: str) -> dict[str, Any]:
    alternatives = [form for form in dict.fromkeys([native, *variants]) if form not in ("", text)]
    return {"text": text, "native": native, "alternatives": alternatives, "published": []}


def _decode_rows(
    source: Source, shard: Shard, rows: Iterable[_ClipRequest], cache: RangeCache
) -> Iterator[tuple[_ClipRequest, RowAddress, Samples]]:
    column = source.columns.audio
    with ShardReader(shard, cache, source.sample_rate) as reader:
        for group, rows_in_group in itertools.groupby(rows, key=lambda row: row.group):
            start_row = sum(reader.row_group_sizes[:group])
            batch_size = reader.get_max_clips_per_read(column, group)
            for batch in itertools.batched(rows_in_group, batch_size):
                encoded = reader.read_audio(group, [row.row for row in batch], column)
                for row, data in zip(batch, encoded, strict=True):
                    address = RowAddress(shard, group, row.row, start_row + row.row)
                    samples, _, _ = decode_row(address, data, source, cache, MAX_CLIP_SECONDS)
                    yield row, address, samples


def _write_clips(
    source: Source, rows: Iterable[tuple[_ClipRequest, RowAddress, Samples]], file: Store
) -> ClipCopyResult:
    result = ClipCopyResult()

    def generate_records() -> Iterator[dict[str, Any]]:
        for row, address, samples in rows:
            if len(samples):
                result.audio_ids.append(compute_audio_id(samples))
            if row.texts:
                result.clips += 1
                result.unreadable += not len(samples)
                result.unknown_speaker_clips += not is_speaker_key(row.key)
                flac = audio.encode_flac(samples) if len(samples) else None
                identity = {"id": f"{source.name}/{address}", "language": source.language}
                yield (
                    identity
                    | row.texts
                    | {"speaker": row.key, "source_id": row.source_id, "flac": flac}
                )

    with contextlib.ExitStack() as stack:
        for batch in itertools.batched(generate_records(), READ_BATCH_ROWS):
            if not result.files:
                result.files.append(file.url.rpartition("/")[2])
                output = stack.enter_context(file.open_atomic_writer())
                writer = pq.ParquetWriter(output, CLIP_SCHEMA, compression="none")
                stack.enter_context(writer)
            writer.write_table(pa.Table.from_pylist(list(batch), CLIP_SCHEMA))
    return result


def build_clip_set(copy_results: Sequence[ClipCopyResult]) -> ClipSet:
    """Combine the results of a set's copy tasks."""
    return ClipSet(
        files=[name for part in copy_results for name in part.files],
        clips=sum(part.clips for part in copy_results),
        unreadable=sum(part.unreadable for part in copy_results),
        unknown_speaker_clips=sum(part.unknown_speaker_clips for part in copy_results),
    )


def read_clips(files: Sequence[Store]) -> Iterator[Clip]:
    """Yield the clips in `files`, with decoded samples."""
    for path in files:
        with path.open() as file:
            for batch in pq.ParquetFile(file, pre_buffer=False).iter_batches(READ_BATCH_ROWS):
                yield from map(_parse_clip, batch.to_pylist())


def read_clip_metadata(clip_file: Store) -> list[Clip]:
    """Return the clips in `clip_file`, with empty samples."""
    with clip_file.open() as file:
        parquet = pq.ParquetFile(file)
        columns = [name for name in parquet.schema_arrow.names if name != "flac"]
        return list(map(_parse_clip, parquet.read(columns).to_pylist()))


def read_clip_samples(clip_file: Store, row_indices: Set[int]) -> dict[int, Samples]:
    """Return the decoded samples of the requested rows, by row index."""
    samples: dict[int, Samples] = {}
    with clip_file.open() as file:
        parquet = pq.ParquetFile(file, pre_buffer=False)
        for group in {row // READ_BATCH_ROWS for row in row_indices}:
            clips = enumerate(parquet.read_row_group(group, ["flac"])[0], group * READ_BATCH_ROWS)
            samples |= {i: _decode_flac(flac.as_py()) for i, flac in clips if i in row_indices}
    return samples


def _parse_clip(row: dict[str, Any]) -> Clip:
    row |= {name: tuple(row[name]) for name in ("alternatives", "published")}
    return Clip(samples=_decode_flac(row.pop("flac", None)), **row)


def _decode_flac(flac: bytes | None) -> Samples:
    return audio.decode_audio(flac) if flac else np.zeros(0, np.int16)
