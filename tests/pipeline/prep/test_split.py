"""No dev or evaluation speaker reaches a batch or a tokenizer."""

import pytest

from tests.support.local_loader import prepare_test_loader
from tests.support.prep_runs import (
    collect_trained_clip_numbers,
    read_held_out_clip_numbers,
)
from tests.support.shards import make_row, write_shard, write_stream
from triveni.pipeline.prep.directory import Summary
from triveni.pipeline.text.vocabulary import Vocabulary


def write_source(directory, name, *shards, **settings):
    for index, rows in enumerate(shards):
        write_shard(directory / name / f"{index}.parquet", rows)
    return {"name": name, "language": "en", "files": str(directory / name), **settings}


@pytest.mark.parametrize("held_out", [42, "42", 42.0])
def test_a_speaker_is_excluded_in_every_spelling(tmp_path, capsys, held_out):
    def make_rows(numbers, speaker, text="go home"):
        return [make_row(number, speaker_id=speaker, text=text) for number in numbers]

    rows_without_ids = [
        {k: v for k, v in make_row(n).items() if k != "speaker_id"} for n in (30, 31)
    ]
    stream = write_source(
        tmp_path,
        "talk",
        make_rows(range(5), 42, "zyzzx zyzzx") + make_rows(range(10, 15), 7),
        make_rows(range(5, 10), "42", "zyzzx")
        + make_rows(range(15, 20), "7")
        + make_rows([20], None),
        rows_without_ids,
    )
    loader = prepare_test_loader(
        tmp_path,
        [stream],
        eval=[write_source(tmp_path, "test", make_rows([99], held_out, "other words"))],
    )

    assert collect_trained_clip_numbers(loader) == {*range(10, 21), 30, 31}
    statistics = loader.prep_directory.load_record(Summary).streams["talk"]
    assert (statistics.rows, statistics.drops) == (13, {"eval_speaker": 10})
    assert "talk has 3 rows with no speaker id" in capsys.readouterr().err
    assert not any(
        "zy" in piece for piece in Vocabulary(loader.prep_directory.read_tokenizers()).pieces
    )


def test_speaker_ids_are_scoped_by_corpus(tmp_path):
    stream = write_source(
        tmp_path, "talk", [make_row(n, speaker_id=1) for n in range(9)], corpus="ours"
    )
    test = write_source(tmp_path, "test", [make_row(99, speaker_id=1)], corpus="theirs")
    assert collect_trained_clip_numbers(
        prepare_test_loader(tmp_path, [stream], eval=[test])
    ) == set(range(9))


@pytest.mark.slow
def test_evaluation_clip_with_other_speaker_id_is_dropped(tmp_path):
    test = write_source(tmp_path, "test", [make_row(3, speaker_id="someone else")])
    loader = prepare_test_loader(tmp_path, [write_stream(tmp_path, "talk", range(9))], eval=[test])
    assert collect_trained_clip_numbers(loader) == set(range(9)) - {3}


@pytest.mark.slow
@pytest.mark.parametrize("seed", range(3))
def test_dev_speakers_are_excluded_from_every_stream(tmp_path, seed):
    """Speaker n has rows 5n to 5n + 4, and both streams have every speaker."""
    streams = [write_stream(tmp_path, "even", range(0, 100, 2))]
    streams.append(write_stream(tmp_path, "odd", range(1, 100, 2)))
    loader = prepare_test_loader(tmp_path, streams, seed=seed, dev={"fraction": 0.1})
    dev_speakers = {number // 5 for number in read_held_out_clip_numbers(loader)}
    assert 1 <= len(dev_speakers) <= 6
    assert collect_trained_clip_numbers(loader) == {
        n for n in range(100) if n // 5 not in dev_speakers
    }
