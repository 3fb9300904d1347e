"""Open a job: the lock, log and cluster session that one command holds while it runs."""

import contextlib
import logging
import signal
import threading
import time
from collections.abc import Callable, Iterator
from dataclasses import dataclass

import ray

from triveni.errors import RunInterruptedError
from triveni.jobs.config.built_ins import INSTALLED_BUILT_INS, BuiltIns
from triveni.jobs.config.recipe import Recipe
from triveni.jobs.run_directory import rotation
from triveni.jobs.run_directory.job_log import JobLog, JobState
from triveni.jobs.run_directory.layout import BUILT_INS_FILE, RunDirectory
from triveni.jobs.run_directory.lock import RunLock
from triveni.jobs.run_directory.parent import Parent, save_parent
from triveni.jobs.run_directory.run_sequence import Run, open_runs
from triveni.jobs.run_directory.stage_status import STAGES, find_next_stage, require_earlier_stages
from triveni.jobs.runtime.cluster import connect_to_ray
from triveni.jobs.runtime.metrics import RunMetrics
from triveni.jobs.runtime.waiting import Waiter
from triveni.pipeline.hub.shared_rate_limiter import (
    RateLimiterSupervisor,
    start_shared_rate_limiter,
)

logger = logging.getLogger(__name__)

HUB_POLL_INTERVAL_S = 2

StepCallback = Callable[[Run, int, dict[str, float]], None]
"""Receives a run, one of its steps, and that step's metrics by TensorBoard tag."""


@dataclass
class Job:
    """The runs that one command trains, and the resources that they share."""

    runs: list[Run]
    """In training order: the pilot, if any, and then the main run."""
    lock: RunLock
    log: JobLog
    waiter: Waiter
    metrics: RunMetrics
    hub: RateLimiterSupervisor
    on_step: StepCallback | None = None
    _polled_at: float = 0

    @property
    def state(self) -> JobState:
        """The mutable state that `triveni status` reports."""
        return self.log.state

    def is_waiting_for_hub(self) -> bool:
        """Return whether a Hub outage or rate limit is delaying batches. Raise if interrupted."""
        self.waiter.check_interrupt()
        if time.monotonic() - self._polled_at > HUB_POLL_INTERVAL_S:
            self._polled_at, wait_reason = time.monotonic(), self.hub.get_status().wait_reason
            self.state.waiting_for = wait_reason and f"the Hub ({wait_reason})"
        return bool(self.state.waiting_for)


@contextlib.contextmanager
def open_job(
    recipe: Recipe,
    run_directory: RunDirectory,
    parent: Parent | None,
    *,
    is_new: bool = False,
    built_ins: BuiltIns = INSTALLED_BUILT_INS,
    stage: str | None = None,
    command: str | None = None,
    session: tuple[Waiter, RateLimiterSupervisor] | None = None,
) -> Iterator[Job]:
    """Lock `run_directory`, open its runs and connect to Ray.

    Nothing else in the directory is modified until the lock is held.

    Args:
        recipe: The settings of the main run.
        run_directory: The directory of the main run.
        parent: The model to initialize the weights from.
        is_new: Move an existing run to `earlier/N` instead of resuming it.
        built_ins: The definitions that `recipe` was loaded with.
        stage: The only stage that will run, if not all.
        command: The command line to record, instead of this process's.
        session: An open cluster session to reuse, for consecutive jobs.
    """
    if stage:  # Before the lock, which creates the directory.
        require_earlier_stages(stage, STAGES[0] if is_new else find_next_stage(run_directory))
    waiter, hub = session or (Waiter(), None)
    waiter.hang_timeout_s = recipe.host.timeout_s
    lock = RunLock(run_directory.store)
    _route_signals(waiter)
    with contextlib.ExitStack() as stack:
        stack.enter_context(lock.hold_lock())
        waiter.check_interrupt()
        if is_new:
            rotation.schedule_run_rotation(run_directory)
        rotation.complete_run_rotation(run_directory)
        runs = open_runs(recipe, run_directory, parent)
        if not run_directory.read_recipe():
            run_directory.save_recipe(recipe)
        built_ins.save_snapshot(run_directory.store / BUILT_INS_FILE)
        job_log = JobLog(run_directory.store, lock)
        stack.enter_context(job_log.record_job(command))
        if not runs[-1].resume_checkpoint:
            save_parent(run_directory, parent)
            if parent:
                logger.info(f"Fine-tuning {parent.name} as the variant {recipe.model.variant}.")
        hub = hub or stack.enter_context(open_cluster_session(waiter))
        yield Job(runs, lock, job_log, waiter, RunMetrics(str(run_directory.store)), hub)


@contextlib.contextmanager
def open_cluster_session(waiter: Waiter) -> Iterator[RateLimiterSupervisor]:
    """Connect to Ray, route signals to `waiter`, and yield the job's shared Hub rate limiter.

    An existing connection of this process is used, and stays open.
    """
    with contextlib.ExitStack() as stack:
        try:
            if not ray.is_initialized():
                stack.enter_context(connect_to_ray())
        except SystemExit as exit_request:  # Ray's SIGTERM handler is active during startup.
            if exit_request.code != signal.SIGTERM:
                raise
            raise RunInterruptedError(
                "Interrupted by SIGTERM. The same command resumes the run."
            ) from None
        _route_signals(waiter)
        yield stack.enter_context(start_shared_rate_limiter())


def _route_signals(waiter: Waiter) -> None:
    """Python delivers signals only to the main thread."""
    if threading.current_thread() is threading.main_thread():
        waiter.install_signal_handlers()
