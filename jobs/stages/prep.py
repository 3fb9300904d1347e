"""The prep stage: pin the shards, reject a resume whose data has changed, and prepare the data."""

import logging
from collections.abc import Mapping, Sequence
from dataclasses import replace
from functools import partial
from typing import Any

from triveni.errors import InputError
from triveni.jobs.config.recipe import Recipe
from triveni.jobs.preparation import run_plan
from triveni.jobs.preparation.inventory import build_inventory
from triveni.jobs.preparation.pins import compute_data_digests, compute_pin_digests, pin_shards
from triveni.jobs.run_directory.checkpoints import TrainingState
from triveni.jobs.run_directory.layout import RunDirectory
from triveni.jobs.run_directory.loader import open_loader
from triveni.jobs.run_directory.run_sequence import Run, require_no_changes
from triveni.model.settings import DEFAULT_TOWER, TowerSource
from triveni.model.tower.locate import locate_tower_file
from triveni.pipeline import archives
from triveni.pipeline.audio import augmentation_audio
from triveni.pipeline.catalogue import SOURCE_LIST_KEYS
from triveni.pipeline.loader.loader import Loader
from triveni.pipeline.prep.directory import Basis, Inventory, Pins, PrepDirectory, Summary
from triveni.pipeline.prep.exclusion import Exclusion
from triveni.pipeline.prep.prepare import DataPreparer
from triveni.pipeline.prep.tokenizer_training import select_inherited_scripts
from triveni.pipeline.source_errors import RunTasksFn, list_source_entries
from triveni.pipeline.text.gemma_subset import GEMMA_TOKENIZER_FILE
from triveni.storage.store import Store, compute_sha256, to_json_bytes

logger = logging.getLogger(__name__)

ADDED_DEFAULTS = {
    "native_only": False,
    "units": "learned",
    "balance": 1,
    "rule": "standard",
    "sample_rate": None,
    "model_labelled": False,
    "min_confidence": None,
    "max_cer": None,
}
"""Defaults of settings added in later releases. The basis omits them, so old preps stay valid."""


def prepare_run(
    recipe: Recipe,
    run_directory: RunDirectory,
    resumed_state: TrainingState | None,
    run_tasks: RunTasksFn,
    *,
    parent_prep: PrepDirectory | None = None,
    shared_store: Store | None = None,
) -> Loader:
    """Prepare the data of one run, reusing stored results, and return its loader.

    Until the run has a checkpoint, its recipe may change, and prep is then repeated.

    Args:
        recipe: The run's settings.
        run_directory: Receives `run.json` and `prep/`.
        resumed_state: The state of the checkpoint being resumed, whose data digests must match.
        run_tasks: Runs a batch of tasks, on the cluster or inline.
        parent_prep: The prep of the run that provides the initial weights.
        shared_store: Receives synthetic shards and converted archives, which several runs may
            share. By default, `run_directory`.
    """
    prep = run_directory.prep
    requested = recipe.warm_start.keep_tokenizers
    keep_tokenizers = select_inherited_scripts(parent_prep, requested) if parent_prep else ()
    is_prepared = resumed_state and prep.has_record(Summary)
    needs_gemma = recipe.tokenizer.units == "gemma" and not is_prepared
    gemma = _read_gemma_tokenizer(recipe.model.tower) if needs_gemma else None
    if not run_directory.read_recipe():
        run_directory.save_recipe(recipe)
    cache, shared_store = recipe.host.open_cache(), shared_store or run_directory.store
    inventory = build_inventory(recipe, prep, shared_store, cache, run_tasks)
    pins = pin_shards(recipe, inventory)
    if resumed_state:
        _require_unchanged_data(compute_pin_digests(pins), pins, resumed_state)
    else:
        basis = _compute_basis(recipe, inventory, pins, parent_prep, keep_tokenizers, gemma)
        if prep.has_record(Summary) and run_directory.pilot.checkpoints.find_latest_step():
            _upgrade_basis(prep, basis)
        prep.reset_if_stale(basis)
        if (stored := run_directory.read_recipe()) and stored.augment != recipe.augment:
            (prep.store / "sounds").remove_path()
    prep.save_record(inventory)
    prep.save_record(pins)
    run_directory.save_recipe(recipe)
    fetch_archives = partial(archives.fetch_sound_sets, shared_store / "archives", run_tasks)
    for line in augmentation_audio.copy_augmentation_audio(
        recipe.augment, recipe.seed, prep.store, fetch_archives
    ):
        logger.info(line)

    if not prep.has_record(Summary):
        DataPreparer(
            corpus=recipe,
            inventory=inventory,
            pins=pins,
            prep_directory=prep,
            cache=cache,
            run_tasks=run_tasks,
            parent_prep=parent_prep,
            keep_tokenizers=keep_tokenizers,
            gemma_tokenizer=gemma,
        ).prepare_data()
    prep.task_cache.store.remove_path()
    if resumed_state:
        _require_unchanged_data(compute_data_digests(pins, prep), pins, resumed_state)
    for warning in run_plan.list_data_warnings(recipe, prep.load_record(Summary)):
        logger.info(warning)
    return open_loader(recipe, run_directory)


