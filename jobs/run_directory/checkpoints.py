"""Save, load and prune checkpoints: a package, the optimizer state and the training state."""

import contextlib
import logging
import re
from collections.abc import Callable
from dataclasses import dataclass, field
from typing import Any

from pydantic import TypeAdapter

from triveni.errors import InputError
from triveni.model.package.package import Package
from triveni.pipeline.loader.planner import LoaderPosition
from triveni.storage.store import MANIFEST_FILENAME, ChecksumError, Store

logger = logging.getLogger(__name__)

FORMAT = 4
STATE_FILE, _OPTIMIZER_FILE = "state.json", "optimiser.safetensors"


@dataclass(frozen=True, kw_only=True)
class TrainingState:
    """The contents of `state.json`: what a resume needs besides the weights and optimizer state."""

    recipe: dict[str, Any]
    digests: dict[str, str]
    """Digests of the data that the run started with, keyed by a description of each input."""
    backend: dict[str, Any]
    fresh_scripts: tuple[str, ...] = ()
    """The scripts whose output rows were newly initialized by a warm start."""
    parent: str | None = None
    """The SHA-256 of the weights that a warm start was initialized from."""
    step: int = 0
    position: LoaderPosition = field(default_factory=LoaderPosition)
    """The position of the first batch not yet trained on, regardless of prefetching."""
    skipped_in_a_row: int = 0
    best_step: int | None = None
    best_cer: float | None = None


@dataclass(frozen=True)
class Checkpoint:
    """One step's state. `optimizer_state` is serialized with safetensors."""

    state: TrainingState
    package: Package
    optimizer_state: bytes


@dataclass(frozen=True)
class CheckpointStore:
    """A directory of `step-N` bundles. A bundle is committed once its manifest exists."""

    store: Store

    def save_checkpoint(self, checkpoint: Checkpoint, keep_count: int) -> None:
        """Commit `checkpoint`, then delete all but the latest `keep_count` and the best."""
        files = checkpoint.package.to_files() | {
            _OPTIMIZER_FILE: checkpoint.optimizer_state,
            STATE_FILE: _STATE_ADAPTER.dump_json(checkpoint.state, indent=1),
        }
        self._get_directory(checkpoint.state.step).write_bundle(files, FORMAT)
        self._prune_checkpoints(checkpoint.state.step, keep_count)

    def load_checkpoint(self, step: int) -> Checkpoint:
        """Load the checkpoint of `step`. Raise `ChecksumError` if it is corrupt or uncommitted."""
        files = self._get_directory(step).read_bundle(FORMAT)
        state = _STATE_ADAPTER.validate_json(files[STATE_FILE])
        return Checkpoint(state, Package.from_files(files), files[_OPTIMIZER_FILE])

    def load_latest_checkpoint(self) -> Checkpoint | None:
        """Load the latest valid checkpoint, or return None if none was committed.

        Raises:
            InputError: Every committed checkpoint is corrupt.
        """
        return self._read_latest(self.load_checkpoint)

    def load_latest_state(self) -> TrainingState | None:
        """Load the latest valid state without reading the weights, which may be gigabytes."""
        return self._read_latest(self._load_state)

    def load_best_package(self) -> Package | None:
        """Load the package with the lowest dev CER, or else the latest valid one."""
        return self._read_latest(self._load_best_as_of)

    def find_latest_step(self) -> int:
        """Return the latest committed step without verifying its files, or 0 if there is none."""
        return next(filter(self._is_committed, reversed(self._list_steps())), 0)

    def _read_latest[T](self, read: Callable[[int], T]) -> T | None:
        steps = self._list_steps()
        for step in reversed(steps):
            try:
                return read(step)
            except ChecksumError as error:
                cause = error if self._is_committed(step) else "its save was interrupted"
                logger.info(f"Skipping the checkpoint of step {step}: {cause}.")
        if any(map(self._is_committed, steps)):
            raise InputError(
                f"Every checkpoint in {self.store} is corrupt. Restore a copy, or use a new --run."
            )
        return None

    def _load_best_as_of(self, step: int) -> Package:
        if (best_step := self._load_state(step).best_step) and best_step != step:
            try:
                return self._load_package(best_step)
            except ChecksumError as error:
                logger.info(f"Exporting the last checkpoint, as the best is corrupt: {error}.")
        return self._load_package(step)

    def _load_state(self, step: int) -> TrainingState:
        files = self._get_directory(step).read_bundle(FORMAT, lambda name: name == STATE_FILE)
        return _STATE_ADAPTER.validate_json(files[STATE_FILE])

    def _load_package(self, step: int) -> Package:
        files = self._get_directory(step).read_bundle(FORMAT, lambda name: name != _OPTIMIZER_FILE)
        return Package.from_files(files)

    def _prune_checkpoints(self, latest_step: int, keep_count: int) -> None:
        """Keep the latest `keep_count` committed checkpoints, and the `best_step` of each."""
        steps = [step for step in self._list_steps() if step <= latest_step]
        recent = [step for step in steps if self._is_committed(step)][-keep_count:]
        retained: set[int | None] = set(recent)
        for step in recent:
            with contextlib.suppress(FileNotFoundError, ValueError):
                retained.add((self._get_directory(step) / STATE_FILE).read_json()["best_step"])
        for step in set(steps) - retained:
            (self._get_directory(step) / MANIFEST_FILENAME).remove_path()
            self._get_directory(step).remove_path()

    def _list_steps(self) -> list[int]:
        matches = (re.fullmatch(r"step-(\d+)", name) for name in self.store.list_children())
        return sorted(int(match[1]) for match in matches if match)

    def _is_committed(self, step: int) -> bool:
        return (self._get_directory(step) / MANIFEST_FILENAME).exists()

    def _get_directory(self, step: int) -> Store:
        return self.store / f"step-{step:07d}"


_STATE_ADAPTER = TypeAdapter(TrainingState)
