"""Open and train the variants of an ablation. Each is an ordinary run in a subdirectory."""

import json
import logging
import shutil
from collections.abc import Sequence
from dataclasses import dataclass
from functools import partial

from triveni.errors import InputError
from triveni.jobs.config.built_ins import INSTALLED_BUILT_INS, BuiltIns
from triveni.jobs.config.recipe import Recipe
from triveni.jobs.config.recipe_files import load_recipe
from triveni.jobs.run_directory.job import open_cluster_session, open_job
from triveni.jobs.run_directory.layout import RunDirectory
from triveni.jobs.run_directory.resumed_recipe import select_built_ins
from triveni.jobs.run_directory.run_sequence import open_runs
from triveni.jobs.run_directory.stage_status import find_next_stage
from triveni.jobs.runtime.waiting import Waiter
from triveni.jobs.stages import runner
from triveni.pipeline.prep.directory import Basis, PrepDirectory
from triveni.storage.store import Store

logger = logging.getLogger(__name__)


@dataclass(frozen=True)
class AblationVariant:
    """The recipe and run directory of one `model.variant`."""

    recipe: Recipe
    run_directory: RunDirectory
    built_ins: BuiltIns = INSTALLED_BUILT_INS

    @property
    def name(self) -> str:
        """The value of `model.variant`."""
        return self.recipe.model.variant

    @property
    def is_finished(self) -> bool:
        """Whether all stages of the run are complete."""
        return find_next_stage(self.run_directory) is None


def open_variants(
    recipe: str, overrides: Sequence[str], variant_names: Sequence[str], ablation_directory: Store
) -> list[AblationVariant]:
    """Load the variants, and raise InputError if any cannot train, resume or be compared."""
    if any(override.startswith("model.variant=") for override in overrides):
        raise InputError("Name the variants with --variant, and leave model.variant out.")

    def load_variant(name: str, built_ins: BuiltIns) -> Recipe:
        variant_override = f"model.variant={json.dumps(name)}"
        return load_recipe(recipe, [*overrides, variant_override], built_ins=built_ins)

    # All variants use the definitions of one that has started, so that they remain comparable.
    built_ins = INSTALLED_BUILT_INS
    for name in variant_names:
        if (run := RunDirectory(ablation_directory / name)).has_started:
            built_ins = select_built_ins(run, partial(load_variant, name))
            break
    variants = []
    for name in dict.fromkeys(variant_names):
        requested = load_variant(name, built_ins)
        run = RunDirectory.from_location(str(ablation_directory / name))
        variants.append(variant := AblationVariant(requested, run, built_ins))
        saved = run.read_recipe()
        has_weights = run.is_exported or run.checkpoints.find_latest_step()
        if saved and has_weights and (changes := requested.find_incompatible_changes(saved)):
            message = "\n  ".join([f"{run.store} was trained with other settings:", *changes])
            raise InputError(f"{message}\nRevert these changes, or give --run a new directory.")
        if not variant.is_finished:
            open_runs(requested, run, None)
    if len(variants) < 2:
        raise InputError("An ablation compares two variants or more. Add another --variant.")
    return variants


def run_unfinished_variants(variants: Sequence[AblationVariant]) -> None:
    """Run the remaining stages of each unfinished variant, in one cluster session."""
    if not (unfinished := [variant for variant in variants if not variant.is_finished]):
        return
    waiter = Waiter()
    waiter.install_signal_handlers()
    with open_cluster_session(waiter) as hub:
        for variant in unfinished:
            logger.info(f"Variant {variant.name}, in {variant.run_directory.store}")
            with open_job(
                variant.recipe,
                variant.run_directory,
                None,
                built_ins=variant.built_ins,
                session=(waiter, hub),
            ) as job:
                _reuse_prep_directory(variant, variants)
                runner.run_remaining_stages(job, None, None)


def _reuse_prep_directory(variant: AblationVariant, variants: Sequence[AblationVariant]) -> None:
    """Copy a finished variant's prep files, to pin the same commits. Prep validates the copy."""
    if variant.run_directory.prep.has_record(Basis) or variant.recipe.build_pilot_recipe():
        return
    for other in variants:
        if other.is_finished and other.recipe.has_native_labels == variant.recipe.has_native_labels:
            _copy_prep_directory(other.run_directory.prep, variant.run_directory.prep)
            return


def _copy_prep_directory(source: PrepDirectory, target: PrepDirectory) -> None:
    """Copy all files, `basis.json` last: a prep directory without it is treated as incomplete."""
    for name in sorted(source.store.list_file_sizes(), key=lambda name: name == "basis.json"):
        with (
            (source.store / name).open() as original,
            (target.store / name).open_atomic_writer() as copy,
        ):
            shutil.copyfileobj(original, copy)
