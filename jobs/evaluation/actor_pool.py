"""Run idempotent tasks on a pool of model actors: one per GPU, or one per node on CPUs.

The driver retries, not Ray, whose retry would wait for the dead actor's restart. Here a lost task
goes to the next idle actor, so the job finishes even if the node is never replaced.
"""

import logging
import time
from collections import Counter, deque
from collections.abc import Callable, Mapping
from dataclasses import replace
from typing import Any

import ray
from ray.exceptions import OutOfMemoryError, RayActorError

from triveni.errors import WorkerLostError
from triveni.jobs.config.recipe import HostSettings
from triveni.jobs.runtime.cluster import list_alive_nodes
from triveni.jobs.runtime.resources import (
    count_cluster_gpus,
    count_free_gpus,
    get_device,
    request_resources,
    uses_gpu,
)
from triveni.jobs.runtime.waiting import MAX_TASK_RETRIES, Waiter, fetch_result
from triveni.jobs.runtime.watchdog import make_task_name
from triveni.pipeline.loader.timeouts import POLL_INTERVAL_S

logger = logging.getLogger(__name__)

RESIZE_INTERVAL_S = 5
_STARTUP = "its startup"


class ModelActorPool:
    """Actors of `actor_class`, whose constructor takes `arguments` and the keyword `compute`.

    `host.trainers` fixes the actor count. By default, the pool grows as GPUs or nodes join.
    """

    def __init__(
        self, actor_class: type, arguments: Mapping[str, Any], host: HostSettings, waiter: Waiter
    ) -> None:
        self._actor_class, self._arguments = actor_class, arguments
        self._host, self._waiter, self._on_gpu = host, waiter, uses_gpu(host)
        self._idle_actors: list[Any] = []
        self._calls: dict[Any, tuple[Any, str]] = {}
        """By object ref, the actor and the name of its task, or `_STARTUP`."""
        self._target_size, self._resized_at = 1, -float(RESIZE_INTERVAL_S)
        self._failure_counts = Counter[str]()

    def run_tasks(
        self, method_name: str, tasks: Mapping[str, Any], on_task_done: Callable[[], object]
    ) -> None:
        """Call the actors' method with each value of `tasks`, whose keys name them in messages.

        Raises:
            WorkerLostError: One task has lost its actor more than `MAX_TASK_RETRIES` times.
        """
        queue, remaining_count = deque(tasks), len(tasks)
        start_actor = self._create_actor_factory(min(self._update_target_size(), len(tasks)))
        try:
            with self._waiter.detect_hangs():
                while remaining_count:
                    self._waiter.check_interrupt()
                    size = min(self._update_target_size(), remaining_count)
                    for _ in range(size - len(self._idle_actors) - len(self._calls)):
                        actor = start_actor()
                        self._calls[actor.__ray_ready__.remote()] = actor, _STARTUP
                    while queue and self._idle_actors:
                        name = queue.popleft()
                        self._submit_task(method_name, name, tasks[name])
                    for call in ray.wait(list(self._calls), timeout=POLL_INTERVAL_S)[0]:
                        name, has_succeeded = self._collect_call(call)
                        if name != _STARTUP and has_succeeded:
                            remaining_count -= 1
                            on_task_done()
                        elif name != _STARTUP:
                            queue.appendleft(name)
        finally:
            for actor in [*self._idle_actors, *(actor for actor, _ in self._calls.values())]:
                ray.kill(actor)

    def _create_actor_factory(self, actor_count: int) -> Callable[[], Any]:
        resources, threads = request_resources(self._host, self._on_gpu, actor_count)
        compute = replace(self._host, threads=threads, device=get_device(self._host))
        remote_class: Any = ray.remote(scheduling_strategy="SPREAD", **resources)(self._actor_class)
        return lambda: remote_class.remote(**self._arguments, compute=compute)

    def _update_target_size(self) -> int:
        """The size never shrinks, because a pending actor makes an autoscaler replace its node."""
        if time.monotonic() - self._resized_at >= RESIZE_INTERVAL_S:
            self._resized_at = time.monotonic()
            self._target_size = self._host.trainers or max(self._target_size, self._count_slots())
        return self._target_size

    def _count_slots(self) -> int:
        if not self._on_gpu:
            return sum("CPU" in node["Resources"] for node in list_alive_nodes())
        busy_count = sum(name != _STARTUP for _, name in self._calls.values())
        return min(busy_count + len(self._idle_actors) + count_free_gpus(), count_cluster_gpus())

    def _submit_task(self, method_name: str, name: str, argument: Any) -> None:
        actor = self._idle_actors.pop()
        title = make_task_name(f"{self._actor_class.__name__}.{method_name} {name}")
        self._calls[getattr(actor, method_name).options(name=title).remote(argument)] = actor, name

    def _collect_call(self, call: Any) -> tuple[str, bool]:
        """Return the name of a finished call, and whether its actor survived it."""
        actor, name = self._calls[call]
        try:
            fetch_result(call)
        except (RayActorError, OutOfMemoryError) as error:
            del self._calls[call]
            ray.kill(actor)
            self._record_failure(name, str(error).strip().splitlines()[-1])
            return name, False
        del self._calls[call], self._failure_counts[name]
        self._idle_actors.append(actor)
        return name, True

    def _record_failure(self, name: str, cause: str) -> None:
        self._failure_counts[name] += 1
        if self._failure_counts[name] > MAX_TASK_RETRIES:
            raise WorkerLostError(
                f"A worker died during {name} in {self._failure_counts[name]} attempts ({cause}). "
                "Check the nodes' memory and packages, then run the command again."
            )
        logger.info(f"A worker died during {name}, which is being retried.")
