"""The dev set of a prompted corpus has unseen sentences, if training can spare their readings."""

import pyarrow.parquet as pq

from tests.support.local_loader import prepare_test_loader
from tests.support.prep_runs import read_held_out_clips, write_source
from tests.support.shards import make_row
from triveni.pipeline.prep.directory import Summary

ROW_COUNT = 200


def split_prompted_corpus(tmp_path, sentence_count):
    """Return the dev sentences, the training sentences and the drop counts."""
    rows = [make_row(n, seconds=1, text=f"go {n % sentence_count}") for n in range(ROW_COUNT)]
    streams, dev = [write_source(tmp_path, "train", rows)], {"fraction": 0.1, "min_hours": 0}
    loader = prepare_test_loader(tmp_path, streams, dev=dev)
    rows_file = loader.prep_directory.get_rows_file(loader.corpus.streams[0])
    return (
        {clip.text for clip in read_held_out_clips(loader)},
        set(pq.read_table(rows_file.url)["text"].to_pylist()),
        loader.prep_directory.load_record(Summary).streams["train"].drops,
    )


def test_other_readings_of_dev_sentences_are_excluded_within_a_budget(tmp_path):
    dev, training, drops = split_prompted_corpus(tmp_path, sentence_count=80)
    assert len(dev) >= 10 and dev.isdisjoint(training)
    assert 0 < drops["dev_sentence"] <= 0.1 * ROW_COUNT


def test_corpus_of_few_sentences_keeps_its_dev_set_and_training_rows(tmp_path):
    dev, training, drops = split_prompted_corpus(tmp_path, sentence_count=8)
    assert dev == training and drops == {"dev_speaker": 20}
