"""Parse each corpus's brackets: sound tags, unintelligible speech and Latin glosses of loanwords.

Corpora mismatch their brackets, so any opening bracket pairs with any closing one.
"""

import difflib
import re
from collections.abc import Iterator
from dataclasses import dataclass
from functools import cached_property, lru_cache
from typing import NamedTuple

from triveni.errors import InputError, format_suggestion
from triveni.pipeline.text.glosses import (
    count_glossed_words,
    is_exact_phonetic_match,
    is_initialism,
)
from triveni.pipeline.text.normalization import WORD_CACHE_SIZE, normalize_text
from triveni.pipeline.text.scripts import LATIN, detect_script

# Each string alternates opening and closing brackets.
_ROUND, _SQUARE, _ANGLE, _CURLY = "()", "[]", "<>", "{}\u2774\u2775"
_ALL = _ROUND + _SQUARE + _ANGLE + _CURLY

_MARKER = r"un+[ _-]?intel+\w{0,12}|inaudibl\w?|unclear|unknown[ _-]?segment"
_UNINTELLIGIBLE_MARKER = re.compile(
    rf"[{re.escape(_ALL[::2])}][^{re.escape(_ALL)}]{{0,20}}?(?:{_MARKER})"
    rf"|(?:{_MARKER}) ?[{re.escape(_ALL[1::2])}]",
    re.IGNORECASE,
)

_FILLER = re.compile("u+m+|u+h+|h+m+|hum|uh huh|ugh|tsk|sigh")
_INDICVOICES_TAGS = """
    animal baby baby_crying baby_talking barking beep bell bird_squawk breathing buzz buzzer child
    child_crying child_laughing child_talking child_whining child_yelling children children_talking
    children_yelling chiming clanging clanking click clicking clink clinking cough dishes door
    footsteps gasp groan hiss horn inhaling laughter meow motorcycle music noise nose_blowing
    persistent-noise-end persistent-noise-start phone_ringing phone_vibrating popping pounding
    printer rattling ringing rustling scratching screeching singing siren smack sneezing sniffing
    sniffle snorting squawking squeak stammers static swallowing talking tapping throat_clearing
    thumping tone tones trill tv typewriter wheezing whispering whistling yawning yelling
"""


class WordSpan(NamedTuple):
    """Normalized spoken words, and their Latin spelling if the corpus provides one."""

    words: list[str]
    gloss: str | None = None


@dataclass(frozen=True)
class Markup:
    """A corpus's bracket convention."""

    brackets: str = ""
    """The brackets whose content is not spoken. Others are punctuation."""
    gloss_brackets: str = ""
    """The subset of `brackets` that may contain a Latin gloss."""
    tags: tuple[str, ...] = ()
    """The sound tags that share their brackets with glosses."""

    def has_unintelligible_marker(self, raw_text: str) -> bool:
        """Return whether a bracket marks speech that is missing from the transcript."""
        return bool(self.brackets and _UNINTELLIGIBLE_MARKER.search(raw_text))

    def parse_spans(self, raw_text: str) -> Iterator[WordSpan]:
        """Yield the spoken words in order, without tags, and with each accepted gloss attached."""
        words: list[str] = []
        start = 0
        for span in self._bracket_pattern.finditer(raw_text) if self.brackets else ():
            words += normalize_text(raw_text[start : span.start()]).split()
            start = span.end()
            opening, content, closing = span.groups()
            is_gloss_bracket = opening in self.gloss_brackets or closing in self.gloss_brackets
            if is_gloss_bracket and (count := self._count_glossed_words(words, content)):
                yield WordSpan(words[:-count])
                yield WordSpan(words[-count:], normalize_text(content))
                words = []
        yield WordSpan(words + normalize_text(raw_text[start:]).split())

    def _count_glossed_words(self, words: list[str], content: str) -> int:
        gloss = normalize_text(content)
        scripts = set(map(detect_script, gloss.split())) - {None}
        native = _get_trailing_native_words(words, limit=len(gloss.split()))
        if scripts != {LATIN} or not native or _FILLER.fullmatch(gloss):
            return 0
        # A tag can follow any word, and the approximate test would match [noise] with "मुझे".
        if _resembles_tag(gloss, self.tags):
            return len(native) if is_exact_phonetic_match(" ".join(native), gloss) else 0
        return 1 if is_initialism(content) else count_glossed_words(native, gloss)

    @cached_property
    def _bracket_pattern(self) -> re.Pattern[str]:
        opening, closing = re.escape(self.brackets[::2]), re.escape(self.brackets[1::2])
        return re.compile(f"([{opening}])([^{opening}{closing}]*)([{closing}])")


MARKUPS: dict[str, Markup] = {
    "plain": Markup(),
    "tags": Markup(_SQUARE + _ANGLE + _CURLY),
    "indicvoices": Markup(
        _SQUARE + _ANGLE + _CURLY,
        gloss_brackets=_SQUARE,
        tags=tuple(map(normalize_text, _INDICVOICES_TAGS.split())),
    ),
    "vaani": Markup(_ALL, gloss_brackets=_CURLY + _ROUND),
    "indiccontext": Markup(_ALL, gloss_brackets=_ROUND),
}


def get_markup(name: str) -> Markup:
    """Return the convention called `name`, or raise `InputError` with a suggestion."""
    if name not in MARKUPS:
        raise InputError(f"Unknown markup {name!r}. {format_suggestion(name, MARKUPS)}")
    return MARKUPS[name]


def _get_trailing_native_words(words: list[str], limit: int) -> list[str]:
    native: list[str] = []
    for word in reversed(words):
        if len(native) == limit or detect_script(word) in (LATIN, None):
            break
        native.insert(0, word)
    return native


@lru_cache(WORD_CACHE_SIZE)
def _resembles_tag(gloss: str, tags: tuple[str, ...]) -> bool:
    """Return whether `gloss` is one of `tags`, possibly misspelled."""
    return bool(difflib.get_close_matches(gloss, tags, n=1, cutoff=0.88))
