"""Detect and kill hung Ray workers, so that Ray retries their tasks.

A time limit per task would also kill long downloads and waits for the Hub's rate limit. Instead a
probe task on each busy node samples the counters of its worker processes. A worker is hung if its
main thread has not been scheduled for the whole timeout, while its other threads and child
processes were idle too. `sleep_in_slices` wakes every second, so a backoff is not a hang.
"""

import contextlib
import logging
import time
from collections import Counter
from collections.abc import Mapping
from dataclasses import dataclass, field, replace
from typing import Any

import psutil
import ray
from ray._private import state
from ray.exceptions import RayError
from ray.util.scheduling_strategies import NodeAffinitySchedulingStrategy

from triveni.errors import WorkerLostError
from triveni.jobs.runtime.cluster import list_alive_nodes

logger = logging.getLogger(__name__)

MAX_HANGS_PER_TASK = 3
PROBES_PER_TIMEOUT = 4
BUSY_CPU_FRACTION, BUSY_IO_BYTES_PER_SECOND = 0.1, 100_000
"""The background threads of an idle Ray worker stay below both."""


@dataclass(frozen=True)
class WorkerSample:
    """The activity counters of a worker. Times are from the monotonic clock of its node."""

    title: str
    context_switch_count: int
    cpu_s: float
    io_bytes: int
    sampled_at: float
    active_at: float


SamplesByPid = dict[int, WorkerSample]


def make_task_name(name: str) -> str:
    """Return a Ray task name that the watchdog monitors. Ray uses it as the process title."""
    return f"{name} {_get_job_tag()}"


def _get_job_tag() -> str:
    return f"[job {ray.get_runtime_context().get_job_id()}]"


@dataclass
class Watchdog:
    """Submits probe tasks from the driver and counts the hangs that they report."""

    timeout_s: float
    _probed_at: float = field(default_factory=time.monotonic)
    _node_by_probe: dict[Any, str] = field(default_factory=dict)
    _samples_by_node: dict[str, SamplesByPid] = field(default_factory=dict)
    _hang_counts: Counter[str] = field(default_factory=Counter)

    def poll_workers(self) -> None:
        """Collect finished probes and submit new ones when due, without blocking.

        Raises:
            WorkerLostError: One task has hung `MAX_HANGS_PER_TASK` times.
        """
        if probes := list(self._node_by_probe):
            for probe in ray.wait(probes, num_returns=len(probes), timeout=0)[0]:
                self._collect_probe(probe)
        if time.monotonic() - self._probed_at > self.timeout_s / PROBES_PER_TIMEOUT:
            self._probed_at = time.monotonic()
            self._submit_probes()

    def _submit_probes(self) -> None:
        """Do not wait for unfinished probes: a probe's worker may itself be hung."""
        task: Any = ray.remote(num_cpus=0, max_retries=0)(_probe_node)
        for node_id in _list_busy_nodes():
            strategy = NodeAffinitySchedulingStrategy(node_id, soft=False)
            previous = self._samples_by_node.get(node_id, {})
            probe = task.options(scheduling_strategy=strategy).remote(previous, self.timeout_s)
            self._node_by_probe[probe] = node_id

    def _collect_probe(self, probe: Any) -> None:
        node_id = self._node_by_probe.pop(probe)
        try:
            self._samples_by_node[node_id], killed_titles = ray.get(probe)
        except RayError:  # The node or the probe's worker has died, which Ray handles.
            return
        for title in killed_titles:
            name = title.removeprefix("ray::").replace(_get_job_tag(), "").strip()
            problem = f"The worker of {name} on node {node_id[:8]} hung for {self.timeout_s:g} s"
            self._hang_counts[title] += _get_job_tag() in title
            if self._hang_counts[title] >= MAX_HANGS_PER_TASK:
                raise WorkerLostError(
                    f"{problem}, in {MAX_HANGS_PER_TASK} attempts. Check that node's disks and "
                    "network mounts, or raise host.deadline_minutes, then run the command again."
                )
            logger.info(f"{problem}. It was killed, and its task is being retried.")


def _list_busy_nodes() -> list[str]:
    """A probe on an idle node would keep the autoscaler from removing it."""
    totals = {node["NodeID"]: node["Resources"] for node in list_alive_nodes()}
    free = state.available_resources_per_node()
    busy = [
        node_id
        for node_id, total in totals.items()
        if any(free.get(node_id, {}).get(name, 0) < total.get(name, 0) for name in ("CPU", "GPU"))
    ]
    return busy or list(totals)


def _probe_node(previous: SamplesByPid, timeout_s: float) -> tuple[SamplesByPid, list[str]]:
    """Kill this node's hung workers. Return the others' samples and the killed workers' titles."""
    raylet = next(parent for parent in psutil.Process().parents() if parent.name() == "raylet")
    samples, killed_titles = {}, []
    for process in filter(_is_watched, raylet.children(recursive=True)):
        with contextlib.suppress(psutil.NoSuchProcess, psutil.AccessDenied):
            sample = sample_worker(process, previous)
            if sample.sampled_at - sample.active_at > timeout_s:
                process.kill()
                killed_titles.append(sample.title)
            else:
                samples[process.pid] = sample
    return samples, killed_titles


def _is_watched(process: psutil.Process) -> bool:
    """Return whether `process` runs one of this job's named tasks, or is suspended between two."""
    with contextlib.suppress(psutil.NoSuchProcess, psutil.AccessDenied):
        if _get_job_tag() in _get_title(process):
            return _get_job_tag() not in _get_title(process.parent())  # A fork inherits the title.
        job_id = ray.get_runtime_context().get_job_id()
        is_suspended = process.status() == psutil.STATUS_STOPPED
        return is_suspended and process.environ().get("RAY_JOB_ID", job_id) == job_id
    return False


def sample_worker(process: psutil.Process, previous: Mapping[int, WorkerSample]) -> WorkerSample:
    """Read the counters of `process`, and update `active_at` if they show activity.

    On Linux, the context switch count is that of the main thread, which runs the task.
    """
    cpu_s = 0.0
    for member in (process, *process.children(recursive=True)):
        with contextlib.suppress(psutil.NoSuchProcess):
            times = member.cpu_times()
            cpu_s += times.user + times.system + times.children_user + times.children_system
    io = process.io_counters() if psutil.LINUX else None
    io_bytes, now = io.read_chars + io.write_chars if io else 0, time.monotonic()
    switch_count = sum(process.num_ctx_switches())
    sample = WorkerSample(_get_title(process), switch_count, cpu_s, io_bytes, now, now)
    if not (last := previous.get(process.pid)):
        return sample
    is_active = (
        (sample.title, switch_count) != (last.title, last.context_switch_count)
        or cpu_s - last.cpu_s > BUSY_CPU_FRACTION * (now - last.sampled_at)
        or io_bytes - last.io_bytes > BUSY_IO_BYTES_PER_SECOND * (now - last.sampled_at)
        # Sandboxes such as gVisor count no context switches, so only suspension is detectable.
        or (not switch_count and process.status() != psutil.STATUS_STOPPED)
    )
    return sample if is_active else replace(sample, active_at=last.active_at)


def _get_title(process: psutil.Process) -> str:
    return " ".join(process.cmdline()).strip()
