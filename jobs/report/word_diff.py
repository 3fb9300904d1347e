"""Mark the words in which a reference and a hypothesis differ."""

import unicodedata
from typing import Any

from rapidfuzz.distance import Levenshtein

WordDiff = list[tuple[str, bool]]
"""Words, each with whether it differs from the aligned text."""


def build_diff_fields(reference: str, hypothesis: str) -> dict[str, Any]:
    """Return the keys of a clip that the templates' `render_clip_texts` macro reads."""
    reference_diff, hypothesis_diff = diff_words(reference, hypothesis)
    direction = _detect_direction(reference or hypothesis)
    return {
        "reference_diff": reference_diff,
        "hypothesis_diff": hypothesis_diff,
        "direction": direction,
    }


def diff_words(reference: str, hypothesis: str) -> tuple[WordDiff, WordDiff]:
    """Align two texts by word, because markup inside a word would break its glyph shaping."""
    reference_words, hypothesis_words = reference.split(), hypothesis.split()
    diffs: tuple[WordDiff, WordDiff] = [], []
    for op in Levenshtein.opcodes(reference_words, hypothesis_words):
        differs = op.tag != "equal"
        diffs[0].extend((word, differs) for word in reference_words[op.src_start : op.src_end])
        diffs[1].extend((word, differs) for word in hypothesis_words[op.dest_start : op.dest_end])
    return diffs


def _detect_direction(text: str) -> str:
    """Return the HTML `dir` value. `dir=auto` would use the first word, which may be English."""
    return "ltr" if {"R", "AL"}.isdisjoint(map(unicodedata.bidirectional, text)) else "rtl"
