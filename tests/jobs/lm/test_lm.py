"""The language model is a normalized distribution, and its training text excludes held-out text."""

import json
import math
import shutil
import sys
from collections import Counter

import kenlm
import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq
import pytest

from tests.support.decoding import make_decoder, make_scripted_outputs
from tests.support.untrained_run import create_untrained_run
from triveni import Recogniser
from triveni.jobs.cli import main
from triveni.jobs.config.recipe_files import load_recipe
from triveni.jobs.lm.build import train_language_model
from triveni.jobs.lm.kneser_ney import _estimate_discounts, estimate_ngram_model
from triveni.jobs.lm.training_text import collect_sentences
from triveni.jobs.lm.tuning import TuningExample, score_examples, tune_lm_weights
from triveni.jobs.runtime import node_checks
from triveni.model.decoding.decoder import Decoder
from triveni.model.decoding.language_model import build_lm_files
from triveni.model.decoding.settings import Decoding
from triveni.model.package.package import Package
from triveni.model.scoring.score import Score
from triveni.model.settings import Compute
from triveni.pipeline.prep.clips import read_clips
from triveni.pipeline.prep.directory import PrepDirectory, Summary
from triveni.pipeline.text.vocabulary import Vocabulary
from triveni.storage.store import Store


def generate_zipf_sentences(count):
    rng = np.random.default_rng(count)
    return [
        " ".join(f"w{n % 150}" for n in rng.zipf(1.4, rng.integers(1, 9))) for _ in range(count)
    ]


def load_arpa(arpa, directory):
    (path := directory / "model.arpa").write_bytes(arpa)
    return kenlm.Model(str(path))


@pytest.mark.parametrize(
    ("sentences", "max_ngrams"),
    [
        (["a"], 99),
        (["क ख", "क ख ग क ख"], 99),
        (generate_zipf_sentences(900), 10**6),
        (generate_zipf_sentences(900), 400),
    ],
)
def test_probabilities_sum_to_one_in_every_context(sentences, max_ngrams, tmp_path):
    arpa, ngrams = estimate_ngram_model(sentences, max_ngrams)
    model, words = load_arpa(arpa, tmp_path), {*" ".join(sentences).split(), "</s>", "unseen"}
    assert model.order == 4 and sum(ngrams[1:]) <= max_ngrams and ngrams[0] == len(words) + 1
    for sentence in [*sentences[:15], "unseen w1 w1 a"]:
        for stop in range(len(sentence.split()) + 1):
            context = " ".join(sentence.split()[:stop])
            scores = (list(model.full_scores(f"{context} {w}", eos=False))[-1][0] for w in words)
            assert sum(10**score for score in scores) == pytest.approx(1, abs=1e-3)


def test_probabilities_match_reference_kneser_ney_recursion(tmp_path):
    sentences = generate_zipf_sentences(900)
    padded = [("<s>", *sentence.split(), "</s>") for sentence in sentences]
    raw_counts = Counter(
        tokens[i : i + n]
        for tokens in padded
        for n in range(1, 5)
        for i in range(len(tokens) - n + 1)
    )
    continuations = Counter(gram[1:] for gram in raw_counts)
    counts = {gram: continuations[gram] or n for gram, n in raw_counts.items() if gram != ("<s>",)}
    orders = [{gram: n for gram, n in counts.items() if len(gram) == size} for size in range(1, 5)]

    def compute_probability(context, word):
        lower = compute_probability(context[1:], word) if context else 1 / (len(orders[0]) + 1)
        order = orders[len(context)]
        discount = _estimate_discounts(np.array(list(order.values())))
        successors = {gram[-1]: n for gram, n in order.items() if gram[:-1] == context}
        backoff_mass, count = (
            sum(discount[min(n, 3)] for n in successors.values()),
            successors[word],
        )
        return (count - discount[min(count, 3)] + backoff_mass * lower) / sum(successors.values())

    model = load_arpa(estimate_ngram_model(sentences).arpa, tmp_path)
    for sentence, tokens in zip(sentences[:5], padded, strict=False):
        expected = sum(
            math.log10(compute_probability(tokens[max(i - 3, 0) : i], tokens[i]))
            for i in range(1, len(tokens))
        )
        assert model.score(sentence) == pytest.approx(expected, abs=1e-3)
    assert _estimate_discounts(np.repeat([1, 2, 3, 4], [12, 6, 3, 1])) == pytest.approx(
        [0, 0.5, 1.25, 7 / 3]
    )


def test_tuning_improves_on_default_weights():
    arpa = estimate_ngram_model(["a ab", "a a ab"]).arpa
    decoder = make_decoder(decode="lm", extra_files=build_lm_files(arpa))
    candidates = decoder.select_candidates(*make_scripted_outputs(("en", "▁a _ a/▁/_/▁a/म/ம/م/b")))
    examples = [TuningExample("aa", candidates, [0, 0, 0, 0, 1])]
    weights, tuned = tune_lm_weights(decoder, examples)
    assert score_examples(decoder, examples).word_edits > tuned.word_edits == 0
    tuned_decoder = make_decoder(decode="lm", extra_files=build_lm_files(arpa, weights))
    assert score_examples(tuned_decoder, examples) == tuned


@pytest.fixture(scope="module")
def run(tmp_path_factory):
    """A run whose model outputs only blanks."""
    return create_untrained_run(tmp_path_factory.mktemp("lm"), blank_bias=20)


