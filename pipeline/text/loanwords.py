"""Learn from a glossed corpus which native spellings are English, for corpora without glosses."""

from collections import Counter
from collections.abc import Container
from dataclasses import dataclass, field

from triveni.pipeline.text.glosses import is_phonetic_match
from triveni.pipeline.text.transcript import Transcript

MIN_GLOSS_COUNT = 3
MIN_WORD_CHARS = 3
MIN_GLOSS_AGREEMENT = 0.9
"""The fraction of a word's glosses that must be identical."""
MIN_GLOSSED_FRACTION = 0.8
"""The fraction of a word's occurrences that must have a gloss. This excludes homographs."""


@dataclass
class LoanwordCounts:
    """Word and gloss counts of one language. Shard counts can be merged in any order."""

    word_counts: Counter[str] = field(default_factory=Counter)
    gloss_counts: Counter[tuple[str, str]] = field(default_factory=Counter)

    def add_transcript(self, transcript: Transcript) -> None:
        """Count the native-form words and the glosses of `transcript`."""
        self.word_counts.update(transcript.native.split())
        self.gloss_counts.update(transcript.glosses)

    def merge_counts(self, other: "LoanwordCounts") -> None:
        """Add the counts of `other` in place."""
        self.word_counts.update(other.word_counts)
        self.gloss_counts.update(other.gloss_counts)

    def build_lexicon(self, english_words: Container[str]) -> dict[str, str]:
        """Map each native word that is safe to rewrite to its spelling in `english_words`."""
        glossed: Counter[str] = Counter()
        for (native, _), count in self.gloss_counts.items():
            glossed[native] += count
        return {
            native: gloss
            for (native, gloss), count in sorted(self.gloss_counts.items())
            if count >= MIN_GLOSS_COUNT
            and native in self.word_counts
            and count / glossed[native] >= MIN_GLOSS_AGREEMENT
            and glossed[native] / self.word_counts[native] >= MIN_GLOSSED_FRACTION
            and min(len(native), len(gloss)) >= MIN_WORD_CHARS
            and gloss in english_words
            and is_phonetic_match(native, gloss)
        }
