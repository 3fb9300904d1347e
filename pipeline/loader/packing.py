"""Bin-pack a shuffled queue of rows into packs of a fixed frame count.

The oldest row starts each pack, so no length can starve. A subset sum over the following rows then
fills the remainder, nearly always to the last frame.
"""

import itertools
from collections import deque
from collections.abc import Sequence

LOOKAHEAD_PACKS = 16
"""The length of queue, in packs, that is searched for an exact fit."""
RESERVE_PACKS = 3
"""Packing stops when this many packs of rows remain, so that the last pack has candidates too."""


def pack_rows(lengths: Sequence[int], capacity: int) -> tuple[list[list[int]], list[int]]:
    """Return the packs and the leftover rows, as indices into `lengths`. The unit is frames."""
    queue = deque(range(len(lengths)))
    queued_frames = sum(lengths)
    packs = []
    while queued_frames > RESERVE_PACKS * capacity:
        first = queue.popleft()
        free_frames = capacity - lengths[first]
        chosen = _take_best_fit(queue, lengths, free_frames, LOOKAHEAD_PACKS * capacity)
        packs.append([first, *chosen])
        queued_frames -= sum(lengths[row] for row in packs[-1])
    return packs, list(queue)


def _take_best_fit(
    queue: deque[int], lengths: Sequence[int], free_frames: int, lookahead_frames: int
) -> list[int]:
    # Bit n of sums[k] is set if a subset of the first k rows sums to n frames.
    sums, mask, scanned_frames = [1], (2 << free_frames) - 1, 0
    for row in queue:
        if sums[-1] >> free_frames or scanned_frames > lookahead_frames:
            break
        sums.append((sums[-1] | sums[-1] << lengths[row]) & mask)
        scanned_frames += lengths[row]

    candidates = [queue.popleft() for _ in itertools.islice(sums, 1, None)]
    chosen, needed_frames = [], sums.pop().bit_length() - 1
    for row, sums_without_row in zip(reversed(candidates), reversed(sums), strict=True):
        if sums_without_row >> needed_frames & 1:
            queue.appendleft(row)
        else:
            chosen.append(row)
            needed_frames -= lengths[row]
    return chosen[::-1]
