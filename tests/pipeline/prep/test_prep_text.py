"""Text processing in prep: native labels, Gemma's units and balanced tokenizers."""

import json

import pytest

from tests.support.gemma_tokenizer import serve_gemma_tokenizer, train_small_gemma_tokenizer
from tests.support.local_loader import (
    prepare_test_loader,
    run_tasks_inline,
    take_batches,
    write_recipe,
)
from tests.support.released import extract_format_1_run
from tests.support.shards import make_row, write_shard
from triveni.errors import InputError
from triveni.jobs.config.recipe_files import load_recipe
from triveni.jobs.run_directory.layout import RunDirectory
from triveni.jobs.stages.prep import _compute_basis, prepare_run
from triveni.pipeline.prep.directory import Inventory, Summary
from triveni.pipeline.shards.rows import DroppedRow
from triveni.pipeline.text.vocabulary import Vocabulary

DUAL = {"variant": "dual"}
GEMMA = {"units": "gemma"}
GLOSSED = "नया टिकट [ticket]"


def write_source(directory, name, texts, language="hi", **settings):
    rows = [make_row(n, seconds=1, text=text, speaker_id=name) for n, text in enumerate(texts)]
    files = write_shard(directory / f"{name}.parquet", rows)
    return {"name": name, "language": language, "files": files, "markup": "indicvoices"} | settings


def read_labels(loader):
    """Return by stream each row's (mixed text, native text, `is_native_only`) or drop reason."""
    decode = Vocabulary(loader.prep_directory.read_tokenizers()).decode_ids

    def describe_row(row):
        if isinstance(row, DroppedRow):
            return row.reason
        labels = row.labels
        return (
            decode(labels.pieces),
            labels.native_pieces and decode(labels.native_pieces),
            labels.is_native_only,
        )

    statistics = loader.prep_directory.load_record(Summary).streams
    streams = loader.create_streams(loader.corpus.streams).items()
    return {
        name: set(map(describe_row, s.read_block(0, statistics[name].rows))) for name, s in streams
    }


def read_pieces(loader):
    return set(Vocabulary(loader.prep_directory.read_tokenizers()).pieces)


def test_rows_have_native_labels_where_possible(tmp_path):
    streams = [
        write_source(
            tmp_path, "glossed", [GLOSSED] * 3 + ["मेरा bag", "कमरा 12"], loanwords="learn"
        ),
        write_source(tmp_path, "rewritten", ["एक टिकट"], loanwords="apply"),
        write_source(tmp_path, "native", ["घर चलो", "मेरा bag"], native_only=True),
        write_source(tmp_path, "english", ["ticket ticket"], "en"),
        write_source(tmp_path, "noise", [""], "none"),
    ]
    loader = prepare_test_loader(tmp_path, streams, model=DUAL)
    assert read_labels(loader) == {
        "glossed": {
            ("नया ticket", "नया टिकट", False),
            ("मेरा bag", None, False),
            ("कमरा 12", None, False),
        },
        "rewritten": {("एक ticket", "एक टिकट", False)},
        "native": {("घर चलो", "घर चलो", True)},
        "english": {("ticket ticket", None, False)},
        "noise": {("", (), False)},
    }
    assert loader.prep_directory.load_record(Summary).streams["native"].drops == {
        "no_native_form": 1
    }


def test_adding_native_output_retrains_tokenizer_on_native_words(tmp_path):
    streams = [
        write_source(tmp_path, "s", ["टिकट [ticket]", "टिकटें [tickets]", "टिकटों [tickets]"] * 3)
    ]
    assert "▁टिकट" not in read_pieces(prepare_test_loader(tmp_path, streams))
    assert "▁टिकट" in read_pieces(prepare_test_loader(tmp_path, streams, model=DUAL))


def test_without_a_native_output_native_only_changes_nothing(tmp_path):
    stream = write_source(tmp_path, "s", [GLOSSED, "मेरा bag"])
    expected_digests = [
        batch.digest for batch in take_batches(prepare_test_loader(tmp_path, [stream]), 3)
    ]
    loader = prepare_test_loader(tmp_path, [stream | {"native_only": True}])
    assert read_labels(loader) == {"s": {("नया ticket", None, False), ("मेरा bag", None, False)}}
    assert [batch.digest for batch in take_batches(loader, 3)] == expected_digests


def test_native_only_stream_with_latin_words_is_rejected(tmp_path):
    stream = write_source(tmp_path, "s", ["मेरा bag"], native_only=True)
    with pytest.raises(InputError, match=r"1 no_native_form.*Unset native_only"):
        prepare_test_loader(tmp_path, [stream], model=DUAL)


