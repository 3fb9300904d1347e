"""Determine which stages of a run have finished, from the files that they commit."""

from triveni.errors import InputError
from triveni.jobs.config.recipe import Recipe
from triveni.jobs.run_directory.layout import REPORT_FILE, RunDirectory
from triveni.model.decoding.language_model import ARPA_FILE
from triveni.model.package.package import read_package_checksums
from triveni.pipeline.prep.directory import Summary

STAGES = ("prep", "train", "export", "evaluate", "report")
LM_SCORES_KEY = "with_lm"
"""The key, in an evaluation set's scores, of the scores with the language model."""


def read_total_steps(run_directory: RunDirectory) -> int | None:
    """Return the run's length in steps, or None if prep has not finished."""
    if recipe := run_directory.read_prepared_recipe():
        return recipe.count_steps(run_directory.prep.load_record(Summary).streams)
    return None


def find_next_stage(run_directory: RunDirectory) -> str | None:
    """Return the first unfinished stage, or None if all have finished."""
    recipe = run_directory.read_recipe()
    if not recipe or not (steps := read_total_steps(run_directory)):
        return "prep"
    if not run_directory.is_exported:
        return "train" if run_directory.checkpoints.find_latest_step() < steps else "export"
    if needs_language_model(run_directory, recipe):
        return "export"
    if not has_all_scores(run_directory, recipe):
        return "evaluate"
    return None if (run_directory.store / REPORT_FILE).exists() else "report"


def require_earlier_stages(stage: str, first_unfinished: str | None) -> None:
    """Raise `InputError` if `first_unfinished`, from `find_next_stage`, precedes `stage`."""
    if first_unfinished in STAGES[: STAGES.index(stage)]:
        remedy = "Run it first, or omit --stage."
        raise InputError(f"The {first_unfinished} stage is not finished. {remedy}")


def needs_language_model(run_directory: RunDirectory, recipe: Recipe) -> bool:
    """Return whether `recipe` requests a language model that the package does not have yet."""
    return recipe.language_model and ARPA_FILE not in read_package_checksums(run_directory.package)


def has_all_scores(run_directory: RunDirectory, recipe: Recipe) -> bool:
    """Return whether every evaluation set is scored, with the language model too if requested."""
    files = (run_directory.get_scores_file(source.name) for source in recipe.eval)
    return all(
        f.exists() and (not recipe.language_model or LM_SCORES_KEY in f.read_json()) for f in files
    )
