"""Prep on local shards: shard selection, split keys, duration limits and parent runs."""

import pyarrow.parquet as pq
import pytest

from tests.support.local_loader import (
    prepare_test_loader,
    take_batches,
)
from tests.support.prep_runs import (
    DEV_SETTINGS,
    collect_trained_clip_numbers,
    make_rows,
    read_held_out_clip_numbers,
    run_prep,
    write_source,
)
from tests.support.shards import make_row, write_shard
from triveni.errors import InputError
from triveni.jobs.preparation.pins import compute_data_digests
from triveni.jobs.run_directory.checkpoints import TrainingState
from triveni.pipeline.prep import dev_split, tokenizer_training
from triveni.pipeline.prep.directory import Lexicon, Summary
from triveni.pipeline.prep.exclusion import Exclusion
from triveni.pipeline.prep.shard_selection import select_shards
from triveni.pipeline.prep.source_inspection import SourceInventory
from triveni.pipeline.settings import StreamSource
from triveni.pipeline.shards.listing import Shard
from triveni.storage.store import Store


def select_shard_uris(*streams, seed=0, patterns=1):
    """Return each stream's selected URIs, where each pattern has 100 one-hour shards."""
    shards = [[Shard(f"{n}", f"/{p}/{n}", 3600, "") for n in range(100)] for p in range(patterns)]
    sources = [
        StreamSource(name=f"s{n}", language="hi", files="x", **settings)
        for n, settings in enumerate(streams)
    ]
    inventories = {s.name: SourceInventory([], shards, "", 1) for s in sources}
    selected = select_shards(sources, inventories, seed).values()
    return [{shard.uri for shard in subset} for subset in selected]


def test_hours_select_seeded_subset_with_margin_for_drops():
    [few], [more], [all_uris] = (select_shard_uris({"hours": hours}) for hours in (8, 16, None))
    assert (len(few), len(more), len(all_uris)) == (10, 19, 100)
    assert few < more and [few] != select_shard_uris({"hours": 8}, seed=1)
    assert select_shard_uris({"hours": 500}) == [all_uris]


def test_code_mixed_stream_prefers_unused_shards():
    mixed, ordinary = select_shard_uris({"hours": 5, "code_mixed_only": True}, {"hours": 50})
    assert len(mixed) == 20 and not mixed & ordinary
    mixed, ordinary = select_shard_uris({"hours": 5, "code_mixed_only": True}, {"hours": 76})
    assert (len(ordinary), len(mixed & ordinary)) == (90, 10)


def test_patterns_contribute_equal_shard_counts():
    [subset] = select_shard_uris({"hours": 8}, patterns=2)
    assert sum(uri.startswith("/0/") for uri in subset) == 5


def test_a_subset_is_sized_from_the_data_and_names_stay_unique(tmp_path):
    for number in range(8):
        path = tmp_path / "ab"[number % 2] / f"{number // 2}.parquet"
        write_shard(path, make_rows(range(10 * number, 10 * number + 10)))
    stream = {"name": "two", "language": "en", "files": ["a", "b", "a/0.parquet"]}
    shards = prepare_test_loader(tmp_path, [stream]).pinned_shards.streams["two"]
    assert [shard.name for shard in shards] == [f"{p}:{n}.parquet" for p in "12" for n in range(4)]
    loader = prepare_test_loader(tmp_path, [stream | {"hours": 24 / 3600}])
    assert loader.prep_directory.load_record(Summary).streams["two"].rows == 30


@pytest.mark.slow
def test_limited_eval_set_scores_sample_and_excludes_all_speakers(tmp_path):
    test = write_source(tmp_path, "test", make_rows(range(40)), hours=4.5 / 3600)
    rows = [make_row(100 + n, speaker_id=f"s{n}") for n in range(8)]
    rows += make_rows(range(40), speaker_id="copier") + make_rows(range(200, 260))
    loader = prepare_test_loader(tmp_path, [write_source(tmp_path, "train", rows)], eval=[test])
    scored = read_held_out_clip_numbers(loader, "test")
    assert len(scored) == 4 and scored != [0, 1, 2, 3]
    assert collect_trained_clip_numbers(loader) == set(range(200, 260))


@pytest.mark.slow
def test_a_set_that_is_only_excluded_is_not_copied(tmp_path):
    train, unscored = (
        write_source(tmp_path, n, make_rows(range(k))) for n, k in (("a", 30), ("b", 3))
    )
    loader = prepare_test_loader(tmp_path, [train], also_exclude=[unscored])
    assert collect_trained_clip_numbers(loader) == set(range(5, 30))
    assert (
        not loader.prep_directory.load_record(Summary).eval
        and not (loader.prep_directory.store / "clips").exists()
    )


