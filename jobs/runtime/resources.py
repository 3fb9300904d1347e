"""Ray resource requests (`num_gpus`, `num_cpus`) of the processes that run the model."""

import math
from typing import Any, NamedTuple

import ray
from ray._private.state import available_resources_per_node
from ray._private.utils import get_num_cpus

from triveni.errors import InputError
from triveni.jobs.config.recipe import HostSettings
from triveni.jobs.runtime.cluster import (
    get_draining_node_ids,
    has_external_cluster,
    list_alive_nodes,
)

THREADS_PER_GPU = 4
SIMULATED_GPU_RESOURCE = "simulated_gpu"
"""A custom Ray resource that marks a test cluster whose GPUs are declared but do not exist."""


class ResourceRequest(NamedTuple):
    """The `ray.remote` options of one model process, and the number of threads it may use."""

    resources: dict[str, Any]
    thread_count: int


def uses_gpu(host: HostSettings) -> bool:
    """Return whether `host.device` is `cuda`, or is unset and the cluster has a GPU."""
    return host.device == "cuda" or (not host.device and "GPU" in ray.cluster_resources())


def get_device(host: HostSettings) -> str | None:
    """Return the device of a model process. A process that reserves a GPU must use it or fail."""
    is_real = uses_gpu(host) and SIMULATED_GPU_RESOURCE not in ray.cluster_resources()
    return "cuda" if is_real else host.device


def count_cluster_gpus() -> int:
    """Count the cluster's GPUs, reserved or not."""
    return int(ray.cluster_resources().get("GPU", 0))


def count_free_gpus() -> int:
    """Count the unreserved GPUs on nodes that are not draining."""
    draining, free = get_draining_node_ids(), available_resources_per_node()
    return sum(int(free[node].get("GPU", 0)) for node in free.keys() - draining)


def require_gpus_or_cluster(host: HostSettings) -> None:
    """Raise `InputError` if a standalone machine has too few GPUs. A cluster can add them later."""
    gpu_count = count_cluster_gpus()
    if has_external_cluster() or not uses_gpu(host) or gpu_count >= (host.trainers or 1):
        return
    if gpu_count:
        raise InputError(
            f"host.trainers is {host.trainers}. This machine has GPUs for {gpu_count}."
        )
    raise InputError(
        "This recipe needs a CUDA GPU, and this machine has none. Submit it to a cluster, "
        "where it waits for one, or use `triveni plan`, which needs none."
    )


def request_resources(
    host: HostSettings, on_gpu: bool, actor_count: int = 1, previous_thread_count: int | None = None
) -> ResourceRequest:
    """Size the request of each of `actor_count` processes so that all of them can be scheduled.

    A resumed run passes `previous_thread_count`, which is kept if the nodes have enough CPUs.
    """
    resource = "GPU" if on_gpu else "CPU"
    nodes = [node["Resources"] for node in list_alive_nodes() if node["Resources"].get(resource)]
    nodes = sorted(nodes, key=lambda node: -node.get("CPU", 0))[:actor_count] or [{resource: 1}]
    actors_per_node = math.ceil(actor_count / len(nodes))
    capacities = [
        (int(node.get("CPU", 1)), int(node["GPU"]) if on_gpu else actors_per_node) for node in nodes
    ]
    max_threads = max(min(cpus // actors for cpus, actors in capacities), 1)
    default_threads = THREADS_PER_GPU if on_gpu else max_threads - max_threads // 8
    if previous_thread_count and not has_external_cluster():
        # The thread count affects rounding, so a narrower affinity mask must not reduce it.
        machine_cpus = int(get_num_cpus(override_docker_cpu_warning=True))
        max_threads = max(max_threads, machine_cpus // capacities[0][1])
    threads = host.threads or min(previous_thread_count or default_threads, max_threads)
    # Ray keeps one idle worker per unreserved CPU. With none, every pack task starts a process.
    max_cpus = min((cpus // 2 if on_gpu else cpus - 1) // actors for cpus, actors in capacities)
    return ResourceRequest({"num_cpus": min(threads, max_cpus), "num_gpus": int(on_gpu)}, threads)
