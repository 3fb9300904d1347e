"""The settings that a fine-tuning run inherits from its parent model.

From lowest to highest precedence, `model` comes from the defaults, the built-in recipes, the
parent, the user's recipe files and the overrides.
"""

import copy
from collections.abc import Mapping
from dataclasses import asdict, dataclass, field
from pathlib import Path
from typing import Any, Self

from triveni.model.package.package import Package
from triveni.model.settings import ModelSettings, find_warm_start_overrides
from triveni.pipeline.text.scripts import LanguageTable


@dataclass(frozen=True)
class InheritedSettings:
    """The recipe keys `languages` and `model` of a parent. Both are empty without a parent."""

    languages: LanguageTable = field(default_factory=dict)
    model: dict[str, Any] = field(default_factory=dict)

    @classmethod
    def from_package(cls, package: Package) -> Self:
        """Omit a tower that has no name or is missing from this machine, so the recipe's applies.

        The trainer compares the tower's fingerprint with the parent's.
        """
        model, tower = asdict(package.settings), package.settings.tower.name
        if not tower or (Path(tower).is_absolute() and not Path(tower).is_dir()):
            del model["tower"]
        return cls(package.added_languages, model)

    def to_tree(self) -> dict[str, Any]:
        """Return the settings as the root that a recipe's first ancestor extends."""
        languages = {code: asdict(language) for code, language in self.languages.items()}
        return {"languages": languages, "model": copy.deepcopy(self.model)}


NO_INHERITED_SETTINGS = InheritedSettings()


def merge_parent_model(
    built_in: Mapping[str, Any], parent: Mapping[str, Any], *, can_add_parts: bool
) -> dict[str, Any]:
    """Replace a built-in recipe's `model` by the parent's, but keep its additional unfrozen layers.

    With `can_add_parts`, the built-in `variant` is kept too if it can load the parent's weights.
    """
    model = {**built_in, **parent}
    model["unfrozen_layers"] = max(built_in["unfrozen_layers"], parent["unfrozen_layers"])
    variants = (ModelSettings(variant=settings["variant"]) for settings in (built_in, parent))
    if can_add_parts and not find_warm_start_overrides(*variants):
        model["variant"] = built_in["variant"]
    return model
