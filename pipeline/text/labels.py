"""Encode an utterance's targets: pieces, phonetic units, language index and language runs."""

import operator
from collections.abc import Sequence
from itertools import groupby
from typing import NamedTuple

from triveni.errors import InputError
from triveni.pipeline.text.grapheme_to_phoneme import has_pronunciation_rules
from triveni.pipeline.text.phonetic import encode_phones
from triveni.pipeline.text.scripts import ENGLISH, NON_SPEECH
from triveni.pipeline.text.transcript import (
    NO_NATIVE_FORM,
    TranscriptError,
    get_word_languages,
    is_code_mixed,
)
from triveni.pipeline.text.vocabulary import Vocabulary

NO_LANGUAGE = -1


class Labels(NamedTuple):
    """The training targets of one utterance."""

    pieces: tuple[int, ...]
    phones: tuple[int, ...] | None
    """None if a word is in a script that has no pronunciation rules."""
    language_index: int
    """An index into the model's languages, or `NO_LANGUAGE` for a row without speech."""
    language_runs: tuple[int, ...]
    """If the row is code-mixed, the language of each run of words as its index + 1. Else empty."""
    native_pieces: tuple[int, ...] | None = None
    """The pieces for the native-script output, if the model has one and the row has that form."""
    is_native_only: bool = False
    """Whether the row trains only the native output, as its loanwords may be in native script."""

    @property
    def min_frames(self) -> int:
        """The minimum frame count for which every CTC loss is finite."""
        targets = self.pieces, self.phones, self.language_runs, self.native_pieces
        return max(_count_ctc_frames(target or ()) for target in targets)


class LabelEncoder:
    """Converts cleaned transcripts to `Labels` for a model's vocabulary and languages."""

    def __init__(self, vocabulary: Vocabulary, languages: Sequence[str]) -> None:
        self.vocabulary = vocabulary
        self.languages = tuple(languages)
        if ENGLISH not in self.languages:
            raise InputError(f"Any row may contain English words, so add {ENGLISH!r} to languages.")

    def __call__(
        self,
        text: str,
        language: str,
        native_text: str | None = None,
        *,
        is_native_only: bool = False,
    ) -> Labels:
        """Encode a cleaned `text`, and `native_text` if the row has one (see `is_native_script`).

        Raises:
            TranscriptError: If the vocabulary cannot encode a word.
        """
        native_ids = None if native_text is None else self._encode_native_text(native_text)
        if is_native_only and native_ids is None:
            raise TranscriptError(NO_NATIVE_FORM)
        if language == NON_SPEECH:
            return Labels((), (), NO_LANGUAGE, (), native_ids, is_native_only)
        if language not in self.languages:
            known = ", ".join(self.languages)
            raise InputError(f"Language {language!r} is not one of the model's: {known}.")
        codes = get_word_languages(text, language) if is_code_mixed(text, language) else []
        return Labels(
            pieces=self.vocabulary.encode_text(text),
            phones=encode_phones(text) if all(map(has_pronunciation_rules, text.split())) else None,
            language_index=self.languages.index(language),
            language_runs=tuple(self.languages.index(code) + 1 for code, _ in groupby(codes)),
            native_pieces=native_ids,
            is_native_only=is_native_only,
        )

    def _encode_native_text(self, native: str) -> tuple[int, ...] | None:
        try:
            return self.vocabulary.encode_text(native)
        except TranscriptError:
            return None


def _count_ctc_frames(labels: tuple[int, ...]) -> int:
    """Count one frame per label, and one for the blank between each two equal labels."""
    return len(labels) + sum(map(operator.eq, labels, labels[1:]))
