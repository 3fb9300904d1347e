"""Each corpus's markup resolves to the spoken words, or the row is rejected with a reason."""

import pickle

import pytest
from hypothesis import given
from hypothesis import strategies as st

from tests.pipeline.text.strategies import FAST_HYPOTHESIS_SETTINGS
from triveni.errors import InputError
from triveni.pipeline.text.markup import MARKUPS
from triveni.pipeline.text.normalization import normalize_text
from triveni.pipeline.text.scripts import NON_SPEECH
from triveni.pipeline.text.transcript import (
    MAX_TRANSCRIPT_CHARS,
    Transcript,
    TranscriptError,
    clean,
    clean_reference,
    get_word_languages,
    is_code_mixed,
    rewrite_loanwords,
)

EXAMPLES = {
    "indicvoices": [
        ("hi", "<cough> कल मेरी मीटिंग [meeting] दस बजे है", "कल मेरी meeting दस बजे है"),
        ("ta", "[Breathing] நான் டிக்கெட் [Ticket] வாங்கினேன் [umm][uhh]", "நான் ticket வாங்கினேன்"),
        ("bn", "[inhalling] আমি কাল আসব", "আমি কাল আসব"),
        ("hi", "उसने टीवी [TV] बंद किया", "उसने tv बंद किया"),
        ("hi", "म्यूज़िक [music] डोर [door] बेल [bell] बेबी [baby]", "music door bell baby"),
        ("hi", "वह गया [TV] मुझे [noise] हम [hmm] दूर [door]", "वह गया मुझे हम दूर"),
        ("hi", "एटीएम [ATM] (पास) है", "atm पास है"),
    ],
    "vaani": [
        ("hi", "<noise> छत पर वाटर टैंक {water tank} रखा है। </noise>", "छत पर water tank रखा है"),
        ("kn", "ಅಲ್ಲಿ ಬಸ್{bus}ನಲ್ಲಿ ಜನ ಇದ್ದಾರೆ", "ಅಲ್ಲಿ bus ನಲ್ಲಿ ಜನ ಇದ್ದಾರೆ"),
        ("hi", "इहाँ {यहाँ} दो पेड़ <pause> हैं और एक छो--", "इहाँ दो पेड़ हैं और एक छो"),
        ("hi", "इहाँ (यहाँ) [lip smacks] है |", "इहाँ है"),
        ("hi", "सामने किताब {book} रखी है", "सामने किताब रखी है"),
        ("hi", "दरवाजा {door} कुर्सी {chair}", "दरवाजा कुर्सी"),
        ("hi", "{gate} खुला है", "खुला है"),
        ("hi", "गेट \u2774gate\u2775 और बस {bus] है", "gate और bus है"),
        ("hi", "मैं रेलवेस्टेशन {railway station} गया", "मैं railway station गया"),
        ("kn", "ಹೋಟೆಲಿಗೆ {hotel}", "hotel"),
        ("bn", "ভিডিও {video}", "video"),
        ("ml", "ടിക്കറ്റ് {ticket}", "ticket"),
        ("ur", "اسکول {school}", "school"),
    ],
    "indiccontext": [("hi", "नया सर्वर (Server) [noise] लगाइए", "नया server लगाइए")],
    "tags": [
        ("hi", "ठीक है [noise] चलो", "ठीक है चलो"),
        ("hi", "बस {bus} <horn> (आई)", "बस आई"),
    ],
    "plain": [
        ("hi", "वह डॉक्टर से मिला", "वह डॉक्टर से मिला"),
        ("hi", "अब file मेन्यू खोलें", "अब file मेन्यू खोलें"),
        ("en", "HE DIDN'T COME", "he didn't come"),
        ("en", "we meet again at nine", "we meet again at nine"),
        ("en", "Thank you, Madam President.", "thank you madam president"),
        ("en", "It is [unclear].", "it is unclear"),
    ],
}


