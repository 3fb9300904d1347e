"""The Vistaar benchmark's normalizer: punctuation removal, then the Indic NLP Library's rules."""

import string
import unicodedata
from functools import cache

from triveni.errors import InputError
from triveni.model.scoring.encodings import parse_replacements
from triveni.model.scoring.score import Score
from triveni.pipeline.text.scripts import ARABIC, LANGUAGES, LATIN, SCRIPTS

_PUNCTUATION = dict.fromkeys(map(ord, f"{string.punctuation}\u0964\u0965\u06d4"))
_COMMON_REPLACEMENTS = [
    *((mark, "") for mark in "\ufeff\ufffe\u2060\u00ad\u200c\u200d"),
    *((space, " ") for space in "\u200b\u00a0"),
    *((quote, '"') for quote in "„“”"),
    *((quote, "'") for quote in "´‘‚’"),
    *[("–", "-"), ("—", " - "), ("''", '"'), ("…", "...")],
]
_NUKTAS = "\u093c\u09bc\u0a3c\u0b3c"
_PRE_RULES = {
    "gurmukhi": "0A05+0A3E>0A06 0A05+0A48>0A10 0A05+0A4C>0A14 0A72+0A3F>0A07 0A72+0A40>0A08 "
    "0A72+0A47>0A0F 0A73+0A41>0A09 0A73+0A42>0A0A 0A73+0A4B>0A13",
    "malayalam": "0D23+0D4D+200D>0D7A 0D28+0D4D+200D>0D7B 0D30+0D4D+200D>0D7C "
    "0D32+0D4D+200D>0D7D 0D33+0D4D+200D>0D7E 0D15+0D4D+200D>0D7F",
}
_POST_RULES = {
    "devanagari": "0972>090F",
    "bengali": "09F7>0964",
    # The library joins U+0B47 and U+0B56 into an unassigned code point, and so must this.
    "odia": "0B05+0B3E>0B06 0B0F+0B57>0B10 0B13+0B57>0B14 0B35>0B2C 0B7C>0964 0B47+0B56>0B58",
    "malayalam": "0D46+0D57>0D4C 0D57>0D4C",
}


def score_vistaar(reference: str, hypothesis: str, language: str) -> Score:
    """Score the normalized texts. An empty reference counts as one word, as in the benchmark."""
    reference = normalize_vistaar(reference, language) or "<empty>"
    return Score.from_exact_texts(reference, normalize_vistaar(hypothesis, language))


def require_normalizer(language: str) -> None:
    """Raise `InputError` unless `language` is a built-in language."""
    if language not in LANGUAGES:
        raise InputError(
            f"The vistaar rule has no normalizer for {language!r}. Use the standard rule, or one "
            f"of: {', '.join(LANGUAGES)}."
        )


def normalize_vistaar(text: str, language: str) -> str:
    """Normalize `text` as the benchmark does, without changing case, tags or digits."""
    require_normalizer(language)
    text = text.translate(_PUNCTUATION)
    for old, new in _build_replacements(LANGUAGES[language].script):
        text = text.replace(old, new)
    return " ".join(text.split())


@cache
def _build_replacements(script: str) -> list[tuple[str, str]]:
    """Return the ordered replacements, which decompose nukta letters and compose split vowels."""
    if script in (ARABIC, LATIN):
        return []
    [block] = SCRIPTS[script].blocks
    pre, post = (parse_replacements(rules.get(script, "")) for rules in (_PRE_RULES, _POST_RULES))
    pairs = [*pre, *_COMMON_REPLACEMENTS, *post]
    for char in map(chr, block):
        if parts := "".join(chr(int(p, 16)) for p in unicodedata.decomposition(char).split()):
            pairs.append((char, parts) if parts[-1] in _NUKTAS else (parts, char))
    return [*pairs, (chr(block[0x64]), "\u0964"), (chr(block[0x65]), "\u0965")]
