"""Hot words win close decisions, and only a complete phrase keeps its bonus."""

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from tests.support.decoding import (
    decode_outputs,
    join_word_texts,
    make_decoder,
    make_scripted_outputs,
)
from triveni.errors import InputError
from triveni.jobs.lm.kneser_ney import estimate_ngram_model
from triveni.jobs.transcribe.inputs import read_hotwords
from triveni.model.decoding.hotwords import CHARACTER_BONUS, HotwordScorer
from triveni.model.decoding.language_model import build_lm_files
from triveni.model.decoding.settings import MAX_HOTWORDS, Decoding, split_hotwords

LM_FILES = build_lm_files(estimate_ngram_model(["aa", "aa ab", "aa a"]).arpa)


def compute_sentence_bonus(hotwords, sentence):
    scorer = HotwordScorer(hotwords, None)
    total, state = 0, scorer.create_initial_state()
    for word in sentence.split():
        score, state = scorer.score_word(state, word)
        total += score
    return (total + scorer.score_sentence_end(state)) / CHARACTER_BONUS


@pytest.mark.parametrize("extra_files", [None, LM_FILES])
@pytest.mark.parametrize(
    ("language", "frames", "hotwords", "expected"),
    [
        ("en", "▁a _ a/b", ["AB"], "ab"),
        ("en", "▁a _ a/b", ["abb", "b", "ab ab"], "aa"),
        ("en", "▁a _ a/b _ ▁a", ["ab a"], "ab a"),
        ("hi", "▁क _ म/ा", ["का"], "का"),
    ],
)
def test_only_complete_phrases_change_the_result(language, frames, hotwords, expected, extra_files):
    decoder = make_decoder(hotwords=hotwords, extra_files=extra_files)
    words = decode_outputs(decoder, *make_scripted_outputs((language, frames)))
    assert join_word_texts(words) == expected


phrases = st.lists(st.sampled_from(["a", "ab", "b"]), min_size=1, max_size=6).map(" ".join)


@settings(derandomize=True)
@given(st.lists(phrases, max_size=4), phrases)
def test_sentence_bonus_is_the_longest_phrase_ending_at_each_word(hotwords, sentence):
    words = sentence.split()
    heads = [" " + " ".join(words[:stop]) for stop in range(1, len(words) + 1)]
    lengths = ([len(text) for text in hotwords if head.endswith(f" {text}")] for head in heads)
    expected = sum(max(matches, default=0) for matches in lengths)
    assert compute_sentence_bonus(hotwords, sentence) == pytest.approx(expected)


def test_search_defaults_follow_the_package_and_the_hot_words():
    assert make_decoder().settings.decode == "greedy"
    assert make_decoder(hotwords=["a"]).settings.decode == "beam"
    decoder = make_decoder(extra_files=LM_FILES, beam=8)
    assert decoder.settings.decode == "lm"
    assert decoder.with_settings(Decoding(hotwords=["a"])).lm is decoder.lm
    assert decoder.with_settings(Decoding(decode="greedy")).lm is None


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"hotwords": "Kochi"}, "must be a list"),
        ({"hotwords": ["a"], "decode": "greedy"}, "--hotwords has no effect"),
        ({"hotwords": ["a"] * (MAX_HOTWORDS + 1)}, "Shorten the list"),
    ],
)
def test_invalid_hot_words_are_rejected(options, message):
    with pytest.raises(InputError, match=message):
        Decoding(**options)


def test_prompt_is_split_at_punctuation():
    assert split_hotwords("New Delhi, കൊച്ചി।\r\n Triveni. ") == ("New Delhi", "കൊച്ചി", "Triveni")


@pytest.mark.parametrize("encoding", ["utf-8", "utf-8-sig", "utf-16"])
def test_file_is_read_in_common_encodings(tmp_path, encoding):
    (path := tmp_path / "names.txt").write_text("Dr. Rao \n\nകൊച്ചി", encoding, newline="\r\n")
    assert read_hotwords(path) == ["Dr. Rao", "കൊച്ചി"]
    path.write_text("\n")
    with pytest.raises(InputError, match="is empty"):
        read_hotwords(path)
