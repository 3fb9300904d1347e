"""Inspect a source: list its shards, read one of them, and measure its bytes per second."""

import contextlib
import itertools
import math
from collections.abc import Mapping
from dataclasses import dataclass, replace

from triveni.pipeline import audio
from triveni.pipeline.batch import SAMPLE_RATE
from triveni.pipeline.prep.row_metadata import (
    ColumnStatistics,
    get_required_columns,
    read_row_metadata,
)
from triveni.pipeline.settings import Source, StreamSource
from triveni.pipeline.shards.cache import RangeCache
from triveni.pipeline.shards.listing import (
    Shard,
    check_shard_access,
    list_shards,
    list_stored_shards,
    merge_shard_lists,
)
from triveni.pipeline.shards.shard_reader import ShardReader

FLAC_BYTES_PER_SECOND = 18_000.0
CALIBRATION_CLIP_COUNT = 64


@dataclass(frozen=True)
class SourceInventory:
    """The shards that match a source's patterns, and its encoded size per second of audio."""

    patterns: list[str]
    shards: list[list[Shard]]
    """One list for each pattern."""
    settings: str
    """The serialized source settings that `bytes_per_second` was measured with."""
    bytes_per_second: float

    def get_joined_shards(self) -> list[list[Shard]]:
        """Return each pattern's shards, deduplicated and with unique names."""
        return merge_shard_lists(self.shards)


def inspect_source(
    source: Source,
    generated_locations: Mapping[str, str],
    previous_inventory: SourceInventory | None,
    cache: RangeCache,
) -> SourceInventory:
    """Build the inventory of `source`, reusing `previous_inventory` where it is still valid.

    A Hub pattern stays at the commit that it first resolved to, even if its branch has advanced.

    Args:
        generated_locations: The location of each pattern that was generated or converted.
    """
    stored = previous_inventory
    pinned = dict(zip(stored.patterns, stored.shards, strict=True)) if stored else {}

    def list_pattern_shards(pattern: str) -> list[Shard]:
        previous = pinned.get(pattern, [])
        if pattern in generated_locations:
            return list_stored_shards(generated_locations[pattern], previous, cache)
        is_pinned = pattern.startswith("hf://") and previous
        return previous if is_pinned else list_shards(pattern, previous, cache)

    shards = [list_pattern_shards(pattern) for pattern in source.patterns]
    # In the stored runs' format, since measuring again could change their shard selection.
    settings = f"{source.to_stored_repr()}{source.sample_rate or ''}"
    legacy_shards = [[shard.to_legacy() for shard in matches] for matches in shards]
    if stored and stored.settings == settings and stored.shards in (shards, legacy_shards):
        return replace(stored, shards=shards)
    for first, *_ in shards:
        check_shard_access(first)
    rate = FLAC_BYTES_PER_SECOND
    for shard in itertools.chain(*shards):
        with ShardReader(shard, cache, source.sample_rate) as reader:
            if any(reader.row_group_sizes):
                reader.require_columns(get_required_columns(source))
                rate = _measure_bytes_per_second(reader, source)
                break
    if stored and math.isclose(rate, stored.bytes_per_second, rel_tol=1e-12):
        # The basis digest covers every bit of this value, and `sum` rounds differently before
        # Python 3.12.
        rate = stored.bytes_per_second
    return SourceInventory(list(source.patterns), shards, settings, rate)


def _measure_bytes_per_second(reader: ShardReader, source: Source) -> float:
    """Measure one row group, from its durations or, if it has none, by decoding a few clips."""
    audio_bytes = reader.get_audio_chunk_sizes(source.columns.audio)
    if source.megabytes_per_hour:
        return source.megabytes_per_hour * 1e6 / 3600
    if not (source.hours or isinstance(source, StreamSource)):
        return FLAC_BYTES_PER_SECOND
    group, row_count = next(pair for pair in enumerate(reader.row_group_sizes) if pair[1])
    rows = itertools.islice(read_row_metadata(reader, source, ColumnStatistics()), row_count)
    if not (durations_s := [row.duration_s for row in rows if row.duration_s]):
        row_indices = range(0, row_count, -(-row_count // CALIBRATION_CLIP_COUNT))
        for data in reader.read_audio(group, row_indices, source.columns.audio):
            with contextlib.suppress(audio.AudioDecodeError, audio.AudioTooLongError):
                samples = audio.decode_audio(data or b"", max_seconds=audio.MAX_CLIP_SECONDS)
                durations_s.append(len(samples) / SAMPLE_RATE)
    if not any(durations_s):
        return FLAC_BYTES_PER_SECOND
    return audio_bytes[group] / row_count * len(durations_s) / sum(durations_s)
