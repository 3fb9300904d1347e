"""The Vaani Benchmark's WER, which accepts a hypothesis word that matches any of the references."""

import re
from collections.abc import Sequence

from triveni.model.scoring.score import Score

_BRACKETED = re.compile(r"\(.*?\)|\[.*?\]|\{.*?\}|<.*?>|\u2774.*?\u2775")
_PUNCTUATION = dict.fromkeys(map(ord, ",?.!;:\"%'“”‘’-–—\u0964"))


def tokenize_vaani(text: str) -> list[str]:
    """Remove bracketed annotations and punctuation, and split into words."""
    return _BRACKETED.sub("", text).translate(_PUNCTUATION).split()


def score_vaani(references: Sequence[str], hypothesis: str) -> Score:
    """Count word edits. A deletion counts only if the word is deleted from every reference."""
    from rapidfuzz.distance import Levenshtein

    hypothesis_words = tokenize_vaani(hypothesis)
    transcripts = [words for words in map(tokenize_vaani, references) if words]
    if not transcripts:
        return Score()
    matched, substituted, deletions = set[int](), set[int](), []
    for words in transcripts:
        deletions.append(deleted := set[str]())
        for opcode in Levenshtein.opcodes(words, hypothesis_words):
            indices = range(opcode.dest_start, opcode.dest_end)
            if opcode.tag == "delete":
                deleted.update(words[opcode.src_start : opcode.src_end])
            elif opcode.tag != "insert":
                (matched if opcode.tag == "equal" else substituted).update(indices)
    deletion_count = len(set.intersection(*deletions))
    edits = len(hypothesis_words) - len(matched) + deletion_count
    return Score(clips=1, word_edits=edits, words=len(matched | substituted) + deletion_count)
