"""`triveni copy`: copy a running or stopped run from one store to another.

A run writes its logs and steering records before each checkpoint, so copying them after the
checkpoints ensures that they cover every copied checkpoint. `run.json` is written last, as the
commit marker.
"""

import contextlib
import hashlib
import logging
import re
from collections.abc import Iterable, Iterator
from dataclasses import dataclass, field
from pathlib import Path

from triveni.errors import InputError, TriveniError
from triveni.jobs.config.stored_recipe import RECIPE_FILE
from triveni.jobs.runtime.progress import track_progress
from triveni.storage.filesystems import NOT_FOUND_ERRORS, PARTIAL_FILE_PATTERN
from triveni.storage.store import (
    CHUNK_BYTES,
    MANIFEST_FILENAME,
    STAGING_DIRECTORY_NAME,
    ChecksumError,
    Store,
    parse_bundle_manifest,
)

logger = logging.getLogger(__name__)

FORMAT = 1
_MAX_ATTEMPTS = 10
_MARKER_FILE = "unfinished-copy.json"
_EXCLUDED_PATH = re.compile(
    rf"(^|/)(locks|{re.escape(STAGING_DIRECTORY_NAME)})/"
    rf"|{PARTIAL_FILE_PATTERN.pattern}|^{_MARKER_FILE}$"
)
_CHECKPOINT_PATH = re.compile(r"(^|/)checkpoints/step-\d+/")


class _FileChangedError(TriveniError):
    """A source file is missing, or was removed or replaced while it was being read."""


def copy_run(source: Store, destination: Store) -> dict[str, int]:
    """Copy and verify a run, resuming an interrupted copy. Return each file's size in bytes."""
    source, destination = source.to_absolute(), destination.to_absolute()
    if not (source / RECIPE_FILE).exists():
        raise InputError(f"{source} is not a run: it has no {RECIPE_FILE}. Check the path.")
    _reserve_destination(source, destination)
    copier = _RunCopier(source, destination)
    initial_files = copier.copy_bundles()
    copier.copy_other_files(initial_files)
    copier.commit_copy()
    (destination / _MARKER_FILE).remove_path()
    return _list_run_files(destination)


def _list_run_files(store: Store) -> dict[str, int]:
    return {
        name: size
        for name, size in store.list_file_sizes().items()
        if not _EXCLUDED_PATH.search(name)
    }


def _reserve_destination(source: Store, destination: Store) -> None:
    """Mark `destination` as a copy in progress. Only a partial copy of `source` is overwritten."""
    outer, inner = sorted([f"{source}/", f"{destination}/"], key=len)
    if inner.startswith(outer):
        raise InputError(f"{destination} overlaps {source}. Choose a separate directory.")
    remedy = "Copy the run to a new or empty directory."
    if Path(destination.url).is_file():
        raise InputError(f"{destination} is a file. {remedy}")
    marker, marker_content = destination / _MARKER_FILE, {"format": FORMAT, "source": source.url}
    if marker.exists() and not (destination / RECIPE_FILE).exists():
        if marker.read_json() != marker_content:
            raise InputError(f"{destination} contains an unfinished copy of another run. {remedy}")
        return
    for name in _list_run_files(destination):
        if (destination / name).compute_checksum() != (source / name).compute_checksum():
            raise InputError(f"{destination} contains other files, such as {name}. {remedy}")
    marker.write_json(marker_content)


