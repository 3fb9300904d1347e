"""`triveni export`: write a distributable package from a run or from another package."""

import dataclasses
import logging
from pathlib import Path

from triveni.errors import InputError
from triveni.jobs.packages.model_card import (
    MODEL_CARD_MARKER,
    build_model_card,
    get_public_tower_source,
)
from triveni.jobs.run_directory.checkpoints import STATE_FILE
from triveni.jobs.run_directory.layout import RunDirectory
from triveni.model.package.package import (
    CONFIG_FILE,
    HEADS_FILE,
    MODEL_CARD_FILE,
    Package,
    find_stale_files,
    read_package_checksums,
)
from triveni.model.package.resolution import resolve_model
from triveni.storage.filesystems import PARTIAL_FILE_PATTERN
from triveni.storage.store import ChecksumError, Store

logger = logging.getLogger(__name__)

UNFINISHED_MARKER = "unfinished-export.json"
"""Exists while an export writes. It lists the files that a retry may replace or remove."""
MARKER_FORMAT_VERSION = 1


def export_package(
    model: str, output_directory: Store, *, with_encoder: bool, tower: str | None
) -> Package:
    """Write `model` to `output_directory` with a model card, omitting local paths.

    Args:
        model: A run, a package or a Hub id. An unfinished run exports its best checkpoint.
        output_directory: A new or empty directory, or an exported package to replace.
        with_encoder: Whether to embed the tower.
        tower: Overrides the tower location that the model records.
    """
    replaced = _find_replaceable_files(output_directory)
    package, card = _load_package_and_card(resolve_model(model))
    if with_encoder:
        package = dataclasses.replace(package, tower=_serialize_tower(package, tower))
    settings = dataclasses.replace(package.settings, tower=get_public_tower_source(package))
    package = dataclasses.replace(package, settings=settings)
    if not (settings.tower.name or package.tower):
        logger.info("The tower's local path is omitted. Add --with-encoder, or load with --tower.")

    names = package.to_files().keys()
    marker = {"format": MARKER_FORMAT_VERSION, "export": {"files": sorted(replaced | names)}}
    (output_directory / UNFINISHED_MARKER).write_json(marker)
    package.save_to_directory(output_directory)
    (output_directory / MODEL_CARD_FILE).write_bytes(card)
    for name in find_stale_files(replaced, names):
        (output_directory / name).remove_path()
    (output_directory / UNFINISHED_MARKER).remove_path()
    return package


def _load_package_and_card(source: Store) -> tuple[Package, bytes]:
    """Generate a model card for a run, and keep the existing one of a package."""
    run = RunDirectory(source)
    if not run.read_recipe():
        package = Package.from_directory(source)
        card = file.read_bytes() if (file := source / MODEL_CARD_FILE).exists() else b""
        if MODEL_CARD_MARKER not in card:
            logger.info(f"{source} has no Triveni model card. The new one omits scores and data.")
            card = build_model_card(package, None)
        return package, card
    if run.is_exported:
        package = Package.from_directory(run.package)
    elif best := run.checkpoints.load_best_package():
        logger.info(f"{source} has not finished, so its best checkpoint so far is exported.")
        package = best
    else:
        raise InputError(f"{source} has no checkpoint yet. Resume training first.")
    return package, build_model_card(package, run)


def _serialize_tower(package: Package, tower_location: str | None) -> bytes:
    from triveni.model.package.loading import load_tower  # Only this needs torch.
    from triveni.model.tower import compact

    return compact.serialize_tower(load_tower(package, tower_location))


def _find_replaceable_files(directory: Store) -> set[str]:
    """Return the files of an earlier export. Raise `InputError` if `directory` has another use."""
    url = directory.to_absolute().url
    parent, _, name = url.rpartition("/")
    if name == "package" and RunDirectory(Store(parent)).is_run:
        raise InputError(f"{directory} is a run's package. Set --out to another directory.")
    if (marker := directory / UNFINISHED_MARKER).exists():
        marked_files = marker.read_mapping("export", MARKER_FORMAT_VERSION).get("files", [])
        return {name for name in directory.list_file_sizes() if name in marked_files}
    if all(map(PARTIAL_FILE_PATTERN.search, directory.list_children())) and not Path(url).is_file():
        return set()
    try:
        names = set(read_package_checksums(directory))
    except ChecksumError:
        names = set()
    if not {CONFIG_FILE, HEADS_FILE} <= names or STATE_FILE in names:
        raise InputError(f"{directory} exists and is not a package. --out must be new or empty.")
    return names
