"""Align a recording of any length in overlapping windows, in linear time and constant memory."""

from collections.abc import Iterator, Sequence

import numpy as np

from triveni.model.alignment.anchors import Anchors
from triveni.model.alignment.emissions import EmissionStore
from triveni.model.alignment.viterbi import Match, Target, align_window
from triveni.pipeline.batch import FRAME_RATE

WINDOW_FRAMES = 40 * FRAME_RATE
LOOKAHEAD_FRAMES = 10 * FRAME_RATE
"""The end of a window, whose matches are discarded and recomputed in the next."""
ANCHOR_MARGIN_WORDS = 30
MAX_WORDS_WITHOUT_ANCHOR = 400
"""More than anyone speaks in a window."""
MAX_WINDOW_PIECES = 10_000
"""Bounds the Viterbi matrix at about 120 MB."""


def find_matches(
    emissions: EmissionStore, targets: Sequence[Target], anchors: Anchors
) -> Iterator[Match]:
    """Yield the aligned words and the untranscribed speech, in time order."""
    start, next_index, starts_in_gap = 0, 0, True
    while start < emissions.frame_count:
        stop = start + WINDOW_FRAMES
        indices = _select_words(targets, anchors, next_index, start, stop)
        window_targets = [
            targets[index]._replace(requires_gap=True) if index > previous + 1 else targets[index]
            for previous, index in zip([next_index - 1, *indices], indices, strict=False)
        ]
        window = emissions.read_frames(start, stop)
        matches = align_window(window, window_targets, starts_in_gap=starts_in_gap)
        commit_frames = WINDOW_FRAMES - LOOKAHEAD_FRAMES * (stop < emissions.frame_count)
        for match in matches:
            if match.start_frame >= commit_frames:
                starts_in_gap |= match.follows_gap and match.word_index is not None
                break
            index = None if match.word_index is None else indices[match.word_index]
            yield match._replace(
                word_index=index,
                start_frame=start + match.start_frame,
                stop_frame=start + match.stop_frame,
            )
            commit_frames = max(commit_frames, match.stop_frame)
            next_index, starts_in_gap = next_index if index is None else index + 1, index is None
        start += commit_frames


def _select_words(
    targets: Sequence[Target], anchors: Anchors, next_index: int, start: int, stop: int
) -> list[int]:
    """Return the sorted indices, from `next_index`, of the words that frames may contain.

    They are the next words, and those around the anchors from frame `start` up to `stop`. They end
    at the first later anchor, so that a chance match cannot skip words that are still to come.
    """
    first_anchor, next_anchor = np.searchsorted(anchors.frames, [start, stop])
    stop_index = len(targets)
    if next_anchor < len(anchors.frames):
        stop_index = anchors.word_indices[next_anchor] + 1
    margin = np.arange(-ANCHOR_MARGIN_WORDS, ANCHOR_MARGIN_WORDS + 1)
    anchored = anchors.word_indices[first_anchor : next_anchor + 1, None] + margin
    indices = np.union1d(next_index + np.arange(MAX_WORDS_WITHOUT_ANCHOR), anchored)
    indices = indices[(indices >= next_index) & (indices < stop_index)]
    piece_counts = np.cumsum([len(targets[index].piece_ids) or 1 for index in indices.tolist()])
    return indices[piece_counts <= MAX_WINDOW_PIECES].tolist()
