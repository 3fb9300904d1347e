"""The watchdog kills hung workers but not slow ones, and workers' retries reach the run's log."""

import os
import signal
import threading
import time
from functools import partial
from types import SimpleNamespace

import pytest

from tests.support.processes import wait_until
from triveni import backoff
from triveni.errors import WorkerLostError
from triveni.jobs.config.recipe_files import load_recipe
from triveni.jobs.evaluation.transcription import EvalBlock, read_outputs, transcribe_missing_blocks
from triveni.jobs.run_directory.job import open_job
from triveni.jobs.run_directory.layout import RunDirectory
from triveni.jobs.runtime import watchdog
from triveni.storage.store import Store

TIMEOUT_S = 3


@pytest.fixture(scope="module")
def run_directory(tmp_path_factory):
    return tmp_path_factory.mktemp("run")


@pytest.fixture(scope="module")
def job(run_directory):
    recipe = load_recipe("smoke", [f"host.deadline_minutes={TIMEOUT_S / 60}"])
    handlers = {number: signal.getsignal(number) for number in (signal.SIGINT, signal.SIGTERM)}
    with open_job(recipe, RunDirectory.from_location(str(run_directory)), None) as job:
        yield job
    for number, handler in handlers.items():
        signal.signal(number, handler)


def count_attempt(path):
    with path.open("a") as file:
        file.write("x")
    return path.stat().st_size


def suspend_on_first_attempt(path):
    if (attempt_count := count_attempt(path)) == 1:
        os.kill(os.getpid(), signal.SIGSTOP)
    return attempt_count


def wait_then_compute(path):
    backoff.sleep_in_slices(
        backoff.Backoff().record_failure("archive", "HTTP 503", min_wait_s=TIMEOUT_S + 2)
    )
    deadline = time.monotonic() + TIMEOUT_S + 2
    while time.monotonic() < deadline:
        pass
    return count_attempt(path)


def test_suspended_task_is_retried_and_slow_task_is_not(job, run_directory, tmp_path):
    tasks = [
        partial(task, tmp_path / task.__name__)
        for task in (suspend_on_first_attempt, wait_then_compute)
    ]
    assert job.waiter.run_tasks("Indexing", tasks) == [2, 1]
    log = run_directory / "logs/prep.log"
    wait_until(lambda: log.exists() and "Indexing 2/2" in log.read_text())
    assert log.read_text().count("hung for 3 s") == 1
    assert "The worker of Indexing 1/2" in log.read_text()
    assert "archive: HTTP 503; trying again in 5 s" in log.read_text()


def load_system(path, compute, allow_compilation):
    attempt_count = suspend_on_first_attempt(path)
    return lambda clips, language: [[]] if attempt_count == 2 else None


def test_suspended_evaluation_actor_is_restarted(job, tmp_path):
    load_transcriber = partial(load_system, tmp_path / "attempts")
    system = SimpleNamespace(variants={"a": "a"}, load_transcriber=load_transcriber)
    blocks, store = [EvalBlock("en", "clean", [], "digest")], Store(str(tmp_path))
    transcribe_missing_blocks(system, blocks, store, job.runs[0].recipe.host, job.waiter)
    assert read_outputs(store, "a", blocks) == []


def block_forever():
    threading.Event().wait()


def test_repeatedly_deadlocked_task_fails_job(job, monkeypatch):
    monkeypatch.setattr(watchdog, "MAX_HANGS_PER_TASK", 2)
    with pytest.raises(
        WorkerLostError, match=r"Selecting 1/1 .* in 2 attempts.*host\.deadline_minutes"
    ):
        job.waiter.run_tasks("Selecting", [block_forever])
