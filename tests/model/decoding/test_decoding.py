"""Decoded words obey the script rules, the searches are exact, and chunking has no effect."""

import itertools
import math
import pickle
import sys
import unicodedata
from collections import defaultdict

import kenlm
import numpy as np
import pytest
import torch

from tests.support.decoding import (
    LANGUAGES,
    decode_outputs,
    join_word_texts,
    make_decoder,
    make_fake_vocabulary,
    make_random_outputs,
    make_scripted_outputs,
)
from triveni.errors import InputError
from triveni.jobs.lm.kneser_ney import estimate_ngram_model
from triveni.model.decoding.beam import GreedySearch, PrefixBeamSearch
from triveni.model.decoding.language_model import (
    OOV_CHARACTER_LOG_PROB,
    FusionWeights,
    build_lm_files,
)
from triveni.pipeline.text.scripts import detect_script, get_language_script

ARPA = estimate_ngram_model(["a ab", "ab a कम", "b कमा", "a a ab", "कम கம"]).arpa
SPELLING_ARPA = estimate_ngram_model(["a", "a b", "b", "क म", "क म ा", "க ம"], order=6).arpa
METHODS = {
    "greedy": {},
    "beam": {"decode": "beam", "beam": 4},
    "lm": {"decode": "lm", "beam": 4, "extra_files": build_lm_files(ARPA)},
    "spelling and hot words": {
        "beam": 4,
        "hotwords": ["ab a", "कमा"],
        "extra_files": build_lm_files(ARPA, FusionWeights(0.4, 1, 1.2, 0.5), SPELLING_ARPA),
    },
}
TINY_PIECES = {"devanagari": ["▁क", "ा"], "latin": ["▁", "▁a", "a"]}

parametrize_methods = pytest.mark.parametrize("method", METHODS.values(), ids=METHODS)


def detect_scripts(words):
    return {detect_script(char) for word in words for char in word.text}


@parametrize_methods
@pytest.mark.parametrize("streaming", [False, True])
def test_every_word_has_one_script_and_starts_with_a_letter(method, streaming):
    for seed in range(8):
        words = decode_outputs(
            make_decoder(**method), *make_random_outputs(seed, 150), streaming=streaming
        )
        assert len(words) > 5
        for word in words:
            assert detect_scripts([word]) == {get_language_script(word.language)}
            assert unicodedata.category(word.text[0]).startswith("L")
            assert 0 < word.confidence <= 1
        times = [frame for word in words for frame in (word.start_frame, word.stop_frame)]
        assert times == sorted(times) and times[-1] <= 150


@parametrize_methods
@pytest.mark.parametrize("language", LANGUAGES)
def test_forced_language_allows_only_its_script_and_latin(method, language):
    words = decode_outputs(make_decoder(language=language, **method), *make_random_outputs(0, 200))
    assert detect_scripts(words) == {"latin", get_language_script(language)}


@parametrize_methods
def test_hindi_and_urdu_never_mix(method):
    decoder, languages = make_decoder(languages=("hi", "ur", "ta", "en"), **method), range(4)
    results = [
        decode_outputs(decoder, *make_random_outputs(n, 150, languages=languages))
        for n in range(10)
    ]
    script_sets = {frozenset(detect_scripts(words) & {"devanagari", "arabic"}) for words in results}
    assert script_sets - {frozenset()} == {frozenset({"devanagari"}), frozenset({"arabic"})}


@pytest.mark.parametrize(
    ("settings", "posterior", "expected"),
    [
        ({}, [0.7, 0, 0.3, 0, 0], "कम"),
        ({}, [0.3, 0, 0.7, 0, 0], "کم"),
        ({}, [0.5, 0, 0.5, 0, 0], "کم"),
        ({"prefer_script": "devanagari"}, [0.1, 0, 0.9, 0, 0], "कम"),
        ({"prefer_script": "arabic"}, [0.9, 0, 0.1, 0, 0], "کم"),
    ],
)
def test_hindi_or_urdu_is_selected_by_preference_then_posterior_then_frames(
    settings, posterior, expected
):
    outputs = make_scripted_outputs(("ur", "▁ک/▁क م/म _ " * 4), ("hi", "▁क/▁ک म/م _"))
    words = decode_outputs(make_decoder(**settings), *outputs, posterior)
    assert join_word_texts(words).split() == [expected] * 5


def test_arabic_script_preference_does_not_affect_marathi():
    words = decode_outputs(
        make_decoder(prefer_script="arabic"), *make_scripted_outputs(("mr", "▁क/▁ک म/م _ " * 9))
    )
    assert {(word.text, word.language) for word in words} == {("कम", "mr")}