@dataclass
class _RunCopier:
    """The state of one copy. Bundle manifests are buffered in `manifests` until `commit_copy`."""

    source: Store
    destination: Store
    manifests: dict[str, bytes] = field(default_factory=dict)
    names: set[str] = field(default_factory=set)
    """The files that belong in the copy, besides manifests and `run.json`."""

    def copy_bundles(self) -> dict[str, int]:
        """Copy checkpoints and packages, and return the source listing that they came from.

        If a running job prunes a bundle during the copy, list the source again and retry.
        """
        for _ in range(_MAX_ATTEMPTS):
            self.manifests, self.names = {}, set()
            listing = _list_run_files(self.source)
            manifests = [name for name in listing if name.endswith(f"/{MANIFEST_FILENAME}")]
            tracked = track_progress("Copying checkpoints and models", manifests)
            if all(map(self._copy_bundle, tracked)):
                return listing
        raise _make_retry_limit_error(self.source / "checkpoints")

    def copy_other_files(self, before: dict[str, int]) -> None:
        """Copy the files outside bundles. Omit an unfinished prep that changed after `before`."""
        listing = _list_run_files(self.source)
        names = [
            name
            for name in sorted(listing.keys() - self.names - {RECIPE_FILE})
            if not (name.endswith(f"/{MANIFEST_FILENAME}") or _CHECKPOINT_PATH.search(name))
        ]
        for name in track_progress("Copying other files", names):
            self._copy_with_retries(name)
        after = _list_run_files(self.source)
        for prep in {name.partition("prep/")[0] + "prep/" for name in listing if "prep/" in name}:
            has_changed = _filter_by_prefix(prep, before) != _filter_by_prefix(prep, after)
            if has_changed and f"{prep}summary.json" not in before:
                logger.info(f"Skipping {prep}, which is being written. The copy will repeat prep.")
                self.names -= _filter_by_prefix(prep, self.names)

    def commit_copy(self) -> None:
        """Write the bundle manifests, and then `run.json`."""
        self._remove_stale_files()
        for name, data in self.manifests.items():
            _write_verified(self.destination / name, [data])
        self._copy_file(RECIPE_FILE)

    def _remove_stale_files(self) -> None:
        """Remove files that an earlier attempt copied and that the source no longer has."""
        source_entries = set(self.source.list_children())
        expected = {*self.names, *self.manifests, RECIPE_FILE}
        stale = self.destination.list_file_sizes().keys() - expected
        for name in sorted(stale, key=lambda name: not name.endswith(MANIFEST_FILENAME)):
            is_run_file = name.partition("/")[0] in source_entries and not _EXCLUDED_PATH.search(
                name
            )
            if is_run_file or PARTIAL_FILE_PATTERN.search(name):
                (self.destination / name).remove_path()

    def _copy_bundle(self, manifest: str) -> bool:
        """Copy a bundle's files. Return False if it was removed or rewritten after the listing."""
        directory = manifest.removesuffix(f"/{MANIFEST_FILENAME}")
        bundle = self.source / directory
        try:
            data = (self.source / manifest).read_bytes()
            corrupt_names = []
            for name, checksum in parse_bundle_manifest(bundle, data).items():
                candidates = bundle.get_bundle_file_paths(name, checksum)
                if not self._copy_bundle_member(candidates, f"{directory}/{name}", checksum):
                    corrupt_names.append(name)
            if (self.source / manifest).read_bytes() != data:
                return False
            if corrupt_names:
                raise bundle.make_checksum_error(corrupt_names)
        except NOT_FOUND_ERRORS:
            return False
        except ChecksumError as error:
            raise InputError(
                f"{error}. Restore {bundle}, or delete it, then run the command again."
            ) from None
        self.manifests[manifest] = data
        return True

    def _copy_bundle_member(self, candidates: Iterable[Store], name: str, checksum: str) -> bool:
        """Copy the first of `candidates` that matches `checksum`. Return whether one did."""
        actual = (self.destination / name).compute_checksum()
        for candidate in candidates:
            if actual != checksum:
                with contextlib.suppress(_FileChangedError):
                    actual = _write_verified(self.destination / name, _read_chunks(candidate))
        if actual == checksum:
            self.names.add(name)
        return actual == checksum

    def _copy_with_retries(self, name: str) -> None:
        """Retry if a running job replaces the file during the read, and skip a removed file."""
        for _ in range(_MAX_ATTEMPTS):
            try:
                self._copy_file(name)
                return
            except _FileChangedError:
                if not (self.source / name).exists():
                    return
        raise _make_retry_limit_error(self.source / name)

    def _copy_file(self, name: str) -> None:
        """Copy `name` unless the destination already has the same content."""
        checksum = (self.destination / name).compute_checksum()
        if not checksum or checksum != (self.source / name).compute_checksum():
            _write_verified(self.destination / name, _read_chunks(self.source / name))
        self.names.add(name)


def _make_retry_limit_error(store: Store) -> TriveniError:
    return TriveniError(
        f"{store} changes faster than it can be copied. Stop the run, then run the command again."
    )


def _filter_by_prefix(prefix: str, names: Iterable[str]) -> set[str]:
    return {name for name in names if name.startswith(prefix)}


def _read_chunks(file: Store) -> Iterator[bytes]:
    try:
        with file.open() as reader:
            while chunk := reader.read(CHUNK_BYTES):
                yield chunk
    except NOT_FOUND_ERRORS:
        raise _FileChangedError(f"{file} no longer exists. Run the command again.") from None


def _write_verified(file: Store, chunks: Iterable[bytes]) -> str:
    """Write `chunks` atomically, verify them by reading `file` back, and return the SHA-256."""
    digest = hashlib.sha256()
    with file.open_atomic_writer() as output:
        for chunk in chunks:
            digest.update(chunk)
            output.write(chunk)
    if file.compute_checksum() != digest.hexdigest():
        raise TriveniError(
            f"{file} has the wrong checksum after writing. Check that storage, then run the "
            "command again."
        )
    return digest.hexdigest()
