"""A recipe alone adds a language, and a script, to a trained model."""

import json
import random
import unicodedata

import pytest
import soundfile
import torch

from tests.support.local_job import (
    create_local_worker,
    open_local_runs,
    prepare_local_run,
    save_initial_weights,
)
from tests.support.local_loader import run_tasks_inline, take_batches, write_recipe
from tests.support.models import make_network, make_pack
from tests.support.released import extract_format_1_run
from tests.support.shards import write_shard, write_stream
from triveni import Decoding, Recogniser
from triveni.errors import InputError
from triveni.jobs.cli import main
from triveni.jobs.config.recipe_files import load_recipe
from triveni.jobs.lm.training_text import collect_sentences
from triveni.jobs.packages.model_card import build_model_card
from triveni.jobs.run_directory.layout import RunDirectory
from triveni.jobs.stages.prep import prepare_run
from triveni.jobs.synthetic.synthesizers import synthesize_tones
from triveni.model.frames import PackedFrames
from triveni.model.package.package import Package
from triveni.model.scoring.normalization import normalize_for_scoring
from triveni.model.training.ctc import compute_padded_ctc
from triveni.model.training.losses import MultiTaskLoss
from triveni.pipeline import audio
from triveni.pipeline.batch import SAMPLE_RATE
from triveni.pipeline.prep.directory import Summary
from triveni.pipeline.text.normalization import normalize_text
from triveni.pipeline.text.scripts import LANGUAGES, Language, detect_script, get_script
from triveni.pipeline.text.transcript import TranscriptError, clean, clean_reference
from triveni.pipeline.text.vocabulary import Vocabulary, train_tokenizer

ADDED_LANGUAGES = {
    "as": {"name": "Assamese", "script": "bengali"},
    "sat": {"name": "Santali", "script": "Ol Chiki"},
}
TEXTS = {"as": ["হʼল", "ৰাতিপুৱা"], "sat": ["ᱡᱚᱦᱟᱨ", "ᱫᱟᱜ bus"]}


def synthesize_clip(text):
    """Synthesize a clip that differs from other texts' clips from its first frame."""
    return synthesize_tones(text.ljust(8, "~"), "", 0)


def write_text_stream(directory, language, texts):
    rows = [
        {"audio": audio.encode_flac(synthesize_clip(text)), "text": text, "speaker_id": language}
        for text in texts
    ]
    files = write_shard(directory / f"{language}.parquet", rows)
    return {"name": language, "language": language, "files": files}


def prepare_test_run(directory, streams, parent=None, **settings):
    file = write_recipe(directory, streams, **settings)
    return prepare_local_run(directory / "run", file, init_from=parent and parent.store)


@pytest.fixture(scope="module")
def fine_tuned(tmp_path_factory):
    """A Hindi run's child after 60 steps on one batch of the added languages, and that batch."""
    directory = tmp_path_factory.mktemp("parent")
    parent, _ = prepare_test_run(
        directory, [write_stream(directory, "hindi", range(4), "hi", shard_count=1)]
    )
    save_initial_weights(parent)

    directory = tmp_path_factory.mktemp("child")
    streams = [write_text_stream(directory, code, texts) for code, texts in TEXTS.items()]
    streams[1]["language"] = "Santali"
    train = {"lr": 0.001, "head_lr_factor": 30, "packs_per_step": 1}
    train["masking"] = {"time_width": 0, "feature_width": 0}
    child, loader = prepare_test_run(
        directory, streams, parent.directory, languages=ADDED_LANGUAGES, train=train
    )
    worker, [batch] = create_local_worker(child), take_batches(loader, 1)
    for step in range(1, 61):
        worker.trainer.run_step(step, batch.packs)
    worker.serialize_state(step)[0].save_to_directory(child.directory.package)
    return child.directory, batch


@pytest.mark.slow
@pytest.mark.usefixtures("no_trailing_silence")
def test_package_transcribes_each_language_in_its_script(fine_tuned):
    recogniser = Recogniser.load(str(fine_tuned[0].package))
    assert recogniser.languages == ("hi", "as", "sat", "en")
    assert recogniser.vocabulary.scripts == ("devanagari", "bengali", "ol_chiki", "latin")
    for code, texts in TEXTS.items():
        hypotheses = recogniser.transcribe([*map(synthesize_clip, texts)])
        assert [(result.text, result.language) for result in hypotheses] == [
            (text, code) for text in texts
        ]
    assert [word.language for word in hypotheses[1].words] == ["sat", "en"]
    decodings = [Decoding(language=name) for name in ("sat", "SANTALI", "Assamese", "Hindi")]
    forced_results = recogniser.transcribe_with_decodings([synthesize_clip("ᱡᱚᱦᱟᱨ")], decodings)
    assert [result.language for [result] in forced_results] == ["sat", "sat", "as", "hi"]
    assert [result.text == "ᱡᱚᱦᱟᱨ" for [result] in forced_results] == [True, True, False, False]
    assert "sat" not in LANGUAGES


