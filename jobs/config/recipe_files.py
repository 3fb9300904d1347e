"""Load a recipe from a YAML file, the recipes that it extends, and `key=value` overrides."""

import copy
import glob
import re
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Any

from triveni.errors import InputError, format_suggestion
from triveni.jobs.config.built_ins import BUILT_IN_RECIPE_PATHS, INSTALLED_BUILT_INS, BuiltIns
from triveni.jobs.config.inheritance import (
    NO_INHERITED_SETTINGS,
    InheritedSettings,
    merge_parent_model,
)
from triveni.jobs.config.recipe import REPLAY_PREFIX, Recipe, parse_languages
from triveni.jobs.config.recipe_yaml import parse_yaml
from triveni.jobs.config.replay import add_replay_sources
from triveni.jobs.config.stored_recipe import read_stored_recipe
from triveni.model.settings import DEFAULT_TOWER
from triveni.pipeline.catalogue import SOURCE_LIST_KEYS, resolve_catalogue_entries
from triveni.pipeline.settings import CorpusSettings
from triveni.pipeline.text.added_languages import merge_built_in_languages
from triveni.pipeline.text.scripts import CODE_MIXED, LanguageTable, resolve_language_code
from triveni.storage.filesystems import expand_home
from triveni.storage.store import Store

TRAINING_LENGTH_KEYS = ("steps", "hours", "epochs")
MAX_FILE_NAME_BYTES = 255
PILOT_KEY_PREFIX = "warm_start.pilot."
KEYS_SHARED_WITH_PILOT = ("seed", "train", "data", "dev", "tokenizer", "augment", "mixture")
_LANGUAGE_HINT = "Declare any other in the recipe, as in languages: {sat: {script: ol_chiki}}."
_REPLAYED_SOURCE_OVERRIDE = re.compile(rf"({'|'.join(SOURCE_LIST_KEYS)})\.{REPLAY_PREFIX}")

ConfigTree = dict[str, Any]


def load_recipe(
    recipe: str | Mapping[str, Any],
    overrides: Sequence[str] = (),
    inherited: InheritedSettings = NO_INHERITED_SETTINGS,
    built_ins: BuiltIns = INSTALLED_BUILT_INS,
) -> Recipe:
    """Load and validate a recipe.

    A relative path resolves against the directory of the file that contains it, or against the
    working directory in an override or a mapping.

    Args:
        recipe: The name of a built-in recipe, the path of a YAML file, or a file's parsed content.
        overrides: Assignments such as `train.steps=100`.
        inherited: The settings of a parent model, which the recipe need not repeat.
        built_ins: The definitions of the built-in recipes and of the corpus catalogue.

    Raises:
        InputError: A file, an override or the resulting settings are invalid.
    """
    cwd, root = Path.cwd(), inherited.to_tree()
    if isinstance(recipe, str):
        tree = _read_tree(_find_recipe(recipe, cwd), (), built_ins, root=root)
    else:
        path = cwd / "(mapping)"
        tree = _apply_extends(copy.deepcopy(dict(recipe)), path, (path,), built_ins, True, root)
    return _build_recipe(tree, overrides, built_ins)


def _build_recipe(
    tree: ConfigTree, overrides: Sequence[str], built_ins: BuiltIns, replayed: tuple[str, ...] = ()
) -> Recipe:
    """`replayed` are the recipe files that replay has led to, for cycle detection."""
    cwd = Path.cwd()
    deferred = [override for override in overrides if _REPLAYED_SOURCE_OVERRIDE.match(override)]
    tree = _apply_overrides(tree, [o for o in overrides if o not in deferred], built_ins)
    match _resolve_paths(tree, cwd):
        case {"warm_start": {"replay": str(name)}}:
            tree = add_replay_sources(tree, _load_original(name, tree, built_ins, replayed))
    tree = _apply_overrides(tree, deferred, built_ins)
    _validate_drop_eval(tree, cwd, built_ins, is_replayed=True)
    _validate_drop_streams(tree, is_replayed=True)
    if pilot := _get_pilot(tree):
        # Discard the result: `Recipe.build_pilot_recipe` adds the main run's exclusions.
        _pop_eval_of_sets(_resolve_paths(pilot, cwd), cwd, built_ins)
    referenced_sets = _pop_eval_of_sets(_resolve_paths(tree, cwd), cwd, built_ins)
    recipe = Recipe.from_dict(tree)
    exclusions = Recipe.from_dict(tree | {"eval": [], "also_exclude": referenced_sets}).also_exclude
    return recipe.add_exclusions(exclusions)


