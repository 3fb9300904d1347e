"""Index an evaluation set without decoding audio: its split keys, signatures and scored rows."""

from collections.abc import Sequence, Set
from dataclasses import dataclass

from triveni.errors import InputError
from triveni.pipeline.prep.exclusion import Exclusion, make_clip_signatures
from triveni.pipeline.prep.row_metadata import ColumnStatistics, read_row_metadata
from triveni.pipeline.settings import Source
from triveni.pipeline.shards.cache import RangeCache
from triveni.pipeline.shards.listing import Shard
from triveni.pipeline.shards.shard_reader import ShardReader
from triveni.pipeline.text.transcript import MAX_REFERENCE_CHARS, clean_reference
from triveni.plural import format_count
from triveni.seeding import derive_rng


@dataclass(frozen=True)
class EvalSetIndex:
    """The metadata of one shard of an evaluation set."""

    keys: list[tuple[str, ...]]
    """The split keys of each row."""
    signatures: list[str]
    seconds: dict[int, float]
    """By row index, the duration of each row that passes the source's `where`."""
    findings: ColumnStatistics

    def to_exclusion(self) -> Exclusion:
        """Return the keys and signatures that exclude this shard from training."""
        eval_keys = [key for keys in self.keys for key in keys]
        return Exclusion(eval_keys, eval_signatures=self.signatures)


def index_eval_shard(
    source: Source, bytes_per_second: float, cache: RangeCache, shard: Shard
) -> EvalSetIndex:
    """Read the metadata of `shard`. Missing durations are estimated with `bytes_per_second`."""
    index = EvalSetIndex([], [], {}, ColumnStatistics())
    with ShardReader(shard, cache, source.sample_rate) as reader:
        audio_bytes = reader.get_audio_chunk_sizes(source.columns.audio)
        for row_index, row in enumerate(read_row_metadata(reader, source, index.findings)):
            index.keys.append(row.keys)
            for raw in (row.text, *row.alternatives):
                if raw and len(raw) > MAX_REFERENCE_CHARS:
                    raise InputError(
                        f"row {row_index} of {shard.name} has a transcript of more than "
                        f"{MAX_REFERENCE_CHARS:,} characters. Check columns.text or split the clip."
                    )
                transcript = clean_reference(raw, source.language, source.markup)
                index.signatures.extend(make_clip_signatures(transcript, row.duration_s, row.keys))
            if row.passes_filter:
                row_bytes = audio_bytes[row.group_index] / reader.row_group_sizes[row.group_index]
                index.seconds[row_index] = row.duration_s or row_bytes / bytes_per_second
    return index


def select_scored_rows(
    source: Source, eval_indexes: Sequence[EvalSetIndex], seed: int
) -> list[set[int]]:
    """Return the row indices to score in each shard.

    A set limited by `hours` is sampled from all its rows, since the first rows have few speakers.
    """
    rows = [(shard, *row) for shard, s in enumerate(eval_indexes) for row in s.seconds.items()]
    scored: list[set[int]] = [set() for _ in eval_indexes]
    total_s = 0.0
    for index in derive_rng(seed, "scored", source.name).permutation(len(rows)):
        shard, row_index, seconds = rows[index]
        if source.hours and total_s and total_s + seconds > source.hours * 3600:
            break
        scored[shard].add(row_index)
        total_s += seconds
    return scored


def require_no_training_overlap(
    eval_indexes: Sequence[EvalSetIndex], trained_keys: Set[str]
) -> None:
    """Reject a set whose speakers or recordings a parent run may already have trained on."""
    rows = [keys for index in eval_indexes for keys in index.keys]
    if count := sum(not trained_keys.isdisjoint(keys) for keys in rows):
        raise InputError(
            f"{count} of its {format_count(len(rows), 'row')} "
            f"{'shares' if count == 1 else 'share'} a speaker or a recording with rows that the "
            "parent run could train on. Train the parent again with this set under also_exclude, "
            "or split it with `triveni import --after`. If the equal ids are different people, "
            "give this set and its streams another `corpus`."
        )
