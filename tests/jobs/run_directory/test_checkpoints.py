"""A save that fails at any point leaves the previous checkpoint intact."""

import errno
import itertools
import os

import pytest

from triveni.errors import InputError, TriveniError
from triveni.jobs.run_directory.checkpoints import Checkpoint, CheckpointStore, TrainingState
from triveni.model.package.package import Package
from triveni.model.settings import ModelSettings
from triveni.storage.store import Store


class SimulatedKill(BaseException):
    pass


def make_checkpoint(step, best_step=None):
    package = Package(
        settings=ModelSettings(),
        tower_fingerprint="",
        languages=("en",),
        tokenizers={"latin": b"pieces %d" % step},
        weights=b"weights %d" % step,
        step=step,
    )
    state = TrainingState(recipe={}, digests={}, backend={}, step=step, best_step=best_step)
    return Checkpoint(state, package, b"moments")


@pytest.fixture
def checkpoints(tmp_path):
    checkpoints = CheckpointStore(Store(str(tmp_path)))
    for step in (1, 2):
        checkpoints.save_checkpoint(make_checkpoint(step), keep_count=2)
    return checkpoints


@pytest.mark.parametrize("write_count", range(1, 6))
def test_interrupted_save_is_skipped_and_can_be_repeated(
    checkpoints, write_count, monkeypatch, capsys
):
    write, count = Store.write_bytes, itertools.count()

    def write_until_killed(file, data):
        if next(count) == write_count:
            raise SimulatedKill
        write(file, data)

    with monkeypatch.context() as patch, pytest.raises(SimulatedKill):
        patch.setattr(Store, "write_bytes", write_until_killed)
        checkpoints.save_checkpoint(make_checkpoint(3), keep_count=1)
    assert checkpoints.load_latest_checkpoint() == make_checkpoint(2)
    assert "step 3: its save was interrupted" in capsys.readouterr().err
    checkpoints.save_checkpoint(make_checkpoint(3), keep_count=1)
    assert checkpoints.load_latest_checkpoint() == make_checkpoint(3)
    assert checkpoints.store.list_children() == ["step-0000003"]


def test_truncated_file_falls_back_to_previous_checkpoint(checkpoints, tmp_path, capsys):
    files = [file for file in (tmp_path / "step-0000002").rglob("*") if file.is_file()]
    assert len(files) == 6
    for file in files:
        data = file.read_bytes()
        file.write_bytes(data[: len(data) // 2])
        assert checkpoints.load_latest_checkpoint() == make_checkpoint(1)
        assert file.name in capsys.readouterr().err
        file.write_bytes(data)


def test_full_disk_is_reported_and_preserves_checkpoints(checkpoints, monkeypatch):
    def fail_with_no_space(_):
        raise OSError(errno.ENOSPC, os.strerror(errno.ENOSPC))

    monkeypatch.setattr(os, "fsync", fail_with_no_space)
    with pytest.raises(TriveniError, match=r"No space left.*Free some space"):
        checkpoints.save_checkpoint(make_checkpoint(3), keep_count=1)
    assert checkpoints.load_latest_checkpoint() == make_checkpoint(2)
    assert checkpoints.load_checkpoint(1) == make_checkpoint(1)


def test_load_fails_if_every_checkpoint_is_corrupt(checkpoints, tmp_path):
    for file in tmp_path.glob("*/model.safetensors"):
        file.unlink()
    with pytest.raises(InputError, match="Every checkpoint"):
        checkpoints.load_latest_checkpoint()


def test_loading_state_or_best_package_reads_no_other_weights(checkpoints, monkeypatch):
    checkpoints.save_checkpoint(latest := make_checkpoint(3, best_step=2), keep_count=3)
    read, read_urls = Store.read_bytes, []
    monkeypatch.setattr(Store, "read_bytes", lambda file: read_urls.append(file.url) or read(file))
    assert checkpoints.load_latest_state() == latest.state
    assert checkpoints.load_best_package() == make_checkpoint(2).package
    weights = [url for url in read_urls if url.endswith(".safetensors")]
    assert weights == [f"{checkpoints.store}/step-0000002/model.safetensors"]


@pytest.mark.parametrize(
    ("best_step", "corrupt_file", "expected_step"),
    [
        (1, "step-0000001/model.safetensors", 4),
        (4, "step-0000004/model.safetensors", 2),
        (4, "step-0000004/state.json", 2),
    ],
)
def test_best_package_skips_corrupt_checkpoints(
    checkpoints, tmp_path, capsys, best_step, corrupt_file, expected_step
):
    checkpoints.save_checkpoint(make_checkpoint(3, best_step=2), keep_count=4)
    checkpoints.save_checkpoint(make_checkpoint(4, best_step), keep_count=4)
    (tmp_path / corrupt_file).write_bytes(b"{}")
    assert checkpoints.load_best_package() == make_checkpoint(expected_step).package
    assert corrupt_file in capsys.readouterr().err
