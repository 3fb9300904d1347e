"""Encoding and decoding round-trips normalized text, including unseen words."""

import itertools
import pickle
import subprocess
import sys
from collections import Counter

import pytest
from hypothesis import given
from hypothesis import strategies as st

from tests.pipeline.text.strategies import FAST_HYPOTHESIS_SETTINGS, alphabet_text
from triveni.errors import InputError
from triveni.pipeline.text.normalization import normalize_text
from triveni.pipeline.text.scripts import SCRIPTS
from triveni.pipeline.text.transcript import TranscriptError
from triveni.pipeline.text.vocabulary import (
    _MAX_TEXT_BYTES,
    Vocabulary,
    _subsample_counts,
    count_words,
    merge_word_counts,
    train_tokenizer,
)


def make_word_counts(script):
    letters = [char for char in SCRIPTS[script].alphabet if char.isalpha()][10:18]
    syllables = [first + second for first, second in itertools.permutations(letters, 2)]
    words = (first + second for first, second in itertools.product(syllables, syllables[::9]))
    return {word: 1 + 500 // rank for rank, word in enumerate(words, 1)}


@pytest.fixture(scope="module", params=["unigram", "bpe"])
def model_type(request):
    return request.param


@pytest.fixture(scope="module")
def vocabulary(model_type):
    return Vocabulary(
        {name: train_tokenizer(name, make_word_counts(name), 128, model_type) for name in SCRIPTS}
    )


def test_each_script_has_one_block_of_requested_size(vocabulary):
    assert vocabulary.scripts == tuple(SCRIPTS)
    assert list(vocabulary.piece_counts.values()) == [128] * 11
    assert len(vocabulary) == len(vocabulary.pieces) == 1 + 11 * 128
    for block, script in enumerate(SCRIPTS.values()):
        pieces = vocabulary.pieces[1 + 128 * block :][:128]
        assert set("".join(pieces)) == {"▁", *script.alphabet}


@pytest.mark.parametrize(
    "word",
    [
        "ఫోన్\u200cలో",
        "क्\u200dष",
        "दुसर्\u200dया",
        "അവന്\u200d",
        "അവൾ",
        "\u0958\u0932\u092e",
        "\u09ac\u09dc",
        "\u0a36\u0a39\u0a3f\u0a30",
        "\u06c1\u0647\u06be\u06c2\u06c3",
        "didn't",
        "mp3",
    ],
)
def test_joiners_and_composed_letters_round_trip(vocabulary, word):
    text = normalize_text(word)
    assert " " not in text
    assert vocabulary.decode_ids(vocabulary.encode_text(text)) == text


@FAST_HYPOTHESIS_SETTINGS
@given(raw=alphabet_text)
def test_any_alphabet_text_round_trips(vocabulary, raw):
    text = normalize_text(raw)
    ids = vocabulary.encode_text(text)
    assert vocabulary.decode_ids(ids) == text
    assert all(0 < index < len(vocabulary) for index in ids)


def test_decoding_skips_blanks_and_splits_where_the_script_changes(vocabulary):
    ids = map(vocabulary.pieces.index, ["▁", "b", "<blank>", "s", "म", "▁", "▁", "a", "▁"])
    assert vocabulary.decode_ids(ids) == "bs म a"


@pytest.mark.parametrize("word", ["мир", "\u1ec7", "हाँ"])
def test_unencodable_word_raises_transcript_error(vocabulary, word):
    with pytest.raises(TranscriptError, match="unspellable"):
        Vocabulary({"latin": vocabulary.models["latin"]}).encode_text(word)


def test_vocabulary_is_picklable(vocabulary):
    assert pickle.loads(pickle.dumps(vocabulary)).encode_text("हाँ ok") == vocabulary.encode_text(
        "हाँ ok"
    )


@pytest.mark.parametrize("counts", [{}, {"हाँ": 1}, {"ok": 5, "": 1}])
def test_minimal_text_trains_valid_tokenizer(counts, model_type):
    small = Vocabulary({"devanagari": train_tokenizer("devanagari", counts, 1024, model_type)})
    assert small.decode_ids(small.encode_text("किताब")) == "किताब"


def test_minimum_piece_count_in_error_is_sufficient(model_type):
    with pytest.raises(InputError, match="at least 76"):
        train_tokenizer("latin", {}, 75)
    model = train_tokenizer("latin", make_word_counts("latin"), 76, model_type)
    assert Vocabulary({"latin": model}).piece_counts == {"latin": 76}


def test_training_is_deterministic_across_processes_and_logs_nothing(vocabulary, model_type):
    counts = dict(reversed(make_word_counts("latin").items()))
    program = (
        "import sys; from triveni.pipeline.text.vocabulary import train_tokenizer;"
        f"sys.stdout.buffer.write(train_tokenizer('latin', {counts}, 128, {model_type!r}))"
    )
    process = subprocess.run([sys.executable, "-c", program], capture_output=True, check=True)
    assert (process.stdout, process.stderr) == (vocabulary.models["latin"], b"")


@pytest.mark.parametrize("model", [b"", b"not a model"])
def test_corrupt_model_error_includes_script(model):
    with pytest.raises(InputError, match="tamil"):
        Vocabulary({"tamil": model})


def test_words_are_counted_by_script():
    assert count_words(["हाँ ok 12", "ok мир ə"]) == {
        "cyrillic": {"мир": 1},
        "devanagari": {"हाँ": 1},
        "latin": {"ok": 2, "12": 1},
    }


@FAST_HYPOTHESIS_SETTINGS
@given(st.dictionaries(st.text("abc", min_size=1), st.integers(1, 10**9), min_size=1))
def test_subsample_respects_size_limit_and_word_frequencies(counts):
    size = sum(count * (len(word) + 1) for word, count in counts.items())
    fraction, sample = min(_MAX_TEXT_BYTES / size, 1), _subsample_counts(counts)
    assert all(abs(sample.get(word, 0) - fraction * count) <= 1 for word, count in counts.items())
    assert fraction < 1 or sample == counts


def test_text_over_size_limit_trains_same_model_as_subsample(monkeypatch):
    counts = make_word_counts("latin")
    size = sum(count * (len(word) + 1) for word, count in counts.items())
    expected = train_tokenizer("latin", counts, 128)
    monkeypatch.setattr("triveni.pipeline.text.vocabulary._MAX_TEXT_BYTES", size)
    assert train_tokenizer("latin", {word: n * 1000 for word, n in counts.items()}, 128) == expected


@pytest.mark.parametrize(("balance", "smaller"), [(1, 4), (0.5, 10), (0, 25)])
def test_language_weight_is_size_to_the_power_of_balance(balance, smaller):
    large, small = Counter(a=24, b=1), Counter(w=1, x=1, y=1, z=1)
    merged = merge_word_counts([small, large], balance)
    assert merged.total() == 25 + smaller and merged >= large + small
    assert merge_word_counts([large], balance) == large
