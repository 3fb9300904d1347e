"""A copied run is verified, resumes without its source, and never overwrites unrelated files."""

import io
import itertools
import json
import shutil
import tracemalloc
from pathlib import Path

import pytest

from tests.pipeline.archives.test_archives import (
    DEV_ARCHIVE_PATH,
    DEV_URL,
    make_gramvaani_members,
    make_noise_wav,
)
from tests.support.corpora.files import write_tar
from tests.support.file_server import FileServer
from tests.support.local_loader import run_tasks_inline, take_batches, write_recipe
from triveni.errors import InputError, TriveniError
from triveni.jobs.cli import main
from triveni.jobs.config.recipe_files import load_recipe
from triveni.jobs.preparation.pins import compute_data_digests
from triveni.jobs.run_directory import copying
from triveni.jobs.run_directory.checkpoints import TrainingState
from triveni.jobs.run_directory.copying import copy_run
from triveni.jobs.run_directory.layout import RunDirectory
from triveni.jobs.stages.prep import prepare_run
from triveni.pipeline.archives.archive import MIRROR_ENV_VAR
from triveni.storage import filesystems
from triveni.storage.store import MANIFEST_FILENAME, Store


def save_step(run, step):
    (run / "steps.jsonl").write_bytes(b"%d" % step)
    files = {"weights": b"w%d" % step, "tokenizers/latin": b"t"}
    (run / f"checkpoints/step-{step}").write_bundle(files, 1)


def read_files(store):
    return {name: (store / name).read_bytes() for name in store.list_file_sizes()}


@pytest.fixture
def run(tmp_path):
    run = Store(str(tmp_path / "run"))
    for name in ("run.json", "prep/summary.json", "prep/empty", "steering/applied/0.json"):
        (run / name).write_bytes(b"" if "empty" in name else name.encode())
    save_step(run, 1)
    save_step(run, 2)
    return run


@pytest.fixture
def copy(tmp_path):
    return Store(str(tmp_path / "copy"))


@pytest.fixture
def on_write(monkeypatch):
    """Install a hook that is called with each destination file before it is written."""
    write_verified = copying._write_verified

    def install_hook(hook):
        def write_with_hook(file, chunks):
            hook(file)
            return write_verified(file, chunks)

        monkeypatch.setattr(copying, "_write_verified", write_with_hook)

    return install_hook


def test_copy_skips_locks_and_partial_files_and_writes_manifests_last(run, copy, on_write, capsys):
    expected, written = read_files(run), []
    for name in ("locks/1", "pilot/locks/1", "a.1f.partial", "checkpoints/step-3/weights"):
        (run / name).write_bytes(b"x")
    on_write(lambda file: written.append(Path(file.url).name))
    for _ in range(2):
        with pytest.raises(SystemExit, match="0"):
            main(["copy", run.url, copy.url, "--json"])
        assert json.loads(capsys.readouterr().out)["files"] == len(expected)
        assert read_files(copy) == expected
    last_writes = written[len(expected) - 3 : len(expected)]
    assert last_writes == [MANIFEST_FILENAME, MANIFEST_FILENAME, "run.json"]


def test_interrupted_copy_is_uncommitted_and_resumable(run, copy, on_write):
    for index, stop in enumerate([0, 3, 6, 9, 10]):
        copy.remove_path()
        count = itertools.count()

        def interrupt_copy(file, count=count, stop=stop):
            if next(count) == stop:
                raise KeyboardInterrupt

        on_write(interrupt_copy)
        with pytest.raises(KeyboardInterrupt):
            copy_run(run, copy)
        assert not (copy / "run.json").exists()
        (run / f"checkpoints/step-{index + 1}").remove_path()
        save_step(run, index + 3)
        (copy / "steps.jsonl.1f.partial").write_bytes(b"what a killed copy was writing")
        copy_run(run, copy)
        assert read_files(copy) == read_files(run)


@pytest.mark.parametrize("write_index", range(8))
def test_copy_of_running_job_has_valid_checkpoints_covered_by_logs(
    run, copy, on_write, write_index
):
    count = itertools.count()

    def advance_training(file):
        if next(count) == write_index:
            save_step(run, 3)
            (run / "checkpoints/step-1").remove_path()

    on_write(advance_training)
    copy_run(run, copy)
    steps = {int(name.split("/")[1][5:]) for name in copy.list_file_sizes() if "step-" in name}
    assert len(steps) == 2 and int((copy / "steps.jsonl").read_bytes()) >= max(steps)
    for step in steps:
        assert (copy / f"checkpoints/step-{step}").read_bundle(1)["weights"] == b"w%d" % step


