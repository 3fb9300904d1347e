"""The output trains as a stream, and its model-labelled rows never become held-out clips."""

import pytest

from tests.support.prep_runs import (
    DEV_SETTINGS,
    collect_trained_clip_numbers,
    make_rows,
    read_held_out_clip_numbers,
    run_prep,
    write_source,
)
from tests.support.shards import write_shard
from triveni.errors import InputError
from triveni.jobs.evaluation.sources import load_run_eval_sets
from triveni.jobs.run_directory.layout import RunDirectory
from triveni.pipeline.prep.directory import Summary


@pytest.fixture
def label_rows(labeller, tmp_path):
    """Return a function that labels rows, and returns the stream of the output."""

    def label(rows, *options):
        labeller.run_label(write_shard(tmp_path / "source.parquet", rows), *options)
        return {"name": "labels", "language": "en", "files": str(labeller.output_directory)}

    return label


def get_drops(loader):
    return loader.prep_directory.load_record(Summary).streams["labels"].drops


def test_each_threshold_applies_to_its_kind_of_row(label_rows, tmp_path):
    rows = [*make_rows(range(10), text=None), *make_rows([10, 11]), *make_rows([12], text="no way")]
    loader = run_prep(tmp_path, [label_rows(rows) | {"min_confidence": 0.7, "max_cer": 20}])
    assert collect_trained_clip_numbers(loader) == {7, 8, 9, 10, 11}
    assert get_drops(loader) == {"low_confidence": 7, "high_cer": 1}
    assert "labels has 3 model-labelled rows." in loader.prep_directory.load_record(Summary).notes


@pytest.mark.parametrize("mark", ["automatic", "hypothesis column", "recipe key"])
def test_model_labelled_rows_are_never_dev_clips(label_rows, tmp_path, mark):
    rows = make_rows(range(100, 150))
    if mark == "automatic":
        stream = label_rows(rows, "--ignore-column", "text")
    elif mark == "hypothesis column":
        stream = label_rows(rows) | {"columns": {"text": "hypothesis"}}
    else:
        stream = write_source(tmp_path, "labels", rows, model_labelled=True)
    transcribed = write_source(tmp_path, "transcribed", make_rows(range(25)))
    loader = run_prep(tmp_path, [transcribed, stream], dev=DEV_SETTINGS)
    numbers = read_held_out_clip_numbers(loader)
    assert numbers and max(numbers) < 100


@pytest.mark.parametrize(
    ("corpus", "expected"),
    [("", {"eval_speaker": 5}), ("calls", {"eval_speaker": 5}), ("unrelated", {})],
)
def test_held_out_speakers_are_excluded_even_without_a_corpus(
    label_rows, tmp_path, corpus, expected
):
    stream = label_rows(make_rows(range(10), text=None)) | {"corpus": corpus}
    rows = make_rows([50], speaker_id="S1", text="something else")
    loader = run_prep(
        tmp_path, [stream], eval=[write_source(tmp_path, "test", rows, corpus="calls")]
    )
    assert get_drops(loader) == expected


def test_copy_of_evaluation_audio_is_not_trained_on(label_rows, tmp_path):
    stream = label_rows(make_rows(range(4), text=None, speaker_id=None))
    test_set = write_source(tmp_path, "test", make_rows([2], text="something else"))
    assert collect_trained_clip_numbers(run_prep(tmp_path, [stream], eval=[test_set])) == {0, 1, 3}


def test_rows_of_other_languages_test_splits_and_silence_are_dropped(tmp_path):
    changes = [{}, {"language": "hi"}, {"split": "test"}, {"text": ""}]
    defaults = {"model_labelled": True, "language": "en", "split": None}
    rows = [row | change for row, change in zip(make_rows(range(4)), changes, strict=True)]
    loader = run_prep(tmp_path, [write_source(tmp_path, "labels", [defaults | r for r in rows])])
    assert get_drops(loader) == {"other_language": 1, "held_out_split": 1, "no_speech": 1}


def test_model_labelled_evaluation_set_is_rejected(label_rows, tmp_path):
    test_set = label_rows([*make_rows([50, 51], text=None), *make_rows([52])])
    streams = [write_source(tmp_path, "talk", make_rows(range(5)))]
    with pytest.raises(InputError, match="2 model-labelled rows"):
        run_prep(tmp_path, streams, eval=[test_set])
    loader = run_prep(tmp_path, streams, eval=[test_set | {"where": {"model_labelled": False}}])
    assert read_held_out_clip_numbers(loader, "labels") == [52]


@pytest.mark.parametrize(
    ("settings", "message"),
    [
        ({"min_confidence": 0.5}, "applies to model-labelled rows"),
        ({"min_confidence": 0.5, "model_labelled": True}, "column 'confidence'"),
        ({"max_cer": 10}, "column 'cer'"),
        ({"min_confidence": 80}, "at most 1"),
    ],
)
def test_threshold_without_effect_is_rejected(tmp_path, settings, message):
    with pytest.raises(InputError, match=message):
        run_prep(tmp_path, [write_source(tmp_path, "talk", make_rows(range(3)), **settings)])


def test_evaluation_items_have_the_ids_of_their_source(tmp_path):
    sets = [
        write_source(tmp_path, "with-ids", make_rows([50], id=7)),
        write_source(tmp_path, "with-paths", make_rows([60])),
    ]
    run_prep(tmp_path, [write_source(tmp_path, "talk", make_rows(range(5)))], eval=sets)
    run = RunDirectory.from_location(str(tmp_path / "run"))
    items = [s.items[0] for s in load_run_eval_sets(run, run.read_recipe().eval)]
    assert [item.id_fields["source_id"] for item in items] == ["7", "60.flac"]
