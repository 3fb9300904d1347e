"""The targets of the intermediate CTC heads: 80 units that all twelve languages share."""

from functools import lru_cache

from triveni.pipeline.text.grapheme_to_phoneme import phonemize_word
from triveni.pipeline.text.normalization import WORD_CACHE_SIZE

_INVENTORY = """
    a ā i ī u ū r̥ r̥̄ l̥ e ē ai o ō au ê ô  m̐ ṁ ḥ
    k kh g gh ṅ  c ch j jh ñ  ṭ ṭh ḍ ḍh ṇ  t th d dh n  p ph b bh m
    y r l v  ś ṣ s h  ṉ ṟ ṯ ḷ ḻ  q ḵ ġ z ž ṛ ṛh f ẏ ʿ  kṣ jñ
    0 1 2 3 4 5 6 7 8 9
"""

# Trained weights depend on this order.
PHONE_CLASSES: tuple[str, ...] = ("<blank>", "|", *_INVENTORY.split())
PHONE_CLASS_COUNT = len(PHONE_CLASSES)
WORD_BOUNDARY_ID = PHONE_CLASSES.index("|")

_IDS = {unit: index for index, unit in enumerate(PHONE_CLASSES)}


def encode_phones(text: str) -> tuple[int, ...]:
    """Return the class ids of a normalized text, with `WORD_BOUNDARY_ID` between words."""
    ids: list[int] = []
    for word in text.split():
        ids += _encode_word_with_boundary(word)
    return tuple(ids[:-1])


@lru_cache(WORD_CACHE_SIZE)
def _encode_word_with_boundary(word: str) -> tuple[int, ...]:
    units = phonemize_word(word)
    return (*(_IDS[unit] for unit in units), WORD_BOUNDARY_ID) if units else ()
