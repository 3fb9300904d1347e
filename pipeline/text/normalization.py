r"""Text normalization: lowercase, one script per word, single spaces and no punctuation.

Characters are classified by Unicode category, never by `isalpha` or `\w`, which both miss the
vowel signs and viramas of Indic words.
"""

import re
import unicodedata
from functools import lru_cache

from triveni.pipeline.text.scripts import (
    APOSTROPHE,
    FOREIGN,
    LATIN,
    SCRIPTS,
    ZERO_WIDTH_JOINER,
    detect_script,
)

WORD_CACHE_SIZE = 1 << 16

# Here a zero-width joiner is part of the spelling, so these are replaced before it is deleted.
_JOINED_LETTERS = {
    "\u0930\u094d\u200d": "\u0931\u094d",  # Marathi eyelash ra.
    "\u09a4\u09cd\u200d": "\u09ce",  # Bengali khanda ta.
    "\u0d23\u0d4d\u200d": "\u0d7a",  # The six Malayalam chillus.
    "\u0d28\u0d4d\u200d": "\u0d7b",
    "\u0d30\u0d4d\u200d": "\u0d7c",
    "\u0d32\u0d4d\u200d": "\u0d7d",
    "\u0d33\u0d4d\u200d": "\u0d7e",
    "\u0d15\u0d4d\u200d": "\u0d7f",
}
_JOINED_LETTER = re.compile("|".join(_JOINED_LETTERS))
# Sinhala has no such letters: in its conjuncts, an al-lakuna and a joiner separate two consonants.
_REDUNDANT_JOINER = re.compile(
    f"(?<![\u0d9a-\u0dc6]\u0dca){ZERO_WIDTH_JOINER}|{ZERO_WIDTH_JOINER}(?![\u0d9a-\u0dc6])"
)

_QUOTE_AFTER_LETTER = re.compile("(?<=(.))['‘’](?=(.?))")
_OPENING_QUOTE = re.compile(r"""(?<![^\s"“(\[])['‘]""")


class _ReplacementTable(dict[int, str]):
    """A `str.translate` table that computes each character's replacement on first lookup."""

    def __missing__(self, code_point: int) -> str:
        char = chr(code_point)
        category = unicodedata.category(char)
        if category == "Cf":
            self[code_point] = ""
        elif category[0] in "PSZC":
            self[code_point] = " "
        else:
            self[code_point] = char.lower()
        return self[code_point]


_REPLACEMENTS = _ReplacementTable(
    {
        ord(ZERO_WIDTH_JOINER): ZERO_WIDTH_JOINER,
        ord("'"): "'",
        0x2018: "'",
        0x2019: "'",
        0x064A: "\u06cc",  # Arabic yeh, alef maksura and kaf, as Urdu writes them.
        0x0649: "\u06cc",
        0x0643: "\u06a9",
    }
)


def _compile_word_pattern() -> re.Pattern[str]:
    """Match a run of one script. ASCII digits count as Latin, whose tokenizer encodes them."""
    accents = "\u0300-\u036f"
    others = {s.char_class: s.extra_characters for s in SCRIPTS.values() if s.name != LATIN}
    latin = SCRIPTS[LATIN].char_class
    runs = [
        f"[{latin}0-9](?:[{latin}0-9{accents}]|(?<=[{latin}])'(?=[{latin}]))*",
        *(f"[{chars}][{chars}{accents}{signs}]*" for chars, signs in others.items()),
        f"[^ '0-9{latin}{''.join(others)}]+",
    ]
    return re.compile("|".join(runs))


_WORD = _compile_word_pattern()


def normalize_text(text: str) -> str:
    """Normalize a text that has no markup. This is idempotent."""
    return " ".join(filter(None, map(_normalize_token, text.split())))


@lru_cache(WORD_CACHE_SIZE)
def _normalize_token(token: str) -> str:
    token = unicodedata.normalize("NFC", token)
    token = _JOINED_LETTER.sub(lambda match: _JOINED_LETTERS[match[0]], token)
    # A deleted joiner may have separated the two parts of a vowel, so compose again.
    token = unicodedata.normalize("NFC", _REDUNDANT_JOINER.sub("", token.translate(_REPLACEMENTS)))
    return " ".join(_WORD.findall(token))


def protect_apostrophes(text: str) -> str:
    """Replace quotes that are part of a spelling by `APOSTROPHE`, which `normalize_text` keeps.

    A word-final quote is kept only if `text` opens no quotation that it might close.
    """
    has_open_quote = _OPENING_QUOTE.search(text)

    def replace_quote(quote: re.Match[str]) -> str:
        before, after = map(_allows_apostrophe, quote.groups())
        return APOSTROPHE if before and (after or not has_open_quote) else quote[0]

    return _QUOTE_AFTER_LETTER.sub(replace_quote, text)


def _allows_apostrophe(char: str) -> bool:
    script = detect_script(char)
    if script in (None, FOREIGN) or unicodedata.category(char)[0] not in "LM":
        return False
    return script not in SCRIPTS or APOSTROPHE in SCRIPTS[script].extra_characters
