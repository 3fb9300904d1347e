"""Normalization removes unspoken characters, and preserves every word."""

import unicodedata

import pytest
from hypothesis import given

from tests.pipeline.text.strategies import FAST_HYPOTHESIS_SETTINGS, arbitrary_text
from triveni.pipeline.text.normalization import normalize_text
from triveni.pipeline.text.scripts import FOREIGN, LANGUAGES, SCRIPTS, detect_script

SENTENCES = {
    "hi": "मैंने किताबें पढ़ीं",
    "mr": "आम्ही उद्या येऊ",
    "bn": "আমি বাংলা শিখছি",
    "pa": "ਮੈਂ ਪੰਜਾਬੀ ਸਿੱਖਦਾ ਹਾਂ",
    "gu": "હું પુસ્તક વાંચું છું",
    "or": "ମୁଁ ବହି କିଣିଲି",
    "ur": "یہ اچھی کِتاب ہے",
    "ta": "நான் புத்தகம் கொடுத்தேன்",
    "te": "నేను పుస్తకం కొన్నాను",
    "kn": "ನಾನು ಪುಸ್ತಕ ಓದುತ್ತೇನೆ",
    "ml": "അവൻ പുസ്തകം വായിച്ചു",
    "en": "she isn't reading",
}


@pytest.mark.parametrize("language", LANGUAGES)
def test_every_script_keeps_its_marks_and_its_words(language):
    sentence = unicodedata.normalize("NFC", SENTENCES[language])
    assert normalize_text(f"“{sentence}”।") == sentence
    assert normalize_text(unicodedata.normalize("NFD", sentence)) == sentence
    assert set(map(detect_script, sentence.split())) == {LANGUAGES[language].script}


def test_words_that_differ_only_in_vowel_signs_stay_different():
    assert normalize_text("किताब") != normalize_text("कातिब")


@pytest.mark.parametrize(
    ("raw", "expected"),
    [
        ('"It\'s HALF-PAST two," she said.', "it's half past two she said"),
        ("उसने WhatsAppपर लिखा।", "उसने whatsapp पर लिखा"),
        ("दाम ₹2,500 था", "दाम 2 500 था"),
        ("‘didn’t’ the boys' 90's o''clock", "didn't the boys 90 s o clock"),
        ("MP3 12वीं २५", "mp3 12 वीं २५"),
        ("আমি॥তুমি", "আমি তুমি"),
        ("ہاں، نہیں۔ کیا؟", "ہاں نہیں کیا"),
        ("\ufeffa\u00adb\u200bc\u00a0d\te\x00f", "abc d e f"),
        ("ఫోన్\u200cలో", "ఫోన్లో"),
        ("\u0958", "\u0915\u093c"),
        ("\u0928\u093c", "\u0929"),
        ("\u0b95\u0bc6\u200d\u0bbe", "\u0b95\u0bca"),
        ("\u0930\u094d\u200d\u092f", "\u0931\u094d\u092f"),
        ("হঠাত\u09cd\u200d", "হঠাৎ"),
        (" ".join(f"{c}\u0d4d\u200d" for c in "ണനരലളക"), "ൺ ൻ ർ ൽ ൾ ൿ"),
        ("\u064a\u0649\u0643", "\u06cc\u06cc\u06a9"),
        ("\u064a\u0654", "\u0626"),
    ],
)
def test_normalize_text_gives_target_form(raw, expected):
    assert normalize_text(raw) == expected


@pytest.mark.parametrize(
    ("nukta", "letters"),
    [
        ("\u093c", "".join(map(chr, range(0x958, 0x960)))),
        ("\u09bc", "\u09dc\u09dd\u09df"),
        ("\u0a3c", "\u0a33\u0a36\u0a59\u0a5a\u0a5b\u0a5e"),
        ("\u0b3c", "\u0b5c\u0b5d"),
    ],
)
def test_composition_exclusions_decompose_and_keep_nukta(nukta, letters):
    assert [normalize_text(letter)[1:] for letter in letters] == [nukta] * len(letters)


@pytest.mark.parametrize(
    "composed", ["\u0929", "\u0931", "\u0934", "கொ", "కై", "ಕೋ", "কো", "କୋ", "കൊ"]
)
def test_characters_compose_across_non_joiner(composed):
    decomposed = unicodedata.normalize("NFD", composed)
    assert len(decomposed) > len(composed)
    assert normalize_text(decomposed) == normalize_text("\u200c".join(decomposed)) == composed


@pytest.mark.parametrize("text", ["\u0b5f", "ਕ\u0a70 ਕ\u0a02", "\u0661 \u06f1 \u09e7 \u0be7"])
def test_homoglyphs_and_native_digits_are_unchanged(text):
    assert normalize_text(text) == text


@pytest.mark.parametrize(
    "text",
    ["हँसी हंसी", "\u09f7", "കൌ കൗ", "\u06d2\u0647\u06c1\u06be", "ب\u0640\u064e\u0670", "\ufefb"],
)
def test_spelling_variants_are_not_folded(text):
    assert normalize_text(text) == text


@pytest.mark.parametrize(
    ("word", "script"),
    [("12", None), ("3rd", "latin"), ("१२", "devanagari"), ("мир", "cyrillic"), ("ə", FOREIGN)],
)
def test_detect_script(word, script):
    assert detect_script(word) == script


@pytest.mark.parametrize("script", SCRIPTS.values(), ids=SCRIPTS)
def test_alphabet_is_invariant_under_normalization(script):
    assert all(normalize_text(char) == char for char in script.alphabet if char != "'")


@FAST_HYPOTHESIS_SETTINGS
@given(arbitrary_text)
def test_normalization_is_idempotent(text):
    normalized = normalize_text(text)
    assert normalize_text(normalized) == normalized == " ".join(normalized.split())
    assert unicodedata.is_normalized("NFC", normalized)
