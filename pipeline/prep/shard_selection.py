"""Select enough shards for each stream's `hours`. The stream cycles through only these.

The order is seeded, so a larger `hours` selects a superset of the shards of a smaller one.
"""

import itertools
from collections.abc import Mapping, Sequence, Set

from triveni.pipeline.prep.source_inspection import SourceInventory
from triveni.pipeline.settings import StreamSource
from triveni.pipeline.shards.listing import Shard
from triveni.seeding import derive_seed

USABLE_FRACTION = 0.85
CODE_MIXED_FRACTION = 0.3


def select_shards(
    streams: Sequence[StreamSource], inventories: Mapping[str, SourceInventory], seed: int
) -> dict[str, list[Shard]]:
    """Return shards by stream name. Code-mixed-only streams prefer shards no other stream uses."""
    selected = {s.name: _select_subset(s, inventories[s.name], set(), seed) for s in streams}
    used_uris = {shard.uri for s in streams if not s.code_mixed_only for shard in selected[s.name]}
    mixed = (s for s in streams if s.code_mixed_only)
    return selected | {
        s.name: _select_subset(s, inventories[s.name], used_uris, seed) for s in mixed
    }


def _select_subset(
    stream: StreamSource, inventory: SourceInventory, used_uris: Set[str], seed: int
) -> list[Shard]:
    by_pattern = inventory.get_joined_shards()
    if stream.hours is None:
        return list(itertools.chain(*by_pattern))
    usable_fraction = USABLE_FRACTION * (CODE_MIXED_FRACTION if stream.code_mixed_only else 1)
    remaining_bytes = stream.hours * 3600 / usable_fraction * inventory.bytes_per_second
    shuffled = [
        sorted(shards, key=lambda shard: derive_seed(seed, "shards", stream.name, shard.name))
        for shards in by_pattern
    ]
    # Round-robin, so that each pattern contributes about the same number of shards.
    interleaved = filter(None, itertools.chain(*itertools.zip_longest(*shuffled)))
    subset = []
    for shard in sorted(interleaved, key=lambda shard: shard.uri in used_uris):
        if remaining_bytes > 0:
            subset.append(shard)
            remaining_bytes -= shard.size
    return sorted(subset, key=lambda shard: shard.name)