@pytest.mark.slow
def test_model_card_and_language_model_text_include_added_languages(fine_tuned):
    run, _ = fine_tuned
    card = build_model_card(Package.from_directory(run.package), None)
    assert b"Hindi, Assamese, Santali, English" in card
    sentences, _ = collect_sentences(run.prep, run.read_recipe().streams, [])
    assert sentences == [*TEXTS["as"], *TEXTS["sat"]]


def test_only_scripts_with_g2p_rules_have_phonetic_targets(fine_tuned):
    labels = [utterance.labels for pack in fine_tuned[1].packs for utterance in pack.utterances]
    assert {(row.language_index, row.phones is None) for row in labels} == {(1, False), (2, True)}


def test_row_without_phonetic_targets_has_zero_phonetic_loss():
    network, pack = make_network(), make_pack(0)
    objective = MultiTaskLoss(network.heads, [1, 1, 1], compute_padded_ctc)
    frames = PackedFrames.from_packs([pack], network.device)
    labels = [utterance.labels for utterance in pack.utterances]
    with torch.no_grad():
        view = network.run_adapted_layers(network.run_frozen_layers(frames), frames)

    def compute_loss(indices):
        rows = [row if n in indices else row._replace(phones=None) for n, row in enumerate(labels)]
        return objective.compute_loss_sums([view], frames, rows)["phonetic"].item()

    assert compute_loss([]) == 0 < compute_loss([0])
    assert compute_loss([0]) + compute_loss(range(1, len(labels))) == pytest.approx(
        compute_loss(range(len(labels)))
    )


def test_child_run_inherits_added_languages(fine_tuned, tmp_path):
    parent, streams = fine_tuned[0], [write_text_stream(tmp_path, "Santali", TEXTS["sat"])]
    with pytest.raises(InputError, match="writes 'sat' in ol_chiki, and this recipe in odia"):
        prepare_test_run(tmp_path, streams, parent, languages={"sat": {"script": "oriya"}})
    run = (child := prepare_test_run(tmp_path, streams, parent)[0]).directory
    assert run.prep.load_record(Summary).added == parent.prep.load_record(Summary).added
    assert run.prep.read_tokenizers() == parent.prep.read_tokenizers()
    save_initial_weights(child)
    [resumed] = open_local_runs(run.store, tmp_path / "recipe.yaml")
    assert resumed.recipe == child.recipe


@pytest.mark.parametrize(
    ("override", "message"),
    [
        ("languages.sat.script=olchiki", "Did you mean 'ol_chiki'"),
        ("languages.sat={script: ol_chiki, nam: S}", "sat.nam: no such setting. Did you mean"),
        ("languages.sat.name=Santali", "languages.sat.script: Field required"),
        ("languages=[sat]", "languages: Input should be a valid dictionary"),
        ("languages.th.script=thai", "no spaces between words"),
        ("languages.hi.script=arabic", "is built in"),
        ("languages.hin.script=arabic", "'hin' is already in use"),
        ("languages.cs.script=latin", "'cs' is already in use"),
        ("languages.bho={name: Hindi, script: devanagari}", "'Hindi' is already in use"),
        ("languages.Santali.script=ol_chiki", "two or three lowercase letters"),
        ("streams.hindi.language=sat", "Declare any other in the recipe"),
        ("seed=2024-13-45", "seed: Input should be a valid integer"),
    ],
)
def test_invalid_language_setting_is_reported(override, message):
    with pytest.raises(InputError, match=message):
        load_recipe("smoke", [override])


def test_letters_outside_the_tokenizer_alphabet_are_reported(tmp_path):
    streams = [write_text_stream(tmp_path, "sd", ["ٻار", "گھر"])]
    with pytest.raises(InputError, match=r"50% of the words of sd .* cannot encode: ٻ"):
        prepare_test_run(tmp_path, streams, languages={"sd": {"script": "arabic"}})
    with pytest.raises(InputError, match=r"tokenizer\.pieces_by_script\.hangul"):
        train_tokenizer("hangul", {}, 768)