def _apply_overrides(tree: ConfigTree, overrides: Sequence[str], built_ins: BuiltIns) -> ConfigTree:
    # A new tower name resets the revision, so a revision on the same command line applies after it.
    overrides = sorted(overrides, key=lambda override: override.startswith("model.tower.revision="))
    for override in _copy_overrides_to_pilot(overrides) if _get_pilot(tree) else overrides:
        key, separator, text = override.partition("=")
        if not separator:
            raise InputError(f"{override!r} is not an override. Write one as train.steps=100.")
        path = key.split(".")
        if "shares" in path[:-1]:
            group = path.index("shares") + 1
            path[group] = _resolve_share_group(path[group], _get_languages(tree))
        value = parse_yaml(text, override, path[-1])
        tree = _resolve_names(_apply_override(tree, path, value), built_ins)
        if key == "drop_eval":
            _validate_drop_eval(tree, Path.cwd(), built_ins)
        if key == "drop_streams":
            _validate_drop_streams(tree)
    return tree


def _load_original(
    name: str, tree: ConfigTree, built_ins: BuiltIns, replayed: tuple[str, ...]
) -> Recipe:
    """Load the recipe that `warm_start.replay` names. It may use the languages of `tree`."""
    if name in replayed:
        raise InputError(f"{name} replays itself. Set warm_start.replay to the original recipe.")
    if name in BUILT_IN_RECIPE_PATHS or Path(name).is_file():
        root = {"languages": copy.deepcopy(tree["languages"])}
        original = _read_tree(_find_recipe(name, Path.cwd()), (), built_ins, root=root)
        return _build_recipe(original, (), built_ins, (*replayed, name))
    if recipe := read_stored_recipe(Store(name)):
        return recipe
    raise InputError(
        f"warm_start.replay is {name}, which is neither a recipe nor a run directory. A package "
        "does not record its streams, so list them in a recipe file."
    )


def load_eval_sets(name: str) -> CorpusSettings:
    """Load only the evaluation sets and accepted terms of a recipe. Other keys may be absent."""
    tree = _read_tree(_find_recipe(name, Path.cwd()), (), INSTALLED_BUILT_INS)
    required = {"streams": [{"name": "_", "language": "en", "files": "_"}], "train": {"steps": 1}}
    keys = "languages", "eval", "drop_eval", "accept_terms"
    return Recipe.from_dict(required | {key: tree[key] for key in keys if key in tree})


def _copy_overrides_to_pilot(overrides: Sequence[str]) -> list[str]:
    """Apply overrides of shared keys to the pilot too. Explicit pilot overrides take precedence."""
    pilot_overrides = [override for override in overrides if override.startswith(PILOT_KEY_PREFIX)]
    shared = [
        PILOT_KEY_PREFIX + override
        for override in overrides
        if re.split("[.=]", override)[0] in KEYS_SHARED_WITH_PILOT or override.startswith("eval=")
    ]
    main_overrides = [override for override in overrides if override not in pilot_overrides]
    return shared + main_overrides + pilot_overrides


def _get_pilot(tree: ConfigTree) -> ConfigTree | None:
    match tree:
        case {"warm_start": {"pilot": dict(pilot)}}:
            return pilot
    return None


def _pop_eval_of_sets(tree: ConfigTree, directory: Path, built_ins: BuiltIns) -> list[Any]:
    """Remove each `{eval_of: RECIPE}` from `also_exclude`, and return those recipes' `eval`."""
    referenced_sets: list[Any] = []
    for entry in _get_list(tree, "also_exclude"):
        match entry:
            case {"eval_of": str(name)} if len(entry) == 1:
                tree["also_exclude"] = [other for other in tree["also_exclude"] if other != entry]
                path = _find_recipe(name, directory)
                sets = _get_list(_read_tree(path, (), built_ins, check_drops=False), "eval")
                referenced_sets += [source for source in sets if source not in referenced_sets]
    return referenced_sets


def _validate_drop_eval(
    tree: ConfigTree, directory: Path, built_ins: BuiltIns, *, is_replayed: bool = False
) -> None:
    """Call this only where `drop_eval` is set: a recipe that inherits it may have other sets."""
    sets = [*_get_list(tree, "eval"), *_get_list(tree, "also_exclude")]
    names = {str(entry["name"]) for entry in sets if isinstance(entry, dict) and "name" in entry}
    if unknown := [
        name for name in _list_drops(tree, "drop_eval", is_replayed) if name not in names
    ]:
        referenced_sets = _pop_eval_of_sets(dict(tree), directory, built_ins)
        names |= {str(entry.get("name")) for entry in referenced_sets}
    for name in unknown:
        if name not in names:
            hint = format_suggestion(name, names) if names else "Remove it."
            raise InputError(f"drop_eval has {name!r}, which is not an evaluation set. {hint}")


