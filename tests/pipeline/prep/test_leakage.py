"""No copy of a held-out clip reaches training, dev, a tokenizer, the lexicon or the LM."""

import io
import json
from pathlib import Path

import av
import pyarrow.parquet as pq
import pytest
import soxr
from hypothesis import given
from hypothesis import strategies as st

from tests.support.local_loader import prepare_test_loader, take_batches
from tests.support.prep_runs import (
    DEV_SETTINGS,
    read_held_out_clip_numbers,
    run_prep,
    write_source,
)
from tests.support.shards import make_numbered_clip, make_row
from triveni.errors import InputError
from triveni.jobs.lm.training_text import collect_sentences
from triveni.pipeline.prep import tokenizer_training
from triveni.pipeline.prep.directory import Lexicon, Summary
from triveni.pipeline.prep.exclusion import Exclusion, LeakageFilter, make_clip_signatures
from triveni.pipeline.text.transcript import Transcript

HELD_OUT_TEXT = "zebra quartz"


def make_rows(numbers, **changes):
    return [make_row(n, **{"seconds": 1, "text": f"go home {n}"} | changes) for n in numbers]


def reencode_clip(number):
    """Return the columns of a 1 s clip as 8 kHz AAC, whose duration includes encoder padding."""
    samples = soxr.resample(make_numbered_clip(number, 1), 16_000, 8000)
    with av.open(buffer := io.BytesIO(), "w", format="adts") as container:
        stream = container.add_stream("aac", rate=8000, layout="mono")
        frame = av.AudioFrame.from_ndarray(samples[None], format="s16", layout="mono")
        frame.sample_rate = 8000
        packets = [*stream.encode(frame), *stream.encode()]
        container.mux(packets)
    duration_s = len(packets) * 1024 / 8000
    assert duration_s > 1.1
    return {"audio": {"bytes": buffer.getvalue(), "path": "copy.aac"}, "duration": duration_s}


def load_statistics(loader):
    return loader.prep_directory.load_record(Summary).streams["train"]


@pytest.fixture
def tokenizer_words(monkeypatch):
    words, train = set(), tokenizer_training.train_tokenizer
    monkeypatch.setattr(
        tokenizer_training,
        "train_tokenizer",
        lambda s, w, *rest: words.update(w) or train(s, w, *rest),
    )
    return words


@pytest.mark.parametrize(
    ("copy_changes", "test_changes", "test_settings"),
    [
        pytest.param({"speaker_id": ""}, {}, {}, id="blank speaker"),
        pytest.param({"speaker_id": "-"}, {}, {}, id="placeholder speaker"),
        pytest.param({"speaker_id": None, "duration": None}, {}, {}, id="no duration"),
        pytest.param({"speaker_id": None}, {"duration": None}, {}, id="no test duration"),
        pytest.param({"speaker_id": None, "text": "Zebra, QUARTZ!"}, {}, {}, id="punctuation"),
        pytest.param({"speaker_id": "John"}, {}, {"corpus": "other"}, id="id in another corpus"),
        pytest.param({"speaker_id": "mary"}, {"speaker_id": None}, {}, id="no test speaker"),
        pytest.param(
            {"speaker_id": None},
            {"text": "a cat", "second": HELD_OUT_TEXT},
            {"columns": {"alternatives": ["second"]}},
            id="alternative reference",
        ),
    ],
)
def test_reencoded_copy_is_excluded_from_training_tokenizer_and_lm(
    tmp_path, tokenizer_words, copy_changes, test_changes, test_settings
):
    [clip] = make_rows([0], text=HELD_OUT_TEXT, speaker_id="john")
    stream = write_source(
        tmp_path, "train", [clip | reencode_clip(0) | copy_changes, *make_rows(range(10, 14))]
    )
    test = write_source(tmp_path, "test", [clip | test_changes], **test_settings)
    loader = prepare_test_loader(tmp_path, [stream], eval=[test])
    assert load_statistics(loader).drops == {"eval_copy": 1}
    assert "home" in tokenizer_words and "zebra" not in tokenizer_words
    assert (
        HELD_OUT_TEXT not in collect_sentences(loader.prep_directory, loader.corpus.streams, [])[0]
    )


def test_another_reading_is_trained_on_but_its_text_is_not_learned(tmp_path, tokenizer_words):
    rows = make_rows([1], text=HELD_OUT_TEXT, speaker_id="mary")
    rows += make_rows([2], text=HELD_OUT_TEXT, speaker_id=None, seconds=1.5) + make_rows([10])
    test = write_source(tmp_path, "test", make_rows([0], text=HELD_OUT_TEXT, speaker_id="john"))
    loader = prepare_test_loader(
        tmp_path, [write_source(tmp_path, "train", rows)], also_exclude=[test]
    )
    assert (load_statistics(loader).rows, load_statistics(loader).drops) == (3, {})
    assert "zebra" not in tokenizer_words
    assert collect_sentences(loader.prep_directory, loader.corpus.streams, [])[0] == ["go home 10"]


