"""Open and prepare runs as `triveni train` does, in the test process and without Ray."""

import contextlib
from dataclasses import replace
from types import SimpleNamespace

import pytest

from tests.support.local_loader import run_tasks_inline
from triveni.jobs.run_directory import job
from triveni.jobs.run_directory.checkpoints import Checkpoint, TrainingState
from triveni.jobs.run_directory.request import open_requested_job
from triveni.jobs.stages.prep import prepare_runs
from triveni.storage.store import compute_sha256


def open_local_runs(directory, recipe, *overrides, init_from=None, is_new=False):
    """Return the runs that the command would train in the run directory `directory`."""
    waiter = SimpleNamespace(install_signal_handlers=bool, check_interrupt=bool)
    arguments = str(recipe), overrides, str(directory), init_from and str(init_from)
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(job, "open_cluster_session", contextlib.nullcontext)
        patch.setattr(job, "Waiter", lambda: waiter)
        patch.setattr(job, "RunMetrics", str)
        with open_requested_job(*arguments, is_new=is_new) as opened_job:
            return opened_job.runs


def prepare_local_run(directory, recipe, *overrides, init_from=None):
    """Run prep for a recipe without a pilot, and return the `Run` and its loader."""
    [run] = open_local_runs(directory, recipe, *overrides, init_from=init_from)
    [loader] = prepare_runs([run], run_tasks_inline)
    return run, loader


def create_local_worker(run):
    """Return the `TrainerWorker` of a prepared run, with its initial weights."""
    from triveni.jobs.training.trainer_worker import TrainerWorker  # Only this needs torch.

    compute = replace(run.recipe.host, device="cpu", precision="float32")
    package = run.parent and run.parent.load_package()
    return TrainerWorker(0, 1, run.recipe, run.directory.prep, compute, 1000, None, package)


def save_initial_weights(run):
    """Store the initial weights of a prepared run as its checkpoint of step 1 and its package."""
    package, optimizer_state = create_local_worker(run).serialize_state(1)
    parent = run.parent and compute_sha256(run.parent.load_package().weights)
    state = TrainingState(
        recipe=run.recipe.to_dict(), digests={}, backend={}, step=1, parent=parent
    )
    run.directory.checkpoints.save_checkpoint(Checkpoint(state, package, optimizer_state), 1)
    package.save_to_directory(run.directory.package)
    return package
