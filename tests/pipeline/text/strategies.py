"""Hypothesis strategies for text with many normalization edge cases."""

from hypothesis import settings
from hypothesis import strategies as st

from triveni.pipeline.text.scripts import SCRIPTS

FAST_HYPOTHESIS_SETTINGS = settings(
    derandomize=True, max_examples=150, deadline=None, database=None
)

EDGE_CASE_CHARACTERS = (
    "\u200c\u200d\u00ad\ufeff\u093c\u094d\u0d4d\u0bc6\u0bbe\u0301\u0654\u064a\u0958'’İA1 ।रന"
)
ALPHABETS = "".join(script.letters for script in SCRIPTS.values())

alphabet_text = st.text(ALPHABETS + " " * 50, max_size=30)
arbitrary_text = st.lists(
    st.sampled_from(EDGE_CASE_CHARACTERS)
    | st.sampled_from(ALPHABETS)
    | st.integers(0, 0x1FFFF).map(chr),
    max_size=30,
).map("".join)
