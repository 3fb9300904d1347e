"""The driver's handle to the trainer actors, one per GPU. The driver never imports torch."""

import contextlib
import logging
import time
from collections import defaultdict
from collections.abc import Callable, Iterator, Mapping
from typing import Any

import ray
from ray.exceptions import OwnerDiedError, RayActorError, RayError

from triveni.errors import WorkerLostError
from triveni.jobs.config.recipe import HostSettings
from triveni.jobs.runtime.resources import (
    ResourceRequest,
    count_cluster_gpus,
    count_free_gpus,
    request_resources,
)
from triveni.jobs.runtime.waiting import Waiter, fetch_result
from triveni.jobs.training.actors import RendezvousStore, TrainerActor
from triveni.pipeline.loader.timeouts import POLL_INTERVAL_S, wait_for_refs

logger = logging.getLogger(__name__)

SLOW_CALL_TIMEOUT_S = 3600
"""The minimum timeout of calls that may download, compile or transcribe hours of audio."""
PROGRESS_REPORT_TIMEOUT_S = 3
"""How long a live trainer may take to report its progress, or the loss of another trainer."""


class TrainerGroup:
    """Up to `max_count` trainer actors, in rank order. `names` identifies them in messages."""

    def __init__(self, host: HostSettings, max_count: int, on_gpu: bool, waiter: Waiter) -> None:
        self._host, self._max_count, self._on_gpu, self._waiter = host, max_count, on_gpu, waiter
        self._actors: list[Any] = []
        self._placements: list[tuple[str, list[str]]] = []
        self._rendezvous_store: Any = None
        self._previous_thread_count: int | None = None
        self.names: list[str] = []

    def __len__(self) -> int:
        return len(self._actors)

    @contextlib.contextmanager
    def allocate_actors(self, previous_thread_count: int | None) -> Iterator[int]:
        """Create the actors when the cluster has resources for them, and kill them on exit.

        Yields:
            The number of threads that each trainer may use.
        """
        self._previous_thread_count = previous_thread_count
        count = min(self._host.trainers or 1, self._max_count)
        if self._on_gpu and count_free_gpus() < count:
            logger.info(f"Waiting for {f'{count} free GPUs' if count > 1 else 'a free GPU'}.")
        try:
            self._waiter.wait_until_ready(placement_refs := self._add_actors(count))
            # The autoscaler may have added a node with several GPUs for the first actor.
            self._wait_for_placements(placement_refs + self._add_actors(self.compute_target_size()))
            yield self._request_resources(len(self)).thread_count
        finally:
            self._waiter.model_node_ids = set()
            for actor in filter(None, [*self._actors, self._rendezvous_store]):
                ray.kill(actor)

    def replace_actors(self) -> None:
        """Kill the trainers, before they join a process group, and start as many new ones."""
        old_actors, self._actors = self._actors, []
        for actor in old_actors:
            ray.kill(actor)
        self._wait_for_placements(self._add_actors(len(old_actors)))

    def compute_target_size(self) -> int:
        """Return the desired trainer count: `host.trainers`, or one per GPU that is available."""
        if self._host.trainers or not self._on_gpu:
            return len(self)
        return min(len(self) + count_free_gpus(), count_cluster_gpus(), self._max_count)

    def _request_resources(self, count: int) -> ResourceRequest:
        return request_resources(self._host, self._on_gpu, count, self._previous_thread_count)

    def _add_actors(self, count: int) -> list[Any]:
        """Grow the group to `count` actors, and return refs to the new actors' placements."""
        actor_class: Any = ray.remote(**self._request_resources(count).resources)(TrainerActor)
        new_actors = [actor_class.remote() for _ in range(len(self), count)]
        self._actors += new_actors
        return [actor.get_placement.remote() for actor in new_actors]

    def _wait_for_placements(self, calls: list[Any]) -> None:
        wait_for_refs(
            calls, "A node with a free GPU", self._host.timeout_s, self._waiter.check_interrupt
        )
        self._placements = fetch_result(calls)
        nodes = [node for node, _ in self._placements]
        hosts = {node["NodeID"]: node["NodeManagerHostname"] for node in ray.nodes()}
        self.names = [f"Trainer {rank} on {hosts[node]}" for rank, node in enumerate(nodes)]
        self._waiter.model_node_ids = set(nodes)

    def initialize_gpus(
        self, host: HostSettings, recorded_backend: dict[str, Any] | None
    ) -> list[Any]:
        """Return each trainer's result of `TrainerActor.initialize_gpu`."""
        node_gpu_ids = defaultdict[str, list[str]](list)
        for node, gpu_ids in self._placements:
            node_gpu_ids[node] += gpu_ids
        pairs = zip(self._actors, self._placements, strict=True)
        calls = [
            actor.initialize_gpu.remote(sorted(node_gpu_ids[node]), host, recorded_backend)
            for actor, (node, _) in pairs
        ]
        return self._gather_results(calls, self._waiter.check_interrupt)

    def check_kernel(self, kernel: str) -> list[str | None]:
        """Return each trainer's result of `TrainerActor.check_kernel`."""
        calls = [actor.check_kernel.remote(kernel) for actor in self._actors]
        return self._gather_results(calls, self._waiter.check_interrupt)

    def create_process_group(self, *, on_cuda: bool) -> None:
        """Form the process group, and test it with an all-reduce."""
        store_class: Any = ray.remote(num_cpus=0)(RendezvousStore)
        store = self._rendezvous_store = store_class.remote()
        timeout_s = 2 * self._get_timeout_s(is_slow=True)
        calls = [
            actor.join_process_group.remote(store, rank, len(self), on_cuda, timeout_s)
            for rank, actor in enumerate(self._actors)
        ]
        self._gather_results(calls, self._waiter.check_interrupt)

    def start_workers(self, *arguments: Any) -> list[Any]:
        """Start loading the model on each trainer. Return the refs for `wait_for_startup`."""
        ranks, shared = enumerate(self._actors), [ray.put(argument) for argument in arguments]
        return [actor.start_worker.remote(rank, len(self), *shared) for rank, actor in ranks]

    def wait_for_startup(self, startup_refs: list[Any]) -> Any:
        """Wait for `start_workers`, ensure a process group, and return rank 0's startup info."""
        results = self._gather_results(startup_refs, self._waiter.check_interrupt, is_slow=True)
        if len(self) > 1 and not self._rendezvous_store:
            self.create_process_group(on_cuda=False)
        return results[0]

    def call_method(
        self,
        method_name: str,
        *arguments: Any,
        rank_zero_only: bool = False,
        is_slow: bool = False,
        on_poll: Callable[[], object] = lambda: None,
    ) -> list[Any]:
        """Call a `TrainerWorker` method on the trainers, and return the results in rank order.

        `is_slow` extends the timeout to `SLOW_CALL_TIMEOUT_S`. `on_poll` is called while waiting.

        Raises:
            WorkerLostError: A trainer died or timed out, or the planner died.
        """
        actors = self._actors[:1] if rank_zero_only else self._actors
        calls = [actor.call_method.remote(method_name, *arguments) for actor in actors]
        return self._gather_results(calls, on_poll, is_slow=is_slow)

    def _get_timeout_s(self, *, is_slow: bool) -> float:
        return max(self._host.driver_timeout_s, SLOW_CALL_TIMEOUT_S * is_slow)

    def _gather_results(
        self, calls: list[Any], on_poll: Callable[[], object], *, is_slow: bool = False
    ) -> list[Any]:
        timeout_s = self._get_timeout_s(is_slow=is_slow)
        started_at, results, collective_error = time.monotonic(), {}, None
        pending = {call: rank for rank, call in enumerate(calls)}
        while pending:
            on_poll()
            elapsed_s = time.monotonic() - started_at
            if elapsed_s > timeout_s:
                stalled = find_stalled_ranks([*pending.values()], self._sample_progress())
                names = " and ".join(self.names[rank] for rank in stalled)
                raise WorkerLostError(f"{names} did not respond within {elapsed_s:.0f} s.")
            for call in ray.wait(list(pending), timeout=POLL_INTERVAL_S)[0]:
                name = self.names[pending.pop(call)]
                try:
                    results[call] = fetch_result(call)
                except OwnerDiedError:  # The planner owns the pack refs.
                    raise WorkerLostError("The planner died.") from None
                except RayActorError:
                    raise WorkerLostError(f"{name} died.") from None
                except WorkerLostError as error:
                    # This rank was blocked on another. Wait briefly to identify the failed one.
                    collective_error = error
                    timeout_s = min(timeout_s, elapsed_s + PROGRESS_REPORT_TIMEOUT_S)
        if collective_error:
            raise collective_error
        return [results[call] for call in calls]

    def _sample_progress(self) -> dict[int, int]:
        """Return the all-reduce count of each rank that is still reporting."""
        if self._rendezvous_store:
            with contextlib.suppress(RayError):
                self._rendezvous_store.pop_progress.remote()
                time.sleep(PROGRESS_REPORT_TIMEOUT_S)
                progress_ref = self._rendezvous_store.pop_progress.remote()
                return dict(ray.get(progress_ref, timeout=PROGRESS_REPORT_TIMEOUT_S))
        return {}


def find_stalled_ranks(pending_ranks: list[int], progress: Mapping[int, int]) -> list[int]:
    """Return the `pending_ranks` with the lowest count. A suspended rank is not in `progress`."""
    lowest = min(progress.get(rank, -1) for rank in pending_ranks)
    return [rank for rank in pending_ranks if progress.get(rank, -1) == lowest]
