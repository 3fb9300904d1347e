"""Every spelling of one speaker id gives one key."""

import pytest
from hypothesis import given
from hypothesis import strategies as st

from triveni.pipeline.prep.split_keys import make_speaker_key, normalize_id


@pytest.mark.parametrize(
    "spellings",
    [
        ["John", "john", " JOHN\t", "\ufeffJohn", "Jo\u200bhn", "\uff2aohn", b"John"],
        ["John Smith", "john  smith", "John\u00a0Smith", "john_smith"],
        [42, 42.0, "042", "४२", "\uff14\uff12"],
        ["\u095bया", "ज\u093cया", "ज\u093c\u200dया"],
    ],
)
def test_spellings_of_one_id_share_a_key(spellings):
    [key] = {make_speaker_key("", spelling) for spelling in spellings}
    assert key not in (None, make_speaker_key("", "john2"))


@pytest.mark.parametrize("value", ["", "\u200b", "-", "?", "#N/A", "NULL", None])
def test_a_placeholder_has_no_key(value):
    assert make_speaker_key("", value) is None


@pytest.mark.slow
@given(st.text())
def test_normalization_is_idempotent(text):
    normalized = normalize_id(text)
    assert normalize_id(normalized) == normalized
