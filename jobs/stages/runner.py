"""Run a job's stages in order. Each stage skips the work whose output already exists."""

import logging
from collections.abc import Iterator
from dataclasses import replace
from typing import Any

from triveni.errors import InputError
from triveni.jobs.diagnostics.load_test import estimate_requirements
from triveni.jobs.packages.run_package import write_model_card
from triveni.jobs.preparation import run_plan
from triveni.jobs.run_directory.job import Job
from triveni.jobs.run_directory.stage_status import STAGES, find_next_stage, require_earlier_stages
from triveni.jobs.runtime import node_checks, progress
from triveni.jobs.runtime.resources import require_gpus_or_cluster
from triveni.jobs.stages.evaluate import evaluate_run
from triveni.jobs.stages.export import export_best_checkpoint
from triveni.jobs.stages.language_model import add_language_model
from triveni.jobs.stages.prep import prepare_runs
from triveni.jobs.stages.train import train_run
from triveni.jobs.training.preflight import inherit_disabled_kernels, run_preflight
from triveni.pipeline.archives.terms import require_accepted_terms
from triveni.pipeline.loader.loader import Loader

logger = logging.getLogger(__name__)


def run_remaining_stages(
    job: Job, stop_after: int | None, only_stage: str | None
) -> list[dict[str, Any]]:
    """Run all stages, or `only_stage`, and return the scores of the evaluation sets.

    A pilot is trained, exported and evaluated within the main run's train stage. Training stops
    after step `stop_after`, if given.
    """
    last, stages = job.runs[-1], [only_stage] if only_stage else STAGES
    scores = []
    if only_stage:
        require_earlier_stages(only_stage, find_next_stage(last.directory))
    if "train" in stages:
        require_gpus_or_cluster(last.recipe.host)
    # A resumed run skips this preflight, because training starts next and checks the GPUs itself.
    if "prep" in stages and not any(run.resume_checkpoint for run in job.runs):
        run_preflight(last.recipe.host, last.recipe.train.packs_per_step, job.waiter)
    if "prep" in stages or "train" in stages:
        prepared = _check_nodes_and_prepare(job)
        for _, plan in prepared:
            progress.get_display().show_run_plan(plan)
        if "train" in stages:
            job.log.begin_stage("train")
            for run, (loader, _) in zip(job.runs, prepared, strict=True):
                train_run(run, loader, job, stop_after)
                if run is not last:
                    export_best_checkpoint(run.directory)
                    evaluate_run(inherit_disabled_kernels(run), job.waiter)
    if "export" in stages or "evaluate" in stages:
        last = inherit_disabled_kernels(last)
    if "export" in stages:
        job.log.begin_stage("export")
        job.lock.check_ownership()
        export_best_checkpoint(last.directory)
        add_language_model(last, job)
    if "evaluate" in stages:
        job.log.begin_stage("evaluate")
        scores = evaluate_run(last, job.waiter)
    if "export" in stages or "evaluate" in stages:
        write_model_card(last.directory)
    if "report" in stages:
        job.log.begin_stage("report")
        from triveni.jobs.report.page import write_report  # matplotlib is slow to import.

        logger.info(f"Wrote {write_report([last.directory], last.directory.store)[0]}")
    return scores


def plan_runs(
    job: Job, load_test_duration_s: float, gpu_frames_per_second: int
) -> Iterator[run_plan.RunPlan]:
    """Prepare each run, load-test its loader, and yield its plan with the estimate."""
    recipe = job.runs[-1].recipe
    run_preflight(recipe.host, recipe.train.packs_per_step, job.waiter)
    for run, (loader, plan) in zip(job.runs, _check_nodes_and_prepare(job), strict=True):
        estimate = estimate_requirements(
            plan, loader, run.recipe.host, job.waiter, load_test_duration_s, gpu_frames_per_second
        )
        yield replace(plan, estimate=estimate)


def _check_nodes_and_prepare(job: Job) -> list[tuple[Loader, run_plan.RunPlan]]:
    """Check the nodes and run prep. Raise one `InputError` that lists the problems of both."""
    job.log.begin_stage("prep")
    runs, last, prepared = job.runs, job.runs[-1], []
    recipes = [run.recipe for run in runs]
    if not last.resume_checkpoint:  # A resumed run's sources are already fixed.
        require_accepted_terms(recipes)
    reports = node_checks.inspect_nodes(recipes, last.directory.store, job.waiter)
    missing_dependencies = node_checks.find_missing_dependencies(last.recipe)
    problems = node_checks.find_node_problems(reports, last.recipe) + missing_dependencies
    try:
        # Prep tasks can be scheduled on any node, so every node must be able to run them.
        if not missing_dependencies and all(report.can_run_tasks for report in reports):
            for run, loader in zip(runs, prepare_runs(runs, job.waiter.run_tasks), strict=True):
                prepared.append((loader, run_plan.build_run_plan(str(run.directory.store), loader)))
        hub_bytes = sum(plan.distinct_hub_bytes for _, plan in prepared)
        problems += node_checks.find_disk_space_problems(reports, last.recipe.host, hub_bytes)
    except InputError as error:
        problems.append(str(error))
    if problems:
        raise InputError("\n".join(problems))
    return prepared