def test_copy_with_other_speaker_id_is_excluded_from_tokenizer_and_lexicon(tmp_path, monkeypatch):
    words, train = set(), tokenizer_training.train_tokenizer
    monkeypatch.setattr(
        tokenizer_training, "train_tokenizer", lambda s, w, *a: words.update(w) or train(s, w, *a)
    )
    eval_rows = [make_row(n, seconds=1, text="सर्वर [server]") for n in range(3)]
    rows = [row | {"speaker_id": "copier"} for row in eval_rows]
    rows += make_rows(range(10, 20), text="डॉक्टर [doctor]")
    settings = {"language": "hi", "markup": "indicvoices"}
    stream = write_source(tmp_path, "train", rows, loanwords="learn", **settings)
    loader = prepare_test_loader(
        tmp_path, [stream], eval=[write_source(tmp_path, "t", eval_rows, **settings)]
    )
    assert words == {"doctor"}
    assert loader.prep_directory.load_record(Lexicon).languages == {"hi": {"डॉक्टर": "doctor"}}


def test_lexicon_requires_gloss_in_english_streams(tmp_path):
    rows = make_rows(range(5), text="डॉक्टर [doctor] पटना [Patna]")
    glossed = write_source(tmp_path, "hi", rows, "hi", markup="indicvoices", loanwords="learn")
    streams = [glossed, write_source(tmp_path, "en", make_rows(range(5, 9), text="a doctor"))]
    loader = run_prep(tmp_path, streams)
    assert loader.prep_directory.load_record(Lexicon).languages == {"hi": {"डॉक्टर": "doctor"}}

    state = TrainingState(
        recipe={},
        digests=compute_data_digests(loader.pinned_shards, loader.prep_directory),
        backend={},
    )
    run_prep(tmp_path, streams, state)
    loader.prep_directory.save_record(Lexicon({}))
    with pytest.raises(InputError, match="loanword lexicon has changed"):
        run_prep(tmp_path, streams, state)


def test_unintelligible_marker_in_verbatim_column_drops_row(tmp_path):
    rows = make_rows(range(9), said="go home") + make_rows([9], said="go <unintelligible>")
    stream = write_source(tmp_path, "a", rows, markup="tags", columns={"verbatim": "said"})
    assert collect_trained_clip_numbers(prepare_test_loader(tmp_path, [stream])) == set(range(9))


@pytest.mark.slow
def test_dev_selects_whole_recordings_without_speaker_ids(tmp_path):
    rows = [make_row(n, seconds=1, speaker_id="NA", talk=n % 10, text=f"no {n}") for n in range(60)]
    stream = write_source(tmp_path, "talks", rows, columns={"recording": "talk"})
    loader = prepare_test_loader(tmp_path, [stream], dev=DEV_SETTINGS)
    talks = {number % 10 for number in read_held_out_clip_numbers(loader)}
    assert talks and collect_trained_clip_numbers(loader) == {
        n for n in range(60) if n % 10 not in talks
    }
    assert set(loader.prep_directory.load_record(Summary).streams["talks"].drops) == {
        "dev_recording"
    }


