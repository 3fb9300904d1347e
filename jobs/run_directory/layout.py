"""The layout of a run directory."""

import math
import os
from dataclasses import dataclass
from typing import Self

from triveni.errors import InputError
from triveni.jobs.config.recipe import Recipe
from triveni.jobs.config.stored_recipe import RECIPE_FILE, read_stored_recipe, write_stored_recipe
from triveni.jobs.run_directory.checkpoints import CheckpointStore
from triveni.jobs.run_directory.jsonl_log import JsonlLog
from triveni.pipeline.loader.steering import SteeringLog
from triveni.pipeline.prep.directory import PrepDirectory, Summary
from triveni.storage.filesystems import expand_home
from triveni.storage.store import MANIFEST_FILENAME, Store

REPORT_FILE, BUILT_INS_FILE = "report.html", "built_ins.json"
PARENT_RECORD_FILE, PARENT_PREP_DIRECTORY = "init_from.json", "init_from_prep"
RUN_DIRECTORY_ENTRIES = {
    BUILT_INS_FILE,
    PARENT_RECORD_FILE,
    PARENT_PREP_DIRECTORY,
    "prep",
    "synthetic",
    "archives",
    "checkpoints",
    "package",
    "eval",
    "evaluation",
    REPORT_FILE,
    "report.md",
    "pilot",
    "steering",
    "nodes",
    "logs",
    "tensorboard",
    "steps.jsonl",
    "dev.jsonl",
    "drops.jsonl",
}
"""Every top-level entry that a run writes, except `run.json`."""
_SHAREABLE_ENTRIES = {"logs", "tensorboard"}
"""Entries that may exist before the run does, because a run only adds to them."""


@dataclass(frozen=True)
class RunDirectory:
    """The files of one run, on a disk or in an object store."""

    store: Store

    @classmethod
    def from_location(cls, location: str) -> Self:
        """Open a path or URL. Raise `InputError` if a run would overwrite unrelated files in it."""
        directory = cls(open_persistent_store(location, "--run"))
        names = set(directory.store.list_children())
        conflicts = names & RUN_DIRECTORY_ENTRIES - _SHAREABLE_ENTRIES
        if conflicts and RECIPE_FILE not in names:
            raise InputError(
                f"{directory.store} is not a run, and a run would overwrite its {min(conflicts)}. "
                "Set --run to another directory."
            )
        return directory

    @property
    def name(self) -> str:
        return self.store.url.rstrip("/").rpartition("/")[2]

    @property
    def evaluation(self) -> Store:
        return self.store / "evaluation"

    @property
    def prep(self) -> PrepDirectory:
        return PrepDirectory(self.store / "prep")

    @property
    def checkpoints(self) -> CheckpointStore:
        return CheckpointStore(self.store / "checkpoints")

    @property
    def package(self) -> Store:
        return self.store / "package"

    @property
    def steering(self) -> SteeringLog:
        return SteeringLog(self.store / "steering")

    @property
    def pilot(self) -> "RunDirectory":
        return RunDirectory(self.store / "pilot")

    def find_job_directory(self) -> "RunDirectory":
        """Return the run that holds this one's lock and logs: its parent if it is a pilot."""
        parent = RunDirectory(Store(self.store.url.rstrip("/").rpartition("/")[0]))
        return parent if parent.pilot == self and parent.is_run else self

    @property
    def is_run(self) -> bool:
        return (self.store / RECIPE_FILE).exists()

    @property
    def has_started(self) -> bool:
        """Whether the run or its pilot has saved weights, which fixes its settings."""
        return any(
            run.is_exported or run.checkpoints.find_latest_step() for run in (self, self.pilot)
        )

    @property
    def is_training_pilot(self) -> bool:
        return self.pilot.is_run and not self.pilot.is_exported

    @property
    def is_exported(self) -> bool:
        return (self.package / MANIFEST_FILENAME).exists()

    def open_jsonl_log(self, name: str, last_step: float = math.inf) -> JsonlLog:
        """Open the `steps`, `dev` or `drops` log, truncated after `last_step`."""
        return JsonlLog(self.store / f"{name}.jsonl", last_step)

    def get_scores_file(self, set_name: str) -> Store:
        """Return the JSON file of an evaluation set's scores."""
        return self.store / f"eval/{set_name}.json"

    def get_transcripts_file(self, set_name: str) -> Store:
        """Return the JSON-lines file of an evaluation set's references and hypotheses."""
        return self.store / f"eval/{set_name}.clips.jsonl"

    def read_recipe(self) -> Recipe | None:
        """Read the recipe that last created or used `prep/`, or return None if there is none."""
        return read_stored_recipe(self.store)

    def read_prepared_recipe(self) -> Recipe | None:
        """Read the recipe, or return None if prep has not finished."""
        recipe = self.read_recipe()
        return recipe if recipe and self.prep.has_record(Summary) else None

    def save_recipe(self, recipe: Recipe) -> None:
        """Write `run.json`, which marks the directory as a run."""
        write_stored_recipe(self.store, recipe)


def open_persistent_store(location: str, option_name: str) -> Store:
    """Open `location` as an absolute path or URL that is valid on every node after the job ends.

    `option_name` is the command-line option to name in error messages.
    """
    if "://" in location:
        return Store(location)
    path = expand_home(location)
    if not path.is_absolute() and "RAY_JOB_CONFIG_JSON_ENV_VAR" in os.environ:
        raise InputError(
            f"Under `ray job submit`, {location} would be in a temporary copy of the working "
            f"directory. Set {option_name} to an absolute path that every node can access."
        )
    if path.is_file():
        raise InputError(f"{location} is a file. Set {option_name} to a directory.")
    return Store(location).to_absolute()
