"""The rate limiter as a Ray actor on the driver's node. It holds signed URLs, never the token."""

import contextlib
from collections import Counter
from collections.abc import Iterator
from dataclasses import dataclass
from functools import partial
from typing import Any

import ray
from ray.exceptions import GetTimeoutError, RayActorError
from ray.util.scheduling_strategies import NodeAffinitySchedulingStrategy

from triveni.pipeline.hub import get_hub_client
from triveni.pipeline.hub.rate_limiter import RateLimiter

RATE_LIMITER_ACTOR_NAME = "hub-rate-limiter"
_CALL_TIMEOUT_S = 30
_STATUS_TIMEOUT_S = 0.2


@dataclass(frozen=True)
class HubStatus:
    """The job's cumulative Hub request counts, and its current wait reason."""

    wait_reason: str | None = None
    """Why a process of the job is waiting for the Hub, if one is."""
    requests: int = 0
    retries: int = 0
    rate_limited: int = 0


@contextlib.contextmanager
def start_shared_rate_limiter() -> Iterator["RateLimiterSupervisor"]:
    """Share one rate limiter among the job's processes. Call this on the connected driver."""
    supervisor = RateLimiterSupervisor()
    get_hub_client.cache_clear()
    try:
        yield supervisor
    finally:
        get_hub_client.cache_clear()
        supervisor.close()


class RateLimiterSupervisor:
    """Owns the actor, and accumulates its counters so that they survive an actor restart."""

    def __init__(self) -> None:
        self._actor = _start_actor()
        self._pending_ref: Any = None
        self._wait_reason: str | None = None
        self._totals = Counter[str]()

    def get_status(self) -> HubStatus:
        """Poll the actor. If it does not respond in time, return the previous status."""
        self._pending_ref = self._pending_ref or self._actor.collect_statistics.remote()
        try:
            self._wait_reason, counts = ray.get(self._pending_ref, timeout=_STATUS_TIMEOUT_S)
        except GetTimeoutError:
            pass
        except RayActorError:  # Ray restarts an actor that crashes, but not one that it killed.
            self._actor, self._pending_ref = _start_actor(), None
        else:
            self._totals.update(counts)
            self._pending_ref = None
        return HubStatus(self._wait_reason, **self._totals)

    def close(self) -> None:
        """Kill the actor."""
        if ray.is_initialized():
            ray.kill(self._actor)


class RateLimiterProxy:
    """Forwards `RateLimiter` calls to the job's actor, or to a local instance if there is none."""

    def __init__(self) -> None:
        self._actor: Any = None
        self._local_limiter = RateLimiter()

    def __getattr__(self, method: str) -> Any:
        return partial(self._call_method, method)

    def _call_method(self, method: str, *args: object) -> Any:
        if ray.is_initialized():
            try:
                actor = self._actor = self._actor or ray.get_actor(RATE_LIMITER_ACTOR_NAME)
                # Not `ray.get`: a task blocked there releases its CPU, and Ray starts a new worker.
                return getattr(actor, method).remote(*args).future().result(_CALL_TIMEOUT_S)
            except (ValueError, RayActorError, TimeoutError):
                self._actor = None
        return getattr(self._local_limiter, method)(*args)


class RateLimiterActor(RateLimiter):
    """The actor class, whose name is the process title. Calls are serial and never block."""


def _start_actor() -> Any:
    this_node = NodeAffinitySchedulingStrategy(ray.get_runtime_context().get_node_id(), soft=False)
    actor: Any = ray.remote(num_cpus=0, max_restarts=-1, max_task_retries=-1)(RateLimiterActor)
    return actor.options(
        name=RATE_LIMITER_ACTOR_NAME, get_if_exists=True, scheduling_strategy=this_node
    ).remote()
