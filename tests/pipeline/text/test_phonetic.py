"""Homophones have the same phonetic units in every script."""

import pytest
from hypothesis import given

from tests.pipeline.text.strategies import ALPHABETS, FAST_HYPOTHESIS_SETTINGS, arbitrary_text
from triveni.pipeline.text.normalization import normalize_text
from triveni.pipeline.text.phonetic import (
    PHONE_CLASS_COUNT,
    PHONE_CLASSES,
    WORD_BOUNDARY_ID,
    encode_phones,
)


def format_units(text):
    return " ".join(PHONE_CLASSES[index] for index in encode_phones(normalize_text(text)))


def test_inventory_has_80_units_plus_blank_and_boundary():
    assert PHONE_CLASS_COUNT == len(set(PHONE_CLASSES)) == 82


@pytest.mark.parametrize(
    ("words", "expected"),
    [
        ("काम কাম ਕਾਮ કામ କାମ காம కామ ಕಾಮ കാമ کام", "k ā m"),
        ("bus बस بس", "b s"),
        ("time टाइम", "ṭ ā i m"),
        ("foam फ़ोम ஃபோம்", "f ō m"),
        ("पक्का ਪੱਕਾ پکا", "p k ā"),
        ("खाना کھانا", "kh ā n ā"),
        ("അവൻ അവന്", "a v n"),
        ("25 २५ ۲۵", "2 5"),
    ],
)
def test_homophones_share_units_across_scripts(words, expected):
    assert set(map(format_units, words.split())) == {expected}


def test_boundaries_separate_only_pronounceable_words():
    assert format_units("मेरा \u093e bus мир") == "m ē r ā | b s"
    assert encode_phones("") == ()


def test_every_letter_has_known_units():
    for letter in ALPHABETS:
        assert 0 not in encode_phones(normalize_text(f"{letter} {letter}\u093c {letter}ھ"))


@FAST_HYPOTHESIS_SETTINGS
@given(arbitrary_text)
def test_any_text_has_valid_ids(text):
    ids = encode_phones(normalize_text(text))
    assert all(0 < index < PHONE_CLASS_COUNT for index in ids)
    assert WORD_BOUNDARY_ID not in ids[:1] + ids[-1:]
