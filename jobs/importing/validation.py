"""Validate languages, transcripts, offsets and uniqueness of entries, without any decoding."""

import functools
from collections import defaultdict
from collections.abc import Iterable, Sequence

from triveni.errors import InputError
from triveni.pipeline.manifests.entries import DEV, TEST, TRAIN, ManifestEntry
from triveni.pipeline.manifests.tabular import is_missing_value
from triveni.pipeline.prep.split_keys import normalize_id
from triveni.pipeline.text.annotations import (
    has_encoding_damage,
    has_unknown_word_marker,
    remove_tags,
)
from triveni.pipeline.text.normalization import normalize_text
from triveni.pipeline.text.scripts import LATIN, NON_SPEECH, LanguageTable, resolve_language_code
from triveni.pipeline.text.transcript import TranscriptError, clean

_TRANSCRIPT_DROP_DETAILS = {
    "wrong_script": "it has letters of another language's script",
    "empty_text": "it has no words",
    "text_too_long": "its transcript is longer than any clip's",
}


def resolve_languages(
    entries: Sequence[ManifestEntry], default_language: str | None, language_table: LanguageTable
) -> None:
    """Replace each entry's `language` by its code, or drop the entry.

    `default_language` applies only to entries that specify no language.
    """
    if not default_language and not any(entry.language for entry in entries):
        raise InputError("The manifest names no language. Give one, as in --language Hindi.")

    @functools.cache
    def resolve_name(name: str, has_text: bool) -> tuple[str | None, str]:
        # Programs write None in an empty cell, and `none` is also the code of non-speech.
        is_non_speech = name.lower() == NON_SPEECH
        if has_text if is_non_speech else not normalize_id(name) or is_missing_value(name):
            return default_language, "it names no language. See --language"
        try:
            return resolve_language_code(name, language_table), ""
        except InputError as error:
            return None, f"{error} To use --language instead, give --ignore-column with its column"

    for entry in entries:
        code, detail = resolve_name(entry.language, bool(entry.text))
        entry.language = code or ""
        if not code:
            entry.mark_dropped("unknown_language", detail)


def validate_transcript(
    entry: ManifestEntry, language_table: LanguageTable, markup: str | None
) -> bool:
    """Drop `entry` if its transcript is invalid, and return whether tags were removed from it.

    Training rows must also pass `clean`; dev and test rows need not. If `markup` is None, tags
    are removed from `entry.text`.
    """
    raw_text, is_training = entry.text, entry.split not in (DEV, TEST)
    if entry.language == NON_SPEECH:
        return False
    if not raw_text:
        entry.mark_dropped("no_text", "its transcript is empty")
    elif is_missing_value(raw_text):
        entry.mark_dropped("no_text", f"its transcript is the null or error value {raw_text}")
    elif has_encoding_damage(
        raw_text, is_latin_script=language_table[entry.language].script == LATIN
    ):
        entry.mark_dropped("no_text", "its transcript has the wrong encoding. Save it as CSV UTF-8")
    elif is_training and markup != "plain" and has_unknown_word_marker(raw_text):
        entry.mark_dropped("unintelligible", "it marks words that were not transcribed")
    else:
        text = raw_text if markup else remove_tags(raw_text)
        try:
            if is_training:
                clean(text, entry.language, markup or "plain", language_table)
            entry.text = text
        except TranscriptError as error:
            entry.mark_dropped(error.reason, _TRANSCRIPT_DROP_DETAILS.get(error.reason, ""))
    return entry.text != raw_text


def fill_missing_offsets(entries: Sequence[ManifestEntry]) -> None:
    """Give a row without a start the offset 0, which NeMo may omit, if its file has segments."""
    segmented_paths = {entry.resolved_audio_path for entry in entries if entry.start_s is not None}
    for entry in entries:
        if entry.start_s is None and entry.resolved_audio_path in segmented_paths:
            if entry.end_s is None:
                entry.mark_dropped("bad_times", "it has no times, and other rows of its file do")
            else:
                entry.set_segment(0, entry.end_s)
        elif entry.start_s is None:
            entry.end_s = None


def drop_duplicates(entries: Iterable[ManifestEntry]) -> None:
    """Keep one entry per audio segment, preferring a held-out one, or none if the texts differ."""
    by_audio = defaultdict(list)
    for entry in entries:
        by_audio[entry.resolved_audio_path, entry.channel, entry.start_s, entry.end_s].append(entry)
    for group in (group for group in by_audio.values() if len(group) > 1):
        kept = max(group, key=lambda entry: [entry.split == s for s in (TEST, DEV, TRAIN)])
        kept_text = normalize_text(kept.text)
        conflict = next((entry for entry in group if normalize_text(entry.text) != kept_text), None)
        for entry in group:
            if conflict:
                other = conflict if normalize_text(entry.text) == kept_text else kept
                detail = f"{other.location} has the same audio. Segments need a start and an end"
                entry.mark_dropped("conflicting_text", detail)
            elif entry is not kept:
                entry.mark_dropped("duplicate", f"it repeats {kept.location}")
