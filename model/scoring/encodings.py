"""Code point sequences that render like a letter, mapped to that letter. NFC does not unify them.

Most are the Unicode Standard's "do not use" sequences of each script.
"""

import re
from collections.abc import Iterator

_RULES = {
    "devanagari": "0905+0946>0904 0905+093E>0906 0930+094D+0907>0908 0909+0941>090A "
    "090F+0945>090D 090F+0946>090E 090F+0947>0910 0905+0949>0911 0906+0945>0911 0905+094A>0912 "
    "0906+0946>0912 0905+094B>0913 0906+0947>0913 0905+094C>0914 0906+0948>0914 0905+0945>0972 "
    "090B+0943>0960 093E+0945>0949 093E+0947>094B 093E+0948>094C 0945+0902>0901",
    "bengali": "0985+09BE>0986 098B+09C3>09E0",
    "gurmukhi": "0A05+0A3E>0A06 0A05+0A48>0A10 0A05+0A4C>0A14 0A72+0A3F>0A07 0A72+0A40>0A08 "
    "0A72+0A47>0A0F 0A73+0A41>0A09 0A73+0A42>0A0A 0A73+0A4B>0A13",
    "odia": "0B05+0B3E>0B06 0B0F+0B57>0B10 0B13+0B57>0B14",
    "tamil": "0B85+0BC2>0B86 0BB6+0BCD+0BB0+0BC0>0BB8+0BCD+0BB0+0BC0",
    "gujarati": "0A85+0ABE>0A86 0A85+0AC5>0A8D 0A85+0AC7>0A8F 0A85+0AC8>0A90 0A85+0AC9>0A91 "
    "0A85+0ACB>0A93 0A85+0ACC>0A94 0A86+0AC5>0A91 0A86+0AC7>0A93 0A86+0AC8>0A94 "
    "0ABE+0AC7>0ACB 0ABE+0AC8>0ACC",
    "telugu": "0C12+0C55>0C13 0C12+0C4C>0C14 0C3F+0C55>0C40 0C46+0C55>0C47 0C4A+0C55>0C4B",
    "kannada": "0C89+0CBE>0C8A 0C92+0CCC>0C94 0C8B+0CBE>0CE0",
    # The repeated virama remains when the chillu of a chillu-virama-RRA cluster is decomposed.
    "malayalam": "0D4C>0D57 0D07+0D57>0D08 0D09+0D57>0D0A 0D0E+0D46>0D10 0D12+0D3E>0D13 "
    "0D12+0D57>0D14 0D46+0D46>0D48 0D4D+0D4D>0D4D",
    "arabic": "06CC+0654>0626 06C0>06C2 0629>06C3",
}


def parse_replacements(rules: str) -> Iterator[tuple[str, str]]:
    """Parse rules such as `0905+093E>0906` into (sequence, replacement) pairs."""
    for rule in rules.split():
        old, new = ("".join(chr(int(p, 16)) for p in side.split("+")) for side in rule.split(">"))
        yield old, new


_REPLACEMENTS = dict(parse_replacements(" ".join(_RULES.values())))
_SEQUENCE_PATTERN = re.compile("|".join(_REPLACEMENTS))
_MAX_PASSES = 3


def unify_encodings(text: str) -> str:
    """Replace each sequence with its letter, repeatedly, as one replacement can enable another."""
    for _ in range(_MAX_PASSES):
        text, count = _SEQUENCE_PATTERN.subn(lambda match: _REPLACEMENTS[match[0]], text)
        if not count:
            break
    return text
