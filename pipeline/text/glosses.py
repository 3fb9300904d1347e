"""Decide whether a Latin gloss transliterates the preceding native-script words or translates them.

Only consonants are compared, in classes as coarse as those of Tamil orthography.
"""

import re
from collections.abc import Mapping, Sequence
from functools import lru_cache
from itertools import groupby

from triveni.pipeline.text.grapheme_to_phoneme import phonemize_word
from triveni.pipeline.text.normalization import WORD_CACHE_SIZE
from triveni.pipeline.text.scripts import detect_script

_MAX_GLOSS_CHARS = 200  # The comparison is quadratic, and nothing this long is a gloss.
_MAX_SUFFIX_CONSONANTS = 3


def _map_to_classes(**members: str) -> dict[str, str]:
    return {unit: class_name for class_name, units in members.items() for unit in units.split()}


_COARSE = _map_to_classes(
    p="p ph b bh f",
    t="t th d dh ṭ ṭh ḍ ḍh ṯ ṛ ṛh",
    k="k kh g gh q ḵ ġ",
    s="c ch j jh s ś ṣ z ž",
    n="m n ṇ ṉ ṅ ñ ṁ m̐",
    r="r ṟ r̥ r̥̄",
    l="l ḷ ḻ l̥",
    v="v",
    ks="kṣ",
    sn="jñ",
)
_FINE = _COARSE | _map_to_classes(m="m", h="h", d="t th d dh ṛ ṛh")

# English read letter by letter, for the words that the spelling rules get wrong.
_LETTER_CLASSES = _map_to_classes(
    p="p b f", t="t d", k="k g q c", s="j s z", n="m n", r="r", l="l", v="v w", ks="x"
)


def is_phonetic_match(native: str, english: str) -> bool:
    """Return whether `native` could be a transliteration of `english`, possibly with a suffix."""
    return _compute_distance(native, english) is not None


def is_exact_phonetic_match(native: str, english: str) -> bool:
    """Return whether the consonants match with no edits or suffix, keeping h and m versus n."""
    return _extract_consonants(native, _FINE) == _extract_consonants(english, _FINE) != ""


def count_glossed_words(preceding_words: Sequence[str], english: str) -> int:
    """Return how many trailing `preceding_words` the gloss `english` spells: 0 for a translation.

    A gloss of n words covers n words, unless fewer match better, as when the native script writes a
    compound as one word.
    """
    if len(english) > _MAX_GLOSS_CHARS:
        return 0
    distances = {
        count: distance
        for count in range(min(len(english.split()), len(preceding_words)), 0, -1)
        if (distance := _compute_distance(" ".join(preceding_words[-count:]), english)) is not None
    }
    return min(distances, key=distances.__getitem__, default=0)


def is_initialism(gloss: str) -> bool:
    """Return whether `gloss`, before normalization, is pronounced letter by letter."""
    return re.fullmatch("[A-Z]{1,4}", gloss.strip()) is not None


@lru_cache(WORD_CACHE_SIZE)
def _compute_distance(native: str, english: str) -> int | None:
    """Return the minimum consonant edit distance, or None if it exceeds the match threshold."""
    # Imported on use, because the model imports this module on GPU hosts without rapidfuzz.
    from rapidfuzz.distance import Levenshtein

    consonants = _merge_repeats(_extract_consonants(native, _COARSE))
    by_letter = "".join(_LETTER_CLASSES.get(letter, "") for letter in english.replace("ch", "j"))
    readings = {_extract_consonants(english, _COARSE), by_letter}
    if detect_script(native) in ("bengali", "odia"):  # These write v as bh, and w as a vowel.
        readings |= {reading.replace("v", other) for reading in readings for other in ("p", "")}
    distances = []
    for reading in map(_merge_repeats, readings):
        max_suffix = min(max(len(reading) - 1, 0), _MAX_SUFFIX_CONSONANTS, len(consonants))
        stems = (consonants[: len(consonants) - suffix] for suffix in range(max_suffix + 1))
        distance = min(Levenshtein.distance(reading, stem) for stem in stems)
        if distance <= len(reading) // 3:
            distances.append(distance)
    return min(distances, default=None)


def _extract_consonants(text: str, classes: Mapping[str, str]) -> str:
    return "".join(classes.get(unit, "") for word in text.split() for unit in phonemize_word(word))


def _merge_repeats(consonants: str) -> str:
    return "".join(consonant for consonant, _ in groupby(consonants))