@pytest.mark.slow
def test_s3_log_replaced_during_read_is_copied_again(s3, copy, monkeypatch):
    source, read_chunks = Store(f"{s3.url}/live"), copying._read_chunks
    (source / "run.json").write_bytes(b"{}")
    (source / "steps.jsonl").write_bytes(b"old " * 4)

    def read_and_replace(file):
        for chunk in read_chunks(file):
            yield chunk
            if chunk == b"old ":
                file.write_bytes(b"new " * 5)

    monkeypatch.setattr(filesystems, "_READ_AHEAD_BYTES", 1)
    monkeypatch.setattr(copying, "CHUNK_BYTES", 4)
    monkeypatch.setattr(copying, "_read_chunks", read_and_replace)
    copy_run(source, copy)
    assert (copy / "steps.jsonl").read_bytes() == b"new " * 5


def test_prep_modified_during_copy_is_skipped(run, copy, on_write):
    (run / "prep/summary.json").remove_path()
    on_write(lambda file: (run / "prep/summary.json").write_bytes(b"done"))
    copy_run(run, copy)
    assert not (copy / "prep").list_file_sizes()


def test_corrupt_source_is_reported_and_not_committed(run, copy):
    (run / "checkpoints/step-2/weights").write_bytes(b"flipped")
    with pytest.raises(InputError, match=r"step-2/weights does not match.*Restore"):
        copy_run(run, copy)
    assert not any(
        name.endswith((MANIFEST_FILENAME, "run.json")) for name in copy.list_file_sizes()
    )


def test_checksum_mismatch_after_write_aborts_copy(run, copy, monkeypatch):
    open_file = Store.open

    def open_corrupted(file):
        return io.BytesIO(file.read_bytes() + b"!") if copy.url in file.url else open_file(file)

    monkeypatch.setattr(Store, "open", open_corrupted)
    with pytest.raises(TriveniError, match="has the wrong checksum after writing"):
        copy_run(run, copy)


def test_invalid_destination_is_rejected_and_unmodified(run, copy, tmp_path):
    copy_run(run, copy)
    save_step(copy, 3)
    other, unfinished = Store(str(tmp_path / "other")), Store(str(tmp_path / "unfinished"))
    (other / "notes.txt").write_bytes(b"mine")
    (unfinished / "unfinished-copy.json").write_json({"format": 1, "source": "/elsewhere"})
    before = read_files(Store(str(tmp_path)))
    for source, destination, message in [
        (run, copy, "contains other files"),
        (run, other, "such as notes.txt"),
        (run, other / "notes.txt", "is a file"),
        (run, unfinished, "of another run"),
        (run, run / "backup", "overlaps"),
        (run, run / "../run/", "overlaps"),
        (other, unfinished, "is not a run"),
    ]:
        with pytest.raises(InputError, match=message):
            copy_run(source, destination)
    assert read_files(Store(str(tmp_path))) == before


def test_peak_memory_is_independent_of_file_size(run, copy, monkeypatch):
    for module in ("triveni.jobs.run_directory.copying", "triveni.storage.store"):
        monkeypatch.setattr(f"{module}.CHUNK_BYTES", 1 << 16)
    (run / "package").write_bundle({"lm": bytes(8 << 20)}, 1)
    tracemalloc.start()
    try:
        copy_run(run, copy)
        _, peak = tracemalloc.get_traced_memory()
    finally:
        tracemalloc.stop()
    assert peak < 2 << 20 and (copy / "package").read_bundle(1)


@pytest.mark.slow
def test_copy_via_s3_yields_same_batches_without_source(s3, tmp_path, monkeypatch):
    streams = [
        {"name": "made", "language": "en", "files": "synthetic://tones/en/train"},
        {"name": "converted", "language": "hi", "files": DEV_URL},
    ]
    recipe = load_recipe(write_recipe(tmp_path, streams))
    run_directory = RunDirectory.from_location(str(tmp_path / "run"))
    members = {name: make_noise_wav(1, seed) for seed, name in enumerate(make_gramvaani_members())}
    with FileServer(tmp_path / "mirror") as mirror:
        write_tar(
            mirror.directory / DEV_ARCHIVE_PATH,
            members | {"GV/text": make_gramvaani_members()["GV/text"]},
        )
        monkeypatch.setenv(MIRROR_ENV_VAR, mirror.url)
        loader = prepare_run(recipe, run_directory, None, run_tasks_inline)
    expected = [batch.digest for batch in take_batches(loader, 3)]
    state = TrainingState(
        recipe=recipe.to_dict(),
        digests=compute_data_digests(loader.pinned_shards, loader.prep_directory),
        backend={},
    )

    for destination in (f"{s3.url}/run", str(tmp_path / "back")):
        copy_run(run_directory.store, Store(destination))
        run_directory.store.remove_path()
        shutil.rmtree(tmp_path / "cache", ignore_errors=True)
        run_directory = RunDirectory.from_location(destination)
        loader = prepare_run(recipe, run_directory, state, run_tasks_inline)
        assert [batch.digest for batch in take_batches(loader, 3)] == expected
