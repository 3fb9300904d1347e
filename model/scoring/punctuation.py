"""Punctuation that is part of a word: digit group separators, and a colon typed for a visarga.

`normalize_text` replaces both with a space, and training targets depend on that.
"""

import re
from collections.abc import Iterable

from triveni.pipeline.text.normalization import normalize_text

_INNER_PUNCTUATION = re.compile(r":|[,\u066c]\d")
_GROUPED_NUMBER = re.compile(
    r"(?<!\d)(?<!\d[,\u066c.])(?:\d{1,3}(?:[,\u066c]\d{3})+|\d{1,2}(?:[,\u066c]\d{2})+[,\u066c]\d{3})"
    r"(?![,\u066c]?\d)"
)
# The Brahmic blocks share Devanagari's layout. Offsets 0x64 to 0x6F are dandas and digits.
_BLOCK_SIZE, _DEVANAGARI_START, _VISARGA_OFFSET = 0x80, 0x0900, 0x03
_LETTER = "".join(f"{chr(start)}-{chr(start + 0x63)}" for start in range(0x0900, 0x0D80, 0x80))
_WORD_BEFORE_COLON = re.compile(f"(?<![{_LETTER}])([{_LETTER}]++):(?=([{_LETTER}]?))")
_VISARGA_WORDS = frozenset(
    """
    अत पुन प्रात प्राय स्वत नम छ शनै क्रमश अक्षरश शब्दश अंशत अंतत अन्तत मुख्यत सामान्यत साधारणत
    संभवत सम्भवत विशेषत पूर्णत संपूर्णत मूलत वस्तुत फलत परिणामत स्पष्टत स्वभावत प्रथमत प्रधानत
    प्रत्यक्षत अनिवार्यत तत्त्वत तत्वत व्यक्तिश जन्मत सर्वसाधारणत दु नि
    """.split()  # noqa: SIM905
)
_VISARGA_PREFIXES = frozenset({"अंत", "अन्त", "मन", "अध", "चतु", "बहि", "इत", "सुखदु"})
"""These take a visarga only inside a word. At its end, the colon is punctuation."""


def resolve_inner_punctuation(token: str) -> str:
    """Remove digit group separators, and replace a colon that represents a visarga."""
    token = _GROUPED_NUMBER.sub(lambda match: re.sub(r"\D", "", match[0]), token)
    return _WORD_BEFORE_COLON.sub(_restore_visarga, token) if ":" in token else token


def find_split_words(raw_texts: Iterable[str]) -> dict[str, str]:
    """Map each word that `normalize_text` splits at such punctuation to its resolved form."""
    texts = filter(_INNER_PUNCTUATION.search, raw_texts)
    tokens = (token for text in texts for token in filter(_INNER_PUNCTUATION.search, text.split()))
    pairs = (map(normalize_text, (token, resolve_inner_punctuation(token))) for token in tokens)
    return {split: resolved for split, resolved in pairs if split != resolved}


def rejoin_words(text: str, split_words: dict[str, str]) -> str:
    """Rejoin `split_words` in a normalized reference, or in a model's hypothesis."""
    if not split_words:
        return text
    alternatives = "|".join(map(re.escape, sorted(split_words, key=len, reverse=True)))
    return re.sub(rf"(?<!\S)(?:{alternatives})(?!\S)", lambda match: split_words[match[0]], text)


def _restore_visarga(match: re.Match[str]) -> str:
    word, next_letter = match.groups()
    stem = "".join(chr(_DEVANAGARI_START + ord(char) % _BLOCK_SIZE) for char in word)
    if stem in _VISARGA_WORDS or (next_letter and stem in _VISARGA_PREFIXES):
        return word + chr(ord(word[0]) // _BLOCK_SIZE * _BLOCK_SIZE + _VISARGA_OFFSET)
    return match[0]
