"""Batch n is a function of the recipe and the data, from any start position or process."""

import itertools
import pickle
import subprocess
import sys
from collections import Counter
from dataclasses import replace

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from pydantic import TypeAdapter

from tests.support.local_loader import (
    LocalWorkers,
    iterate_batches,
    prepare_test_loader,
    take_batches,
)
from tests.support.shards import get_clip_numbers, write_stream
from triveni.pipeline.loader.planner import LoaderPosition

POSITION_ADAPTER = TypeAdapter(LoaderPosition)
STREAMS = {"a": range(40), "b": range(100, 140), "c": range(200, 240)}


@pytest.fixture(scope="module")
def loader(tmp_path_factory):
    directory = tmp_path_factory.mktemp("streams")
    pairs = zip(STREAMS.items(), ["en", "hi", "ta"], strict=True)
    return prepare_test_loader(
        directory, [write_stream(directory, *named, code) for named, code in pairs]
    )


def summarize_batch(batch):
    packs = [(pack.utterances, pack.samples.tobytes()) for pack in batch.packs]
    return batch.digest, batch.frame_count, batch.dropped_rows, packs


def list_clip_numbers(batches):
    return [
        number for batch in batches for pack in batch.packs for number in get_clip_numbers(pack)
    ]


@pytest.mark.slow
def test_a_new_process_restores_after_every_batch(loader):
    batches, positions = zip(*itertools.islice(iterate_batches(loader), 40), strict=True)
    program = """
import pickle, sys
from tests.pipeline.loader.test_planner import POSITION_ADAPTER, summarize_batch, take_batches
loader, saved = pickle.load(sys.stdin.buffer)
restored = [take_batches(loader, 2, POSITION_ADAPTER.validate_json(text)) for text in saved]
pickle.dump([[summarize_batch(batch) for batch in pair] for pair in restored], sys.stdout.buffer)
"""
    saved = [POSITION_ADAPTER.dump_json(position) for position in positions[:-2]]
    request = pickle.dumps((replace(loader, block_rows=5), saved))
    response = subprocess.check_output([sys.executable, "-c", program], input=request)
    expected = [list(pair) for pair in itertools.pairwise(map(summarize_batch, batches[1:]))]
    assert pickle.loads(response) == expected
    assert min(positions[-1].cursors.values()) > 2 * 40


@pytest.mark.slow
def test_resuming_at_every_step_matches_an_uninterrupted_run(tmp_path):
    """This includes a resume at each shard's last row, and in each epoch of the tiny stream."""
    streams = [write_stream(tmp_path, "big", range(30)), write_stream(tmp_path, "tiny", [90, 91])]
    loader = prepare_test_loader(tmp_path, streams)
    position, resumed = LoaderPosition(), []
    for _ in range(30):
        next(iterate_batches(loader, position))  # A process that stops before its first step.
        saved = POSITION_ADAPTER.validate_json(POSITION_ADAPTER.dump_json(position))
        batch, position = next(iterate_batches(loader, saved))
        resumed.append(batch)
    assert list(map(summarize_batch, resumed)) == list(
        map(summarize_batch, take_batches(loader, 30))
    )
    assert list_clip_numbers(resumed).count(90) > 3


@pytest.mark.slow
@settings(derandomize=True, max_examples=6, deadline=None, database=None)
@given(st.integers(0, 2**32), st.floats(1, 15), st.integers(1, 3), st.integers(1, 9), st.data())
def test_any_run_resumes_from_any_step(loader, seed, shuffle_seconds, packs, block_rows, data):
    data_settings = replace(loader.corpus.data, shuffle_seconds=shuffle_seconds)
    corpus = replace(loader.corpus, seed=seed, data=data_settings)
    loader = replace(loader, corpus=corpus, packs_per_step=packs, block_rows=8)
    batches, positions = zip(*itertools.islice(iterate_batches(loader), 6), strict=True)
    stop = data.draw(st.integers(1, 5))
    saved = POSITION_ADAPTER.validate_json(POSITION_ADAPTER.dump_json(positions[stop - 1]))
    resumed = take_batches(replace(loader, block_rows=block_rows), 6 - stop, saved)
    assert list(map(summarize_batch, resumed)) == list(map(summarize_batch, batches[stop:]))


@pytest.mark.slow
def test_rows_of_a_stream_are_sampled_equally_often(loader):
    counts = Counter(list_clip_numbers(take_batches(loader, 100)))
    for members in STREAMS.values():
        seen = [counts[number] for number in members]
        assert min(seen) >= 3 and max(seen) - min(seen) <= 2


def test_row_order_differs_by_epoch_and_seed(loader):
    def read_addresses(loader, start):
        stream = loader.create_streams([loader.get_active_sources()["a"]])["a"]
        return [str(row.address) for row in stream.read_block(start, 40)]

    other = replace(loader, corpus=replace(loader.corpus, seed=1))
    first, second, reseeded = (
        read_addresses(loader, 0),
        read_addresses(loader, 40),
        read_addresses(other, 0),
    )
    assert len(set(first)) == 40 and set(first) == set(second) == set(reseeded)
    assert first != second != reseeded != first


def test_a_late_resume_reads_no_more_than_an_early_one(loader):
    def count_rows_read(position):
        workers = LocalWorkers(loader)
        next(iterate_batches(loader, position, workers))
        return workers.rows_requested

    late = LoaderPosition(window=10**6, cursors=dict.fromkeys(STREAMS, 16 * 10**6))
    assert count_rows_read(late) <= count_rows_read(LoaderPosition()) + loader.block_rows * len(
        STREAMS
    )


@pytest.mark.slow
def test_zero_weight_stream_is_never_sampled(tmp_path):
    streams = [write_stream(tmp_path, n, rows, weight=int(n == "b")) for n, rows in STREAMS.items()]
    assert set(list_clip_numbers(take_batches(prepare_test_loader(tmp_path, streams), 20))) == set(
        STREAMS["b"]
    )
