"""Convert a corpus's raw transcript to a training target or an evaluation reference."""

from collections.abc import Mapping
from dataclasses import dataclass

from triveni.pipeline.text.grapheme_to_phoneme import is_pronounceable
from triveni.pipeline.text.markup import Markup, get_markup
from triveni.pipeline.text.normalization import protect_apostrophes
from triveni.pipeline.text.scripts import (
    ENGLISH,
    LANGUAGES,
    LATIN,
    NON_SPEECH,
    LanguageTable,
    detect_script,
    get_language_script,
)

MAX_TRANSCRIPT_CHARS = 10_000
MAX_REFERENCE_CHARS = 50 * MAX_TRANSCRIPT_CHARS
NO_NATIVE_FORM = "no_native_form"


class TranscriptError(Exception):
    """A transcript is unusable for training. Callers drop the row and count its `reason`."""

    def __init__(self, reason: str) -> None:
        super().__init__(reason)
        self.reason = reason


@dataclass(frozen=True, slots=True)
class Transcript:
    """A cleaned transcript in its mixed-script and native-script forms."""

    text: str
    """The target form, with glossed loanwords in Latin."""
    native: str
    """The same text with every gloss ignored."""
    glosses: tuple[tuple[str, str], ...] = ()
    """The (native, English) pairs in which the two differ, in order. A pair is one word each,
    except where a phrase and its gloss differ in their number of words."""


_EMPTY = Transcript("", "")


def clean(
    raw: str | None,
    language: str,
    markup: str = "plain",
    known_languages: LanguageTable = LANGUAGES,
) -> Transcript:
    """Convert the transcript `raw` to a training target.

    Args:
        language: A code in `known_languages`, or `NON_SPEECH`.
        markup: The corpus's bracket convention, a key of `MARKUPS`.

    Raises:
        TranscriptError: If the transcript is unusable for training.
    """
    convention = get_markup(markup)
    if language == NON_SPEECH:
        return _EMPTY
    allowed_scripts = {get_language_script(language, known_languages), LATIN, None}
    if raw is None:
        raise TranscriptError("no_text")
    if len(raw) > MAX_TRANSCRIPT_CHARS:
        raise TranscriptError("text_too_long")
    if convention.has_unintelligible_marker(raw):
        raise TranscriptError("unintelligible")

    transcript = _parse_transcript(raw, language, convention)
    words = transcript.text.split()
    if not words:
        raise TranscriptError("empty_text")
    if not allowed_scripts.issuperset(map(detect_script, words)):
        raise TranscriptError("wrong_script")
    if not any(map(is_pronounceable, words)):
        raise TranscriptError("unpronounceable")
    return transcript


def clean_reference(raw_text: str | None, language: str, markup: str = "plain") -> Transcript:
    """Convert `raw_text` to an evaluation reference: like `clean`, but no row is rejected."""
    convention = get_markup(markup)
    if raw_text is None or language == NON_SPEECH:
        return _EMPTY
    return _parse_transcript(raw_text, language, convention)


def rewrite_loanwords(text: str, lexicon: Mapping[str, str]) -> str:
    """Replace each word of a cleaned text that is in `lexicon` by its Latin spelling."""
    return " ".join(lexicon.get(word, word) for word in text.split()) if lexicon else text


def is_code_mixed(text: str, language: str) -> bool:
    """Return whether a cleaned text has both a Latin word and one in `language`'s Indic script."""
    scripts = set(map(detect_script, text.split()))
    return LATIN in scripts and any(_is_language_script(script, language) for script in scripts)


def is_native_script(text: str, language: str) -> bool:
    """Return whether every word of a cleaned text, if any, is in `language`'s Indic script."""
    return all(_is_language_script(detect_script(word), language) for word in text.split())


def get_word_languages(text: str, language: str) -> list[str]:
    """Return each word's language code. ASCII digits take that of the preceding word."""
    labels = []
    label = language
    for word in text.split():
        if script := detect_script(word):
            label = ENGLISH if script == LATIN else language
        labels.append(label)
    return labels


def _is_language_script(script: str | None, language: str) -> bool:
    """Accept any non-Latin script for an added language, since `clean` rejects a third script."""
    if script in (LATIN, None) or language == NON_SPEECH:
        return False
    return language not in LANGUAGES or script == LANGUAGES[language].script


def _parse_transcript(raw: str, language: str, markup: Markup) -> Transcript:
    """Resolve the markup. Only added languages may need apostrophes outside Latin words."""
    text: list[str] = []
    native: list[str] = []
    glosses: list[tuple[str, str]] = []
    raw = raw if language in LANGUAGES else protect_apostrophes(raw)
    for words, gloss in markup.parse_spans(raw):
        native += words
        targets = gloss.split() if gloss else words
        text += targets
        if len(targets) == len(words):
            glosses += (pair for pair in zip(words, targets, strict=True) if pair[0] != pair[1])
        else:
            glosses.append((" ".join(words), " ".join(targets)))
    return Transcript(" ".join(text), " ".join(native), tuple(glosses))
