"""The keys by which a row is held out. Rows that share a key are always in the same split."""

import re
import unicodedata
from collections.abc import Iterable

from triveni.pipeline.shards.listing import Shard

PLACEHOLDER_IDS = frozenset({"na", "n/a", "#n/a", "<na>", "nan", "none", "null", "unknown"})
ROWS_PER_BLOCK_KEY = 16
ANY_CORPUS = "*"
"""The corpus of a key that is compared with the held-out ids of every corpus."""


def normalize_id(value: object) -> str | None:
    """Return the canonical spelling of a speaker or recording id, or None for a placeholder.

    Ignores letter case, Unicode compatibility forms, invisible characters, the script of digits,
    whitespace versus underscores, and number formatting (42, 42.0 and "042"). Idempotent.
    """
    text = value.decode(errors="replace") if isinstance(value, bytes) else str(value)
    if not text.isascii():
        visible = "".join(c for c in text if unicodedata.category(c) != "Cf")
        text = unicodedata.normalize("NFKC", unicodedata.normalize("NFKC", visible).casefold())
        text = re.sub(r"\d", lambda digit: str(int(digit[0])), text)
    text = "_".join(text.casefold().split())
    if text in PLACEHOLDER_IDS or not text.strip("-?._\N{EN DASH}\N{EM DASH}"):
        return None
    if number := re.fullmatch(r"(-?)([0-9]+)(\.0*)?", text):
        return number[1] + (number[2].lstrip("0") or "0")
    return text


def make_speaker_key(corpus: str, value: object) -> str | None:
    """Return the split key of the speaker id `value`, or None if it is a placeholder."""
    return _make_key("speaker", corpus, value)


def make_recording_key(corpus: str, value: object) -> str | None:
    """Return the split key of the recording id `value`, or None if it is a placeholder."""
    return _make_key("recording", corpus, value)


def _make_key(kind: str, corpus: str, value: object) -> str | None:
    normalized = normalize_id(value)
    return f"{kind}:{corpus}:{normalized}" if normalized else None


def add_normalized_keys(keys: Iterable[str]) -> set[str]:
    """Return `keys`, plus the current spelling of each one that an earlier release stored."""
    result = set(keys)
    for key in tuple(result):
        if is_speaker_key(key) or is_recording_key(key):
            kind, corpus, value = key.split(":", 2)
            result.add(_make_key(kind, corpus, value) or key)
    return result


def replace_key_corpus(keys: Iterable[str], corpus: str) -> list[str]:
    """Return the speaker and recording keys among `keys`, moved to the namespace `corpus`."""
    parts = (key.split(":", 2) for key in keys if is_speaker_key(key) or is_recording_key(key))
    return [f"{kind}:{corpus}:{value}" for kind, _, value in parts]


def get_speaker_ids(keys: Iterable[str]) -> list[str]:
    """Return the speaker ids among `keys`, without their corpus."""
    return [key.split(":", 2)[2] for key in keys if is_speaker_key(key)]


def make_row_block_key(shard: Shard, group_index: int, row_index: int) -> str:
    """Return the fallback key for an unknown speaker, since adjacent rows often share one."""
    return f"rows:{shard.legacy_id[:16]}:{group_index}:{row_index // ROWS_PER_BLOCK_KEY}"


def is_speaker_key(key: str) -> bool:
    """Return whether `key` came from `make_speaker_key`."""
    return key.startswith("speaker:")


def is_recording_key(key: str) -> bool:
    """Return whether `key` came from `make_recording_key`."""
    return key.startswith("recording:")
