"""The demo's sentences are distinct, short, already normalized, and determined by the seed."""

import pytest

from triveni.errors import InputError
from triveni.jobs.synthetic.sentences import SENTENCE_KINDS, generate_sentences
from triveni.pipeline.text.transcript import clean, is_code_mixed


@pytest.mark.parametrize("kind", SENTENCE_KINDS)
def test_sentences_are_distinct_short_and_normalized(kind):
    texts = generate_sentences(kind, 2000, seed=0)
    language = kind.removesuffix("+en")
    assert len(set(texts)) == 2000
    assert 60 <= len({word for text in texts for word in text.split()}) <= 100
    for text in texts:
        assert 4 <= len(text.split()) <= 8
        assert clean(text, language).text == text
        assert is_code_mixed(text, language) == (kind == "hi+en")


def test_seed_determines_order():
    assert generate_sentences("hi", 10, seed=1) == generate_sentences("hi", 20, seed=1)[:10]
    assert generate_sentences("hi", 10, seed=1) != generate_sentences("hi", 10, seed=2)


@pytest.mark.parametrize(("kind", "count"), [("fr", 1), ("hi", 10**6), ("hi", -1)])
def test_invalid_kind_or_count_is_rejected(kind, count):
    with pytest.raises(InputError, match=kind):
        generate_sentences(kind, count, seed=0)
