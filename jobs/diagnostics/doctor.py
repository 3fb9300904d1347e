"""`triveni doctor`: versions, the GPU preflight and the step benchmark, for a bug report."""

import platform
from collections.abc import Iterator
from dataclasses import replace
from typing import Any

import psutil
import ray

from triveni import __version__
from triveni.errors import InputError
from triveni.jobs.config.recipe import HostSettings
from triveni.jobs.run_directory.job import open_cluster_session
from triveni.jobs.runtime.log_handler import attach_log_handler
from triveni.jobs.runtime.node_checks import DATA_PIPELINE_PACKAGES, get_package_versions
from triveni.jobs.runtime.resources import (
    count_cluster_gpus,
    get_device,
    request_resources,
    uses_gpu,
)
from triveni.jobs.runtime.waiting import Waiter
from triveni.jobs.training.preflight import run_preflight
from triveni.pipeline.audio import codecs
from triveni.pipeline.augment_settings import CODEC_BIT_RATES

REPORTED_PACKAGES = "ray", "torch", "torchaudio", "triton", "transformers", *DATA_PIPELINE_PACKAGES
MAX_TRAINERS = 1024


def run_diagnostics(host: HostSettings, *, benchmark: bool) -> Iterator[tuple[str, Any]]:
    """Yield each finding as a name and a value. A failed check raises after the findings so far."""
    yield "triveni", __version__
    yield "python", f"{platform.python_version()} on {platform.platform()}"
    yield "machine", f"{psutil.cpu_count()} CPUs, {psutil.virtual_memory().total / 2**30:.0f} GiB"
    yield "packages", ", ".join(map(" ".join, get_package_versions(REPORTED_PACKAGES).items()))
    codec_errors = codecs.find_codec_errors(list(CODEC_BIT_RATES))
    yield "codecs", " ".join(codec_errors) or ", ".join(CODEC_BIT_RATES)
    with open_cluster_session(waiter := Waiter()):
        gpu_count = count_cluster_gpus()
        yield "cluster", f"nodes={len(ray.nodes())}, gpus={gpu_count}"
        if not gpu_count:
            yield "cuda", (status := waiter.get_result(ray.remote(_describe_cuda).remote()))
            if host.device == "cuda":
                raise InputError(f"--device is cuda, but Ray finds no GPU, and CUDA is {status}.")
        messages: list[str] = []
        try:
            with attach_log_handler(messages.append):
                disabled = run_preflight(host, MAX_TRAINERS, waiter)
        finally:
            if messages:
                yield "preflight", "\n".join(line.removeprefix("Preflight: ") for line in messages)
        if benchmark:
            resources, threads = request_resources(host, uses_gpu(host))
            device = get_device(host)
            host = replace(host, device=device, threads=threads, disabled_kernels=disabled)
            task: Any = ray.remote(max_calls=1, **resources)(_measure_step)
            stock, optimized = (
                waiter.get_result(task.remote(path, host)) for path in ("stock", "triveni")
            )
            for record in (stock, optimized):
                yield f"{record['path']}_step", _format_speed(record)
            yield "speedup", round(optimized["frames_per_second"] / stock["frames_per_second"], 1)


def _describe_cuda() -> str:
    import torch

    from triveni.model.backend.cuda import explain_missing_cuda

    return "available" if torch.cuda.is_available() else f"unavailable: {explain_missing_cuda()}"


def _measure_step(path: str, host: HostSettings) -> dict[str, Any]:
    """Benchmark the `stock` or `triveni` step. `stock` uses the device's fastest float type."""
    from triveni.model.backend.device import choose_backend, choose_float_precision
    from triveni.model.benchmark.step import choose_step_frames, measure_step

    backend = choose_backend(host)
    if path == "stock":
        backend = replace(backend, precision=choose_float_precision(backend.device))
    frame_count = choose_step_frames(backend.device)
    return measure_step(path, "full_warm", backend, frame_count, repeat_count=3, with_memory=False)


def _format_speed(record: dict[str, Any]) -> str:
    return "{frames_per_second:,.0f} frames/s ({device}, {precision})".format_map(record)