@parametrize_methods
def test_script_follows_each_language_span_regardless_of_posterior(method):
    hindi, tamil = "▁क _ म _ " * 5, "▁க _ ம _ " * 5
    outputs = make_scripted_outputs(
        ("hi", f"{hindi} ▁க/▁क _ म _ {hindi}"),
        ("en", "▁a _ b _ " * 3),
        ("ta", f"{tamil} ▁क/▁க _ ம _ {tamil}"),
    )
    words = decode_outputs(make_decoder(**method), *outputs, [0.99, 0, 0, 0.01, 0])
    expected = [("कम", "hi")] * 11 + [("ab", "en")] * 3 + [("கம", "ta")] * 11
    assert [(word.text, word.language) for word in words] == expected


@pytest.mark.parametrize(
    ("frames", "with_rules", "without_rules"),
    [
        ("▁a b म", "ab म", "ab म"),
        ("▁क म b", "कम b", "कम b"),
        ("▁a b ा/_", "ab", "ab ा"),
        ("▁a _/▁क ा", "a का", "a ा"),
        ("▁क ▁ि/_", "क", "क ि"),
        ("▁क ம/म ा", "कमा", "क ம ा"),
    ],
)
def test_word_boundaries_with_and_without_script_rules(frames, with_rules, without_rules):
    outputs = make_scripted_outputs(("hi", frames))
    assert join_word_texts(decode_outputs(make_decoder(), *outputs)) == with_rules
    assert (
        join_word_texts(decode_outputs(make_decoder(script_rules=False), *outputs)) == without_rules
    )


def test_words_have_frame_times_and_end_at_pauses():
    words = decode_outputs(
        make_decoder(), *make_scripted_outputs(("en", "▁ _ ▁a ▁a _ b b" + " _" * 20 + " a/b _"))
    )
    assert [word[:3] for word in words] == [("ab", 2, 7), ("a", 27, 28)]
    assert [word.confidence for word in words] == pytest.approx([1, 0.62], abs=0.01)


def collapse_path(path, vocabulary, *, apply_rules):
    """Return a CTC path's text, or None if it breaks the word rule. Independent of the decoder."""
    text = " "
    for symbol in (symbol for symbol, _ in itertools.groupby(path) if symbol):
        piece = vocabulary.pieces[symbol].replace("▁", " ")
        if piece[0] != " " and (text[-1] == " " or detect_script(text[-1]) != detect_script(piece)):
            if apply_rules and piece == "ा":
                return None
            piece = " " + piece
        text += piece
    return " ".join(text.split())


@pytest.mark.parametrize("apply_rules", [False, True])
def test_unpruned_searches_equal_exhaustive_search(apply_rules, monkeypatch, tmp_path):
    for search_class in (PrefixBeamSearch, GreedySearch):
        monkeypatch.setattr(search_class, "BEAM_THRESHOLD", 1e3)
        monkeypatch.setattr(search_class, "PIECE_THRESHOLD", 1e3)
    (arpa := tmp_path / "model.arpa").write_bytes(ARPA)
    oracle, vocabulary, frames = kenlm.Model(str(arpa)), make_fake_vocabulary(TINY_PIECES), 5
    paths = np.array(list(itertools.product(range(len(vocabulary.pieces)), repeat=frames)))
    texts = [collapse_path(path, vocabulary, apply_rules=apply_rules) for path in paths.tolist()]

    def compute_lm_score(text):
        oov_characters = sum(len(word) for word in text.split() if word not in oracle)
        log_prob = math.log(10) * oracle.score(text) + OOV_CHARACTER_LOG_PROB * oov_characters
        return 0.7 * log_prob + 1.5 * len(text.split())

    def decode_text(outputs, **settings):
        settings |= {"language": "hi"} if apply_rules else {"script_rules": False}
        return join_word_texts(
            decode_outputs(make_decoder(TINY_PIECES, ("hi", "en"), **settings), *outputs)
        )

    for seed in range(25):
        outputs = make_random_outputs(seed, frames, len(vocabulary.pieces), range(2), blank_bias=0)
        log_probs = outputs[0].double().numpy()[range(frames), paths].sum(1)
        valid = [pair for pair in zip(np.exp(log_probs), texts, strict=True) if pair[1] is not None]
        totals = defaultdict(float)
        for probability, text in valid:
            totals[text] += probability
        assert decode_text(outputs) == max(valid)[1]
        assert decode_text(outputs, decode="beam", beam=10_000) == max(totals, key=totals.get)
        best = max(totals, key=lambda text: math.log(totals[text]) + compute_lm_score(text))
        assert decode_text(outputs, lm=str(arpa), alpha=0.7, beta=1.5, beam=10_000) == best


