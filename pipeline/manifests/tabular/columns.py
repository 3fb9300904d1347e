"""Conventional column names of manifests, and the values that denote an empty cell."""

import re

AUDIO_COLUMN_NAMES = (
    *("file_name", "audio_filepath", "audio_path", "audio_file", "audio_filename", "file_path"),
    *("wav_path", "wav_filename", "path", "file", "audio", "wav", "clip", "recording"),
)
ID_COLUMN_NAMES = ("id", "utt_id", "utterance_id")
TEXT_COLUMN_NAMES = ("text", "transcript", "transcription", "sentence")
SPEAKER_COLUMN_NAMES = ("speaker", "speaker_id", "client_id", "speaker_name", "spk_id", "spk")
LANGUAGE_COLUMN_NAMES = (
    *("language", "lang", "locale", "language_code", "lang_code", "language_id", "lang_id"),
    *("language_name", "source_lang"),
)

# Case matters, because "none" and "Null" are words.
_MISSING_VALUE_PATTERN = re.compile(
    r"NULL|null|NaN|nan|None|NA|N/A|n/a|<NA>|NaT|\\N|undefined|\[object Object\]"
    r"|#N/A|#[A-Z][A-Z/0_]+[!?]|Err:\d{3}|#{3,}"
)


def to_cell_text(value: object) -> str:
    """Convert a cell to stripped text. 7.0 becomes "7", as spreadsheets and pandas store floats."""
    if isinstance(value, float) and value.is_integer():
        value = int(value)
    return "" if value is None else str(value).strip()


def is_missing_value(text: str) -> bool:
    """Return whether `text` is a serialized null value or a spreadsheet's formula error."""
    return bool(_MISSING_VALUE_PATTERN.fullmatch(text.strip()))


def normalize_column_name(name: str) -> str:
    """Case-fold `name`, and remove its whitespace and punctuation."""
    return re.sub(r'[\s_.()\[\]":*-]', "", name).casefold()


def split_column_name(name: str) -> list[str]:
    """Split a column name such as `startTime (ms)` into lower-case words."""
    return [word.lower() for word in re.findall("[A-Z]?[a-z]+|[A-Z]+(?![a-z])", name)]
