"""Measure the loader's throughput without a trainer, and project a whole run's requirements."""

import contextlib
import logging
import math
import time
from dataclasses import replace

import ray

from triveni.jobs.config.recipe import HostSettings
from triveni.jobs.preparation.run_plan import ResourceEstimate, RunPlan
from triveni.jobs.runtime.resources import uses_gpu
from triveni.jobs.runtime.waiting import Waiter
from triveni.pipeline.batch import FRAME_RATE
from triveni.pipeline.loader.actors import iterate_batch_refs
from triveni.pipeline.loader.loader import Loader
from triveni.pipeline.loader.planner import LoaderPosition

logger = logging.getLogger(__name__)

COMMON_GPU_COUNTS = (1, 2, 4, 8)


def estimate_requirements(
    plan: RunPlan,
    loader: Loader,
    host: HostSettings,
    waiter: Waiter,
    min_duration_s: float,
    gpu_frames_per_second: int,
) -> ResourceEstimate:
    """Load-test `loader` for `min_duration_s`, and project for GPUs of `gpu_frames_per_second`."""
    logger.info(f"Testing the loader for at least {min_duration_s:g} s.")
    loader_speed = measure_frames_per_second(loader, host, waiter, min_duration_s)
    resources, trains_on_gpu = ray.cluster_resources(), uses_gpu(host)
    cores = resources["CPU"]
    gpu_count = (host.trainers or int(resources.get("GPU", 1))) if trains_on_gpu else 1
    utilization = {
        count: compute_gpu_utilization(loader.packs_per_step, count)
        for count in sorted({*COMMON_GPU_COUNTS, gpu_count})
    }
    training_speed = gpu_frames_per_second * gpu_count * utilization[gpu_count]
    frames = loader.total_audio_seconds * FRAME_RATE
    fits_cache = plan.distinct_hub_bytes <= loader.cache.limit_bytes
    return ResourceEstimate(
        loader_frames_per_second=loader_speed,
        cores=cores,
        gpu_frames_per_second=gpu_frames_per_second,
        gpus=gpu_count,
        trains_on_gpu=trains_on_gpu,
        packs_per_step=loader.packs_per_step,
        gpu_utilization=utilization,
        wall_hours=frames / min(loader_speed, training_speed) / 3600,
        cores_needed=cores * training_speed / loader_speed,
        megabits_per_second=plan.total_hub_bytes * 8e-6 / frames * training_speed,
        egress_bytes=plan.distinct_hub_bytes if fits_cache else plan.total_hub_bytes,
        cache_holds_all=fits_cache,
    )


def compute_gpu_utilization(packs_per_step: int, gpu_count: int) -> float:
    """Return the mean busy fraction of a GPU. The GPU with the most packs sets the step time."""
    return packs_per_step / (gpu_count * math.ceil(packs_per_step / gpu_count))


def measure_frames_per_second(
    loader: Loader, host: HostSettings, waiter: Waiter, min_duration_s: float
) -> float:
    """Measure whole shuffle windows, whose batches arrive in bursts. The first is a warm-up."""
    batch_refs = iterate_batch_refs(
        replace(loader, steering=None),
        LoaderPosition(),
        read_ahead=host.read_ahead,
        max_stream_actors=host.stream_actors,
    )
    window, frames, started_at = 0, 0, None
    with contextlib.closing(batch_refs):
        while True:
            batch, position = map(waiter.get_result, next(batch_refs))
            frames += batch.frame_count
            if position.window > window:
                window, now = position.window, time.monotonic()
                if started_at is None:
                    frames, started_at = 0, now
                elif now - started_at >= min_duration_s:
                    return frames / (now - started_at)