@pytest.mark.slow
def test_held_out_sentences_are_excluded_despite_case_punctuation_or_context(run, tmp_path):
    summary, streams = run.prep.load_record(Summary), run.read_recipe().streams
    sets = summary.dev, *summary.eval.values()
    held_out_texts = [
        clip.text for clips in sets for clip in read_clips(run.prep.get_clip_files(clips))
    ]
    forms = "{}", "“{}!”", "He said {} and left", "Well. {}. Quite so."
    lines = [form.format(text.upper()) for text in held_out_texts for form in forms]
    lines += ["A new one. And ANOTHER।", "", "a new one", "привет"]
    (extra := tmp_path / "extra.txt").write_text("\n".join(lines), "utf-8-sig", newline="\r\n")

    base_sentences, base_counts = collect_sentences(run.prep, streams, [])
    sentences, excluded = collect_sentences(run.prep, streams, [extra])
    assert len(base_sentences) + sum(base_counts.values()) == sum(
        s.rows for s in summary.streams.values()
    )
    assert sentences == [*base_sentences, "a new one", "and another"]
    assert not any(text in sentence for text in held_out_texts for sentence in sentences)
    added = {reason: count - base_counts[reason] for reason, count in excluded.items()}
    assert added == {"held_out": 6 * len(held_out_texts), "unspellable": 1, "repeated": 1}


def test_native_script_text_uses_native_column_and_excludes_latin(run, tmp_path):
    prep = PrepDirectory(Store(str(shutil.copytree(run.prep.store.url, tmp_path / "prep"))))
    stream = run.read_recipe().streams[0]
    rows = {"text": ["नया table", "नया घर", "नयी file"], "native": ["नया टेबल", None, None]}
    pq.write_table(pa.table(rows), prep.get_rows_file(stream).url)
    assert collect_sentences(prep, [stream], [])[0] == rows["text"]
    sentences, excluded = collect_sentences(prep, [stream], [], uses_native_script=True)
    assert (sentences, excluded["unspellable"]) == (["नया टेबल", "नया घर"], 1)


def test_node_check_reports_missing_kenlm(tmp_path, monkeypatch):
    def find_problems(*overrides):
        recipe = load_recipe("smoke", [f"host.cache_dir={tmp_path}", *overrides])
        return node_checks._inspect_local_node(
            "here", {}, recipe, [], Store(str(tmp_path)), True
        ).problems

    (tmp_path / "driver").touch()
    assert not find_problems("language_model=true")
    monkeypatch.setitem(sys.modules, "kenlm", None)
    assert not find_problems()
    assert "pip install camel-kenlm" in find_problems("language_model=true")[0]


def run_lm_command(*arguments):
    with pytest.raises(SystemExit) as exit_info:
        main(["lm", *map(str, arguments)])
    return exit_info.value.code


@pytest.mark.slow
def test_command_adds_model_and_tuned_weights_to_package(run, tmp_path, capsys):
    weights = Package.from_directory(run.package).weights
    (extra := tmp_path / "extra.txt").write_text("Zebras graze.")
    assert run_lm_command(run.store, "--text", extra, "--json") == 0
    result, package = json.loads(capsys.readouterr().out), Package.from_directory(run.package)
    vocabulary = Vocabulary(package.tokenizers)
    lm = Decoder(vocabulary, package.languages, Decoding(decode="lm"), package.extra_files).lm
    assert vars(lm.weights).items() <= result.items() and lm.spelling
    assert "zebras" in lm.unigrams and package.weights == weights
    assert result["dev_clips"] == run.prep.load_record(Summary).dev.clips > 0
    assert result["greedy_wer"] == result["wer"] == 100


@pytest.mark.slow
def test_greedy_wer_uses_transducer_head(tmp_path, capsys, monkeypatch):
    """The CTC head outputs only blanks, so its WER is exactly 100."""
    run = create_untrained_run(tmp_path, blank_bias=20, overrides=["model.variant=v4+transducer"])
    monkeypatch.setattr("triveni.jobs.lm.build.MAX_DEV_CLIPS", 1)
    clip = next(read_clips(run.prep.get_clip_files(run.prep.load_record(Summary).dev)))
    expected_score = Score.from_texts(
        clip.text, Recogniser.load(run.package.url).transcribe(clip.samples).text
    )
    assert run_lm_command(run.store, "--json") == 0
    result = json.loads(capsys.readouterr().out)
    assert result["greedy_wer"] == expected_score.compute_rates()["wer"] > result["wer"] == 100


def test_invalid_input_is_reported_and_package_is_unchanged(run, tmp_path, capsys):
    package = Package.from_directory(run.package)
    (utf16_file := tmp_path / "wide.txt").write_text("नमस्ते", "utf-16")
    for arguments, message in (
        ([run.package], "not a finished run"),
        ([run.store, "--text", tmp_path / "missing.txt"], "missing.txt: No such file"),
        ([run.store, "--text", utf16_file], "wide.txt is not UTF-8"),
    ):
        assert run_lm_command(*arguments) == 2
        assert message in capsys.readouterr().err
    assert Package.from_directory(run.package) == package


@pytest.mark.slow
def test_run_whose_sentences_are_all_held_out_gets_a_model_without_weight(run, monkeypatch, capsys):
    monkeypatch.setattr("triveni.jobs.lm.build.collect_sentences", lambda *_, **__: ([], {}))
    files, statistics = train_language_model(run, [], Compute(compile=False), None)
    assert make_decoder(extra_files=files).lm.weights.alpha == statistics["sentences"] == 0
    assert run_lm_command(run.store) == 2
    assert "Add sentences with --text" in capsys.readouterr().err
