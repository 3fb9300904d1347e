"""Implement `triveni evaluate`. The request is validated before Ray starts."""

import logging
from collections.abc import Sequence
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any

from triveni.errors import InputError
from triveni.jobs.config.recipe import HostSettings
from triveni.jobs.config.recipe_files import load_eval_sets
from triveni.jobs.evaluation import benchmark, sources
from triveni.jobs.evaluation.baselines import resolve_baseline
from triveni.jobs.evaluation.conditions import parse_conditions
from triveni.jobs.evaluation.eval_sets import EvalSet, build_language_pair_sets
from triveni.jobs.evaluation.evaluation import Evaluation
from triveni.jobs.evaluation.profiles import ModelProfile, find_common_rules, load_profile
from triveni.jobs.evaluation.systems import LANGUAGE_MODES, AsrSystem, TriveniSystem
from triveni.jobs.run_directory.job import open_cluster_session
from triveni.jobs.run_directory.layout import open_persistent_store
from triveni.jobs.run_directory.parent import UNCHECKED_LEAKAGE_NOTE
from triveni.jobs.runtime.resources import require_gpus_or_cluster
from triveni.jobs.runtime.waiting import Waiter
from triveni.model.scoring.rules import get_scoring_rule
from triveni.model.settings import Compute
from triveni.pipeline.archives.terms import require_accepted_terms

logger = logging.getLogger(__name__)


@dataclass(frozen=True, kw_only=True)
class EvaluationRequest:
    """The parsed arguments and options of `triveni evaluate`."""

    models: Sequence[str]
    set_patterns: Sequence[str]
    recipe: str | None
    baselines: Sequence[str]
    trust_remote_code: bool
    modes: Sequence[str]
    corruptions: Sequence[str]
    pair_count: int
    max_clips: int | None
    take_first: bool
    seed: int
    rule: str | None
    """A scoring rule that overrides the rule of every set."""
    decode: str | None
    output_directory: str | None
    benchmark_directory: str | None
    worker_count: int | None
    tower: str | None
    compute: Compute


def run_evaluation_request(request: EvaluationRequest) -> dict[str, Any]:
    """Transcribe and score the requested sets with each system, and return the results record."""
    if request.rule is not None:
        get_scoring_rule(request.rule)
    conditions, systems = parse_conditions(request.corruptions), _resolve_systems(request)
    if request.take_first and not request.max_clips:
        raise InputError("--first needs --clips, which sets the number of clips.")
    model_systems = zip(request.models, systems, strict=False)
    profiles = [load_profile(model, list(system.variants)) for model, system in model_systems]
    run = next((profile.run_directory for profile in profiles if profile.run_directory), None)
    recipe = run.read_recipe() if run else None
    if not run and not (request.recipe and request.output_directory):
        raise InputError(
            f"{request.models[0]} is not a run directory, so it has no evaluation sets and no "
            "output directory. Give --recipe and --out."
        )
    corpus = recipe if recipe and not request.recipe else load_eval_sets(request.recipe or "")
    selected = sources.select_sources(corpus.eval, request.set_patterns)
    if request.recipe:
        require_accepted_terms([replace(corpus, eval=tuple(selected))])
    if run and not request.output_directory:
        store = run.evaluation
    else:
        store = open_persistent_store(request.output_directory or "", "--out")
    benchmark_store = None
    if request.benchmark_directory:
        benchmark_store = open_persistent_store(request.benchmark_directory, "--benchmark")
        benchmark.require_empty_directory(benchmark_store)

    compute, waiter = request.compute, Waiter()
    host = HostSettings(
        device=compute.device, precision=compute.precision, trainers=request.worker_count
    )
    waiter.hang_timeout_s = (recipe.host if recipe else host).timeout_s
    with open_cluster_session(waiter):
        require_gpus_or_cluster(host)
        if run and not request.recipe:
            prepared = sources.list_prepared_sets(run, selected)
        else:
            cache = host.open_cache()
            prepared = sources.prepare_eval_sets(selected, store, cache, waiter.run_tasks)
        rules = find_common_rules(profiles)
        full_sets = [sources.load_eval_set(p, rules, profiles) for p in prepared]
        _report_training_overlap(profiles, full_sets)
        eval_sets = _derive_eval_sets(request, full_sets)
        unchecked = (profile for profile in profiles if not profile.is_training_data_known)
        evaluation = Evaluation(
            output_directory=store,
            systems=systems,
            eval_sets=eval_sets,
            conditions=conditions,
            unchecked_systems=[name for profile in unchecked for name in profile.system_names],
        )
        evaluation.transcribe_sets(host, waiter)
    record, set_results = evaluation.score_outputs()
    if benchmark_store:
        benchmark.export_benchmark(benchmark_store, record, set_results)
    return record


def _derive_eval_sets(request: EvaluationRequest, full_sets: Sequence[EvalSet]) -> list[EvalSet]:
    """Apply `--clips`, `--pairs` and `--rule` to `full_sets`."""
    eval_sets = [
        eval_set.select_subset(request.max_clips, take_first=request.take_first, seed=request.seed)
        for eval_set in full_sets
    ]
    if request.pair_count:
        eval_sets += build_language_pair_sets(full_sets, request.pair_count, request.seed)
        if len(eval_sets) == len(full_sets):
            raise InputError("--pairs needs sets in two languages or more.")
    return [replace(eval_set, rule=request.rule or eval_set.rule) for eval_set in eval_sets]


def _report_training_overlap(
    profiles: Sequence[ModelProfile], eval_sets: Sequence[EvalSet]
) -> None:
    for profile in profiles:
        name = profile.system_names[0]
        if profile.trained_keys is None:
            logger.info(
                f"{name} is not in a run directory, so its training data cannot be checked."
            )
        elif not profile.is_training_data_known:
            logger.info(f"{name}: {UNCHECKED_LEAKAGE_NOTE}")
        for eval_set in eval_sets:
            if count := eval_set.trained_key_counts.get(name):
                logger.info(
                    f"{eval_set.name} is not held out: {name} was trained on {count:,} of its "
                    "speakers or recordings."
                )


def _resolve_systems(request: EvaluationRequest) -> list[AsrSystem]:
    """Return the models, then the baselines. Models are named by base name, if those are unique."""
    base_names = [Path(model).resolve().name for model in request.models]
    names = base_names if len(set(base_names)) == len(base_names) else request.models
    modes, is_trusted = request.modes or LANGUAGE_MODES, request.trust_remote_code
    options: dict[str, Any] = {"decode": request.decode, "tower": request.tower}
    models = [
        TriveniSystem.from_model(model, name, modes, compute=request.compute, **options)
        for model, name in zip(request.models, names, strict=True)
    ]
    baselines = [resolve_baseline(spec, trust_remote_code=is_trusted) for spec in request.baselines]
    return [*models, *baselines]
