"""Locate the transcript in the recording approximately, by seed-and-chain matching.

A seed is a character n-gram that the greedy hypothesis shares with the transcript. The anchors are
the longest chain of seeds that is in the same order in both. The chain is global, so a repeated
sentence, or an excerpt that is played in advance, does not displace the alignment.
"""

from bisect import bisect_left
from collections.abc import Sequence
from typing import NamedTuple

import numpy as np
from numpy.lib.stride_tricks import sliding_window_view
from numpy.typing import NDArray

from triveni.pipeline.text.vocabulary import BLANK_ID, WORD_START

NGRAM_CHARS = 8
MAX_OCCURRENCES = 16
"""An n-gram that is more frequent in the transcript is not a seed."""

IndexArray = NDArray[np.int64]

_HASH_WEIGHTS = np.random.default_rng(0).integers(1 << 63, size=NGRAM_CHARS, dtype=np.uint64)


class Anchors(NamedTuple):
    """Frames and the indices of the words that probably occur at them. Neither array decreases."""

    frames: IndexArray
    word_indices: IndexArray


def find_anchors(
    greedy_path: NDArray[np.int32], pieces: Sequence[str], normalized_words: Sequence[str]
) -> Anchors:
    """Match a symbol per frame, which indexes `pieces`, against the words. Spaces are ignored."""
    is_changed = np.diff(greedy_path, prepend=BLANK_ID) != 0
    piece_frames = np.flatnonzero(is_changed & (greedy_path != BLANK_ID))
    hypothesis = [pieces[symbol].removeprefix(WORD_START) for symbol in greedy_path[piece_frames]]
    hypothesis_hashes, piece_indices = _hash_ngrams(hypothesis)
    text_hashes, word_indices = _hash_ngrams([word.replace(" ", "") for word in normalized_words])
    hypothesis_offsets, text_offsets = _find_seeds(hypothesis_hashes, text_hashes)
    chain = _find_longest_increasing_subsequence(text_offsets.tolist())
    frames = piece_frames[piece_indices[hypothesis_offsets[chain]]]
    return Anchors(frames, word_indices[text_offsets[chain]])


def _hash_ngrams(texts: Sequence[str]) -> tuple[NDArray[np.uint64], IndexArray]:
    """Return the hash of each n-gram of the joined `texts`, and each character's text index."""
    code_points = np.frombuffer("".join(texts).encode("utf-32-le"), np.uint32).astype(np.uint64)
    text_indices = np.repeat(np.arange(len(texts)), np.fromiter(map(len, texts), int))
    if len(code_points) < NGRAM_CHARS:
        return code_points[:0], text_indices
    return sliding_window_view(code_points, NGRAM_CHARS) @ _HASH_WEIGHTS, text_indices


def _find_seeds(
    hypothesis_hashes: NDArray[np.uint64], text_hashes: NDArray[np.uint64]
) -> tuple[IndexArray, IndexArray]:
    """Return the offsets of equal hashes, in the hypothesis (ascending) and in the text.

    The text offsets of one hypothesis offset descend, so an increasing chain has at most one.
    """
    order = np.argsort(text_hashes, kind="stable")
    sorted_hashes = text_hashes[order]
    stops = np.searchsorted(sorted_hashes, hypothesis_hashes, "right")
    counts = stops - np.searchsorted(sorted_hashes, hypothesis_hashes, "left")
    counts[counts > MAX_OCCURRENCES] = 0
    hypothesis_offsets = np.repeat(np.arange(len(counts)), counts)
    ranks = np.arange(counts.sum()) - (counts.cumsum() - counts)[hypothesis_offsets]
    return hypothesis_offsets, order[stops[hypothesis_offsets] - 1 - ranks]


def _find_longest_increasing_subsequence(values: Sequence[int]) -> IndexArray:
    """Return the indices of a longest strictly increasing subsequence, by patience sorting."""
    tails: list[int] = []
    predecessors = np.empty(len(values), np.int64)
    for index, value in enumerate(values):
        length = bisect_left(tails, value, key=values.__getitem__)
        predecessors[index] = tails[length - 1] if length else -1
        tails[length : length + 1] = [index]
    for position in reversed(range(1, len(tails))):
        tails[position - 1] = int(predecessors[tails[position]])
    return np.array(tails, np.int64)