def test_dev_reads_few_row_groups_when_speakers_are_interleaved(tmp_path, monkeypatch):
    monkeypatch.setattr(dev_split, "MIN_POOL_BYTES", 0)
    rows = [make_row(n, seconds=0.6, speaker_id=n % 30) for n in range(210)]
    loader = prepare_test_loader(
        tmp_path, [write_source(tmp_path, "a", rows)], dev=DEV_SETTINGS | {"fraction": 0.01}
    )
    assert 0 < len({number // 7 for number in read_held_out_clip_numbers(loader)}) <= 2
    rows_file = loader.prep_directory.get_rows_file(loader.corpus.streams[0])
    selected_numbers = pq.read_table(rows_file.url)["number"].to_pylist()
    assert {n % 30 for n in selected_numbers}.isdisjoint(
        n % 30 for n in read_held_out_clip_numbers(loader)
    )


def test_dev_repeats_no_evaluation_audio(tmp_path):
    rows = [make_row(n % 10, seconds=1, speaker_id=f"x{n // 10}") for n in range(50)]
    test = write_source(tmp_path, "test", make_rows(range(5)))
    loader = prepare_test_loader(
        tmp_path, [write_source(tmp_path, "a", rows)], dev=DEV_SETTINGS, eval=[test]
    )
    assert read_held_out_clip_numbers(loader) == [5, 6, 7, 8, 9]


@pytest.mark.parametrize(
    ("settings", "message"),
    [
        ({"speaker_in": [{"column": "audio.path", "pattern": "(x)"}]}, "matches no row"),
        ({"recording_in": [{"column": "audio.pth", "pattern": "(x)"}]}, "mean 'audio.path'"),
        ({"where": {"gold": True}}, "no column 'gold'"),
        ({"where": {"text": "nothing"}}, "passes `where`"),
    ],
)
def test_mismatched_settings_error_lists_every_source(tmp_path, settings, message):
    rows_without_ids = make_rows(range(4), speaker_id=None)
    eval_sets = [write_source(tmp_path, name, rows_without_ids, **settings) for name in "bc"]
    with pytest.raises(InputError, match=message) as caught:
        prepare_test_loader(
            tmp_path, [write_source(tmp_path, "a", make_rows(range(10, 20)))], eval=eval_sets
        )
    assert "add [b, c] to drop_eval" in str(caught.value)


def test_generated_shards_support_object_store(tmp_path):
    stream = {"name": "tones", "language": "en", "files": "synthetic://tones/en/train"}
    shared = Store(f"memory://{tmp_path.name}")
    stored = run_prep(tmp_path / "a", [stream], options={"shared_store": shared})
    assert stored.pinned_shards.streams["tones"][0].uri.startswith("memory://")
    assert (
        take_batches(stored, 1)[0].digest
        == take_batches(run_prep(tmp_path / "b", [stream]), 1)[0].digest
    )
    shared.remove_path()


@pytest.fixture
def parent(tmp_path):
    streams = [
        write_source(tmp_path, "old", make_rows(range(60))),
        write_source(tmp_path, "hindi", make_rows(range(500, 530), "hi"), "hi"),
    ]
    return run_prep(
        tmp_path / "parent",
        streams,
        dev=DEV_SETTINGS,
        eval=[write_source(tmp_path, "t", make_rows([0]))],
    )


def prepare_child(directory, parent, numbers, keep_tokenizers=(), **settings):
    directory.mkdir(exist_ok=True)
    rows = [make_row(n, seconds=1, text=f"no {n}") for n in numbers]
    streams = [write_source(directory, "new", rows)]
    options, settings["warm_start"] = (
        {"parent_prep": parent.prep_directory},
        {"keep_tokenizers": keep_tokenizers},
    )
    return run_prep(directory, streams, options=options, dev=DEV_SETTINGS, **settings)


@pytest.mark.slow
def test_child_inherits_exclusion_and_selects_dev_from_unseen_rows(tmp_path, parent):
    loader = prepare_child(tmp_path / "child", parent, range(120), seed=3)
    old_dev = {n for n in read_held_out_clip_numbers(parent) if n < 500}
    dev = set(read_held_out_clip_numbers(loader))
    assert old_dev < dev and min(dev - old_dev) >= 60
    assert collect_trained_clip_numbers(loader) == set(range(5, 120)) - dev
    assert set(parent.prep_directory.load_record(Exclusion).dev_keys) < set(
        loader.prep_directory.load_record(Exclusion).dev_keys
    )


@pytest.mark.slow
def test_grandparent_training_rows_are_excluded_from_dev_and_eval(tmp_path, parent):
    middle = prepare_child(tmp_path / "middle", parent, range(200, 230))
    loader = prepare_child(tmp_path / "last", middle, range(60), seed=3)
    assert set(read_held_out_clip_numbers(loader)) == {
        n for n in read_held_out_clip_numbers(parent) if n < 500
    }
    overlapping_set = write_source(
        tmp_path, "heard", make_rows([min(collect_trained_clip_numbers(parent)), 900])
    )
    with pytest.raises(InputError, match=r"heard: 1 of its 2 rows .* also_exclude"):
        prepare_child(tmp_path / "last", middle, range(60), eval=[overlapping_set])


@pytest.mark.slow
def test_child_inherits_languages_and_requested_tokenizers(tmp_path, parent):
    old = parent.prep_directory.read_tokenizers()
    loader = prepare_child(tmp_path / "child", parent, range(100, 130))
    assert (
        loader.prep_directory.load_record(Summary).languages
        == parent.prep_directory.load_record(Summary).languages
    )
    new = loader.prep_directory.read_tokenizers()
    assert new["devanagari"] == old["devanagari"] and new["latin"] != old["latin"]
    for keep_tokenizers in (["latin"], None):
        loader = prepare_child(tmp_path / "child", parent, range(100, 130), keep_tokenizers)
        assert loader.prep_directory.read_tokenizers() == old
    with pytest.raises(InputError, match="tamil: the parent run has only"):
        prepare_child(tmp_path / "child", parent, range(100, 130), ["tamil"])
