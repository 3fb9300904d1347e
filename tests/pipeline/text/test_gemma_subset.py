"""A subset of Gemma's units segments words as Gemma does, and still encodes every word."""

import random

import pytest

from tests.support.gemma_tokenizer import train_small_gemma_tokenizer
from triveni.errors import InputError
from triveni.model.settings import TowerSource
from triveni.model.tower.locate import locate_tower_file
from triveni.pipeline.text.gemma_subset import GEMMA_TOKENIZER_FILE, build_subset_tokenizer
from triveni.pipeline.text.scripts import SCRIPTS
from triveni.pipeline.text.vocabulary import WORD_START, Vocabulary, count_words

HINDI = "बगल में एक पुरानी दुकान है और बच्चे खिलौने देखने के लिए रुकते हैं"


@pytest.fixture(scope="module")
def gemma():
    return train_small_gemma_tokenizer([HINDI, "go home and see the cat"])


def build_vocabulary(script, words, piece_count, gemma):
    return Vocabulary({script: build_subset_tokenizer(script, words, piece_count, gemma)})


def get_long_pieces(vocabulary):
    return {piece for piece in vocabulary.pieces[1:] if len(piece) > 1}


def test_subset_has_most_frequent_units_and_no_unused_unit(gemma):
    words = {"go": 2, "home": 5, "cat": 3, "see": 0, "é": 9}
    assert get_long_pieces(build_vocabulary("latin", words, 99, gemma)) == {"▁go", "▁home", "▁cat"}
    del words["é"]
    assert get_long_pieces(build_vocabulary("latin", words, 2, gemma)) == {"▁home", "▁cat"}


@pytest.mark.parametrize("script", SCRIPTS)
def test_subset_encodes_every_word_in_alphabet(gemma, script):
    rng, alphabet = random.Random(0), SCRIPTS[script].alphabet
    words = ["".join(rng.choices(SCRIPTS[script].letters, k=rng.randint(1, 9))) for _ in range(200)]
    vocabulary = build_vocabulary(script, dict.fromkeys(words[:20], 1), 10, gemma)
    assert set("".join(vocabulary.pieces[1:])) == {WORD_START, *alphabet}
    assert [vocabulary.decode_ids(vocabulary.encode_text(word)) for word in words] == words


def test_model_is_independent_of_word_order(gemma):
    words = count_words([HINDI])["devanagari"]
    reordered = dict(reversed(words.items()))
    assert len({build_subset_tokenizer("devanagari", w, 5, gemma) for w in (words, reordered)}) == 1


def test_negative_piece_count_is_rejected(gemma):
    with pytest.raises(InputError, match="at least 1"):
        build_subset_tokenizer("latin", {"go": 1}, -1, gemma)


@pytest.mark.parametrize("content", [b"", b"{}", b"version https://git-lfs", b"\xff"])
def test_invalid_tokenizer_error_includes_file_name(content):
    with pytest.raises(InputError, match=r"tokenizer\.json is not a tokenizer"):
        build_subset_tokenizer("latin", {}, 10, content)


@pytest.mark.slow
def test_segmentation_matches_real_gemma_tokenizer():
    content = locate_tower_file(TowerSource(), GEMMA_TOKENIZER_FILE).read_bytes()
    vocabulary = build_vocabulary("devanagari", count_words([HINDI])["devanagari"], 100, content)
    segmented = " ".join(vocabulary.pieces[index] for index in vocabulary.encode_text(HINDI))
    assert segmented == "▁बगल ▁में ▁एक ▁पुरानी ▁दुकान ▁है ▁और ▁बच्चे ▁खिल ौ ने ▁देखने ▁के ▁लिए ▁रुक ते ▁हैं"
