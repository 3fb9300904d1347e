"""The last part of the export stage: build a language model if the recipe sets `language_model`."""

import logging
import sys
from dataclasses import replace
from functools import partial
from typing import Any

import ray

from triveni.jobs.config.recipe import Recipe
from triveni.jobs.packages.run_package import install_language_model
from triveni.jobs.run_directory.job import Job
from triveni.jobs.run_directory.layout import RunDirectory
from triveni.jobs.run_directory.run_sequence import Run
from triveni.jobs.run_directory.stage_status import needs_language_model
from triveni.jobs.runtime.log_handler import attach_log_handler
from triveni.jobs.runtime.resources import get_device, request_resources, uses_gpu
from triveni.jobs.runtime.tower_download import download_tower
from triveni.jobs.runtime.waiting import MAX_TASK_RETRIES
from triveni.jobs.runtime.watchdog import make_task_name

logger = logging.getLogger(__name__)


def add_language_model(run: Run, job: Job) -> None:
    """Build the language model in a Ray task, and install it in the run's package.

    Tuning runs the acoustic model, so the task requests the resources of a trainer.
    """
    recipe, directory = run.recipe, run.directory
    if not needs_language_model(directory, recipe):
        return
    resources, thread_count = request_resources(recipe.host, uses_gpu(recipe.host), 1)
    name = make_task_name("Building the language model")
    recipe = replace(recipe, host=replace(recipe.host, device=get_device(recipe.host)))
    task: Any = ray.remote(max_calls=1, max_retries=MAX_TASK_RETRIES, **resources)(_build_in_worker)
    result_ref = task.options(name=name).remote(directory, recipe, thread_count)
    files, metadata = job.waiter.get_result(result_ref)
    job.lock.check_ownership()
    install_language_model(directory, files)
    logger.info("Added a language model, with alpha {alpha} and beta {beta}".format_map(metadata))


def _build_in_worker(
    directory: RunDirectory, recipe: Recipe, thread_count: int
) -> tuple[dict[str, bytes], dict[str, Any]]:
    """Log to the worker's standard error, which Ray streams to the driver."""
    # This imports torch, which may not be installed on the driver's node.
    from triveni.jobs.lm.build import train_language_model

    download_tower(recipe.model.tower)
    compute = replace(recipe.host, threads=thread_count, compile=False)
    with attach_log_handler(partial(print, file=sys.stderr, flush=True)):
        return train_language_model(directory, [], compute, None)
