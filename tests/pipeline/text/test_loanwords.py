"""A word enters the lexicon only if its glosses meet every threshold."""

import pytest

from triveni.pipeline.text.loanwords import LoanwordCounts
from triveni.pipeline.text.transcript import clean

ENGLISH = {"doctor", "doctors", "bus", "usb"}
DOCTOR = "डॉक्टर [doctor] "


def count_loanwords(raw):
    counts = LoanwordCounts()
    counts.add_transcript(clean(raw, "hi", "indicvoices"))
    return counts


@pytest.mark.parametrize(
    "raw", [DOCTOR * 3, DOCTOR * 4 + "डॉक्टर", DOCTOR * 9 + "डॉक्टर [doctors]"], ids=range(3)
)
def test_word_at_threshold_is_included(raw):
    assert count_loanwords(raw).build_lexicon(ENGLISH) == {"डॉक्टर": "doctor"}


BELOW_THRESHOLD = {
    "rare": DOCTOR * 2,
    "often unglossed": DOCTOR * 3 + "डॉक्टर",
    "disputed": DOCTOR * 8 + "डॉक्टर [doctors]",
    "short": "बस [bus] " * 3,
    "not a common word": "सर्वर [server] " * 3,
    "sounds different": "किताब [USB] " * 3,
}


@pytest.mark.parametrize("raw", BELOW_THRESHOLD.values(), ids=BELOW_THRESHOLD)
def test_word_below_threshold_is_omitted(raw):
    assert count_loanwords(raw).build_lexicon(ENGLISH) == {}


def test_merged_counts_equal_counts_of_concatenated_text():
    merged = count_loanwords(DOCTOR * 2)
    merged.merge_counts(count_loanwords(DOCTOR + "आया"))
    assert merged == count_loanwords(DOCTOR * 3 + "आया")
