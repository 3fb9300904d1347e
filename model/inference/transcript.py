"""The results of transcription. Times are in seconds from the start of the recording."""

import itertools
from dataclasses import dataclass, field
from operator import attrgetter


@dataclass(frozen=True, slots=True)
class Word:
    """A recognized word, with timestamps at a resolution of one frame (40 ms)."""

    text: str
    """The word, after the post-processing that `Decoding` selects."""
    start: float
    """The start time, in seconds from the start of the recording."""
    end: float
    """The end time, in seconds from the start of the recording."""
    confidence: float
    """The geometric mean of its pieces' probabilities, from 0 to 1. It is not calibrated.

    A number that `Decoding.digits` joins has the product of its words' confidences.
    """
    language: str
    """The language code, such as `hi`."""


@dataclass(frozen=True, slots=True)
class Span:
    """A maximal sequence of consecutive words in one language."""

    text: str
    """The words, separated by spaces."""
    start: float
    """The start time of the first word, in seconds."""
    end: float
    """The end time of the last word, in seconds."""
    language: str
    """The language code, such as `hi`."""


@dataclass(frozen=True)
class Transcript:
    """The transcription of one recording."""

    words: tuple[Word, ...]
    """The words in time order. Empty if no speech was recognized."""
    language: str | None
    """The code of `Decoding.language` if set, and otherwise of the most probable language.

    None if the language is not set and the recording is shorter than one frame.
    """
    duration: float
    """The duration of the recording, in seconds."""
    rtf: float | None = field(default=None, compare=False)
    """The real-time factor: processing time divided by `duration`. Equality ignores it.

    None if the recording is empty, or the time was not measured.
    """

    @property
    def text(self) -> str:
        """The words, separated by spaces."""
        return " ".join(word.text for word in self.words)

    @property
    def spans(self) -> tuple[Span, ...]:
        """The words grouped by language, in time order."""
        groups = (list(group) for _, group in itertools.groupby(self.words, attrgetter("language")))
        return tuple(
            Span(" ".join(w.text for w in words), words[0].start, words[-1].end, words[0].language)
            for words in groups
        )
