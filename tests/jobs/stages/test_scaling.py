"""A run in an object store resumes on a new cluster, and with a different number of trainers."""

import json
import shutil

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from tests.support.processes import run_triveni
from tests.support.reference_run import (
    compute_expected_result,
    read_training_result,
    write_hub_recipe,
)
from triveni.pipeline.loader.pack_fetcher import get_rank_packs
from triveni.storage.store import Store


@pytest.mark.slow
def test_resume_with_three_trainers_and_no_local_files_matches_one_trainer(
    tmp_path, hub, s3, monkeypatch
):
    monkeypatch.setenv("HF_TOKEN", hub.token)
    recipe = write_hub_recipe(tmp_path, hub, {"steps": 20, "packs_per_step": 4})
    run = f"{s3.url}/run"
    for trainers, last_step, exit_code in [(1, 6, 75), (3, 20, 0)]:
        shutil.rmtree(tmp_path / "cache", ignore_errors=True)
        options = ["--run", run, f"host.trainers={trainers}", "--stop-after", last_step]
        run_triveni("train", recipe, *options, expected_exit_code=exit_code, cwd=tmp_path)

    actual = read_training_result(run)
    expected = compute_expected_result(recipe, tmp_path / "expected")
    assert actual.batch_digests == expected.batch_digests
    assert actual.losses[:6] == expected.losses[:6]
    assert actual.losses == pytest.approx(expected.losses, abs=1e-4)
    differences = (abs(a - b) for a, b in zip(actual.losses, expected.losses, strict=True))
    print("Largest loss difference:", max(differences))
    steps = map(json.loads, Store(f"{run}/steps.jsonl").read_bytes().splitlines())
    assert [step["trainers"] for step in steps] == [1] * 6 + [3] * 14
    dev = Store(f"{run}/dev.jsonl").read_json()["languages"]
    dev_clip_count = Store(f"{run}/prep/summary.json").read_json()["dev"]["clips"]
    assert sum(score["clips"] for score in dev.values()) == dev_clip_count


@settings(derandomize=True)
@given(st.integers(1, 16), st.integers(0, 50))
def test_packs_are_partitioned_evenly_across_ranks(trainers, extra_packs):
    packs = list(range(trainers + extra_packs))
    rank_packs = [packs[get_rank_packs(len(packs), rank, trainers)] for rank in range(trainers)]
    assert [pack for assigned in rank_packs for pack in assigned] == packs
    assert 0 < min(map(len, rank_packs)) >= max(map(len, rank_packs)) - 1
