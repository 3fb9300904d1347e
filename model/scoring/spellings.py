"""Edit distance to a reference in which each English word may be in Latin or in native script."""

from collections.abc import Callable, Hashable, Iterator, Sequence
from typing import NamedTuple

import numpy as np

from triveni.pipeline.text.scripts import LATIN, detect_script

Words = Sequence[str]
MAX_LCS_CELLS = 10**8
"""An LCS alignment stores a bit for each pair of words. Levenshtein's takes linear memory."""


class AlternativeSpelling(NamedTuple):
    """Another spelling of the reference's words from `start` up to `stop`."""

    start: int
    stop: int
    words: Words


def find_alternative_spellings(words: Words, variant: Words) -> Iterator[AlternativeSpelling]:
    """Yield the aligned spans that are Latin in one text and native script in the other."""
    from rapidfuzz.distance import LCSseq, Levenshtein

    align = LCSseq.opcodes if len(words) * len(variant) <= MAX_LCS_CELLS else Levenshtein.opcodes
    start = variant_start = 0
    for stop, variant_stop, size in align(words, variant).as_matching_blocks():
        gap = AlternativeSpelling(start, stop, variant[variant_start:variant_stop])
        per_word = [
            AlternativeSpelling(n, n + 1, [word]) for n, word in enumerate(gap.words, start)
        ]
        for spelling in per_word if len(per_word) == stop - start else [gap]:
            sides = words[spelling.start : spelling.stop], spelling.words
            if all(sides) and _has_latin(sides[0]) != _has_latin(sides[1]):
                yield spelling
        start, variant_start = stop + size, variant_stop + size


def compute_min_edit_distance(
    words: Words,
    alternatives: Sequence[AlternativeSpelling],
    hypothesis: Words,
    tokenize: Callable[[Words], Sequence[Hashable]],
) -> int:
    """Return the minimum edit distance to `hypothesis` over all combinations of `alternatives`.

    `tokenize` splits words into the units whose edits are counted.
    """
    hashes = np.array([hash(unit) for unit in tokenize(hypothesis) or tokenize([""])])
    # A row holds the distance to each prefix of the hypothesis, minus that prefix's length.
    rows = {0: np.zeros(len(hashes) + 1, np.int32)}
    originals = (AlternativeSpelling(start, start + 1, [word]) for start, word in enumerate(words))
    for start, stop, span_words in sorted([*originals, *alternatives], key=lambda span: span.start):
        rows.pop(start - 1, None)  # Spans are sorted by start, so that row is no longer needed.
        row = rows[start]
        for unit in tokenize(span_words):
            deleted = row + 1
            np.minimum(deleted[1:], row[:-1] - (hashes == hash(unit)), out=deleted[1:])
            row = np.minimum.accumulate(deleted)
        rows[stop] = np.minimum(rows.get(stop, row), row)
    return int(rows[len(words)][-1]) + len(hashes)


def join_characters(words: Words) -> str:
    """Join words with a space after each. A trailing space in both texts changes no distance."""
    return "".join(f"{word} " for word in words)


def _has_latin(words: Words) -> bool:
    return LATIN in map(detect_script, words)
