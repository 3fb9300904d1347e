"""Check every trainer's GPU: CUDA itself, each kernel, and an all-reduce across the GPUs."""

import logging
from dataclasses import replace
from typing import Any

from triveni.errors import TriveniError, WorkerLostError
from triveni.jobs.config.recipe import HostSettings
from triveni.jobs.run_directory.run_sequence import Run
from triveni.jobs.runtime.resources import count_free_gpus, get_device
from triveni.jobs.runtime.waiting import Waiter
from triveni.jobs.training.trainer_group import TrainerGroup

logger = logging.getLogger(__name__)


def run_preflight(host: HostSettings, max_trainers: int, waiter: Waiter) -> tuple[str, ...]:
    """Check the GPUs that are free now, release them, and return the kernels to disable."""
    if get_device(host) != "cuda":
        return ()
    if count_free_gpus() < min(host.trainers or 1, max_trainers):
        logger.info("Preflight: too few GPUs are free. They will be checked when training starts.")
        return ()
    trainers = TrainerGroup(host, max_trainers, True, waiter)
    with trainers.allocate_actors(None):
        try:
            return check_gpus(trainers, replace(host, device="cuda"), None).disabled_kernels or ()
        except WorkerLostError as error:
            raise TriveniError(
                f"Preflight failed. {error} Set NCCL_DEBUG=INFO on the nodes for details, or "
                "use one GPU with host.trainers=1."
            ) from None


def check_gpus(
    trainers: TrainerGroup, host: HostSettings, recorded_backend: dict[str, Any] | None
) -> HostSettings:
    """Initialize the trainers' GPUs and process group. Return `host` with failed kernels disabled.

    `recorded_backend` is the backend of the checkpoint being resumed.

    Raises:
        InputError: CUDA is unusable on a trainer.
    """
    if (disabled := host.disabled_kernels) is None:
        disabled = tuple((recorded_backend or {}).get("disabled_kernels", ()))
    while True:
        results = trainers.initialize_gpus(host, recorded_backend)
        descriptions, kernel_lists = zip(*results, strict=True)
        kernels = list(dict.fromkeys(name for names in kernel_lists for name in names))
        # All trainers must use the same kernels, so one that is unavailable anywhere is disabled.
        missing = [name for name in kernels if not all(name in names for names in kernel_lists)]
        failed = missing or _find_failing_kernel(trainers, kernels)
        if not failed:
            break
        disabled = (*disabled, *failed)
        host = replace(host, disabled_kernels=disabled)
        trainers.replace_actors()  # A failed kernel may have corrupted the CUDA context.
    for name, description in zip(trainers.names, descriptions, strict=True):
        logger.info(f"Preflight: {name} has {description}")
    if len(trainers) > 1:
        trainers.create_process_group(on_cuda=True)
        kernels.append("all-reduce")
    logger.info(f"Preflight passed: {', '.join(['CUDA', *kernels])}.")
    return host


def _find_failing_kernel(trainers: TrainerGroup, kernels: list[str]) -> list[str]:
    """Return the first of `kernels` that fails on any trainer, as a list, and log the cause."""
    for kernel in kernels:
        try:
            problems = zip(trainers.names, trainers.check_kernel(kernel), strict=True)
            cause = " ".join(f"{name}: {problem}" for name, problem in problems if problem)
        except WorkerLostError as error:
            cause = str(error)
        if cause:
            logger.info(
                f"Preflight: the {kernel} kernel failed, so PyTorch will replace it. {cause}"
            )
            return [kernel]
    return []


def inherit_disabled_kernels(run: Run) -> Run:
    """Return `run` with the kernels that failed the training preflight disabled in its recipe."""
    state, host = run.directory.checkpoints.load_latest_state(), run.recipe.host
    recorded = state.backend.get("disabled_kernels", ()) if state else ()
    host = replace(host, disabled_kernels=(*(host.disabled_kernels or ()), *recorded))
    return replace(run, recipe=replace(run.recipe, host=host))
