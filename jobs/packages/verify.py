"""`triveni verify`: compare the files of packages and checkpoints with their checksums."""

import logging
from collections.abc import Iterator
from dataclasses import dataclass

from triveni.errors import InputError
from triveni.jobs.run_directory import checkpoints
from triveni.jobs.run_directory.layout import RunDirectory
from triveni.model.package import package
from triveni.storage.store import MANIFEST_FILENAME, ChecksumError, Store

logger = logging.getLogger(__name__)


@dataclass(frozen=True)
class VerificationResult:
    """The result for one package or checkpoint. The field names are the keys of `--json`."""

    folder: str
    files: int
    """The number of files in the manifest."""
    problems: list[str]


def verify_checksums(directory: Store) -> list[VerificationResult]:
    """Verify a package, or the packages and checkpoints of a run and of its pilot run."""
    run = RunDirectory(directory)
    if run.read_recipe():
        results = [*_verify_run(run), *_verify_run(run.pilot)]
    else:
        is_package = {MANIFEST_FILENAME, package.HEADS_FILE} & set(directory.list_children())
        results = [_verify_bundle(directory, package.PACKAGE_FORMAT_VERSION)] if is_package else []
    if not results:
        raise InputError(f"{directory} has no package or checkpoint, so nothing was checked.")
    return results


def _verify_run(run: RunDirectory) -> Iterator[VerificationResult]:
    if run.package.exists():
        yield _verify_bundle(run.package, package.PACKAGE_FORMAT_VERSION)
    for name in run.checkpoints.store.list_children():
        directory = run.checkpoints.store / name
        if (directory / MANIFEST_FILENAME).exists():
            yield _verify_bundle(directory, checkpoints.FORMAT)
        elif name.startswith("step-"):
            logger.info(
                f"{directory} has no {MANIFEST_FILENAME} (an interrupted save). Resume ignores it."
            )


def _verify_bundle(directory: Store, format_version: int) -> VerificationResult:
    try:
        checksums = package.read_package_checksums(directory, format_version)
    except ChecksumError as error:
        return VerificationResult(str(directory), 0, [str(error)])
    problems = []
    for name, checksum in checksums.items():
        paths = directory.get_bundle_file_paths(name, checksum)
        if checksum not in (path.compute_checksum() for path in paths):
            problems.append(str(directory.make_checksum_error([name])))
    unlisted = sorted({package.CONFIG_FILE, package.HEADS_FILE} - checksums.keys())
    problems += [f"{directory / name} is not in the manifest" for name in unlisted]
    return VerificationResult(str(directory), len(checksums), problems)
