"""Error rates match their definitions, and confidence intervals have their nominal coverage."""

import itertools
import tracemalloc

import jiwer
import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from rapidfuzz.distance import Levenshtein

from triveni.model.scoring import lid, vaani, vistaar
from triveni.model.scoring.bootstrap import compare_with_bootstrap
from triveni.model.scoring.normalization import normalize_for_scoring
from triveni.model.scoring.rules import Reference, get_scoring_rule
from triveni.model.scoring.score import Score
from triveni.pipeline.text.normalization import normalize_text
from triveni.pipeline.text.scripts import SCRIPTS


@pytest.mark.slow
def test_cer_and_wer_match_jiwer_in_every_script():
    rng, references, hypotheses = np.random.default_rng(0), [], []
    for script in itertools.islice(itertools.cycle(SCRIPTS.values()), 10_000):
        letters = rng.choice([*script.alphabet, *" " * (len(script.alphabet) // 5)], (2, 30))
        corrupted = np.where(rng.random(30) < 0.2, letters[1], letters[0])[: rng.integers(31)]
        references.append(normalize_for_scoring("".join(letters[0])))
        hypotheses.append(normalize_for_scoring("".join(corrupted)))
    total = sum(map(Score.from_texts, references, hypotheses), Score())
    assert total.clips == 10_000
    rates = total.compute_rates()
    assert rates["cer"] == pytest.approx(100 * jiwer.cer(references, hypotheses), abs=1e-9)
    assert rates["wer"] == pytest.approx(100 * jiwer.wer(references, hypotheses), abs=1e-9)


@pytest.mark.parametrize(
    ("first", "second"),
    [
        ("അവൻ", "അവന്"),
        ("അവന്\u200d", "അവൻ"),
        ("হঠাৎ", "হঠাত্"),
        ("२५", "25"),
        ("۲۵", "25"),
        ("२५वें", "25वें"),
        ("वाऱ्या", "वार्या"),
        ("\u06cc\u0647", "\u06cc\u06c1"),
        ("\u06a9\u0650\u062a\u0640\u0627\u0628", "\ufb90\ufe98\ufe8e\ufe8f"),
        ("Hello,  World!", "hello world"),
        ("സ\u0d57കര്യം", "സ\u0d4cകര്യം"),
        ("എ\u0d28\u0d4dറെ", "എ\u0d7b\u0d4dറെ"),
        ("\u0a07ਹ", "\u0a72\u0a3fਹ"),
        ("\u0906म", "\u0905\u093eम"),
        ("\u0914र", "\u0905\u093e\u0948र"),
        ("\u0986ম", "\u0985\u09beম"),
        ("\u0a8fક", "\u0a85\u0ac7ક"),
        ("گ\u0626ے", "گ\u06cc\u0654ے"),
        ("स्वत:च अत: दु:ख", "स्वतःच अतः दुःख"),
        ("দু:খ", "দুঃখ"),
        ("नाम:राम मन: बात:", "नाम राम मन बात"),
        ("₹1,50,000, 1,234,567.5 २,५००", "150000 1234567 5 2500"),
        ("1,2,3 10,20 100, 200 1,2345", "1 2 3 10 20 100 200 1 2345"),
    ],
)
def test_normalization_unifies_orthographic_variants(first, second):
    assert normalize_for_scoring(first) == normalize_for_scoring(second) != ""


def test_normalization_preserves_spelling_differences():
    assert normalize_for_scoring("हँसी") != normalize_for_scoring("हंसी")
    assert normalize_for_scoring("किताब") != normalize_for_scoring("कातिब")


@pytest.mark.parametrize("hypothesis", ["स्वतःच 150000", "स्वत:च 1,50,000", "स्वत च 1 50 000"])
def test_normalized_reference_keeps_published_word_boundaries(hypothesis):
    published = "स्वत:च 1,50,000"
    reference = Reference("mr", normalize_text(published), (), (published,))
    score = get_scoring_rule("standard")(reference, hypothesis)
    assert (score.words, score.character_edits) == (2, 0)


@pytest.mark.slow
def test_alternative_spellings_take_linear_memory():
    reference, alternative, hypothesis = "bag घर " * 600, "बैग घर " * 600, "bag घर बैग घर " * 300
    tracemalloc.start()
    score = Score.from_texts(reference, hypothesis, [alternative])
    _, peak_bytes = tracemalloc.get_traced_memory()
    tracemalloc.stop()
    assert (score.by_word_character_edits, score.word_edits) == (0, 300)
    assert peak_bytes < 4_000_000  # A row for each word would take 40 MB.


def test_alternative_spellings_match_per_sentence_and_per_word():
    rates = Score.from_texts(
        "मेरा phone और bag", "मेरा फोन और bag", ["मेरा फोन और बैग"]
    ).compute_rates()
    expected = {"cer": 5 / 17, "sn_cer": 3 / 17, "sn_cer_by_word": 0, "wer": 1 / 4, "sn_wer": 0}
    assert rates == pytest.approx({"script_error": 0} | {k: 100 * v for k, v in expected.items()})


def test_code_mixed_cer_matches_published_score():
    middle = "के अंदर एक बड़ी सी table लगी हुई है जिसके ऊपर कुछ golden colour का colour है और नीचे"
    score = Score.from_texts(f"इस फोटो {middle} पहिए बने हुए हैं", f"इस photo {middle} पइिया बने हुए हैं")
    assert round(score.compute_rates()["cer"], 1) == 7.3


def test_script_error_ignores_digits_and_empty_reference_is_not_counted():
    rates = Score.from_texts("घर चलो", "घर 25 چلو home").compute_rates()
    assert rates["script_error"] == pytest.approx(200 / 3)
    assert Score.from_texts(" ... ", "anything") == Score()


SLOTS = [["घर"], ["चलो"], ["bag", "बैग"], ["on", "ऑन"], ["cell phone", "मोबाइल"]]


@pytest.mark.slow
@settings(derandomize=True, deadline=None, max_examples=300)
@given(
    st.lists(st.sampled_from(SLOTS), min_size=1, max_size=4),
    st.lists(
        st.sampled_from(["घर", "बैग", "bag", "ba", "ऑन", "cell", "phone", "मोबा", "1"]), max_size=8
    ),
)
def test_per_word_distance_is_minimum_over_all_spelling_combinations(slots, hypothesis_words):
    slots = [choices for index, slot in enumerate(slots) for choices in (slot, [str(index)])]
    latin, native = (" ".join(slot[side] for slot in slots) for side in (0, -1))
    hypothesis = " ".join(hypothesis_words)
    score = Score.from_texts(latin, hypothesis, [native])
    mixtures = [" ".join(words) for words in itertools.product(*slots)]
    assert score.by_word_character_edits == min(
        Levenshtein.distance(m, hypothesis) for m in mixtures
    )
    assert score.sn_word_edits == min(
        Levenshtein.distance(m.split(), hypothesis_words) for m in mixtures
    )


@pytest.mark.parametrize(
    ("language", "raw", "expected"),
    [
        ("hi", "धीरे-धीरे चलो, OK।", "धीरेधीरे चलो OK"),
        (
            "hi",
            "“\u0929\u200d\u0958” \u0972—क\u200bख…",
            '"\u0928\u093c\u0915\u093c" \u090f - क ख...',
        ),
        ("ml", "അവന്\u200d \u0d15\u0d57 \u0d15\u0d46\u0d3e", "അവൻ \u0d15\u0d4c \u0d15\u0d4a"),
        ("kn", "\u0c95\u0cc6\u0cc2\u0cd5", "\u0c95\u0ccb"),
        ("ur", "یہ\u200c “ہے”۔", "یہ\u200c “ہے”"),
    ],
)
def test_vistaar_normalizer_output(language, raw, expected):
    assert vistaar.normalize_vistaar(raw, language) == expected


def test_vistaar_scores_an_empty_reference_as_one_word():
    assert vistaar.score_vistaar("।", "हाँ जी", "hi").compute_rates()["wer"] == 200


@pytest.mark.parametrize(
    ("references", "hypothesis", "edits", "words"),
    [
        (["यह लाल घर है", "ये लाल मकान है", "यह लाल मकान है"], "ये लाल घर है", 0, 4),
        (["यह बहुत बहुत बड़ा है"] * 3, "यह बड़ा है", 1, 4),
        (["<noise> एक बैग {bag} है।", "एक बैग है"], "एक bag है, जी", 2, 3),
    ],
)
def test_vaani_rule_combines_references_per_word(references, hypothesis, edits, words):
    assert vaani.score_vaani(references, hypothesis) == Score(
        clips=1, word_edits=edits, words=words
    )


@pytest.mark.slow
def test_interval_coverage_requires_resampling_speakers():
    rng, covered = np.random.default_rng(0), {"speakers": 0, "clips": 0}
    speakers = np.repeat(range(30), 10)
    for _ in range(40):
        edits = rng.binomial(50, rng.beta(4, 16, 30)[speakers])
        scores = [Score(clips=1, character_edits=int(n), characters=50) for n in edits]
        for name, units in {"speakers": speakers, "clips": range(300)}.items():
            low, high = compare_with_bootstrap([scores], units)[0]["intervals"]["cer"]
            covered[name] += low < 20 < high
    assert covered["speakers"] >= 35 and covered["clips"] < 30


def test_paired_bootstrap_detects_constant_gain_and_needs_two_speakers():
    worse = [Score(clips=1, character_edits=1 + 3 * n, characters=100) for n in range(20)]
    better = [Score(clips=1, character_edits=3 * n, characters=100) for n in range(20)]
    first, second = compare_with_bootstrap([worse, better], range(20))
    assert second["difference_intervals"]["cer"] == pytest.approx([-1, -1])
    assert second["intervals"]["cer"][1] > first["cer"]
    assert compare_with_bootstrap([worse], [0] * 20)[0]["intervals"] == {}


def test_lid_accuracy_f1_and_confusion():
    metrics = lid.compute_lid_metrics(
        [("hi", "hi")] * 4 + [("ur", "ur")] * 2 + [("ur", "hi"), ("ur", None)]
    )
    assert metrics["accuracy"] == 75
    assert metrics["macro_f1"] == pytest.approx((800 / 9 + 400 / 6) / 2)
    assert metrics["confusion"] == {"hi": {"hi": 4}, "ur": {"ur": 2, "hi": 1, "none": 1}}
