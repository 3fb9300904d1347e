"""Text normalization for scoring, which removes orthographic differences that are not errors."""

import re
import unicodedata
from functools import lru_cache

from triveni.model.scoring.encodings import unify_encodings
from triveni.model.scoring.punctuation import resolve_inner_punctuation
from triveni.pipeline.text.normalization import WORD_CACHE_SIZE, normalize_text
from triveni.pipeline.text.scripts import APOSTROPHE, ZERO_WIDTH_JOINER

_PRESENTATION_FORM = re.compile("[\ufb50-\ufdff\ufe70-\ufefe]")
_EYELASH_RA = re.compile("\u0931\u093c*")
_DIGIT = re.compile(r"(?![0-9])\d")
_CHILLUS = zip("\u0d7a\u0d7b\u0d7c\u0d7d\u0d7e\u0d7f", "ണനരലളക", strict=True)
_CHARACTER_MAP = str.maketrans(
    {chillu: f"{consonant}\u0d4d" for chillu, consonant in _CHILLUS}
    | {
        "\u09ce": "\u09a4\u09cd",  # Bengali khanda ta.
        "\u0647": "\u06c1",  # Arabic heh to Urdu heh goal.
        APOSTROPHE: " ",  # `normalize_text` does the same to an ASCII apostrophe.
        ZERO_WIDTH_JOINER: "",
    }
    # Tatweel, superscript alef and the short vowels.
    | dict.fromkeys(map(chr, [0x0640, 0x0670, *range(0x064B, 0x0653)]), "")
)


def normalize_for_scoring(text: str) -> str:
    """Normalize a raw or already normalized text. Never apply this to training targets."""
    return " ".join(filter(None, map(_normalize_token, text.split())))


@lru_cache(WORD_CACHE_SIZE)
def _normalize_token(token: str) -> str:
    text = normalize_text(resolve_inner_punctuation(token))
    if _PRESENTATION_FORM.search(text):
        text = normalize_text(unicodedata.normalize("NFKC", text))
    text = unify_encodings(_EYELASH_RA.sub("\u0930", text).translate(_CHARACTER_MAP))
    text = _DIGIT.sub(lambda digit: str(int(digit[0])), text)
    return normalize_text(text)  # Separates the digits, now ASCII, from adjacent letters.
