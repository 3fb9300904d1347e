"""Steering takes effect at a recorded step, loses no row, and replays from any earlier step."""

import itertools
from collections import Counter

import pytest

from tests.support.local_loader import iterate_batches, prepare_test_loader, take_batches
from tests.support.processes import read_jsonl, run_triveni
from tests.support.shards import get_clip_numbers, write_stream
from triveni.errors import InputError
from triveni.jobs.run_directory.layout import RunDirectory
from triveni.jobs.run_directory.steer import steer_run

REQUESTS = {20: "a=2", 50: "b=0", 65: "b=1"}
ROWS = {"a": range(200), "b": range(1000, 1200)}


@pytest.fixture
def loader(tmp_path):
    return prepare_test_loader(tmp_path, [write_stream(tmp_path, *pair) for pair in ROWS.items()])


@pytest.fixture
def run_directory(tmp_path, loader):
    return RunDirectory.from_location(str(tmp_path / "run"))


def list_clip_numbers(batches):
    return [
        number for batch in batches for pack in batch.packs for number in get_clip_numbers(pack)
    ]


def compute_share_of_b(batches):
    return sum(number in ROWS["b"] for number in list_clip_numbers(batches)) / len(
        list_clip_numbers(batches)
    )


@pytest.mark.slow
def test_changes_apply_at_recorded_steps_and_replay(loader, run_directory):
    batches, positions = [], []
    for step, (batch, position) in zip(range(1, 91), iterate_batches(loader), strict=False):
        batches.append(batch)
        positions.append(position)
        if step in REQUESTS:
            steer_run(run_directory, [REQUESTS[step]])

    doubled_step, disabled_step, enabled_step = (
        change.step for change in run_directory.steering.read_applied_changes()
    )
    assert all(
        0 < applied - requested < 6
        for applied, requested in zip(
            (doubled_step, disabled_step, enabled_step), REQUESTS, strict=True
        )
    )
    assert compute_share_of_b(batches[:20]) == pytest.approx(1 / 2, abs=0.12)
    assert compute_share_of_b(batches[doubled_step:50]) == pytest.approx(1 / 3, abs=0.1)
    assert compute_share_of_b(batches[disabled_step - 1 : enabled_step - 2]) == 0
    assert compute_share_of_b(batches[enabled_step:]) > 0.2

    # The trained rows and the buffered rows together are exactly a prefix of each stream.
    end = next(i for i in reversed(range(90)) if positions[i].packs_served == 0)
    for name, stream in loader.create_streams(list(loader.get_active_sources().values())).items():
        buffered = {row.position for row in positions[end].carried if row.stream == name}
        rows = enumerate(stream.read_block(0, positions[end].cursors[name]))
        trained_rows = [row for index, row in rows if index not in buffered]
        expected = [
            ROWS[name][100 * (row.address.shard.name > "train-01") + row.address.index_in_shard]
            for row in trained_rows
        ]
        assert Counter(expected) == Counter(
            n for n in list_clip_numbers(batches[: end + 1]) if n in ROWS[name]
        )

    for start in (10, 51, 60):
        replayed = take_batches(loader, 90 - start, positions[start - 1])
        assert [b.digest for b in replayed] == [b.digest for b in batches[start:]]


@pytest.mark.slow
def test_request_to_stopped_run_does_not_affect_current_window(loader, run_directory):
    before, positions = zip(*itertools.islice(iterate_batches(loader), 20), strict=True)
    stop = next(i for i, position in enumerate(positions) if position.packs_served == 2)
    assert steer_run(run_directory, ["b=0"]) == [
        {"stream": "b", "factor": 0, "share": 0, "step": None}
    ]
    after = take_batches(loader, 10, positions[stop])
    [record] = steer_run(run_directory, [])
    assert after[0].digest == before[stop + 1].digest
    assert compute_share_of_b(after[record["step"] - stop - 2 :]) == 0


@pytest.mark.slow
@pytest.mark.parametrize(
    ("assignments", "message"),
    [
        (["aa=1"], "Did you mean 'a'"),
        (["a"], "needs a factor"),
        (["a=-1"], "needs a factor"),
        (["a=nan"], "needs a factor"),
        (["a=0", "b=0"], "leaves no stream"),
    ],
)
def test_invalid_request_is_rejected_and_not_stored(run_directory, assignments, message):
    with pytest.raises(InputError, match=message):
        steer_run(run_directory, assignments)
    assert run_directory.steering.read_requested_factors() == {}


@pytest.mark.slow
def test_steer_command_applies_to_training_on_ray(tmp_path, loader, run_directory):
    output, _ = run_triveni("steer", tmp_path / "run", "b=0")
    assert output == "b: x0 from the next window, 0.00% of rows\n"
    run_triveni("train", tmp_path / "recipe.yaml", "--run", tmp_path / "run", "--stage", "train")
    assert "from step 1," in run_triveni("steer", tmp_path / "run")[0]
    expected = take_batches(loader, 12)
    assert compute_share_of_b(expected) == 0
    trained = [step["batch"] for step in read_jsonl(tmp_path / "run/steps.jsonl")]
    assert trained == [batch.digest for batch in expected]
