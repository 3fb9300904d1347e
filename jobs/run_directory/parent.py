"""The parent model that `--init-from` names, and the record of it in the new run's directory."""

import re
from dataclasses import asdict, dataclass
from typing import Any, Self

from triveni.errors import InputError
from triveni.jobs.config.inheritance import InheritedSettings
from triveni.jobs.run_directory.layout import (
    PARENT_PREP_DIRECTORY,
    PARENT_RECORD_FILE,
    RunDirectory,
    open_persistent_store,
)
from triveni.model.package.package import Package
from triveni.model.package.resolution import resolve_model
from triveni.pipeline.prep.directory import Basis, ClipSet, Lexicon, PrepDirectory, Summary
from triveni.pipeline.prep.exclusion import Exclusion
from triveni.storage.store import MalformedFileError, Store, compute_sha256, compute_short_digest

FORMAT = 1
UNCHECKED_LEAKAGE_NOTE = (
    "Leakage is unchecked: this model was fine-tuned from a package, which does not record its "
    "training speakers. The scores are optimistic if that package was trained on a test speaker."
)


@dataclass(frozen=True, kw_only=True)
class Parent:
    """The model that provides a run's initial weights."""

    name: str
    """The value of `--init-from`."""
    package: Store
    prep: PrepDirectory
    """Its languages, tokenizers and speakers. Without `run`, `save_parent` writes this."""
    run: RunDirectory | None = None
    """The run that trained it, or None for a standalone package."""
    hub_commit: str | None = None

    @classmethod
    def from_run(cls, run: RunDirectory) -> Self:
        """Describe the package that `run` has exported or will export."""
        return cls(name=str(run.store), package=run.package, prep=run.prep, run=run)

    def load_package(self) -> Package:
        """Read and verify the package."""
        return Package.from_directory(self.package)


@dataclass(frozen=True, kw_only=True)
class ParentRecord:
    """The contents of `init_from.json`, with which a run resumes without its parent."""

    name: str
    hub_commit: str | None
    model: dict[str, Any]
    """The inherited `model` settings."""
    is_training_data_known: bool


def resolve_parent(name: str, run_directory: RunDirectory) -> Parent:
    """Find the run, checkpoint, package or Hub model `name` for the run in `run_directory`.

    A package or a checkpoint inside a run directory uses that run's record of its speakers.
    """
    store = resolve_model(name).to_absolute()
    if (run := RunDirectory(store)).is_run and not run.is_exported:
        raise InputError(
            f"--init-from {store} is not a finished run. Resume it first, or pass one of the "
            f"directories in {run.checkpoints.store}."
        )
    run = RunDirectory(Store(re.sub(r"/(package|checkpoints/step-\d+)$", "", store.url)))
    if run.is_run and run.prep.has_record(Summary):
        open_persistent_store(name, "--init-from")  # Tasks on every node read its prep files.
        return Parent(name=name, package=store, prep=run.prep, run=run)
    is_hub_snapshot = store != Store(name).to_absolute()
    return Parent(
        name=name,
        package=store,
        prep=PrepDirectory(run_directory.store / PARENT_PREP_DIRECTORY),
        hub_commit=store.url.rpartition("/")[2] if is_hub_snapshot else None,
    )


def save_parent(run_directory: RunDirectory, parent: Parent | None) -> None:
    """Record the parent of a run that has no checkpoint yet, or delete an earlier record."""
    file = run_directory.store / PARENT_RECORD_FILE
    if not parent:
        file.remove_path()
        return
    package = parent.load_package()
    if not parent.run:
        _write_package_prep(package, parent.prep)
    record = ParentRecord(
        name=parent.name,
        hub_commit=parent.hub_commit,
        model=InheritedSettings.from_package(package).model,
        is_training_data_known=parent.run is not None and is_training_data_known(parent.run),
    )
    file.write_json({"format": FORMAT, "parent": asdict(record)})


def read_parent_record(run_directory: RunDirectory) -> ParentRecord | None:
    """Return None if the run has no `--init-from`, or was started by a release without records."""
    if not (file := run_directory.store / PARENT_RECORD_FILE).exists():
        return None
    try:
        return ParentRecord(**file.read_mapping("parent", FORMAT))
    except TypeError:
        raise MalformedFileError.from_file(file) from None


def is_training_data_known(run_directory: RunDirectory) -> bool:
    """Return whether the run's prep lists the training speakers of all its ancestors."""
    record = read_parent_record(run_directory)
    return record is None or record.is_training_data_known


def _write_package_prep(package: Package, prep: PrepDirectory) -> None:
    """Describe `package` as the prep of a run with its languages and tokenizers, and no rows."""
    checksums = {script: compute_sha256(model) for script, model in package.tokenizers.items()}
    languages = {code: asdict(language) for code, language in package.language_table.items()}
    prep.reset_if_stale(Basis(compute_short_digest([languages, checksums])))
    for script, model in package.tokenizers.items():
        prep.get_tokenizer_file(script).write_bytes(model)
    summary = Summary(
        languages=list(package.languages),
        added=dict(package.added_languages),
        scripts=list(package.tokenizers),
        streams={},
        dev=ClipSet(files=[], clips=0, unreadable=0, unknown_speaker_clips=0),
        eval={},
    )
    for record in (Exclusion(), Lexicon({}), summary):
        prep.save_record(record)
