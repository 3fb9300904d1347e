"""Only number words are converted to digits. The sentences are model-written."""

import random
import re
from functools import partial

import pytest
from hypothesis import given
from hypothesis import strategies as st
from indic_numtowords import num2words as indic_words
from num2words import num2words

from tests.pipeline.text.strategies import FAST_HYPOTHESIS_SETTINGS, arbitrary_text
from triveni.pipeline.text import number_words as lexicon
from triveni.pipeline.text.normalization import normalize_text
from triveni.pipeline.text.numbers import PAUSE_TOKEN, NumberParser, to_digits

SPELLERS = {
    "hindi": partial(indic_words, lang="hi"),
    "english": num2words,
    "indian english": partial(num2words, lang="en_IN"),
}
CONVERSIONS = """
    कुल पाँच सौ बीस रुपये > कुल 520 रुपये
    पांच हजार पन्द्रह > 5015
    सौ रुपये और a hundred and five > 100 रुपये और 105
    पंद्रह सौ > 1500
    एक लाख बीस हज़ार करोड़ > 1200000000000
    twenty five हज़ार > 25000
    टू थाउजेंड ट्वेंटी फाइव > 2025
    सवा सौ या डेढ़ लाख या ढाई करोड़ > 125 या 150000 या 25000000
    साढ़े तीन हज़ार या पौने दो सौ या सवा दो किलो > 3500 या 175 या 2.25 किलो
    एक लाख साढ़े सात हज़ार > 107500
    साढ़े तीन बजे या पौने एक बजे या सवा बजे > 3:30 बजे या 12:45 बजे या 1:15 बजे
    two and a half lakh or two point five million > 250000 or 2500000
    version three point ten or one point oh five > version 3.10 or 1.05
    एक सौ दशमलव पाँच > 100.5
    उन्नीस सौ सैंतालीस में > 1947 में
    nineteen oh five to twenty twenty four > 1905 to 2024
    the twenty first in the nineteen eighties > the 21st in the 1980s
    ten thirty or fifteen twenty or twenty thirty people > 10 30 or 15 20 or 20 30 people
    एक सौ पच्चीसवीं जयंती > 125वीं जयंती
    दो तीन दिन > 2 3 दिन
    बीस पाँच > 20 5
    दो तीन सौ लोग > 2 3 सौ लोग
    दो सौ तीन सौ > 200 300
    सौ दो सौ या सौ पचास > 100 200 या 100 50
    पचास हज़ार एक लाख > 50000 100000
    दो लाख पचास हज़ार तीन लाख > 250000 300000
    between one hundred and two hundred > between 100 and 200
    नौ आठ एक एक शून्य दो > 9 8 1 1 0 2
    इसका सेवन दो बार करें > इसका सेवन 2 बार करें
    एक चार साल का बच्चा > एक 4 साल का बच्चा
    एक दो दिन > 1 2 दिन
    one one two > 1 1 2
    एक किलो आलू एक बजे > 1 किलो आलू 1 बजे
    मेरे दो भाई दो किताबें लाए > मेरे 2 भाई 2 किताबें लाए
    दस हज़ार दो ना > 10000 दो ना
    पचास भेज दो > 50 भेज दो
    दे दो सौ रुपये > दे दो 100 रुपये
    फाइव टू सिक्स > 5 टू 6
    chapter one > chapter 1
    between five hundred and one thousand rupees > between 500 and 1000 rupees
    between five hundred and one thousand and it rose > between 500 and 1000 and it rose
    between two hundred and fifty and three thousand > between 250 and 3000
    between two hundred and five thousand and one million > between 205000 and 1000000
    split between a hundred and twenty people > split between 120 people
    five hundred and one thousand > 501000
    between fifty and sixty thousand > between 50 and 60 thousand
    पाँच से दस हज़ार > 5 से 10 हज़ार
    send a thirty second video > send a 30 second video
    the thirty second delay > the 30 second delay
    the twenty second of may or june twenty second > the 22nd of may or june 22nd
    her forty second birthday is on the twenty second > her 42nd birthday is on the 22nd
"""
UNCHANGED = """
    एक दिन एक राजा आया
    एक एक करके आओ
    मुझे पानी दो
    उसे जाने दो भाई
    बता दो दिन कौन सा है
    किताब दो ना
    no one knows which one is the one
    one of them made a point
    कई सौ लोग और लाख कोशिश
    a few hundred or half a million
    वन एक धरोहर है
"""
NUMBER_WORDS = {
    *lexicon.NUMBERS_UNDER_100,
    *lexicon.SCALES,
    *lexicon.FRACTIONS,
    *lexicon.FRACTION_OFFSETS,
}
EDGE_CASE_WORDS = (
    "एक दो तीन बीस सौ हज़ार लाख सवा साढ़े पौने डेढ़ बजे दिन दे ना के घर 7 "
    "one two nineteen twenty hundred thousand million a and half point oh first nineties "
    "between second to"
)
edge_case_words = st.lists(st.sampled_from(EDGE_CASE_WORDS.split()), max_size=10)


def split_lines(block):
    return [line.strip() for line in block.strip().splitlines()]


@pytest.mark.parametrize("line", split_lines(CONVERSIONS))
def test_number_words_convert_to_digits(line):
    text, expected = line.split(" > ")
    assert to_digits(text) == expected


@pytest.mark.parametrize("text", split_lines(UNCHANGED))
def test_non_numeric_uses_are_unchanged(text):
    assert to_digits(text) == text


@pytest.mark.parametrize("speller", SPELLERS)
def test_numbers_spelled_by_a_library_convert_back(speller):
    rng = random.Random(0)
    sampled = [rng.randrange(10**digits) for digits in (5, 5, 7, 9) for _ in range(250)]
    for number in [*range(1100), *sampled]:
        assert to_digits(normalize_text(SPELLERS[speller](number))) == str(number)


@FAST_HYPOTHESIS_SETTINGS
@given(edge_case_words.map(" ".join))
def test_to_digits_is_idempotent(text):
    assert to_digits(to_digits(text)) == to_digits(text)


@FAST_HYPOTHESIS_SETTINGS
@given(edge_case_words)
def test_pause_flushes_every_word_exactly_once(words):
    parser = NumberParser()
    matches = [match for word in [*words, PAUSE_TOKEN] for match in parser.feed_word(word)]
    assert sum(match.word_count for match in matches) == len(words)
    assert all(re.match("[0-9]", match.digits or "0") for match in matches)


@FAST_HYPOTHESIS_SETTINGS
@given(arbitrary_text.map(normalize_text))
def test_text_without_number_words_is_unchanged(text):
    text = " ".join(
        word for word in text.split() if lexicon.make_lookup_key(word) not in NUMBER_WORDS
    )
    assert to_digits(text) == text
