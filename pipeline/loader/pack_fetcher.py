"""Assemble a trainer's packs from the Ray object store, one step ahead, on a background thread.

A block on the trainer's node is read through shared memory, so each clip is copied only once.
"""

from concurrent.futures import Future, ThreadPoolExecutor
from typing import Any

import ray

from triveni.pipeline.batch import DecodedClip, Pack, assemble_pack
from triveni.pipeline.loader.planner import PlannedBatch

RankPacks = tuple[int, list[Pack]]
"""The index of a rank's first pack in the batch, and its contiguous packs."""


class PackFetcher:
    """Fetches the clips of one data-parallel rank, and copies them into packs of `pack_frames`."""

    def __init__(self, pack_frames: int, rank: int = 0, world_size: int = 1) -> None:
        self._pack_frames, self._rank, self._world_size = pack_frames, rank, world_size
        self._executor = ThreadPoolExecutor(1)
        self._prefetched: dict[Any, Future[RankPacks]] = {}
        self._blocks: dict[Any, list[DecodedClip]] = {}
        self._pending_blocks: list[Any] = []

    def fetch_packs(self, batch_ref: Any, next_batch_ref: Any) -> RankPacks:
        """Return this rank's packs of `batch_ref`, and start prefetching `next_batch_ref`."""
        future = self._prefetched.get(batch_ref)
        packs = (future or self._executor.submit(self._fetch_rank_packs, batch_ref)).result()
        next_future = self._executor.submit(self._fetch_rank_packs, next_batch_ref)
        self._prefetched = {next_batch_ref: next_future}
        return packs

    def peek_next_packs(self) -> list[Pack]:
        """Return the next batch's packs if they have arrived, and otherwise an empty list."""
        ready = (f for f in self._prefetched.values() if f.done() and not f.exception())
        return [pack for future in ready for pack in future.result()[1]]

    def _fetch_rank_packs(self, batch_ref: Any) -> RankPacks:
        batch: PlannedBatch = ray.get(batch_ref)
        rank_slice = get_rank_packs(len(batch.pack_layouts), self._rank, self._world_size)
        layouts = batch.pack_layouts[rank_slice]
        # The batches of one shuffle window share their blocks, which are deserialized only once.
        refs = {ref for layout in batch.pack_layouts for ref, _ in layout}
        blocks = self._blocks = {ref: self._blocks[ref] for ref in refs & self._blocks.keys()}
        missing = list({ref for layout in layouts for ref, _ in layout} - blocks.keys())
        blocks |= zip(missing, ray.get(missing), strict=True)
        # Start transferring the next window's blocks to this node, as each one is decoded.
        if pending := batch.next_blocks or self._pending_blocks:
            self._pending_blocks = ray.wait(pending, num_returns=len(pending), timeout=0)[1]
        clips = ([blocks[ref][index] for ref, index in layout] for layout in layouts)
        return rank_slice.start, [assemble_pack(pack, self._pack_frames) for pack in clips]


def get_rank_packs(pack_count: int, rank: int, world_size: int) -> slice:
    """Return the slice of a batch's packs that `rank` trains on."""
    return slice(pack_count * rank // world_size, pack_count * (rank + 1) // world_size)