def _validate_drop_streams(tree: ConfigTree, *, is_replayed: bool = False) -> None:
    streams = [*_get_list(tree, "streams"), *_get_list(_get_pilot(tree) or {}, "streams")]
    names = {str(entry.get("name")) for entry in streams if isinstance(entry, dict)}
    for name in _list_drops(tree, "drop_streams", is_replayed):
        if name not in names:
            hint = format_suggestion(name, names)
            raise InputError(f"drop_streams has {name!r}, which is not a stream. {hint}")


def _list_drops(tree: ConfigTree, key: str, is_replayed: bool) -> list[str]:
    """Replayed sources are added last, so their names are validated separately from the others."""
    names = map(str, _get_list(tree, key))
    return [name for name in names if name.startswith(REPLAY_PREFIX) == is_replayed]


def _get_list(tree: ConfigTree, key: str) -> list[Any]:
    return entries if isinstance(entries := tree.get(key), list) else []


def _find_recipe(name: str, directory: Path) -> Path:
    if name in BUILT_IN_RECIPE_PATHS:
        return BUILT_IN_RECIPE_PATHS[name]
    if (path := directory / _parse_local_path(name)).is_file():
        return path.resolve()
    hint = format_suggestion(name, BUILT_IN_RECIPE_PATHS)
    raise InputError(f"{name} is neither a file nor a built-in recipe. {hint}")


def _read_tree(
    path: Path,
    descendants: tuple[Path, ...],
    built_ins: BuiltIns,
    *,
    check_drops: bool = True,
    root: ConfigTree | None = None,
) -> ConfigTree:
    """Read the recipe at `path` and merge it over its ancestors.

    `descendants` are the files that extend it, for cycle detection. `root` is the base of the first
    ancestor.
    """
    if path in descendants:
        raise InputError(f"{path} extends itself. Remove one `extends` line.")
    tree = built_ins.read_recipe(path)
    if not isinstance(tree, dict):
        raise InputError(f"{path} is not a recipe. It should have lines such as `extends: small`.")
    tree = _apply_extends(tree, path, (*descendants, path), built_ins, check_drops, root)
    if root and root.get("model") and path in BUILT_IN_RECIPE_PATHS.values():
        can_add_parts = {*descendants} <= {*BUILT_IN_RECIPE_PATHS.values()}
        tree["model"] = merge_parent_model(
            tree["model"], root["model"], can_add_parts=can_add_parts
        )
    return tree


def _apply_extends(
    tree: ConfigTree,
    path: Path,
    descendants: tuple[Path, ...],
    built_ins: BuiltIns,
    check_drops: bool,
    root: ConfigTree | None = None,
) -> ConfigTree:
    base = root or {}
    if parent := tree.pop("extends", None):
        parent_path = _find_recipe(str(parent), path.parent)
        base = _read_tree(parent_path, descendants, built_ins, check_drops=check_drops, root=root)
    if pilot := _get_pilot(tree):
        pilot = _apply_extends(pilot, path, descendants, built_ins, check_drops=False)
        tree["warm_start"]["pilot"] = pilot
    if "languages" in base:
        tree["languages"] = _merge_trees(base["languages"], tree.get("languages", {}))
    resolved = _resolve_paths(_resolve_names(tree, built_ins), path.parent)
    merged: ConfigTree = _merge_trees(base, resolved)
    if "drop_eval" in tree and check_drops:
        _validate_drop_eval(merged, path.parent, built_ins)
    if "drop_streams" in tree and check_drops:
        _validate_drop_streams(merged)
    return merged


def _resolve_names(tree: ConfigTree, built_ins: BuiltIns) -> ConfigTree:
    """Resolve language names and catalogue entries, also in the pilot."""
    _resolve_language_codes(tree)
    if pilot := _get_pilot(tree):
        tree["warm_start"]["pilot"] = _resolve_names(pilot, built_ins)
    return resolve_catalogue_entries(tree, built_ins.get_catalogue())


