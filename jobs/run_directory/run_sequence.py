"""The runs that one command trains: the main run, optionally preceded by its pilot."""

from collections.abc import Sequence
from dataclasses import dataclass, replace

from triveni.errors import InputError
from triveni.jobs.config.recipe import Recipe
from triveni.jobs.run_directory.checkpoints import Checkpoint
from triveni.jobs.run_directory.layout import RunDirectory
from triveni.jobs.run_directory.parent import Parent
from triveni.model.settings import DEFAULT_TOWER, find_warm_start_overrides
from triveni.pipeline.text.added_languages import merge_parent_languages
from triveni.storage.store import compute_sha256


@dataclass(frozen=True)
class Run:
    """A recipe, its directory, and the weights that training starts from."""

    recipe: Recipe
    directory: RunDirectory
    resume_checkpoint: Checkpoint | None
    parent: Parent | None = None
    """The model that provides the initial weights. None once this run has a checkpoint."""

    @property
    def step(self) -> int:
        """The step of `resume_checkpoint`, or 0."""
        return self.resume_checkpoint.state.step if self.resume_checkpoint else 0

    def reload_latest_checkpoint(self) -> "Run":
        """Return a copy that resumes from the latest checkpoint in `directory`."""
        checkpoint = self.directory.checkpoints.load_latest_checkpoint()
        parent = None if checkpoint else self.parent
        return replace(self, resume_checkpoint=checkpoint, parent=parent)


def open_runs(recipe: Recipe, run_directory: RunDirectory, parent: Parent | None) -> list[Run]:
    """Return the runs in training order. Raise `InputError` if one cannot start or resume."""
    if checkpoint := (run := _open_run(recipe, run_directory)).resume_checkpoint:
        if parent and compute_sha256(parent.load_package().weights) != checkpoint.state.parent:
            require_no_changes([f"it did not start from --init-from {parent.name}"])
        return [run]
    if parent:
        _validate_parent(recipe, parent)
        return [replace(run, parent=parent)]
    if pilot := recipe.build_pilot_recipe():
        pilot_run = _open_run(pilot, run_directory.pilot)
        return [pilot_run, replace(run, parent=Parent.from_run(pilot_run.directory))]
    return [run]


def _open_run(recipe: Recipe, directory: RunDirectory) -> Run:
    if checkpoint := directory.checkpoints.load_latest_checkpoint():
        stored_recipe = Recipe.from_dict(checkpoint.state.recipe)
        require_no_changes(recipe.find_incompatible_changes(stored_recipe))
    elif directory.package.exists():
        raise InputError(
            f"{directory.store} has a finished model and no checkpoint. Training would replace "
            "that model, so set --run to a new directory."
        )
    return Run(recipe, directory, checkpoint)


def _validate_parent(recipe: Recipe, parent: Parent) -> None:
    package = parent.load_package()
    merge_parent_languages(package.added_languages, recipe.languages)
    if required := find_warm_start_overrides(recipe.model, package.settings):
        overrides = " ".join(f"model.{key}={value}" for key, value in required.items())
        raise InputError(
            f"The weights of {parent.name} have another shape than the recipe sets. Remove those "
            f"settings to inherit them, or add {overrides}."
        )
    if not package.settings.tower.name and recipe.model.tower.name == DEFAULT_TOWER:
        raise InputError(
            f"{parent.name} was trained on a tower in a local directory. Set model.tower.name to "
            "a copy of that directory."
        )


def require_no_changes(changes: Sequence[str]) -> None:
    """Raise an `InputError` that lists `changes` as obstacles to a resume, if there are any."""
    if changes:
        remedy = "Undo that to resume, or set --run to a new directory to start a new run."
        raise InputError("\n  ".join(["This run cannot resume exactly:", *changes]) + f"\n{remedy}")
