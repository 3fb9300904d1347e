"""The spelling model gives unknown words a proper probability, and favours plausible ones."""

import math

import pytest

from tests.support.decoding import (
    decode_outputs,
    join_word_texts,
    make_decoder,
    make_scripted_outputs,
)
from triveni.jobs.lm.kneser_ney import estimate_ngram_model
from triveni.model.decoding.language_model import FusionWeights, build_lm_files

WORDS = ["abab", "bab", "ababab", "baba"]
ARPA = estimate_ngram_model(WORDS).arpa
SPELLING_ARPA = estimate_ngram_model(list(map(" ".join, WORDS)), order=6).arpa


def decode_frames(frames, weights, spelling_arpa=SPELLING_ARPA):
    decoder = make_decoder(extra_files=build_lm_files(ARPA, weights, spelling_arpa))
    return join_word_texts(decode_outputs(decoder, *make_scripted_outputs(("en", frames))))


@pytest.mark.parametrize("prefix", ["", "a", "abab", "bbbbbbbb"])
def test_prefix_probability_is_the_sum_of_its_continuations(prefix):
    spelling = make_decoder(extra_files=build_lm_files(ARPA, None, SPELLING_ARPA)).lm.spelling
    scores = [spelling.score_word(prefix), *(spelling.score_prefix(prefix + c) for c in "ab?")]
    assert math.log(sum(map(math.exp, scores))) == pytest.approx(
        spelling.score_prefix(prefix), abs=1e-3
    )


def test_unknown_word_follows_the_spelling_of_known_words():
    frames, weights = "▁a _ a/b _ a _ b _ a", FusionWeights(alpha=0.5, beta=0)
    assert decode_frames(frames, weights, spelling_arpa=None) == "aaaba"
    assert decode_frames(frames, weights) == "ababa"


@pytest.mark.parametrize("weight", [{"character_bonus": 20}, {"blank_penalty": 2}])
def test_bonus_and_blank_penalty_prevent_a_deletion(weight):
    assert decode_frames("▁a _ _/b", FusionWeights(0.1, 0)) == "a"
    assert decode_frames("▁a _ _/b", FusionWeights(0.1, 0, **weight)) == "ab"
