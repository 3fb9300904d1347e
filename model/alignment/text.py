"""Split a transcript, as people write it, into words that keep their original spelling."""

import re
import unicodedata
from collections.abc import Iterable, Iterator
from typing import NamedTuple

from triveni.pipeline.text.annotations import has_unknown_word_marker, remove_tags
from triveni.pipeline.text.normalization import normalize_text, protect_apostrophes
from triveni.pipeline.text.scripts import detect_script
from triveni.pipeline.text.transcript import TranscriptError
from triveni.pipeline.text.vocabulary import Vocabulary

_SPOKEN_SYMBOLS = frozenset("&%@+=°×")
_UNKNOWN_SPEECH = "\0"
"""Stands for a marker such as `[inaudible]` while the other tags are removed."""
_MARKER_CANDIDATE = re.compile(
    r"\[[^\[\]]{1,80}\]|<[^<>]{1,80}>|\(\(\s*\)\)|\([^()]{1,80}\)|(?<!\S)\?{3,}"
)
_TOKEN_SEPARATOR = re.compile(r"\s+|(?<=[—…।॥])(?=\w)")
_SENTENCE_END = re.compile(r"[.!?:;…|।॥؟۔]\W*$")
_TIMESTAMP = re.compile(r"\W*\d{1,2}(:\d\d){1,2}([.,]\d+)?\W*")


class TranscriptWord(NamedTuple):
    """A word of the transcript."""

    text: str
    """The word as written, with its case and adjacent punctuation."""
    normalized_text: str
    """The training form. It may have several words, or none for a symbol such as `&`."""
    is_sentence_start: bool
    """Whether it follows a line break, sentence punctuation or a timestamp."""
    follows_unknown_speech: bool
    """Whether a marker such as `[inaudible]` precedes it."""

    @property
    def script(self) -> str | None:
        """The script's name, or None for digits and symbols."""
        return detect_script(self.normalized_text.partition(" ")[0])


def split_words(lines: Iterable[str]) -> list[TranscriptWord]:
    """Return the words of `lines`, without tags. Isolated punctuation joins the preceding word."""
    words: list[TranscriptWord] = []
    follows_unknown_speech = False
    for line in lines:
        is_sentence_start, first_index = True, len(words)
        for token in _split_tokens(line):
            normalized_text = normalize_text(protect_apostrophes(token))
            if token == _UNKNOWN_SPEECH:
                follows_unknown_speech = True
            elif normalized_text or any(map(_is_spoken_symbol, token)):
                flags = is_sentence_start, follows_unknown_speech
                words.append(TranscriptWord(token, normalized_text, *flags))
                is_sentence_start = is_sentence_start and bool(_TIMESTAMP.fullmatch(token))
                follows_unknown_speech = False
            elif len(words) > first_index and not words[-1].text.count(" "):
                words[-1] = words[-1]._replace(text=f"{words[-1].text} {token}")
            is_sentence_start = is_sentence_start or bool(_SENTENCE_END.search(token[-8:]))
    return words


def encode_word(word: TranscriptWord, vocabulary: Vocabulary) -> tuple[int, ...]:
    """Return the piece ids of `word`, or none if it must be aligned as a wildcard.

    A number or a symbol is a wildcard, because its reading is unknown. So is a word with a letter
    that the vocabulary lacks.
    """
    if any(char.isnumeric() or _is_spoken_symbol(char) for char in word.text):
        return ()
    try:
        return vocabulary.encode_text(word.normalized_text)
    except TranscriptError:
        return ()


def _split_tokens(line: str) -> Iterator[str]:
    def replace_marker(match: re.Match[str]) -> str:
        tag = f"[{match[0][1:-1].strip('() ') or 'unknown'}]"  # Any brackets; `(( ))` is empty.
        is_marker = match[0].startswith("???") or has_unknown_word_marker(tag)
        return f" {_UNKNOWN_SPEECH} " if is_marker else match[0]

    line = remove_tags(_MARKER_CANDIDATE.sub(replace_marker, line))
    return filter(None, _TOKEN_SEPARATOR.split(line))


def _is_spoken_symbol(char: str) -> bool:
    return char in _SPOKEN_SYMBOLS or unicodedata.category(char) == "Sc"