def _require_unchanged_data(current: Mapping[str, str], pins: Pins, resumed: TrainingState) -> None:
    """A checkpoint from before prep format 2 has digests of the shards' legacy ids."""
    legacy = compute_pin_digests(pins, is_legacy=True)
    changes = [
        f"{name} has changed"
        for name, digest in current.items()
        if resumed.digests.get(name) not in (digest, legacy.get(name, digest))
    ]
    require_no_changes(changes)


def _read_gemma_tokenizer(tower: TowerSource) -> bytes:
    """A random tower has no files, so it uses the tokenizer of `DEFAULT_TOWER`."""
    if tower.is_random:
        tower = TowerSource(name=DEFAULT_TOWER, revision=tower.revision)
    path = locate_tower_file(tower, GEMMA_TOKENIZER_FILE)
    try:
        return path.read_bytes()
    except OSError as error:
        raise InputError(
            f"tokenizer.units is gemma, but {path} cannot be read: {error.strerror}. "
            f"Copy {GEMMA_TOKENIZER_FILE} there from {DEFAULT_TOWER} on the Hub."
        ) from None


def _compute_basis(
    recipe: Recipe,
    inventory: Inventory,
    pins: Pins,
    parent: PrepDirectory | None,
    keep_tokenizers: Sequence[str],
    gemma: bytes | None,
) -> Basis:
    """Digest the inputs of prep. The mixture, augmentation and file paths do not invalidate it."""
    settings = recipe.to_dict()
    entries = list_source_entries(recipe, *SOURCE_LIST_KEYS)
    parent_basis = parent and parent.load_record(Basis)
    parts = [
        [
            [_omit_added_defaults(source) | {"files": None} for source in settings[kind]]
            for kind in SOURCE_LIST_KEYS
        ],
        [settings["seed"], settings["dev"], _omit_added_defaults(settings["tokenizer"])],
        [recipe.data.min_seconds, recipe.data.max_seconds],
        [inventory.get_bytes_per_second(entry) for entry in entries],
        compute_pin_digests(pins, is_legacy=True),
        parent_basis and parent_basis.digest,
        sorted(keep_tokenizers),
    ]
    if recipe.has_native_labels:
        parts.append("native labels")
    if recipe.languages:
        parts.append(settings["languages"])
    if gemma is not None:
        parts.append(compute_sha256(gemma))
    content = to_json_bytes([compute_pin_digests(pins), parent_basis and parent_basis.content])
    exclusion_digest = parent.compute_exclusion_digest() if parent else ""
    return Basis(compute_sha256(to_json_bytes(parts)), exclusion_digest, compute_sha256(content))


def _upgrade_basis(prep: PrepDirectory, basis: Basis) -> None:
    """Keep a format 1 prep valid, so that a run stopped in its pilot resumes exactly."""
    if prep.has_record(Basis) and not (stored := prep.load_record(Basis)).content:
        prep.save_record(replace(stored, content=basis.content))


def _omit_added_defaults(settings: Mapping[str, Any]) -> dict[str, Any]:
    return dict(item for item in settings.items() if item not in ADDED_DEFAULTS.items())


def prepare_runs(runs: Sequence[Run], run_tasks: RunTasksFn) -> list[Loader]:
    """Prepare all of `runs` before any trains, so that they share one exclusion list."""
    first, last, loaders = runs[0], runs[-1], []
    prepare = partial(prepare_run, run_tasks=run_tasks, shared_store=last.directory.store)
    for run in runs:
        parent = run.parent.prep if run.parent else None
        state = run.resume_checkpoint.state if run.resume_checkpoint else None
        loaders.append(prepare(run.recipe, run.directory, state, parent_prep=parent))
    if first is not last and not first.resume_checkpoint:
        first.directory.prep.save_record(last.directory.prep.load_record(Exclusion))
    return loaders
