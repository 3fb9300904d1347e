"""Snapshots of the built-in recipes and the corpus catalogue.

A run stores the snapshot that it started with and resolves its recipe against it on resume, so a
release can change either without changing the run.
"""

import copy
import json
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any, Self

from triveni.jobs.config.recipe_yaml import read_yaml
from triveni.pipeline import catalogue
from triveni.storage.store import Store

FORMAT = 1
RECIPE_DIRECTORY = Path(__file__).resolve().parents[1] / "recipes"
BUILT_IN_RECIPE_PATHS = {path.stem: path for path in RECIPE_DIRECTORY.glob("*.yaml")}


@dataclass(frozen=True)
class BuiltIns:
    """Parsed built-in recipes and catalogue entries, by name.

    A name that is absent resolves to the installed release's definition.
    """

    recipes: dict[str, Any] = field(default_factory=dict)
    corpora: dict[str, Any] = field(default_factory=dict)

    @classmethod
    def from_snapshot(cls, file: Store) -> Self:
        """Load the definitions that `save_snapshot` wrote to `file`."""
        return cls(file.read_mapping("recipes", FORMAT), file.read_mapping("corpora", FORMAT))

    def save_snapshot(self, file: Store) -> None:
        """Write every built-in recipe and catalogue entry to `file` as JSON."""
        paths = sorted(BUILT_IN_RECIPE_PATHS.items())
        recipes = {name: self.read_recipe(path) for name, path in paths}
        file.write_json({"format": FORMAT, "recipes": recipes, "corpora": self.get_catalogue()})

    def read_recipe(self, path: Path) -> Any:
        """Parse the recipe file at `path`, which may be a built-in recipe or a user's."""
        if path.parent == RECIPE_DIRECTORY and path.stem in self.recipes:
            return copy.deepcopy(self.recipes[path.stem])
        return read_yaml(path)

    def get_catalogue(self) -> dict[str, catalogue.CatalogueEntry]:
        """Return the installed corpus catalogue, overridden by `corpora`."""
        return catalogue.load_catalogue() | self.corpora


INSTALLED_BUILT_INS = BuiltIns()


def load_legacy_built_ins() -> list[BuiltIns]:
    """Return the definitions of the releases whose runs store no snapshot, newest first.

    The file is frozen. Each line has only the names that differ from the line before.
    """
    releases = [BuiltIns()]
    for line in (RECIPE_DIRECTORY / "legacy.jsonl").read_bytes().splitlines():
        changes, newer = json.loads(line), releases[-1]
        releases.append(
            BuiltIns(newer.recipes | changes["recipes"], newer.corpora | changes["corpora"])
        )
    return releases[1:]
