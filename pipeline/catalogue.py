"""Resolve a recipe entry such as `{corpus: vaani, language: hi, split: test}` to a source.

The corpora are defined in `catalogue.yaml`. A resolved entry has `files` and no `split`, so it
resolves to itself, and a run's stored recipe does not change when the catalogue does.
"""

import copy
import functools
from collections.abc import Mapping
from pathlib import Path
from typing import Any

import yaml

from triveni.errors import InputError, format_suggestion

SOURCE_LIST_KEYS = ("streams", "eval", "also_exclude")
_TRAIN = "train"

CatalogueEntry = dict[str, Any]


@functools.cache
def load_catalogue() -> dict[str, CatalogueEntry]:
    """Return the corpus definitions in `catalogue.yaml`, by name."""
    return dict(yaml.safe_load(Path(__file__).with_suffix(".yaml").read_bytes()))


def resolve_catalogue_entries(
    recipe: Mapping[str, Any], catalogue: Mapping[str, CatalogueEntry] | None = None
) -> dict[str, Any]:
    """Return a copy of `recipe` with each entry that names a corpus expanded to full sources.

    Raises:
        InputError: An entry names an unknown corpus, split or language.
    """
    resolved, catalogue = dict(recipe), catalogue or load_catalogue()
    for key in SOURCE_LIST_KEYS:
        if isinstance(entries := recipe.get(key), list | tuple):
            default = _TRAIN if key == "streams" else None
            resolved[key] = [
                source for entry in entries for source in _expand_entry(entry, default, catalogue)
            ]
    return resolved


def _expand_entry(
    entry: Any, default_split: str | None, catalogue: Mapping[str, CatalogueEntry]
) -> list[Any]:
    """Return one source for each pair of the entry's languages and splits."""
    if not isinstance(entry, dict) or "corpus" not in entry:
        return [entry]
    if "files" in entry and "split" not in entry:
        return [entry]
    overrides = {key: entry[key] for key in entry if key not in ("corpus", "language", "split")}
    return [
        _resolve_source(str(entry["corpus"]), language, split, overrides, catalogue)
        for language in _ensure_list(entry.get("language"))
        for split in _ensure_list(entry.get("split", default_split))
    ]


def _resolve_source(
    corpus: str,
    language: Any,
    split: Any,
    overrides: CatalogueEntry,
    catalogue: Mapping[str, CatalogueEntry],
) -> CatalogueEntry:
    if corpus not in catalogue:
        raise InputError(
            f"The catalogue has no corpus {corpus!r}, and the entry does not set files. "
            + format_suggestion(corpus, catalogue)
        )
    definition = catalogue[corpus]
    split = _select_value(split, definition["splits"], f"{corpus} has no split")
    settings = {"corpus": corpus} | definition["settings"]
    settings = _merge_settings(settings, definition["splits"][split])
    directories = definition["languages"]
    choices = settings.pop("languages", directories)
    language = _select_value(language, choices, f"The {split} split of {corpus} has no language")

    # The placeholder names are stored, in the catalogue that each run keeps.
    placeholders = {"folder": directories[language], "language": language}
    paths = [path.format_map(placeholders) for path in _ensure_list(settings["files"])]
    files = [path if "://" in path else f"{definition['root']}/{path}" for path in paths]
    suffix = "cm" if overrides.get("code_mixed_only") else ""
    name = "/".join(filter(None, [corpus, language, split * (split != _TRAIN), suffix]))
    settings["files"] = files if len(files) > 1 else files[0]
    return _merge_settings({"name": name, "language": language} | settings, overrides)


def _select_value(value: Any, choices: Any, error_prefix: str) -> str:
    """Validate `value` against `choices`. It may be None if there is only one choice."""
    if value is None and len(choices) == 1:
        return str(next(iter(choices)))
    if value is None:
        raise InputError(f"{error_prefix} given. Choose from: {', '.join(choices)}.")
    if str(value) not in choices:
        raise InputError(f"{error_prefix} {value!r}. {format_suggestion(str(value), choices)}")
    return str(value)


def _merge_settings(base: CatalogueEntry, overrides: CatalogueEntry) -> CatalogueEntry:
    """Return a deep copy of `base` with `overrides` applied. Only `columns` merges by key."""
    merged = base | overrides
    if isinstance(overrides.get("columns"), dict):
        merged["columns"] = base.get("columns", {}) | overrides["columns"]
    return copy.deepcopy(merged)


def _ensure_list(value: Any) -> list[Any]:
    return value if isinstance(value, list) else [value]
