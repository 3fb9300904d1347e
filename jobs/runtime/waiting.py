"""Wait for Ray results, interruptibly by a signal or by a node's drain notice."""

import contextlib
import logging
import math
import signal
import time
from collections.abc import Callable, Iterator, Sequence
from typing import Any

import ray
from ray.exceptions import RayTaskError

from triveni.errors import RunInterruptedError, TriveniError
from triveni.jobs.config.recipe import HostSettings
from triveni.jobs.runtime.cluster import get_draining_node_ids
from triveni.jobs.runtime.progress import track_progress
from triveni.jobs.runtime.watchdog import Watchdog, make_task_name
from triveni.pipeline.loader.timeouts import wait_for_refs

logger = logging.getLogger(__name__)

DRAIN_POLL_INTERVAL_S = 1
MAX_TASK_RETRIES = 10


class Waiter:
    """Blocking operations on Ray that check for interrupts and hung workers.

    The first SIGTERM or SIGINT raises `RunInterruptedError` at the next check. A second signal
    raises `KeyboardInterrupt` immediately.
    """

    def __init__(self) -> None:
        self.model_node_ids: set[str] = set()
        """Draining one of these nodes, or the driver's, interrupts the run."""
        self.hang_timeout_s = HostSettings().timeout_s
        self._watchdog: Watchdog | None = None
        self._interrupt_cause = ""
        self._polled_at = 0.0

    def install_signal_handlers(self) -> None:
        """Handle SIGINT and SIGTERM. Must be called on the main thread."""
        for signal_number in (signal.SIGINT, signal.SIGTERM):
            signal.signal(signal_number, self._handle_signal)

    def _handle_signal(self, signal_number: int, _: object) -> None:
        if self._interrupt_cause:
            raise KeyboardInterrupt
        self._interrupt_cause = signal.Signals(signal_number).name

    def check_interrupt(self) -> None:
        """Raise `RunInterruptedError` after a signal or drain notice, or else poll the watchdog."""
        if ray.is_initialized() and time.monotonic() - self._polled_at > DRAIN_POLL_INTERVAL_S:
            self._polled_at = time.monotonic()
            driver_node_id = ray.get_runtime_context().get_node_id()
            if get_draining_node_ids() & {driver_node_id, *self.model_node_ids}:
                self._interrupt_cause = "a draining node"
        if self._interrupt_cause:
            logger.info("Stopping. A second signal stops immediately.")
            raise RunInterruptedError(
                f"Interrupted by {self._interrupt_cause}. The same command resumes the run."
            )
        if self._watchdog:
            self._watchdog.poll_workers()

    @contextlib.contextmanager
    def detect_hangs(self) -> Iterator[None]:
        """Make `check_interrupt` kill the hung workers of tasks named by `make_task_name`."""
        outer_watchdog = self._watchdog
        self._watchdog = outer_watchdog or Watchdog(self.hang_timeout_s)
        try:
            yield
        finally:
            self._watchdog = outer_watchdog

    def wait_until_ready(self, object_refs: Sequence[Any]) -> None:
        """Block until all of `object_refs` are ready, without fetching them to this node."""
        self.check_interrupt()
        wait_for_refs(object_refs, "A task", math.inf, self.check_interrupt)

    def get_result(self, object_ref: Any) -> Any:
        """Wait for `object_ref` with hang detection, and fetch its value."""
        with self.detect_hangs():
            self.wait_until_ready([object_ref])
        return fetch_result(object_ref)

    def run_tasks(self, title: str, tasks: Sequence[Callable[[], Any]]) -> list[Any]:
        """Run `tasks` across the cluster with a progress bar, and return their results in order."""
        run: Any = ray.remote(scheduling_strategy="SPREAD", max_retries=MAX_TASK_RETRIES)(_run_task)
        task_refs = [
            run.options(name=make_task_name(f"{title} {number}/{len(tasks)}")).remote(task)
            for number, task in enumerate(tasks, 1)
        ]
        with self.detect_hangs():
            return [self.get_result(task_ref) for task_ref in track_progress(title, task_refs)]


def fetch_result(object_ref: Any) -> Any:
    """Call `ray.get`, and re-raise a remote `TriveniError` without its `RayTaskError` wrapper."""
    try:
        return ray.get(object_ref)
    except RayTaskError as error:
        cause = error.cause
        while isinstance(cause, RayTaskError):
            cause = cause.cause
        if isinstance(cause, TriveniError):
            raise cause from None
        raise


def _run_task(task: Callable[[], Any]) -> Any:
    return task()
