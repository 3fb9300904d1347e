"""Fuzz cases for markup, glosses, normalization, G2P, numbers, romanization and language names."""

from collections.abc import Collection

from tests.fuzz import decode_utf8, register_case
from triveni.pipeline.text import number_words
from triveni.pipeline.text.glosses import count_glossed_words
from triveni.pipeline.text.grapheme_to_phoneme import phonemize_word
from triveni.pipeline.text.markup import MARKUPS
from triveni.pipeline.text.normalization import normalize_text
from triveni.pipeline.text.numbers import to_digits
from triveni.pipeline.text.romanization import romanize_text
from triveni.pipeline.text.scripts import resolve_language_code
from triveni.pipeline.text.transcript import TranscriptError, clean, clean_reference

NUMBER_WORD_TABLES = [
    t for name, t in vars(number_words).items() if name.isupper() and isinstance(t, Collection)
]
NUMBER_WORDS = sorted(
    {word for table in NUMBER_WORD_TABLES for word in table if isinstance(word, str)}
)


@register_case(
    "<cough> मेरी मीटिंग [meeting] टीवी {TV} बस (bus) है", expected_errors=[TranscriptError]
)
def fuzz_markup(data, directory):
    for name in MARKUPS:
        clean_reference(decode_utf8(data), "hi", name)
    clean(decode_utf8(data), "hi", "indicvoices")


@register_case("रेलवे स्टेशन\nrailway station", "টিভি\ntv")
def fuzz_glosses(data, directory):
    native, _, english = decode_utf8(data).partition("\n")
    count_glossed_words(normalize_text(native).split(), normalize_text(english))


@register_case("Don't İ café ൻ\u200d র\u200c्य ۱۲ ٹھیک ஃபோன் ਪੰਜਾਬ ଓଡ଼ିଆ ಕನ್ನಡ తెలుగు ગુજરાતી 42")
def fuzz_normalizer_and_spelling(data, directory):
    text = normalize_text(decode_utf8(data))
    assert normalize_text(text) == text
    for word in text.split():
        phonemize_word(word)


@register_case(
    "साढ़े तीन लाख दो सौ पच्चीस रुपये", "one hundred and five point two", "नौ आठ double seven"
)
def fuzz_numbers(data, directory):
    to_digits(normalize_text(decode_utf8(data)))


@register_case(bytes(range(0, 256, 5)))
def fuzz_number_word_sequences(data, directory):
    """Each two bytes select a word, since byte mutations rarely produce another number word."""
    indices = (int.from_bytes(data[start : start + 2]) for start in range(0, len(data), 2))
    to_digits(" ".join(NUMBER_WORDS[index % len(NUMBER_WORDS)] for index in indices))


@register_case("समझना ज़िंदगी ज्ञान क्षमा दुःख हँसी ऑफ़िस ticket 42")
def fuzz_romanization(data, directory):
    roman = romanize_text(normalize_text(decode_utf8(data)))
    assert romanize_text(roman) == roman


@register_case("Hindi", "hi-IN", "tam_Taml", " ORIYA ")
def fuzz_language_names(data, directory):
    code = resolve_language_code(decode_utf8(data))
    assert resolve_language_code(code) == code
