"""The columns that `triveni label` adds to a shard, and the stream filters that read them.

The model-labelled mark is a column, not file metadata, so that it survives a user's filtering and
concatenation of shards.
"""

import math
from collections.abc import Collection, Mapping
from typing import Any, NamedTuple

from triveni.pipeline.settings import Source, StreamSource

MODEL_LABELLED_COLUMN, HYPOTHESIS_COLUMN = "model_labelled", "hypothesis"
SPLIT_KEYS_COLUMN = "split_keys"
_SCORE_COLUMNS = ("confidence", "cer")
_LABEL_OUTPUT_COLUMNS = (MODEL_LABELLED_COLUMN, SPLIT_KEYS_COLUMN, "language", "split")

LOW_CONFIDENCE, HIGH_CER, NO_SPEECH = "low_confidence", "high_cer", "no_speech"
OTHER_LANGUAGE, HELD_OUT_SPLIT = "other_language", "held_out_split"
LABEL_DROP_REASONS = (LOW_CONFIDENCE, HIGH_CER, NO_SPEECH, OTHER_LANGUAGE, HELD_OUT_SPLIT)


class LabelMetadata(NamedTuple):
    """A row's values in those columns. A field keeps its default if the shard lacks the column."""

    is_model_labelled: bool = False
    confidence: float | None = None
    cer: float | None = None
    language: str | None = None
    split: str | None = None

    @classmethod
    def from_values(cls, values: Mapping[str, Any], source: Source) -> "LabelMetadata":
        """Parse a row that has the columns of `list_label_columns`."""
        is_declared = isinstance(source, StreamSource) and source.model_labelled
        confidence, cer = (_parse_score(values.get(name)) for name in _SCORE_COLUMNS)
        if MODEL_LABELLED_COLUMN not in values:
            return cls(is_declared, confidence, cer)
        is_marked = bool(values[MODEL_LABELLED_COLUMN]) or source.columns.text == HYPOTHESIS_COLUMN
        language, split = values.get("language"), values.get("split")
        return cls(is_declared or is_marked, confidence, cer, language, split)

    def get_drop_reason(self, text: str | None, stream: StreamSource) -> str:
        """Return why `stream` does not train on this row, whose transcript is `text`, or ""."""
        if self.split in ("dev", "test"):
            return HELD_OUT_SPLIT
        if self.is_model_labelled and not (text or "").strip():
            return NO_SPEECH
        if self.language not in (None, stream.language):
            return OTHER_LANGUAGE
        if self.is_model_labelled and (self.confidence or 0) < (stream.min_confidence or 0):
            return LOW_CONFIDENCE
        return HIGH_CER if stream.max_cer is not None and (self.cer or 0) > stream.max_cer else ""


def list_label_columns(shard_columns: Collection[str], source: Source) -> list[str]:
    """Return the columns among `shard_columns` that `LabelMetadata` and the split keys need."""
    names: tuple[str, ...] = ()
    if MODEL_LABELLED_COLUMN in shard_columns:
        names = (*_LABEL_OUTPUT_COLUMNS, *_SCORE_COLUMNS)
    elif isinstance(source, StreamSource) and (source.model_labelled or source.max_cer is not None):
        names = _SCORE_COLUMNS
    return [name for name in names if name in shard_columns]


def _parse_score(value: object) -> float | None:
    return value if isinstance(value, int | float) and not math.isnan(value) else None
