"""Romanization follows Hindi typing conventions. The expected spellings are model-written."""

import re

import pytest
from hypothesis import given
from hypothesis import strategies as st

from tests.pipeline.text.strategies import FAST_HYPOTHESIS_SETTINGS, arbitrary_text
from triveni.pipeline.text.normalization import normalize_text
from triveni.pipeline.text.romanization import romanize_text
from triveni.pipeline.text.scripts import SCRIPTS

DEVANAGARI = SCRIPTS["devanagari"]
EXPECTED_SPELLINGS = {
    "schwas": "कमल kamal लड़का ladka समझ samajh समझना samajhna बचपन bachpan बदलकर badalkar न na",
    "kept schwas": "नमस्ते namaste मित्र mitra सत्य satya राष्ट्रीय rashtriya दोस्त dost",
    "long vowels": "आप aap काम kaam पानी pani कमाल kamaal बातें baatein ठीक theek दूसरा doosra",
    "short vowels": "हमारा hamara आलू aalu ऊपर upar चाहता chahta",
    "nasals": "हैं hain मैंने maine लंबा lamba साँप saanp गाँव gaon हँसना hansna लोगों logon",
    "nukta": "ज़रा zara \u095bरा zara फ़ोन fon फिर phir पढ़ना padhna क़लम qalam",
    "conjuncts": "क्षमा kshama ज्ञान gyaan अच्छा accha बच्चे bacche कृपा kripa दुःख dukh अतः atah",
    "glides": "गए gaye लिए liye हुए hue जाएँ jayein भाई bhai वाला wala विचार vichaar",
    "h": "पहले pehle कहना kehna यह yeh तरह tarah छोटा chhota कुछ kuch",
    "irregular words": "वह woh नहीं nahi हूँ hoon हूं hoon माँ maa क्योंकि kyunki",
}


def test_code_mixed_sentence_is_romanized():
    mixed = (
        "table पे बगल में हमें यहाँ पे dustbin देखने को मिल रहा है dustbin के side में हमें bed देखने को मिल रहा है"
    )
    assert romanize_text(mixed) == (
        "table pe bagal mein hamein yahan pe dustbin dekhne ko mil raha hai "
        "dustbin ke side mein hamein bed dekhne ko mil raha hai"
    )


@pytest.mark.parametrize("kind", EXPECTED_SPELLINGS)
def test_words_match_expected_spellings(kind):
    words = EXPECTED_SPELLINGS[kind].split()
    assert [romanize_text(word) for word in words[::2]] == words[1::2]


def test_other_scripts_are_unchanged_and_digits_become_ascii():
    assert romanize_text("வணக்கம் ہے 2.5 don't २०२४") == "வணக்கம் ہے 2.5 don't 2024"


@FAST_HYPOTHESIS_SETTINGS
@given(st.text(DEVANAGARI.alphabet, max_size=12))
def test_any_devanagari_becomes_ascii(word):
    assert re.fullmatch("[a-z0-9]*", romanize_text(word))


@FAST_HYPOTHESIS_SETTINGS
@given(arbitrary_text.map(normalize_text))
def test_romanization_changes_only_devanagari_and_is_idempotent(text):
    others = [word for word in text.split() if not re.search(f"[{DEVANAGARI.char_class}]", word)]
    assert romanize_text(" ".join(others)) == " ".join(others)
    assert romanize_text(romanize_text(text)) == romanize_text(text)
