"""Every script of the Unicode standard, by a name such as `ol_chiki`.

fontTools is imported lazily, since the built-in languages do not need it.
"""

import sys
from functools import cache

UNSPACED_SCRIPTS = """
    balinese bopomofo han hiragana javanese katakana khmer lao myanmar new_tai_lue tai_le tai_tham
    thai tibetan yi
"""
"""Scripts that are written without spaces between words."""

_SPECIAL_SCRIPT_TAGS = ("Zyyy", "Zinh", "Zzzz")  # Common, inherited and unassigned characters.


@cache
def load_script_ranges() -> dict[str, tuple[range, ...]]:
    """Return the code point ranges of each script, by lowercase name."""
    from fontTools.unicodedata import Scripts

    ranges: dict[str, tuple[range, ...]] = {}
    stops = [*Scripts.RANGES[1:], sys.maxunicode + 1]
    for tag, start, stop in zip(Scripts.VALUES, Scripts.RANGES, stops, strict=True):
        if tag not in _SPECIAL_SCRIPT_TAGS:
            name = Scripts.NAMES[tag].lower()
            ranges[name] = (*ranges.get(name, ()), range(start, stop))
    return ranges
