"""The train stage. The driver runs the loop, because only the driver receives a stop signal.

If a worker dies or hangs, all workers are recreated and resume from the latest checkpoint.
"""

import contextlib
import logging
from dataclasses import replace

from ray.exceptions import RayError

from triveni.errors import RunInterruptedError, TriveniError, WorkerLostError
from triveni.jobs.preparation.pins import compute_data_digests
from triveni.jobs.run_directory.checkpoints import TrainingState
from triveni.jobs.run_directory.job import Job
from triveni.jobs.run_directory.run_sequence import Run
from triveni.jobs.runtime.resources import get_device, uses_gpu
from triveni.jobs.training.batch_prefetcher import BatchPrefetcher
from triveni.jobs.training.loop import TrainingLoop
from triveni.jobs.training.preflight import check_gpus
from triveni.jobs.training.trainer_group import TrainerGroup
from triveni.pipeline.loader.loader import Loader
from triveni.plural import format_count
from triveni.storage.store import compute_sha256

logger = logging.getLogger(__name__)

MAX_RESTARTS_WITHOUT_PROGRESS = 5


def train_run(run: Run, loader: Loader, job: Job, stop_after: int | None) -> None:
    """Train to the last step, restarting from the latest checkpoint after a worker failure.

    Raises:
        RunInterruptedError: Training stopped early, at `stop_after` or on a signal.
        TriveniError: Training failed repeatedly without a new checkpoint.
    """
    last_step = loader.step_count if stop_after is None else min(stop_after, loader.step_count)
    host, packs_per_step = run.recipe.host, run.recipe.train.packs_per_step
    on_gpu = uses_gpu(host)  # Evaluated once, so that a run that loses its GPU waits for another.
    failure_count = 0
    while (start_step := run.step) < last_step:
        cause = ""
        try:
            trainers = TrainerGroup(host, packs_per_step, on_gpu, job.waiter)
            if _run_attempt(run, loader, job, trainers, last_step) == last_step:
                break
        except (WorkerLostError, RayError) as error:
            cause = str(error).strip()
        run = run.reload_latest_checkpoint()
        if cause:
            job.waiter.check_interrupt()
            failure_count = 0 if run.step > start_step else failure_count + 1
            if failure_count > MAX_RESTARTS_WITHOUT_PROGRESS:
                raise TriveniError(
                    f"{cause}\nTraining has failed {failure_count} times without reaching another "
                    "checkpoint. Repair or remove that worker's node, then run the command again."
                )
            job.log.record_restart()
            logger.info(f"{cause} Restarting after step {run.step}.")
    if (final_step := max(run.step, last_step)) < loader.step_count:
        raise RunInterruptedError(f"Stopped after step {final_step}. Resume without --stop-after.")


def _run_attempt(run: Run, loader: Loader, job: Job, trainers: TrainerGroup, last_step: int) -> int:
    """Start the trainers and the loader, train, and return the last checkpointed step."""
    recipe, checkpoint, total_steps = run.recipe, run.resume_checkpoint, loader.step_count
    state = checkpoint.state if checkpoint else TrainingState(recipe={}, digests={}, backend={})
    parent = run.parent.load_package() if run.parent else None
    job.state.waiting_for = "a node with resources for a trainer"
    with trainers.allocate_actors(state.backend.get("threads")) as threads:
        job.state.waiting_for = "the trainers to load the model"
        compute = replace(recipe.host, threads=threads, device=get_device(recipe.host))
        if compute.device == "cuda":
            compute = check_gpus(trainers, compute, state.backend)
        startup_refs = trainers.start_workers(
            recipe, loader.prep_directory, compute, total_steps, checkpoint, parent
        )
        with contextlib.closing(BatchPrefetcher(loader, state.position, recipe.host)) as prefetcher:
            backend, fresh_scripts = trainers.wait_for_startup(startup_refs)
            job.state.waiting_for = None
            logger.info(
                f"{f'Resuming after step {state.step} of' if checkpoint else 'Training'} "
                f"{format_count(total_steps, 'step')}: "
                f"{len(trainers)} x {backend['device']}, {backend['precision']}, "
                f"{'compiled' if backend['compile'] else 'eager'}."
            )
            state = replace(
                state,
                recipe=recipe.to_dict(),
                digests=compute_data_digests(loader.pinned_shards, loader.prep_directory),
                backend=backend,
                fresh_scripts=fresh_scripts,
                parent=compute_sha256(parent.weights) if parent else state.parent,
            )
            loop = TrainingLoop(run, job, trainers, prefetcher, state)
            return loop.run_steps(total_steps, last_step)