@pytest.mark.parametrize("script", ["ol_chiki", "meetei_mayek", "sinhala", "cyrillic"])
def test_random_words_round_trip_through_normalizer_and_tokenizer(script):
    rng, alphabet = random.Random(0), get_script(script).letters
    words = [unicodedata.normalize("NFC", "".join(rng.choices(alphabet, k=4))) for _ in range(200)]
    vocabulary = Vocabulary({script: train_tokenizer(script, {}, 768)})
    for word in words:
        assert (normalize_text(word), detect_script(word)) == (word, script)
        assert vocabulary.decode_ids(vocabulary.encode_text(word)) == word
    with pytest.raises(TranscriptError, match="wrong_script"):
        clean(f"घर {alphabet}", "hi")


@pytest.mark.parametrize(
    ("script", "raw", "text"),
    [
        ("bengali", "কাম হ'ল, গ’ল", "কাম হʼল গʼল"),
        ("bengali", "'হ'ল' বুলি ‘ঘৰ’", "হʼল বুলি ঘৰ"),
        ("devanagari", "बर' राव boys'", "बरʼ राव boys"),
        ("cyrillic", "П'ять", "пʼять"),
        ("tamil", "க'ல", "க ல"),
        ("sinhala", "\u200dශ්\u200dරී ලං\u200dකා", "ශ්\u200dරී ලංකා"),
    ],
)
def test_added_language_keeps_apostrophes_and_joiners(script, raw, text):
    known = {"xx": Language(script=script)}
    assert clean(raw, "xx", known_languages=known).text == clean_reference(raw, "xx").text == text
    assert (normalize_text(text), normalize_for_scoring(text)) == (text, normalize_for_scoring(raw))
    vocabulary = Vocabulary({name: train_tokenizer(name, {}, 768) for name in (script, "latin")})
    assert vocabulary.decode_ids(vocabulary.encode_text(text)) == text


def test_built_in_language_splits_words_at_apostrophes():
    assert clean("দু'জন", "bn").text == "দু জন"


def test_language_model_text_keeps_apostrophes_and_excludes_held_out_text(tmp_path):
    streams = [write_text_stream(tmp_path, "as", TEXTS["as"])]
    eval_set = write_text_stream(tmp_path, "bn", ["দু'জন এল"])
    run, _ = prepare_test_run(tmp_path, streams, eval=[eval_set], languages=ADDED_LANGUAGES)
    (text := tmp_path / "more.txt").write_text("দু'জন এল\nঘৰলৈ গ'ল\n")
    sentences, drop_counts = collect_sentences(run.directory.prep, run.recipe.streams, [text])
    assert (sentences, drop_counts["held_out"]) == ([*TEXTS["as"], "ঘৰলৈ গʼল"], 1)


def test_letter_missing_from_an_inherited_tokenizer_is_reported(tmp_path):
    parent = RunDirectory.from_location(str(extract_format_1_run(tmp_path / "parent")))
    streams = [write_text_stream(tmp_path, "brx", ["बर'"])]
    recipe_file = write_recipe(tmp_path, streams, languages={"brx": {"script": "devanagari"}})
    recipe, run = load_recipe(recipe_file), RunDirectory.from_location(str(tmp_path / "run"))
    with pytest.raises(InputError, match=r"cannot encode: ʼ\. .* warm_start\.keep_tokenizers"):
        prepare_run(recipe, run, None, run_tasks_inline, parent_prep=parent.prep)


def test_import_declares_the_language_in_its_recipe(tmp_path, capsys):
    for index, text in enumerate(TEXTS["sat"]):
        soundfile.write(tmp_path / f"{index}.wav", synthesize_clip(text), SAMPLE_RATE)
    (tmp_path / "a.csv").write_text("file_name,text\n0.wav,ᱡᱚᱦᱟᱨ\n1.wav,घर\n")
    options = ["--out", str(tmp_path / "out"), "--language", "sat", "--script", "Ol Chiki"]
    with pytest.raises(SystemExit):
        main(["import", str(tmp_path / "a.csv"), *options, "--json"])
    summary = json.loads(capsys.readouterr().out)
    assert (summary["imported"], summary["dropped"]) == (1, {"wrong_script": 1})
    assert load_recipe(summary["recipe"]).languages["sat"].script == "ol_chiki"
