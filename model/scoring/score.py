"""Error rates: total edits divided by total reference length, in percent.

The prefix `sn_` means script-normalized: an English word is accepted in Latin or native script.
rapidfuzz is imported lazily, because GPU hosts that only train may not have it.
"""

import operator
from collections.abc import Sequence
from dataclasses import dataclass
from functools import partial
from typing import Self

from triveni.model.scoring.normalization import normalize_for_scoring
from triveni.model.scoring.spellings import (
    compute_min_edit_distance,
    find_alternative_spellings,
    join_characters,
)
from triveni.pipeline.text.scripts import detect_script

ERROR_RATES = {
    "cer": ("character_edits", "characters"),
    "wer": ("word_edits", "words"),
    "sn_cer": ("sn_character_edits", "sn_characters"),
    "sn_cer_by_word": ("by_word_character_edits", "sn_characters"),
    "sn_wer": ("sn_word_edits", "sn_words"),
    "script_error": ("script_errors", "written_words"),
}
"""Each rate's numerator and denominator in `Score`. Both are 0 if a rule does not define it."""


@dataclass(kw_only=True)
class Score:
    """Edit counts of one clip, or their sum over clips. All are 0 for an empty reference."""

    clips: int = 0
    character_edits: int = 0
    characters: int = 0
    word_edits: int = 0
    words: int = 0
    sn_character_edits: int = 0
    by_word_character_edits: int = 0
    sn_characters: int = 0
    sn_word_edits: int = 0
    sn_words: int = 0
    script_errors: int = 0
    written_words: int = 0

    @classmethod
    def from_exact_texts(cls, reference: str, hypothesis: str) -> Self:
        """Count character and word edits without normalizing the texts."""
        from rapidfuzz.distance import Levenshtein

        if not (words := reference.split()):
            return cls()
        return cls(
            clips=1,
            character_edits=Levenshtein.distance(reference, hypothesis),
            characters=len(reference),
            word_edits=Levenshtein.distance(words, hypothesis.split()),
            words=len(words),
        )

    @classmethod
    def from_texts(cls, reference: str, hypothesis: str, alternatives: Sequence[str] = ()) -> Self:
        """Normalize and score the texts. The `sn_` counts also accept the `alternatives`."""
        reference, hypothesis = normalize_for_scoring(reference), normalize_for_scoring(hypothesis)
        if not (score := cls.from_exact_texts(reference, hypothesis)).clips:
            return score
        variants = [variant for variant in map(normalize_for_scoring, alternatives) if variant]
        scores = [score, *(cls.from_exact_texts(variant, hypothesis) for variant in variants)]
        score.sn_characters, score.sn_words = score.characters, score.words
        score.sn_character_edits = character_edits = min(s.character_edits for s in scores)
        word_edits = min(s.word_edits for s in scores)
        words, hypothesis_words = reference.split(), hypothesis.split()
        spellings = [s for v in variants for s in find_alternative_spellings(words, v.split())]
        if spellings and character_edits:
            count_edits = partial(compute_min_edit_distance, words, spellings, hypothesis_words)
            character_edits = min(character_edits, count_edits(join_characters))
            word_edits = min(word_edits, count_edits(list))
        score.by_word_character_edits, score.sn_word_edits = character_edits, word_edits

        reference_scripts = set(map(detect_script, words))
        hypothesis_scripts = list(filter(None, map(detect_script, hypothesis_words)))
        score.script_errors = sum(script not in reference_scripts for script in hypothesis_scripts)
        score.written_words = len(hypothesis_scripts)
        return score

    def __add__(self, other: "Score") -> "Score":
        sums = map(operator.add, vars(self).values(), vars(other).values())
        return Score(**dict(zip(vars(self), sums, strict=True)))

    def compute_rates(self) -> dict[str, float | None]:
        """Return each of `ERROR_RATES` in percent, or None where its denominator is 0."""
        counts = vars(self)
        return {
            name: compute_percentage(counts[a], counts[b]) for name, (a, b) in ERROR_RATES.items()
        }


def compute_percentage(numerator: float, denominator: float) -> float | None:
    """Return `100 * numerator / denominator`, or None if `denominator` is 0."""
    return 100 * numerator / denominator if denominator else None
