"""The results of forced alignment. Times are in seconds from the start of the recording."""

from dataclasses import dataclass
from typing import NamedTuple

from triveni.model.inference.transcript import Word


class TimeSpan(NamedTuple):
    """A part of the recording."""

    start: float
    end: float


@dataclass(frozen=True, slots=True)
class Segment:
    """A part of the recording whose speech is exactly `text`."""

    text: str
    start: float
    end: float
    confidence: float
    """The mean confidence of its words, except wildcards."""
    language: str


@dataclass(frozen=True)
class Alignment:
    """The alignment of one recording with its transcript."""

    words: tuple[Word | str, ...]
    """Every word of the transcript, as written. One that is not spoken is only its text.

    A wildcard has a confidence of 0.
    """
    untranscribed: tuple[TimeSpan, ...]
    """The speech that the transcript lacks."""
    segments: tuple[Segment, ...]
    duration: float
    emission_delay: float
    """The model's estimated delay, which has been subtracted from all times."""

    @property
    def spoken_words(self) -> tuple[Word, ...]:
        """The words that have times."""
        return tuple(word for word in self.words if isinstance(word, Word))