def test_native_ids_come_first_also_when_a_warm_start_adds_a_script(tmp_path):
    streams = [
        write_source(tmp_path, "en", ["go"], "en"),
        write_source(tmp_path, "ta", ["வா"], "ta"),
    ]
    parent = prepare_test_loader(tmp_path, streams, model=DUAL).prep_directory
    recipe = load_recipe(
        write_recipe(tmp_path, [write_source(tmp_path, "ml", ["വാ"], "ml")], model=DUAL)
    )
    child = prepare_run(
        recipe,
        RunDirectory.from_location(str(tmp_path / "child")),
        None,
        run_tasks_inline,
        parent_prep=parent,
    )
    assert list(parent.read_tokenizers()) == ["tamil", "latin"]
    assert list(child.prep_directory.read_tokenizers()) == ["tamil", "malayalam", "latin"]


def test_format_1_prep_keeps_batch_and_basis_digests(tmp_path):
    directory = RunDirectory.from_location(str(extract_format_1_run(tmp_path / "run")))
    recipe = load_recipe(str(tmp_path / "recipe.yaml"), [f"host.cache_dir={tmp_path}/cache"])
    loader = prepare_run(
        recipe, directory, directory.checkpoints.load_latest_checkpoint().state, run_tasks_inline
    )
    steps = (tmp_path / "run/steps.jsonl").read_text().splitlines()
    assert [batch.digest for batch in take_batches(loader, 6)] == [
        json.loads(s)["batch"] for s in steps
    ]
    # If a new setting changes this, put its default in ADDED_DEFAULTS.
    basis = _compute_basis(
        recipe, directory.prep.load_record(Inventory), loader.pinned_shards, None, (), None
    )
    assert basis.digest.startswith("f175191dccc73b38")


def test_balance_changes_only_a_script_of_several_languages(tmp_path):
    streams = [
        write_source(tmp_path, "hi", ["मेरा घर bag", "मेरा दिन bag"] * 10),
        write_source(tmp_path, "mr", ["माझा phone आहे", "माझा दिवस"], "mr"),
        write_source(tmp_path, "ta", ["நான் போ ok"], "ta"),
    ]
    pooled, balanced = (
        prepare_test_loader(
            tmp_path, streams, tokenizer={"balance": balance}
        ).prep_directory.read_tokenizers()
        for balance in (1, 0)
    )
    assert [script for script in pooled if pooled[script] != balanced[script]] == ["devanagari"]


def test_gemma_units_come_only_from_training_text(tmp_path, hub):
    serve_gemma_tokenizer(hub, tmp_path / "gemma", ["नया टिकट ticket राज़ secret"])
    streams, eval_sets = (
        [write_source(tmp_path, "s", [GLOSSED])],
        [write_source(tmp_path, "t", ["राज़ secret"])],
    )
    loader = prepare_test_loader(tmp_path, streams, eval=eval_sets, tokenizer=GEMMA, model=DUAL)
    units = {piece for piece in read_pieces(loader) if len(piece) > 1}
    assert units == {"<blank>", "▁नया", "▁टिकट", "▁ticket"}


def test_local_tower_requires_tokenizer_and_changed_content_invalidates_prep(tmp_path):
    (tower := tmp_path / "tower").mkdir()
    streams = [write_source(tmp_path, "s", ["घर चलो"])]
    settings = {"tokenizer": GEMMA, "model": {"tower": {"name": str(tower)}}}
    with pytest.raises(InputError, match=r"tower/tokenizer\.json cannot be read"):
        prepare_test_loader(tmp_path, streams, **settings)
    for word in ("घर", "चलो"):
        (tower / "tokenizer.json").write_bytes(train_small_gemma_tokenizer([word]))
        loader = prepare_test_loader(tmp_path, streams, **settings)
        assert read_pieces(loader) & {"▁घर", "▁चलो"} == {f"▁{word}"}


def test_missing_hub_tokenizer_error_includes_file_name(tmp_path, hub):
    with pytest.raises(InputError, match=r"downloading its tokenizer\.json from the Hub failed"):
        prepare_test_loader(tmp_path, [write_source(tmp_path, "s", ["घर"])], tokenizer=GEMMA)


def test_bpe_units_are_merges_of_shorter_pieces(tmp_path):
    streams = [write_source(tmp_path, "en", ["home go", "go home"] * 10, "en")]
    unigram, bpe = (
        read_pieces(prepare_test_loader(tmp_path, streams, tokenizer={"units": units}))
        for units in ("learned", "bpe")
    )
    assert "▁home" in bpe and bpe != unigram
    merges = {first + second for first in bpe for second in bpe}
    assert {piece for piece in bpe if len(piece) > 1} - merges == {"<blank>"}