def _resolve_language_codes(tree: ConfigTree) -> None:
    """Replace each language name in `tree` by its code, in place."""
    languages = _get_languages(tree)

    def resolve_code(name: str) -> str:
        return resolve_language_code(name, languages, _LANGUAGE_HINT)

    for source in (entry for key in SOURCE_LIST_KEYS for entry in _get_list(tree, key)):
        match source:
            case {"language": str(name)}:
                source["language"] = resolve_code(name)
            case {"language": list(names)}:
                source["language"] = [resolve_code(str(name)) for name in names]
    match tree:
        case {"mixture": {"shares": dict(shares)} as mixture}:
            mixture["shares"] = {
                _resolve_share_group(group, languages): share for group, share in shares.items()
            }
            if len(mixture["shares"]) < len(shares):
                raise InputError(f"mixture.shares names a language twice: {', '.join(shares)}.")


def _get_languages(tree: ConfigTree) -> LanguageTable:
    return merge_built_in_languages(parse_languages(tree.get("languages", {})))


def _resolve_share_group(name: str, languages: LanguageTable) -> str:
    return name if name == CODE_MIXED else resolve_language_code(name, languages, _LANGUAGE_HINT)


def _merge_trees(base: Any, change: Any) -> Any:
    """Merge mappings recursively; `change` replaces any other value.

    Setting one of `TRAINING_LENGTH_KEYS` removes the others from `base`.
    """
    if not (isinstance(base, dict) and isinstance(change, dict)):
        return change
    if any(change.get(length) is not None for length in TRAINING_LENGTH_KEYS):
        base = {key: value for key, value in base.items() if key not in TRAINING_LENGTH_KEYS}
    if "name" in change and change["name"] != base.get("name", DEFAULT_TOWER):
        # A tower's revision is a commit of the repository that its name identifies.
        base = {key: value for key, value in base.items() if key != "revision"}
    return base | {key: _merge_trees(base.get(key), value) for key, value in change.items()}


def _apply_override(tree: Any, path: list[str], value: Any) -> Any:
    """Return `tree` with `value` merged at the key `path`. List items are selected by `name`."""
    if not path:
        return _merge_trees(tree, value)
    key, *rest = path
    if isinstance(tree, list):
        names = [str(item.get("name")) if isinstance(item, dict) else "" for item in tree]
        if key not in names:
            raise InputError(
                f"No stream or evaluation set is named {key!r}. {format_suggestion(key, names)}"
            )
        pairs = zip(names, tree, strict=True)
        return [_apply_override(item, rest, value) if name == key else item for name, item in pairs]
    child = tree.get(key) if isinstance(tree, dict) else None
    child = _apply_override(child, rest, value)
    # Assigned after the merge, which would restore the keys that the override has removed.
    return _merge_trees(tree, {key: child}) | {key: child}


def _resolve_paths(tree: ConfigTree, directory: Path) -> ConfigTree:
    """Make paths absolute in place, because the working directory differs between processes."""
    match tree:
        case {"model": {"tower": {"name": str(name)} as tower}}:
            if (path := directory / _parse_local_path(name)).is_dir():
                tower["name"] = str(path)
    match tree:
        case {"host": {"cache_dir": str(name)} as host} if not name.startswith("~"):
            host["cache_dir"] = str(directory / _parse_local_path(name))
    match tree:
        case {"warm_start": {"replay": str(name)} as settings} if name not in BUILT_IN_RECIPE_PATHS:
            is_url = "://" in name
            settings["replay"] = name if is_url else str(directory / _parse_local_path(name))
    augment = tree.get("augment")
    for key in ("noise_folders", "impulse_folders"):
        if isinstance(augment, dict) and key in augment:
            augment[key] = _make_absolute(augment[key], directory)
    for source in (entry for key in SOURCE_LIST_KEYS for entry in _get_list(tree, key)):
        match source:
            case {"files": files}:
                source["files"] = _make_absolute(files, directory)
            case {"eval_of": str(name)} if name not in BUILT_IN_RECIPE_PATHS:
                source["eval_of"] = _make_absolute(name, directory)
    return tree


def _make_absolute(paths: Any, directory: Path) -> Any:
    if isinstance(paths, list):
        return [_make_absolute(path, directory) for path in paths]
    if not isinstance(paths, str) or not paths or "://" in paths:
        return paths
    path = _parse_local_path(paths)
    if glob.has_magic(paths) and not (directory / path).exists():
        directory = Path(glob.escape(str(directory)))  # Its brackets are not glob syntax.
    return str(directory / path)


def _parse_local_path(name: str) -> Path:
    path = Path(name.replace("\\", "/"))
    if any(len(part.encode(errors="replace")) > MAX_FILE_NAME_BYTES for part in path.parts):
        raise InputError(f"{name[:80]}... is too long for a file name.")
    if re.match(r"[A-Za-z]:[\\/]", name) and not path.is_absolute():
        raise InputError(f"{name} is on a Windows drive. Use its path on this machine.")
    return expand_home(path)