def test_a_copy_is_found_in_either_spelling_of_a_loanword(tmp_path, tokenizer_words):
    settings = {"language": "hi", "markup": "indicvoices"}
    rows = make_rows([1], text="नया server", speaker_id=None)
    rows += make_rows([2], text="नया सर्वर", speaker_id=None)
    rows += make_rows([3, 4, 5], text="नया सर्वर [server]", speaker_id="mary", seconds=2)
    rows += make_rows(range(10, 14), text="डॉक्टर [doctor]")
    stream = write_source(tmp_path, "train", rows, loanwords="learn", **settings)
    test = write_source(tmp_path, "test", make_rows([0], text="नया सर्वर [server]"), **settings)
    loader = prepare_test_loader(tmp_path, [stream], also_exclude=[test])
    assert load_statistics(loader).drops == {"eval_copy": 2}
    assert loader.prep_directory.load_record(Lexicon).languages == {"hi": {"डॉक्टर": "doctor"}}
    assert tokenizer_words == {"doctor"}
    assert collect_sentences(loader.prep_directory, loader.corpus.streams, [])[0] == ["doctor"]


def test_dev_has_no_copy_of_a_test_clip_and_training_no_copy_of_a_dev_clip(tmp_path):
    test = write_source(tmp_path, "test", make_rows(range(100, 132)))
    rows_with_ids = make_rows(range(40))
    rows_without_ids = [
        make_row(n + 500, seconds=1.1, text=f"go home {n}", speaker_id=None)
        for n in [*range(40), *range(100, 132)]
    ]
    rows_without_ids += make_rows(range(200, 264), speaker_id=None)
    streams = [
        write_source(tmp_path, "named", rows_with_ids),
        write_source(tmp_path, "train", rows_without_ids),
    ]
    loader = prepare_test_loader(tmp_path, streams, eval=[test], dev=DEV_SETTINGS)
    dev = set(read_held_out_clip_numbers(loader))
    assert dev.isdisjoint(range(600, 632)) and load_statistics(loader).drops["eval_copy"] == 32
    texts = {
        row["text"]
        for stream in loader.corpus.streams
        for row in pq.read_table(loader.prep_directory.get_rows_file(stream).url).to_pylist()
    }
    assert load_statistics(loader).drops["dev_copy"] > 0
    assert texts.isdisjoint(f"go home {number % 500}" for number in dev)


def test_the_lm_skips_an_exact_copy_with_an_edited_transcript(tmp_path):
    rows = make_rows([0], text="zebra quarts", speaker_id=None) + make_rows([10])
    test = write_source(tmp_path, "test", make_rows([0], text=HELD_OUT_TEXT))
    loader = prepare_test_loader(tmp_path, [write_source(tmp_path, "train", rows)], eval=[test])
    drops = [{"stream": s, **drop._asdict()} for s, drop in take_batches(loader, 1)[0].dropped_rows]
    sentences, skip_counts = collect_sentences(
        loader.prep_directory, loader.corpus.streams, [], training_drops=drops
    )
    assert (sentences, skip_counts["held_out"]) == (["go home 10"], 1)


def test_a_child_excludes_keys_that_an_earlier_release_spelled_differently(tmp_path):
    parent = run_prep(
        tmp_path / "parent", [write_source(tmp_path, "old", make_rows([0]))]
    ).prep_directory
    stored = {"eval_keys": ["speaker::john smith"], "dev_keys": [], "audio_ids": [], "text_ids": []}
    Path(parent.store.url, "exclusion.json").write_text(json.dumps(stored))
    rows = make_rows([1], speaker_id="John Smith") + make_rows([10])
    child = run_prep(
        tmp_path / "child", [write_source(tmp_path, "train", rows)], options={"parent_prep": parent}
    )
    assert load_statistics(child).drops == {"eval_speaker": 1}


def test_clips_without_speech_are_not_copies_of_each_other():
    signatures = make_clip_signatures(Transcript("", ""), 1, ["rows:a:0:0"])
    assert not LeakageFilter(Exclusion(eval_signatures=signatures)).get_drop_reason([], [""], 1)


@pytest.mark.slow
def test_keyword_corpus_without_speakers_has_no_dev_set_and_error_has_remedy(tmp_path):
    stream = write_source(tmp_path, "train", make_rows(range(64), text="yes", speaker_id=None))
    assert load_statistics(prepare_test_loader(tmp_path, [stream], dev=DEV_SETTINGS)).rows == 64
    test = write_source(tmp_path, "test", make_rows([99], text="yes", speaker_id=None))
    with pytest.raises(InputError, match=r"64 eval_copy.*audio\.path"):
        prepare_test_loader(tmp_path, [stream], eval=[test])
    remedy = {"columns": {"speaker": "audio.path"}}
    assert (
        load_statistics(prepare_test_loader(tmp_path, [stream | remedy], eval=[test | remedy])).rows
        == 64
    )


@given(st.floats(0.5, 30), st.floats(-0.27, 0.27), st.floats(0.33, 5))
def test_the_duration_tolerance_holds_at_every_duration(duration_s, padding_s, difference_s):
    signatures = make_clip_signatures(
        Transcript(HELD_OUT_TEXT, HELD_OUT_TEXT), duration_s, ["speaker::john"]
    )
    leakage_filter = LeakageFilter(Exclusion(eval_signatures=signatures))
    assert (
        leakage_filter.get_drop_reason([], [HELD_OUT_TEXT], duration_s + padding_s) == "eval_copy"
    )
    assert not leakage_filter.get_drop_reason([], [HELD_OUT_TEXT], duration_s + difference_s)
