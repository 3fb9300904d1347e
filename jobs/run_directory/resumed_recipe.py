"""Select the built-in definitions that a command's recipe is resolved against."""

import contextlib
import logging
from collections.abc import Callable
from operator import itemgetter

from triveni.errors import InputError
from triveni.jobs.config.built_ins import INSTALLED_BUILT_INS, BuiltIns, load_legacy_built_ins
from triveni.jobs.config.recipe import Recipe
from triveni.jobs.run_directory.layout import BUILT_INS_FILE, RunDirectory
from triveni.pipeline.catalogue import SOURCE_LIST_KEYS

logger = logging.getLogger(__name__)

MAX_LOGGED_KEYS = 8

RecipeLoader = Callable[[BuiltIns], Recipe]


def select_built_ins(run_directory: RunDirectory, load_recipe: RecipeLoader) -> BuiltIns:
    """Return the definitions that the run started with, or the installed ones for a new run.

    `load_recipe` applies the command's own files and overrides, so a change to those still
    differs from the stored recipe and is rejected.
    """
    if not run_directory.has_started:
        return INSTALLED_BUILT_INS
    if (snapshot := run_directory.store / BUILT_INS_FILE).exists():
        built_ins = BuiltIns.from_snapshot(snapshot)
    else:
        built_ins = _infer_built_ins(run_directory, load_recipe)
    _log_retained_keys(built_ins, load_recipe)
    return built_ins


def _infer_built_ins(run_directory: RunDirectory, load_recipe: RecipeLoader) -> BuiltIns:
    """Return the release that best reproduces the stored recipes of a run without a snapshot."""
    stored_recipes = run_directory.read_recipe(), run_directory.pilot.read_recipe()
    candidates = []
    for built_ins in (*load_legacy_built_ins(), INSTALLED_BUILT_INS):
        with contextlib.suppress(InputError):
            recipe = load_recipe(built_ins)
            pairs = zip((recipe, recipe.build_pilot_recipe()), stored_recipes, strict=True)
            difference_count = sum(
                len(new.find_incompatible_changes(old)) for new, old in pairs if new and old
            )
            candidates.append((difference_count, built_ins))
    return min(candidates, key=itemgetter(0), default=(0, INSTALLED_BUILT_INS))[1]


def _log_retained_keys(built_ins: BuiltIns, load_recipe: RecipeLoader) -> None:
    retained = load_recipe(built_ins)
    with contextlib.suppress(InputError):  # The overrides may be invalid with the installed ones.
        if keys := list(load_recipe(INSTALLED_BUILT_INS).find_changed_keys(retained)):
            keys.sort(key=lambda key: key.startswith(SOURCE_LIST_KEYS))  # Per-source keys go last.
            more = f" and {len(keys) - MAX_LOGGED_KEYS} more" * (len(keys) > MAX_LOGGED_KEYS)
            logger.info(
                "The built-in recipe has changed since this run started. The run keeps its "
                f"values of {', '.join(keys[:MAX_LOGGED_KEYS])}{more}."
            )
