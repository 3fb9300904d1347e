"""Prefetch batches on the driver."""

import contextlib
import time
from collections.abc import Callable
from typing import Any, NamedTuple

import ray
from ray.exceptions import RayActorError, RayError, RayTaskError

from triveni.errors import WorkerLostError
from triveni.jobs.config.recipe import HostSettings
from triveni.jobs.runtime.waiting import fetch_result
from triveni.pipeline.loader.actors import iterate_batch_refs
from triveni.pipeline.loader.loader import Loader
from triveni.pipeline.loader.planner import LoaderPosition, PlannedBatch
from triveni.pipeline.loader.timeouts import wait_for_refs


class PrefetchedBatch(NamedTuple):
    """A batch whose clips are in the object store, and the time spent waiting for it."""

    batch: PlannedBatch
    next_position: LoaderPosition
    """The loader position of the following batch."""
    batch_refs: list[Any]
    """Object refs of this batch and of the following one, which trainers prefetch."""
    wait_time_s: float


class BatchPrefetcher:
    """Iterates over the loader's batches from `position`. It owns the loader's actors."""

    def __init__(self, loader: Loader, position: LoaderPosition, host: HostSettings) -> None:
        self._timeout_s = host.driver_timeout_s
        self._batch_refs = iterate_batch_refs(
            loader,
            position,
            read_ahead=host.read_ahead,
            max_stream_actors=host.stream_actors,
            timeout_s=host.timeout_s,
        )
        self._next_refs = list(next(self._batch_refs))
        self._fetched: list[Any] = []

    def close(self) -> None:
        """Stop the loader's actors."""
        self._batch_refs.close()

    def prefetch_batch(self) -> None:
        """Fetch the next batch if it is ready, without blocking. `get_next_batch` raises errors."""
        if not self._fetched and not ray.wait(self._next_refs, num_returns=2, timeout=0)[1]:
            with contextlib.suppress(RayError):
                self._fetched = ray.get(self._next_refs)

    def get_next_batch(self, is_timeout_suspended: Callable[[], object]) -> PrefetchedBatch:
        """Block until the next batch is ready.

        The timeout restarts whenever `is_timeout_suspended` returns true.

        Raises:
            WorkerLostError: The planner died, or a loader component timed out.
        """
        started_at, timeout_s = time.monotonic(), self._timeout_s
        if not self._fetched:
            wait_for_refs(self._next_refs, "The planner", timeout_s, is_timeout_suspended)
            try:
                self._fetched = fetch_result(self._next_refs)
            except RayActorError as error:
                if isinstance(error, RayTaskError):
                    raise  # The planner is alive, and is propagating another actor's death.
                raise WorkerLostError("The planner died.") from None
        batch, position = self._fetched
        current_ref, self._fetched = self._next_refs[0], []
        self._next_refs = list(next(self._batch_refs))
        batch_refs = [current_ref, self._next_refs[0]]
        return PrefetchedBatch(batch, position, batch_refs, time.monotonic() - started_at)
