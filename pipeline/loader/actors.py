"""Run the loader on Ray. The actors are thin wrappers around classes that need no cluster.

The planner submits every call and task, so it owns every object, and Ray retries the work of a dead
stream actor or decode task. Audio goes from actor to task to trainer, never through the planner.
"""

import math
from collections import Counter, defaultdict, deque
from collections.abc import Generator, Sequence
from dataclasses import replace
from pickle import PickleBuffer
from typing import Any, NamedTuple

import pyarrow as pa
import ray
from ray.util.scheduling_strategies import NodeAffinitySchedulingStrategy

from triveni.memory import disable_malloc_trim
from triveni.pipeline.batch import DecodedClip
from triveni.pipeline.hub.shared_rate_limiter import RateLimiterProxy
from triveni.pipeline.loader.loader import Loader
from triveni.pipeline.loader.planner import LoaderPosition, PlannedBatch
from triveni.pipeline.loader.timeouts import wait_for_refs
from triveni.pipeline.settings import StreamSource
from triveni.pipeline.shards import cache
from triveni.pipeline.shards.row_decoder import BlockDecoder
from triveni.pipeline.shards.rows import DecodedRow, DroppedRow, EncodedRow

MAX_LOADER_TASK_RETRIES = 10
TASK_CPUS = 0.5
STREAM_ACTORS_PER_CPU = 2


class StreamActor:
    """Reads blocks of encoded rows from the streams assigned to it, with single-threaded Arrow."""

    def __init__(self, loader: Loader, sources: Sequence[StreamSource]) -> None:
        disable_malloc_trim()
        pa.set_memory_pool(pa.system_memory_pool())
        pa.set_cpu_count(1)
        pa.set_io_thread_count(1)
        self._streams = loader.create_streams(sources)

    def read_block(
        self, stream_name: str, start: int, row_count: int
    ) -> tuple[list[EncodedRow | DroppedRow], Counter[str]]:
        """Return a block of rows, and the cache's traffic counters since the previous call."""
        block = self._streams[stream_name].read_block(start, row_count)
        return list(map(_mark_zero_copy, block)), cache.pop_traffic_counters()


def _mark_zero_copy(row: EncodedRow | DroppedRow) -> EncodedRow | DroppedRow:
    """Keep the audio out of the pickle, so that the decode task reads it in shared memory."""
    if isinstance(row, EncodedRow) and row.audio_bytes:
        return row._replace(audio_bytes=PickleBuffer(row.audio_bytes))
    return row


def _decode_block(
    decoder: BlockDecoder, source: StreamSource, block: list[EncodedRow | DroppedRow]
) -> tuple[list[DecodedRow | DroppedRow], list[DecodedClip]]:
    disable_malloc_trim()
    return decoder(source, block)


class _BlockRequest(NamedTuple):
    """The object references of one block's read and decode."""

    stream: str
    traffic: Any
    """Ready once the block has been read. Unlike the block, it is small enough to fetch."""
    rows: Any


class RayLoaderWorkers:
    """Implements `LoaderWorkers` with stream actors and Ray tasks. Handles are object refs."""

    def __init__(self, loader: Loader, max_stream_actors: int, timeout_s: float) -> None:
        self.io_metrics: dict[str, float] = defaultdict(float)
        self._timeout_s = timeout_s
        self._rate_limiter = RateLimiterProxy()
        self._sources = loader.get_active_sources()
        self._decoder = ray.put(loader.create_decoder())
        self._decode_task: Any = ray.remote(
            num_cpus=TASK_CPUS,
            num_returns=2,
            max_retries=MAX_LOADER_TASK_RETRIES,
            scheduling_strategy="SPREAD",
        )(_decode_block)
        # Calls fail until Ray detects a dead node, so only `timeout_s` bounds their retries.
        actor: Any = ray.remote(
            num_cpus=0, max_restarts=-1, max_task_retries=-1, scheduling_strategy="SPREAD"
        )(StreamActor)
        sources = list(self._sources.values())
        actor_count = min(max_stream_actors, len(sources))
        actors = [actor.remote(loader, sources[index::actor_count]) for index in range(actor_count)]
        self._read_methods = {
            source.name: actors[index % actor_count].read_block.options(num_returns=2)
            for index, source in enumerate(sources)
        }

    def request_block(self, stream_name: str, start: int, row_count: int) -> tuple[Any, Any]:
        block, traffic = self._read_methods[stream_name].remote(stream_name, start, row_count)
        rows, clips = self._decode_task.remote(self._decoder, self._sources[stream_name], block)
        return _BlockRequest(stream_name, traffic, rows), clips

    def wait_for_rows(self, request: _BlockRequest) -> list[DecodedRow | DroppedRow]:
        for metric, ref, component in (
            ("read_wait", request.traffic, f"The stream actor of {request.stream}"),
            ("decode_wait", request.rows, f"A decode task of {request.stream}"),
        ):
            self.io_metrics[metric] += wait_for_refs(
                [ref], component, self._timeout_s, self._rate_limiter.get_wait_reason
            )
        traffic, rows = ray.get([request.traffic, request.rows])
        for metric, byte_count in traffic.items():
            self.io_metrics[metric] += byte_count
        return rows


class PlannerActor:
    """Hosts the `Planner` and its `RayLoaderWorkers`."""

    def __init__(self, loader: Loader, max_stream_actors: int, timeout_s: float) -> None:
        self._workers = RayLoaderWorkers(loader, max_stream_actors, timeout_s)
        self._planner = loader.create_planner(self._workers)

    def plan_batch(self, position: LoaderPosition) -> tuple[PlannedBatch, LoaderPosition]:
        """Return the batch at `position` with its I/O metrics, and the next position."""
        self._workers.io_metrics.clear()
        batch, next_position = self._planner.plan_batch(position)
        return replace(batch, io_metrics=dict(self._workers.io_metrics)), next_position


def iterate_batch_refs(
    loader: Loader,
    position: LoaderPosition,
    *,
    read_ahead: int,
    max_stream_actors: int | None,
    timeout_s: float = math.inf,
) -> Generator[tuple[Any, Any], None, None]:
    """Yield object refs to each `PlannedBatch` from `position` on, and to the position after it.

    The actors live until the generator is closed. The planner runs on this node, so that losing any
    other node loses only the work in progress there.

    Args:
        loader: The prepared run's loader.
        position: The position of the first batch.
        read_ahead: The number of batches to plan beyond the one that is yielded.
        max_stream_actors: Defaults to `STREAM_ACTORS_PER_CPU` for each CPU of the cluster.
        timeout_s: The limit on each block's read and decode, suspended while the Hub is retried.
    """
    this_node = NodeAffinitySchedulingStrategy(ray.get_runtime_context().get_node_id(), soft=False)
    actor: Any = ray.remote(num_cpus=0)(PlannerActor)
    default_actor_count = STREAM_ACTORS_PER_CPU * max(int(ray.cluster_resources().get("CPU", 0)), 2)
    planner = actor.options(scheduling_strategy=this_node).remote(
        loader, max_stream_actors or default_actor_count, timeout_s
    )
    try:
        queue = deque([planner.plan_batch.options(num_returns=2).remote(position)])
        while True:
            while len(queue) <= read_ahead:
                queue.append(planner.plan_batch.options(num_returns=2).remote(queue[-1][1]))
            yield queue.popleft()
    finally:
        if ray.is_initialized():
            ray.kill(planner)
