"""Any edit to a local shard is detected, each version is hashed once, and earlier runs resume."""

import hashlib
import os
import shutil
from pathlib import Path

import pytest

from tests.support.local_loader import run_tasks_inline, take_batches
from tests.support.prep_runs import make_rows, run_prep, write_source
from tests.support.released import extract_format_1_run
from triveni.errors import InputError
from triveni.jobs.config.recipe_files import load_recipe
from triveni.jobs.preparation.pins import compute_data_digests
from triveni.jobs.run_directory.checkpoints import TrainingState
from triveni.jobs.run_directory.layout import RunDirectory
from triveni.jobs.stages.prep import _compute_basis, prepare_run
from triveni.pipeline.prep.directory import Basis, Inventory
from triveni.pipeline.shards import content_hash
from triveni.pipeline.shards.cache import RangeCache
from triveni.pipeline.shards.listing import list_shards, list_stored_shards
from triveni.storage.store import Store

UNSAMPLED_OFFSET = 10_000


def flip_byte(path):
    """Flip one bit in the file, keeping its size, inode and mtime."""
    stat = Path(path).stat()
    with Path(path).open("r+b") as file:
        file.seek(UNSAMPLED_OFFSET)
        byte = file.read(1)[0]
        file.seek(UNSAMPLED_OFFSET)
        file.write(bytes([byte ^ 1]))
    os.utime(path, ns=(stat.st_atime_ns, stat.st_mtime_ns))


@pytest.fixture
def stream(tmp_path):
    return write_source(tmp_path, "train", make_rows(range(20)))


@pytest.fixture
def hashed_files(monkeypatch):
    names, file_digest = [], hashlib.file_digest
    monkeypatch.setattr(
        hashlib, "file_digest", lambda f, a: names.append(f.name) or file_digest(f, a)
    )
    return names


def test_resume_rejects_an_edit_that_keeps_size_and_mtime(tmp_path, stream):
    loader = run_prep(tmp_path, [stream])
    state = TrainingState(
        recipe={},
        digests=compute_data_digests(loader.pinned_shards, loader.prep_directory),
        backend={},
    )
    flip_byte(stream["files"])
    assert (
        list_shards(stream["files"])[0].legacy_id
        == loader.pinned_shards.streams["train"][0].legacy_id
    )
    with pytest.raises(InputError, match=r"the data of streams\.train\.files has changed"):
        run_prep(tmp_path, [stream], state)
    flip_byte(stream["files"])
    run_prep(tmp_path, [stream], state)


def test_an_edit_before_the_first_checkpoint_repeats_prep(tmp_path, stream):
    marker = run_prep(tmp_path, [stream]).prep_directory.store / "marker"
    marker.write_bytes(b"")
    Path(stream["files"]).touch()
    run_prep(tmp_path, [stream])
    assert marker.exists()
    flip_byte(stream["files"])
    run_prep(tmp_path, [stream])
    assert not marker.exists()


def test_an_edit_during_training_stops_the_run_and_a_touch_does_not(tmp_path, stream):
    loader = run_prep(tmp_path, [stream])
    expected = take_batches(loader, 1)[0].digest
    Path(stream["files"]).touch()
    assert take_batches(loader, 1)[0].digest == expected
    flip_byte(stream["files"])
    with pytest.raises(InputError, match=r"train\.parquet has changed in content"):
        take_batches(loader, 1)


def test_each_version_is_hashed_once(tmp_path, stream, hashed_files):
    cache, path = RangeCache(tmp_path / "cache", 10**6), stream["files"]
    first = list_shards(path, cache=cache)
    assert first[0].content_id == hashlib.sha256(Path(path).read_bytes()).hexdigest()
    for options in ({"cache": cache}, {"previous_shards": first}):  # Same node, new node.
        content_hash.hash_file.cache_clear()
        assert list_shards(path, **options) == first
    assert hashed_files == [path]


def test_file_modified_during_hashing_is_rejected(stream, monkeypatch):
    file_digest = hashlib.file_digest
    monkeypatch.setattr(hashlib, "file_digest", lambda f, a: flip_byte(f.name) or file_digest(f, a))
    with pytest.raises(InputError, match="modified while it was being read"):
        list_shards(stream["files"])


@pytest.mark.slow
def test_a_shard_has_the_same_ids_in_an_object_store(stream, s3):
    stored = Store(f"{s3.url}/train.parquet")
    stored.write_bytes(Path(stream["files"]).read_bytes())
    [local], [remote] = list_shards(stream["files"]), list_stored_shards(stored.url)
    assert (remote.content_id, remote.legacy_id) == (local.content_id, local.legacy_id)
    assert list_stored_shards(stored.url, [remote])[0] is remote
    flip_byte(stream["files"])
    stored.write_bytes(Path(stream["files"]).read_bytes())
    assert list_stored_shards(stored.url, [remote])[0].content_id != remote.content_id


@pytest.mark.parametrize("has_pilot_checkpoint", [True, False])
def test_a_format_1_prep_is_kept_only_once_training_has_begun(tmp_path, has_pilot_checkpoint):
    run = extract_format_1_run(tmp_path / "run")
    run_directory = RunDirectory.from_location(str(run))
    recipe = load_recipe(str(tmp_path / "recipe.yaml"), [f"host.cache_dir={tmp_path}/cache"])
    state = run_directory.checkpoints.load_latest_checkpoint().state
    pins = prepare_run(recipe, run_directory, state, run_tasks_inline).pinned_shards
    inventory = run_directory.prep.load_record(Inventory)
    run_directory.prep.save_record(
        Basis(_compute_basis(recipe, inventory, pins, None, (), None).digest)
    )
    if has_pilot_checkpoint:
        shutil.copytree(run / "checkpoints", run / "pilot/checkpoints")
    before = run_directory.prep.compute_exclusion_digest()
    prepare_run(recipe, run_directory, None, run_tasks_inline)
    assert (run_directory.prep.compute_exclusion_digest() == before) == has_pilot_checkpoint
