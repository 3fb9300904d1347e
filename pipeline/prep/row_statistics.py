"""Counts of a stream's selected and dropped rows."""

from collections.abc import Mapping
from dataclasses import dataclass, field

from triveni.errors import InputError
from triveni.pipeline.prep import exclusion
from triveni.pipeline.prep.label_columns import LABEL_DROP_REASONS
from triveni.pipeline.prep.shard_index import FILTERED
from triveni.pipeline.text.transcript import NO_NATIVE_FORM

NOT_CODE_MIXED = "not_code_mixed"
INTENTIONAL_DROP_REASONS = (
    *exclusion.EXCLUSION_REASONS,
    *LABEL_DROP_REASONS,
    NOT_CODE_MIXED,
    FILTERED,
)
DUPLICATE_CLIP_HINT = (
    "A row with the words and duration of a dev or evaluation clip counts as its copy unless both "
    "have speaker ids and the ids differ. Set columns.speaker in the stream and in the evaluation "
    "sets: to the speaker ids or, if no clip is a copy, to a unique column such as audio.path."
)
_NATIVE_ONLY_HINT = (
    "It is native_only, but its transcripts have Latin words or ASCII digits. Unset native_only."
)
_SOURCE_SETTINGS_HINT = (
    "Check its language, its columns (durations are in seconds unless duration_unit is set), "
    "data.min_seconds and data.max_seconds."
)


def format_drop_counts(drop_counts: Mapping[str, int]) -> str:
    """Format counts by reason, as in `3 empty_text, 1,200 eval_speaker`."""
    return ", ".join(f"{count:,} {reason}" for reason, count in sorted(drop_counts.items()))


@dataclass
class RowStatistics:
    """The totals of one stream. Every row is counted in either `rows` or `drops`."""

    rows: int = 0
    seconds: float = 0
    estimated: bool = False
    """Whether some durations were estimated from the encoded size."""
    unknown_speaker_rows: int = 0
    drops: dict[str, int] = field(default_factory=dict)
    seconds_before: float = 0
    """The value of `seconds` before leakage exclusion."""
    download_bytes: int = 0
    """The audio size of the row groups that have a usable row, which one epoch reads."""
    words: int = 0
    """The word count in the language's script, so that loanwords do not skew pieces per word."""
    pieces: int = 0
    """The number of pieces that encode those words."""
    model_labelled_rows: int = 0

    def format_drop_counts(self) -> str:
        """Format `drops` for a message."""
        return format_drop_counts(self.drops)

    def count_duplicates(self) -> int:
        """Return the number of rows dropped as copies of held-out clips."""
        return sum(self.drops.get(reason, 0) for reason in exclusion.COPY_REASONS)

    def validate_drop_counts(self, stream_name: str) -> None:
        """Reject a stream whose rows are mostly unusable, which usually means a recipe error."""
        if self.count_duplicates() and not self.rows:
            counts = self.format_drop_counts()
            raise InputError(f"No row of {stream_name} is left: {counts}. {DUPLICATE_CLIP_HINT}")
        unusable = {r: n for r, n in self.drops.items() if r not in INTENTIONAL_DROP_REASONS}
        if 2 * sum(unusable.values()) > sum(self.drops.values()) + self.rows:
            is_script_error = max(unusable, key=unusable.__getitem__) == NO_NATIVE_FORM
            hint = _NATIVE_ONLY_HINT if is_script_error else _SOURCE_SETTINGS_HINT
            counts = format_drop_counts(unusable)
            raise InputError(f"Most rows of {stream_name} are unusable: {counts}. {hint}")
