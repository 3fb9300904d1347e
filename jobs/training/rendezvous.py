"""Create the trainers' torch.distributed process group.

Rendezvous uses a Ray actor, because torch's `TCPStore` would listen on every interface without
authentication. The collectives use the same network interface as Ray.
"""

import contextlib
import os
import threading
import time
from collections import deque
from collections.abc import Iterator, Sequence
from datetime import timedelta
from typing import Any

import psutil
import ray
import torch
from torch import Tensor, distributed

from triveni.errors import WorkerLostError

PROGRESS_INTERVAL_S = 1


class _ActorStore(distributed.Store):
    """A torch store backed by a `RendezvousStore` actor."""

    def __init__(self, actor: Any) -> None:
        super().__init__()
        self._actor = actor

    def set(self, key: str, value: Any) -> None:
        ray.get(self._actor.set.remote(key, value))

    def get(self, key: str) -> Any:
        self.wait([key])
        return ray.get(self._actor.get.remote(key))

    def add(self, key: str, value: int) -> Any:
        return ray.get(self._actor.add.remote(key, value))

    def check(self, keys: Sequence[str]) -> bool:
        return None not in ray.get([self._actor.get.remote(key) for key in keys])

    def wait(self, keys: Sequence[str], timeout: timedelta | None = None) -> None:
        """Ignore `timeout`: the driver's timeout ends the wait for a trainer that never joins."""
        while not self.check(keys):
            time.sleep(0.02)


class ProcessGroup:
    """This trainer's handle to the process group.

    A collective that times out fails on the ranks that waited, and not on the one that stalled. So
    `timeout_s` exceeds the driver's, and each rank reports how many all-reduces it has reached.
    """

    def __init__(
        self, rendezvous_store: Any, rank: int, world_size: int, on_cuda: bool, timeout_s: float
    ) -> None:
        address = ray.util.get_node_ip_address()
        for interface, entries in psutil.net_if_addrs().items():
            if address in (entry.address for entry in entries):
                os.environ.setdefault("GLOO_SOCKET_IFNAME", interface)
                os.environ.setdefault("NCCL_SOCKET_IFNAME", f"={interface}")
        self._world_size, self._rank, self._store_actor = world_size, rank, rendezvous_store
        self._device = torch.device("cuda", torch.cuda.current_device()) if on_cuda else None
        self._store = _ActorStore(rendezvous_store)  # torch references only the C++ object.
        self._pending_events = deque[torch.cuda.Event | None]()
        threading.Thread(target=self._report_progress, daemon=True).start()
        with _translate_errors():
            distributed.init_process_group(
                "cpu:gloo,cuda:nccl" if on_cuda else "gloo",
                store=self._store,
                rank=rank,
                world_size=world_size,
                timeout=timedelta(seconds=timeout_s),
                device_id=self._device,
            )

    def all_reduce(self, tensor: Tensor) -> None:
        """Sum `tensor` over all ranks, in place."""
        event = torch.cuda.current_stream().record_event() if tensor.is_cuda else None
        self._pending_events.append(event)
        with _translate_errors():
            distributed.all_reduce(tensor)

    def check_all_reduce(self) -> None:
        """Raise `WorkerLostError` unless an all-reduce of known values returns their sum."""
        self.all_reduce(total := torch.full((2**20,), 1.0 + self._rank, device=self._device))
        if not (total == (expected := self._world_size * (self._world_size + 1) // 2)).all():
            raise WorkerLostError(f"An all-reduce on rank {self._rank} did not sum to {expected}.")

    def _report_progress(self) -> None:
        """On a GPU, an all-reduce counts as reached once the work queued before it has finished."""
        reached_count, events = 0, self._pending_events
        while True:
            while events and (events[0] is None or events[0].query()):
                events.popleft()
                reached_count += 1
            self._store_actor.report_progress.remote(self._rank, reached_count)
            time.sleep(PROGRESS_INTERVAL_S)


@contextlib.contextmanager
def _translate_errors() -> Iterator[None]:
    try:
        yield
    except RuntimeError as error:
        raise WorkerLostError(f"Communication between the trainers failed: {error}") from None
