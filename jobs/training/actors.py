"""The Ray actors of the train stage. The driver imports them, so torch is imported lazily."""

import os
import socket
from typing import Any

import ray

from triveni.errors import InputError
from triveni.memory import suspend_gc_for_imports
from triveni.model.settings import Compute


class TrainerActor:
    """One rank: selects its GPU, joins the process group and hosts a `TrainerWorker`."""

    def __init__(self) -> None:
        self._process_group: Any = None

    def get_placement(self) -> tuple[str, list[str]]:
        """Return this actor's node id, and the ids of the GPUs that Ray has assigned to it."""
        context = ray.get_runtime_context()
        return context.get_node_id(), context.get_accelerator_ids()["GPU"]

    def initialize_gpu(
        self, node_gpu_ids: list[str], compute: Compute, recorded_backend: dict[str, Any] | None
    ) -> tuple[str, tuple[str, ...]]:
        """Select this actor's GPU. Return its description, and the kernels that it would use.

        Ray shows each actor only its own GPU, as device 0, and NCCL may then hang or fall back to
        slow transports (ray-project/ray#61073). So all of `node_gpu_ids` are made visible.
        """
        _, [gpu_id] = self.get_placement()
        os.environ["CUDA_VISIBLE_DEVICES"] = ",".join(node_gpu_ids)
        with suspend_gc_for_imports():
            from triveni.model.backend import cuda
            from triveni.model.backend.device import Backend, choose_backend

        try:
            cuda.select_gpu(node_gpu_ids.index(gpu_id))
        except InputError as error:
            raise InputError(f"GPU {gpu_id} of {socket.gethostname()}: {error}") from None
        backend = choose_backend(
            compute, recorded=Backend(**recorded_backend) if recorded_backend else None
        )
        return cuda.describe_gpu(), backend.kernels

    def check_kernel(self, kernel: str) -> str | None:
        """Return a description of how `kernel` fails on this GPU, or None if it is correct."""
        from triveni.model.training.kernel_checks import find_kernel_problem

        return find_kernel_problem(kernel)

    def join_process_group(
        self, rendezvous_store: Any, rank: int, world_size: int, on_cuda: bool, timeout_s: float
    ) -> None:
        """Join the group through the `RendezvousStore` actor, and test it with an all-reduce."""
        with suspend_gc_for_imports():
            from triveni.jobs.training.rendezvous import ProcessGroup

        self._process_group = ProcessGroup(rendezvous_store, rank, world_size, on_cuda, timeout_s)
        self._process_group.check_all_reduce()

    def start_worker(self, *arguments: Any) -> Any:
        """Construct the `TrainerWorker` from `arguments`, and return its startup info.

        This is separate from `__init__`, whose errors Ray would report only as an actor's death.
        """
        with suspend_gc_for_imports():
            from triveni.jobs.training.trainer_worker import TrainerWorker

        self._worker = TrainerWorker(*arguments, all_reduce=self._all_reduce)  # type: ignore[misc]
        return self._worker.get_startup_info()

    def _all_reduce(self, tensor: Any) -> None:
        if self._process_group:
            self._process_group.all_reduce(tensor)

    def call_method(self, method_name: str, *arguments: Any) -> Any:
        """Call the `TrainerWorker` method named `method_name`."""
        return getattr(self._worker, method_name)(*arguments)


class RendezvousStore:
    """A key-value store for the trainers' addresses. It also collects their all-reduce counts."""

    def __init__(self) -> None:
        self._values: dict[str, bytes] = {}
        self._progress: dict[int, int] = {}

    def set(self, key: str, value: bytes) -> None:
        self._values[key] = value

    def get(self, key: str) -> bytes | None:
        return self._values.get(key)

    def add(self, key: str, amount: int) -> int:
        total = int(self._values.get(key, 0)) + amount
        self._values[key] = str(total).encode()
        return total

    def report_progress(self, rank: int, all_reduce_count: int) -> None:
        """Record how many all-reduces `rank` has reached."""
        self._progress[rank] = all_reduce_count

    def pop_progress(self) -> dict[int, int]:
        """Return the counts reported since the last call, by rank."""
        progress, self._progress = self._progress, {}
        return progress
