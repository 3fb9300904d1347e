"""At most one job holds a run directory, and a dead job's lease does not block the next job."""

import contextlib
import subprocess
import sys
import threading
from concurrent.futures import ThreadPoolExecutor

import pytest

from triveni.errors import InputError, TriveniError
from triveni.jobs.run_directory import lock
from triveni.jobs.run_directory.lock import RunLock
from triveni.storage.store import Store

HOLDER_SCRIPT = """
import sys
from triveni.jobs.run_directory.lock import RunLock
from triveni.storage.store import Store
with RunLock(Store(sys.argv[1])).hold_lock():
    print(flush=True)
    input()
"""


@pytest.fixture
def run(tmp_path, monkeypatch):
    monkeypatch.setattr(lock, "HEARTBEAT_INTERVAL_S", 0.05)
    monkeypatch.setattr(lock, "STALE_TIMEOUT_S", 600)
    return Store(str(tmp_path))


def test_second_job_is_rejected_until_first_releases(run):
    with (first := RunLock(run)).hold_lock():
        with pytest.raises(InputError, match="is in use by process"), RunLock(run).hold_lock():
            pass
        first.check_ownership()
        assert RunLock(run).is_held()
    assert not RunLock(run).is_held()
    with (second := RunLock(run)).hold_lock():
        second.check_ownership()


def test_exactly_one_concurrent_job_acquires_lock(run):
    barrier = threading.Barrier(4)

    def try_lock(_):
        barrier.wait()
        with contextlib.suppress(InputError), RunLock(run).hold_lock():
            barrier.wait(60)
            return True
        barrier.wait(60)
        return False

    with ThreadPoolExecutor(4) as pool:
        assert sum(pool.map(try_lock, range(4))) == 1


def test_lease_of_killed_local_job_is_removed_without_waiting(run, capsys):
    pipes = {"stdin": subprocess.PIPE, "stdout": subprocess.PIPE}
    with subprocess.Popen([sys.executable, "-c", HOLDER_SCRIPT, run.url], **pipes) as holder:
        holder.stdout.readline()
        assert RunLock(run).is_held()
        holder.kill()
    assert not RunLock(run).is_held()
    with RunLock(run).hold_lock():
        assert "Waiting" not in capsys.readouterr().err


def test_stale_lease_is_taken_over_and_fails_ownership_check(run, monkeypatch):
    monkeypatch.setattr(lock, "HEARTBEAT_INTERVAL_S", 600)
    with (suspended := RunLock(run)).hold_lock():
        monkeypatch.setattr(lock, "HEARTBEAT_INTERVAL_S", 0.05)
        monkeypatch.setattr(lock, "STALE_TIMEOUT_S", 0.2)
        with (successor := RunLock(run)).hold_lock():
            successor.check_ownership()
        with pytest.raises(TriveniError, match="Another job has taken over"):
            suspended.check_ownership()
