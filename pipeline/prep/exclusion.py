"""The exclusion list of a run, and the filter that tests training rows against it."""

import hashlib
from collections import defaultdict
from collections.abc import Iterable, Sequence
from dataclasses import dataclass, field, replace
from functools import lru_cache
from typing import Self

from triveni.pipeline.prep.split_keys import (
    ANY_CORPUS,
    add_normalized_keys,
    get_speaker_ids,
    is_recording_key,
    replace_key_corpus,
)
from triveni.pipeline.text.transcript import Transcript

EVAL_SPEAKER, DEV_SPEAKER = "eval_speaker", "dev_speaker"
EVAL_RECORDING, DEV_RECORDING = "eval_recording", "dev_recording"
EVAL_COPY, DEV_COPY = COPY_REASONS = "eval_copy", "dev_copy"
DEV_SENTENCE = "dev_sentence"
EXCLUSION_REASONS = (
    EVAL_SPEAKER,
    EVAL_RECORDING,
    DEV_SPEAKER,
    DEV_RECORDING,
    DEV_SENTENCE,
    *COPY_REASONS,
)

DURATION_TOLERANCE_S = 0.3
"""Covers the encoder delay and frame padding of MP3 and AAC, down to a sample rate of 8 kHz."""
_TICKS_PER_SECOND = 20
_UNKNOWN_DURATION = "?"


@dataclass(frozen=True)
class Exclusion:
    """The split keys, audio ids and signatures of the held-out clips."""

    eval_keys: list[str] = field(default_factory=list)
    dev_keys: list[str] = field(default_factory=list)
    audio_ids: list[str] = field(default_factory=list)
    text_ids: list[str] = field(default_factory=list)
    """Prep format 1 stored these `text digest:duration` pairs instead of clip signatures."""
    eval_signatures: list[str] = field(default_factory=list)
    dev_signatures: list[str] = field(default_factory=list)
    dev_sentences: list[str] = field(default_factory=list)
    """The digests of the dev transcripts that no speaker may read in training."""

    @classmethod
    def from_union(cls, parts: Iterable["Exclusion"]) -> Self:
        """Merge `parts`, sorting and deduplicating each field."""
        merged: dict[str, set[str]] = {name: set() for name in vars(cls())}
        for part in parts:
            for name, items in vars(part).items():
                merged[name].update(items)
        return cls(**{name: sorted(items) for name, items in merged.items()})

    def normalize_keys(self) -> Self:
        """Add the current spelling of each key, since an earlier release may have stored it."""
        return replace(
            self,
            eval_keys=sorted(add_normalized_keys(self.eval_keys)),
            dev_keys=sorted(add_normalized_keys(self.dev_keys)),
        )

    def get_digest_fields(self) -> dict[str, list[str]]:
        """Omit the empty fields that format 1 lacks, so that earlier formats keep their digests."""
        fields, later_suffixes = vars(self).items(), ("signatures", "sentences")
        return {name: items for name, items in fields if items or not name.endswith(later_suffixes)}


def make_clip_signatures(
    transcript: Transcript, duration_s: float | None, keys: Sequence[str]
) -> list[str]:
    """Return `text digest:duration:speaker id` for each text form and speaker id of a clip."""
    ticks = round(duration_s * _TICKS_PER_SECOND) if duration_s else _UNKNOWN_DURATION
    return [
        f"{digest}:{ticks}:{speaker_id}"
        for digest in hash_texts(transcript.text, transcript.native)
        for speaker_id in get_speaker_ids(keys) or [""]
    ]


@lru_cache(maxsize=1)  # Each row goes to `get_drop_reason` and then to `is_held_out_text`.
def hash_texts(*texts: str) -> list[str]:
    """Hash the distinct texts, skipping empty ones: two non-speech clips are not copies."""
    distinct = filter(None, dict.fromkeys(texts))
    return [hashlib.blake2b(text.encode(), digest_size=8).hexdigest() for text in distinct]


class _SignatureIndex:
    def __init__(self, signatures: Iterable[str]) -> None:
        self.clips: dict[str, list[tuple[float | None, str | None]]] = defaultdict(list)
        """By text digest, each duration and speaker id. The id is "" for a clip that has none,
        and None where prep format 1 did not record it."""
        for signature in signatures:
            digest, ticks, *speaker_id = signature.split(":", 2)
            duration_s = None if ticks == _UNKNOWN_DURATION else int(ticks) / _TICKS_PER_SECOND
            self.clips[digest].append((duration_s, speaker_id[0] if speaker_id else None))

    def has_match(self, digest: str, duration_s: float | None, keys: Sequence[str]) -> bool:
        """Look up a row. An unknown duration or speaker matches any value."""
        if digest not in self.clips:
            return False
        speaker_ids = get_speaker_ids(keys)
        return any(
            (not speaker_ids or clip_speaker_id in ("", *speaker_ids))
            and (not duration_s or not clip_s or abs(duration_s - clip_s) <= DURATION_TOLERANCE_S)
            for clip_s, clip_speaker_id in self.clips[digest]
        )


class LeakageFilter:
    """Tests training rows against an `Exclusion`."""

    def __init__(self, exclusion: Exclusion) -> None:
        self._eval_keys, self._dev_keys = (
            frozenset([*keys, *replace_key_corpus(keys, ANY_CORPUS)])
            for keys in (exclusion.eval_keys, exclusion.dev_keys)
        )
        self._dev_sentences = frozenset(exclusion.dev_sentences)
        self._indexes = {
            EVAL_COPY: _SignatureIndex([*exclusion.eval_signatures, *exclusion.text_ids]),
            DEV_COPY: _SignatureIndex(exclusion.dev_signatures),
        }

    def get_drop_reason(
        self, keys: Sequence[str], texts: Sequence[str], duration_s: float | None
    ) -> str:
        """Return why a row is excluded from training, or "". `texts` are its transcript's forms.

        Re-encoding changes every sample, so a row with the words and duration of a held-out clip
        counts as its copy unless both have speaker ids and the ids differ.
        """
        for excluded_keys, speaker_reason, recording_reason in (
            (self._eval_keys, EVAL_SPEAKER, EVAL_RECORDING),
            (self._dev_keys, DEV_SPEAKER, DEV_RECORDING),
        ):
            for key in keys:
                if key in excluded_keys:
                    return recording_reason if is_recording_key(key) else speaker_reason
        digests = hash_texts(*texts)
        for reason, index in self._indexes.items():
            if any(index.has_match(digest, duration_s, keys) for digest in digests):
                return reason
        return "" if self._dev_sentences.isdisjoint(digests) else DEV_SENTENCE

    def is_held_out_text(self, *texts: str) -> bool:
        """Return whether one of `texts` is a held-out transcript, ignoring speaker and duration.

        The tokenizers, the loanword lexicon and the language model skip such text.
        """
        indexes = self._indexes.values()
        return any(digest in index.clips for digest in hash_texts(*texts) for index in indexes)