@parametrize_methods
@pytest.mark.parametrize("streaming", [False, True])
def test_result_is_independent_of_chunking(method, streaming):
    decoder, outputs = make_decoder(**method), make_random_outputs(1, 300 if streaming else 2100)
    indices = sorted([0, 1, 1, *np.random.default_rng(0).integers(0, len(outputs[0]), 40).tolist()])
    expected = decode_outputs(decoder, *outputs, streaming=streaming)
    assert decode_outputs(decoder, *outputs, streaming=streaming, split_indices=indices) == expected


@parametrize_methods
def test_streaming_latency_is_at_most_15_frames(method):
    log_probs, lid, posterior = make_random_outputs(2, 400)
    stream, delays = make_decoder(**method).create_stream(streaming=True), []
    for frame in range(400):
        words = stream.decode_log_probs(log_probs[frame : frame + 1], lid[frame : frame + 1])
        delays += [frame + 1 - word.stop_frame for word in words]
    delays += [400 - word.stop_frame for word in stream.flush_words(posterior)]
    assert len(delays) > 20 and max(delays) <= 15


@pytest.mark.parametrize("method", ["greedy", "beam"])
def test_stream_state_size_is_bounded(method):
    log_probs, lid, _ = make_random_outputs(3, 800)
    stream, sizes = make_decoder(**METHODS[method]).create_stream(), []
    for _ in range(8):
        stream.decode_log_probs(log_probs, lid)
        sizes.append(len(pickle.dumps(stream)))
    assert sizes[-1] < 1.05 * sizes[2]


@parametrize_methods
def test_empty_or_nan_outputs_decode_to_no_words(method):
    decoder, (log_probs, lid, posterior) = make_decoder(**method), make_random_outputs(0, 20)
    assert decoder.create_stream().flush_words(posterior) == []
    assert decode_outputs(decoder, log_probs[:0], lid[:0], posterior) == []
    assert decode_outputs(decoder, log_probs * torch.nan, lid * torch.nan) == []


def test_language_model_prefers_in_vocabulary_word(tmp_path):
    outputs = make_scripted_outputs(("en", "▁a _ a/b"))
    assert join_word_texts(decode_outputs(make_decoder(decode="beam"), *outputs)) == "aa"
    assert join_word_texts(decode_outputs(make_decoder(**METHODS["lm"]), *outputs)) == "ab"
    unweighted = make_decoder(**METHODS["lm"], alpha=0, beta=0)
    assert join_word_texts(decode_outputs(unweighted, *outputs)) == "aa"

    (arpa := tmp_path / "saved.arpa").write_text(ARPA.decode(), "utf-8-sig", newline="\r\n")
    (unigrams := tmp_path / "words.txt").write_text("b\nab\n", "utf-8-sig", newline="\r\n")
    assert join_word_texts(decode_outputs(make_decoder(lm=str(arpa)), *outputs)) == "ab"
    assert make_decoder(lm=str(arpa)).lm.unigrams == make_decoder(**METHODS["lm"]).lm.unigrams
    assert make_decoder(lm=str(arpa), unigrams=str(unigrams)).lm.unigrams == ["ab", "b"]


@pytest.mark.parametrize(
    ("settings", "message"),
    [
        ({"decode": "bean"}, "Did you mean 'beam'"),
        ({"language": "hindee"}, "Did you mean 'Hindi'"),
        ({"language": "ml"}, "does not support --language 'ml'"),
        ({"prefer_script": "devnagari"}, "Did you mean 'devanagari'"),
        ({"prefer_script": "arabic", "languages": ("hi", "en")}, "needs both Hindi and Urdu"),
        ({"prefer_script": "arabic", "language": "hi"}, "--prefer-script has no effect"),
        ({"language": "hi", "script_rules": False}, "--language has no effect"),
        ({"beam": 8}, "--beam has no effect"),
        ({"decode": "beam", "alpha": 0.0}, "--alpha has no effect"),
        ({"decode": "greedy", "lm": __file__}, "--lm has no effect"),
        ({"decode": "beam", "beam": 0}, "--beam must be at least 1"),
        ({"decode": "lm", "beta": math.nan}, "--beta must be finite"),
        ({"decode": "lm"}, "triveni lm RUN"),
        ({"lm": "missing.arpa"}, "missing.arpa is not a file"),
        ({"lm": __file__}, "an ARPA or KenLM file"),
        (METHODS["lm"] | {"unigrams": sys.executable}, "a UTF-8 list"),
    ],
)
def test_invalid_settings_are_rejected(settings, message):
    with pytest.raises(InputError, match=message):
        make_decoder(**settings)


def test_missing_kenlm_error_names_the_package(monkeypatch):
    monkeypatch.setitem(sys.modules, "kenlm", None)
    with pytest.raises(InputError, match="pip install camel-kenlm"):
        make_decoder(**METHODS["lm"])
