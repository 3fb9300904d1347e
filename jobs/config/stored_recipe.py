"""Read and write `run.json`, the resolved recipe that marks a directory as a run."""

from triveni.jobs.config.recipe import Recipe
from triveni.storage.store import Store

FORMAT = 1
RECIPE_FILE = "run.json"


def read_stored_recipe(run_store: Store) -> Recipe | None:
    """Return the recipe of the run in `run_store`, or None if the directory is not a run."""
    file = run_store / RECIPE_FILE
    return Recipe.from_dict(file.read_mapping("recipe", FORMAT)) if file.exists() else None


def write_stored_recipe(run_store: Store, recipe: Recipe) -> None:
    """Store `recipe` as the recipe of the run in `run_store`."""
    (run_store / RECIPE_FILE).write_json({"format": FORMAT, "recipe": recipe.to_dict()})
