"""A resumed prep repeats no finished task, and writes the same files as an uninterrupted one."""

import contextlib
import itertools
import shutil

import pytest

from tests.support.local_loader import run_tasks_inline, write_recipe
from tests.support.shards import make_numbered_clip, make_row, write_shard
from triveni.errors import RunInterruptedError
from triveni.jobs.config.recipe_files import load_recipe
from triveni.jobs.run_directory.layout import RunDirectory
from triveni.jobs.stages.prep import prepare_run
from triveni.pipeline import audio
from triveni.pipeline.audio import augmentation_audio
from triveni.pipeline.prep import task_cache
from triveni.pipeline.prep.directory import Lexicon, Summary
from triveni.pipeline.prep.exclusion import Exclusion
from triveni.storage.store import Store

GLOSSED = {"language": "hi", "markup": "indicvoices"}


@pytest.fixture(scope="module")
def data(tmp_path_factory):
    directory = tmp_path_factory.mktemp("data")

    def write_rows(name, numbers, text):
        rows = [make_row(n, seconds=0.6, text=f"{text} {n}", speaker_id=n // 2) for n in numbers]
        write_shard(directory / f"{name}.parquet", rows)

    write_rows("hi/0", range(10), "डॉक्टर [doctor] घर")
    write_rows("hi/1", range(10, 20), "डॉक्टर [doctor] चलो")
    write_rows("en/0", range(20, 30), "a doctor")
    write_rows("test/0", [0, 40], "एक दिन")
    write_rows("unheard/0", [50], "दो दिन")
    return directory


@pytest.fixture
def finished(monkeypatch):
    """The result file name of each task, appended every time that the task runs."""
    names, write_bytes = [], Store.write_bytes

    def record_write(file, content):
        if "/tasks/" in file.url and file.url.endswith(".json"):
            names.append(file.url.partition("/tasks/")[2])
        write_bytes(file, content)

    monkeypatch.setattr(Store, "write_bytes", record_write)
    return names


def run_prep(directory, data, run_tasks=run_tasks_inline, parent=None, **changes):
    directory.mkdir(exist_ok=True)
    streams = [
        {"name": "talk/hi", "files": f"{data}/hi", "loanwords": "learn", **GLOSSED},
        {"name": "talk/en", "files": f"{data}/en", "language": "en"},
    ]
    settings = {
        "eval": [{"name": "test", "files": f"{data}/test", **GLOSSED}],
        "dev": {"fraction": 0.2},
        "host": {"cache_gb": 0},
    }
    recipe = load_recipe(write_recipe(directory, streams, **settings | changes))
    with contextlib.suppress(RunInterruptedError):
        return prepare_run(
            recipe,
            RunDirectory.from_location(str(directory / "run")),
            None,
            run_tasks,
            parent_prep=parent,
        ).prep_directory


def make_interrupting_runner(should_interrupt):
    def run_tasks(title, tasks):
        results = []
        for task in tasks:
            results.append(task())
            if should_interrupt(title):
                raise RunInterruptedError
        return results

    return run_tasks


def interrupt_at(stage):
    return make_interrupting_runner(lambda title: title == stage)


def read_prep_files(directory):
    prep_path = directory / "run/prep"
    return {f.relative_to(prep_path): f.read_bytes() for f in prep_path.rglob("*") if f.is_file()}


@pytest.mark.slow
def test_interrupt_after_every_task_adds_no_request_and_changes_no_file(
    tmp_path, data, hub, finished
):
    hub.add_repo("org/talk", data)
    expected = run_prep(tmp_path / "uninterrupted", "hf://datasets/org/talk")
    assert expected.load_record(Lexicon).languages["hi"] and expected.load_record(Summary).dev.clips
    task_names, request_count = list(finished), len(hub.get_requests("cdn"))
    steps = {"index", "survey", "draw", "loanwords", "copy", "select", "tokenizer", "pieces"}
    assert {name.split("/")[1] for name in task_names} == steps

    finished.clear()
    for count in itertools.count(1):
        run_tasks = make_interrupting_runner(lambda _, count=count: len(finished) == count)
        if run_prep(tmp_path / "interrupted", "hf://datasets/org/talk", run_tasks):
            break
    assert count == len(task_names) + 1 and finished == task_names
    assert len(hub.get_requests("cdn")) == 2 * request_count
    assert read_prep_files(tmp_path / "interrupted") == read_prep_files(tmp_path / "uninterrupted")
    assert not expected.task_cache.store.exists()


@pytest.mark.slow
def test_tasks_are_idempotent(tmp_path, data, monkeypatch):
    run_prep(tmp_path / "once", data)
    run_cached = task_cache._run_cached
    monkeypatch.setattr(
        task_cache, "_run_cached", lambda file, task: (task(), run_cached(file, task))[1]
    )
    run_prep(tmp_path / "twice", data)
    assert read_prep_files(tmp_path / "twice") == read_prep_files(tmp_path / "once")


@pytest.mark.slow
def test_resume_after_moving_shards_and_run_directory(tmp_path, data, finished):
    shutil.copytree(data, tmp_path / "old")
    run_prep(tmp_path / "first", tmp_path / "old", interrupt_at("Indexing evaluation sets"))
    shutil.rmtree(tmp_path / "old")
    (tmp_path / "first").rename(tmp_path / "moved")
    run_prep(tmp_path / "moved", data)
    assert len(finished) == len(set(finished))
    run_prep(tmp_path / "uninterrupted", data)
    assert read_prep_files(tmp_path / "moved") == read_prep_files(tmp_path / "uninterrupted")


@pytest.mark.slow
def test_partial_files_are_rewritten_or_removed(tmp_path, data):
    run_prep(tmp_path / "killed", data, interrupt_at("Selecting rows"))
    prep_path = tmp_path / "killed/run/prep"
    next(prep_path.glob("tasks/*/select/*.json")).write_bytes(b"")
    for name in ("rows/talk~en.parquet", "exclusion.json"):
        (prep_path / f"{name}.1f.partial").write_bytes(b"half")
    run_prep(tmp_path / "killed", data)
    run_prep(tmp_path / "uninterrupted", data)
    assert read_prep_files(tmp_path / "killed") == read_prep_files(tmp_path / "uninterrupted")


@pytest.mark.slow
@pytest.mark.parametrize("change", [{"seed": 1}, {"eval": []}, {"tokenizer": {"pieces": 200}}])
def test_changed_recipe_invalidates_task_cache(tmp_path, data, finished, change):
    run_prep(tmp_path / "changed", data, interrupt_at("Counting pieces"))
    finished.clear()
    run_prep(tmp_path / "changed", data, **change)
    run_prep(tmp_path / "fresh", data, **change)
    assert finished == 2 * finished[: len(finished) // 2]
    assert read_prep_files(tmp_path / "changed") == read_prep_files(tmp_path / "fresh")


def test_changed_noise_is_copied_without_repeating_tasks(tmp_path, data, finished):
    copies = []
    for number in range(2):
        (noise := tmp_path / f"noise-{number}").mkdir()
        (noise / "a.flac").write_bytes(audio.encode_flac(make_numbered_clip(number, 2)))
        prep_directory = run_prep(
            tmp_path, data, augment={"probability": 1, "noise_folders": [str(noise)]}
        )
        copies.append(augmentation_audio.compute_bundle_digests(prep_directory.store))
    assert copies[0] != copies[1] and len(finished) == len(set(finished))


@pytest.mark.slow
def test_extended_parent_exclusion_restarts_prep(tmp_path, data):
    parent = run_prep(tmp_path / "parent", data, dev={"fraction": 0})
    run_prep(tmp_path / "child", data, interrupt_at("Counting pieces"), parent)
    parent.save_record(
        Exclusion.from_union([parent.load_record(Exclusion), Exclusion(["speaker::3"])])
    )
    child = run_prep(tmp_path / "child", data, parent=parent)
    assert child.load_record(Summary).streams["talk/hi"].drops["eval_speaker"] == 4


@pytest.mark.slow
def test_copying_exclusion_to_pilot_does_not_repeat_tasks(tmp_path, data, finished):
    pilot = run_prep(tmp_path / "pilot", data)
    eval_sets = [{"name": "unheard", "files": f"{data}/unheard", **GLOSSED}]
    full = run_prep(tmp_path / "full", data, parent=pilot, eval=eval_sets)
    assert full.compute_exclusion_digest() != pilot.compute_exclusion_digest()
    pilot.save_record(full.load_record(Exclusion))
    finished.clear()
    assert run_prep(tmp_path / "full", data, parent=pilot, eval=eval_sets) and not finished
