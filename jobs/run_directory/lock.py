"""Mutual exclusion of jobs in a run directory, on a store without locks or a shared clock.

A job writes its lease before it reads the others, so of any two jobs at least one sees the other.
A running job rewrites its lease as a heartbeat. A lease that stops changing is stale.
"""

import contextlib
import logging
import os
import socket
import tempfile
import threading
import time
import uuid
from collections.abc import Iterator
from pathlib import Path
from typing import Any

from filelock import FileLock, Timeout

from triveni.errors import InputError, TriveniError
from triveni.jobs.runtime.periodic import run_periodically
from triveni.storage.store import Store

logger = logging.getLogger(__name__)

HEARTBEAT_INTERVAL_S = 3.0
STALE_TIMEOUT_S = 30.0

Lease = dict[str, Any]


class RunLock:
    """A lease in the `locks/` directory of a run."""

    def __init__(self, run_store: Store, option_name: str = "--run") -> None:
        self._option_name = option_name
        self._run_store, self._directory = run_store, run_store / "locks"
        self._lease_name = f"{uuid.uuid4().hex}.json"
        self._is_owner = False
        self._heartbeat_lock = threading.Lock()

    @contextlib.contextmanager
    def hold_lock(self) -> Iterator[None]:
        """Acquire the lock, and renew its lease until exit.

        Raises:
            InputError: Another running job holds the lock.
        """
        with contextlib.ExitStack() as stack:
            stack.callback(_get_local_lock_path(self._lease_name).unlink, missing_ok=True)
            stack.enter_context(FileLock(_get_local_lock_path(self._lease_name)))
            self._renew_lease()
            stack.callback((self._directory / self._lease_name).remove_path)
            stack.enter_context(run_periodically(self._renew_lease, HEARTBEAT_INTERVAL_S))
            self._wait_for_other_leases()
            self._is_owner = True
            self._renew_lease()
            yield

    def check_ownership(self) -> None:
        """Raise `TriveniError` if another job took over the lock while this one was suspended."""
        leases = self._read_leases()
        is_revoked = leases.pop(self._lease_name, None) is None
        if is_revoked or any(lease["holds"] for lease in leases.values()):
            raise TriveniError(f"Another job has taken over {self._run_store}, so this one stops.")

    def is_held(self) -> bool:
        """Return whether a job holds the lock. This compares clocks, so use it only for display."""
        return any(
            lease["holds"] and not _has_exited_locally(name)
            for name, lease in self._read_leases().items()
            if time.time() - lease["time"] < STALE_TIMEOUT_S
        )

    def _renew_lease(self) -> None:
        with self._heartbeat_lock:
            if self._is_owner:
                self.check_ownership()
            lease = {"host": socket.gethostname(), "pid": os.getpid(), "holds": self._is_owner}
            (self._directory / self._lease_name).write_json(lease | {"time": time.time()})

    def _wait_for_other_leases(self) -> None:
        """Remove stale leases. Of two jobs that are both acquiring, the lower lease name wins."""
        observed: dict[str, tuple[Lease, float]] = {}
        while (leases := self._read_leases()).keys() - {self._lease_name}:
            leases.pop(self._lease_name, None)
            for name, lease in leases.items():
                job = f"process {lease['pid']} on {lease['host']}"
                if name not in observed and not _has_exited_locally(name):
                    logger.info(f"Waiting up to {STALE_TIMEOUT_S:g} s for a heartbeat from {job}.")
                previous, changed_at = observed.setdefault(name, (lease, time.monotonic()))
                if lease != previous:
                    if lease["holds"] or name < self._lease_name:
                        raise InputError(
                            f"{self._run_store} is in use by {job}. Stop that job first, or set "
                            f"{self._option_name} to another directory."
                        )
                    observed[name] = lease, time.monotonic()
                elif _has_exited_locally(name) or time.monotonic() - changed_at > STALE_TIMEOUT_S:
                    (self._directory / name).remove_path()
                    _get_local_lock_path(name).unlink(missing_ok=True)
            time.sleep(HEARTBEAT_INTERVAL_S / 10)

    def _read_leases(self) -> dict[str, Lease]:
        leases = {}
        for name in self._directory.list_children():
            with contextlib.suppress(FileNotFoundError, ValueError):
                if name.endswith(".json"):
                    leases[name] = (self._directory / name).read_json()
        return leases


def _get_local_lock_path(name: str) -> Path:
    """Return the file that a job locks on its machine, so that its exit is detected immediately."""
    return Path(tempfile.gettempdir(), f"triveni-{name}.lock")


def _has_exited_locally(name: str) -> bool:
    with contextlib.suppress(Timeout, OSError):
        if _get_local_lock_path(name).exists():
            with FileLock(_get_local_lock_path(name), blocking=False):
                return True
    return False