@pytest.mark.parametrize(
    ("markup", "language", "raw", "expected"),
    [(markup, *example) for markup in MARKUPS for example in EXAMPLES[markup]],
)
def test_markup_resolves_to_spoken_words(markup, language, raw, expected):
    assert clean(raw, language, markup).text == expected
    assert clean_reference(raw, language, markup) == clean(raw, language, markup)


@pytest.mark.parametrize(
    ("markup", "language", "raw", "reason"),
    [
        ("indicvoices", "hi", "फिर वह <unintelligible> चला गया", "unintelligible"),
        ("vaani", "hi", "एक {unintelligible ] दुकान है", "unintelligible"),
        ("vaani", "hi", "यहाँ <UNKNOWN_SEGMENT> दिख रहा है", "unintelligible"),
        ("vaani", "hi", "एक [Inaudible दुकान है", "unintelligible"),
        ("tags", "en", "so [speech unclear] then", "unintelligible"),
        ("vaani", "hi", "<bird sound> [inhaling] </bird sound>", "empty_text"),
        ("plain", "hi", None, "no_text"),
        ("plain", "hi", "\u093e \u094d", "unpronounceable"),
        ("plain", "hi", "यह আমি है", "wrong_script"),
        ("plain", "en", "say हाँ", "wrong_script"),
        ("plain", "en", "мир", "wrong_script"),
        pytest.param(
            "plain", "en", "a" * (MAX_TRANSCRIPT_CHARS + 1), "text_too_long", id="too-long"
        ),
    ],
)
def test_row_rejected_for_training_is_valid_reference(markup, language, raw, reason):
    with pytest.raises(TranscriptError) as caught:
        clean(raw, language, markup)
    assert pickle.loads(pickle.dumps(caught.value)).reason == reason
    assert "unintelligible" not in clean_reference(raw, language, markup).text


def test_transcript_keeps_native_form_and_gloss_pairs():
    assert clean("वाटर टैंक {water tank} और किताब {book}", "hi", "vaani") == Transcript(
        "water tank और किताब", "वाटर टैंक और किताब", (("वाटर", "water"), ("टैंक", "tank"))
    )


def test_a_lexicon_rewrites_whole_words():
    assert rewrite_loanwords("डॉक्टर से डॉक्टरों", {"डॉक्टर": "doctor"}) == "doctor से डॉक्टरों"


def test_rows_without_speech_or_text_are_empty():
    assert clean("[music]", NON_SPEECH) == clean_reference(None, "hi") == Transcript("", "")


def test_unknown_markup_or_language_error_suggests_name():
    with pytest.raises(InputError, match="'vaani'"):
        clean("हाँ", "hi", "vani")
    with pytest.raises(InputError, match="'hi'"):
        clean("हाँ", "hin")


@pytest.mark.parametrize(
    ("text", "language", "mixed"),
    [
        ("हाँ ok", "hi", True),
        ("ok thanks", "hi", False),
        ("कमरा 12", "hi", False),
        ("ok", "en", False),
    ],
)
def test_is_code_mixed(text, language, mixed):
    assert is_code_mixed(text, language) is mixed


def test_digits_take_the_language_of_the_word_before():
    assert get_word_languages("1 room 12 में 3", "mr") == ["mr", "en", "en", "mr", "mr"]


@FAST_HYPOTHESIS_SETTINGS
@given(
    st.lists(st.sampled_from([*"[]{}<>() ", "बस", "bus", "TV", "टीवी", "2", "ा"])).map("".join),
    st.sampled_from(list(MARKUPS)),
)
def test_arbitrary_brackets_give_normalized_text(raw, markup):
    transcript = clean_reference(raw, "hi", markup)
    assert normalize_text(transcript.text) == transcript.text
    assert normalize_text(transcript.native) == transcript.native
    assert (transcript.text == transcript.native) == (not transcript.glosses)
