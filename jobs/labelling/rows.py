"""The interface between a source and the workers, which is the same for every kind of source."""

from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass, field
from typing import Any, NamedTuple, Protocol

from triveni.pipeline.batch import Samples
from triveni.pipeline.shards.cache import RangeCache

TYPICAL_CLIP_BYTES = 128 << 10
"""About 7 s of FLAC. It converts the size of a long recording to a number of clips."""


@dataclass(frozen=True, kw_only=True, slots=True)
class SourceRow:
    """The metadata of one clip or long recording of the source."""

    id: str
    speaker: str | None = None
    recording: str | None = None
    split_keys: tuple[str, ...] = ()
    """All of its speaker and recording keys, without a corpus."""
    text: str | None = None
    """The transcript to audit, or None if the model labels the row."""
    language: str | None = None
    """The language code, or None to detect it."""
    split: str | None = None
    start_s: float = 0
    """The position of the row's audio in its recording."""


class SourceAudio(NamedTuple):
    """A row and its samples. Iterating over `blocks` may raise `RecordingDecodeError`."""

    row: SourceRow
    blocks: Iterable[Samples]
    encoded: bytes | None = None
    """A file that decodes to exactly `blocks`, which the output keeps unless the row is cut."""


class UnlabelledRow(NamedTuple):
    """A source row that has no output, with a reason code and a description."""

    id: str
    reason: str
    detail: str = ""


class Span(Protocol):
    """Consecutive source rows that one worker reads."""

    @property
    def weight(self) -> float:
        """The estimated amount of work, in clips."""

    @property
    def identity(self) -> list[Any]:
        """JSON values that determine the rows, and do not change when the source moves."""

    def read_rows(self, cache: RangeCache) -> Iterator[SourceAudio | UnlabelledRow]:
        """Yield the rows lazily. Each row's blocks are valid until the next row is requested."""


@dataclass(frozen=True, kw_only=True)
class LabelSource:
    """A listed source."""

    spans: Sequence[Span]
    languages: set[str | None]
    """The language codes of the rows. None is that of rows whose language is to be detected."""
    stream_settings: dict[str, Any] = field(default_factory=dict)
    """The recipe keys that the output's streams take from the source, such as `markup`."""
    unlabelled_rows: Sequence[UnlabelledRow] = ()
    """The rows that were dropped without reading their audio."""
