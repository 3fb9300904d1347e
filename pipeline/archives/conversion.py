"""Download and convert the archive sets that a recipe names. One failure does not stop the rest."""

from collections.abc import Callable, Mapping, Sequence
from functools import partial

from triveni.errors import InputError, format_suggestion
from triveni.pipeline.archives import remote
from triveni.pipeline.archives.archive import Archive
from triveni.pipeline.archives.download import ArchiveDownload, remove_partial_files
from triveni.pipeline.archives.sets import ARCHIVE_SCHEME, ARCHIVE_SETS, ArchiveSet
from triveni.pipeline.archives.shard import write_archive_shard
from triveni.pipeline.archives.sound_sets import SOUND_SETS, SoundSet, write_sound_subset
from triveni.pipeline.source_errors import RunTasksFn, capture_input_error
from triveni.storage.store import Store

ACCESS_CHECK_ATTEMPTS = 3
"""Low, because the check only adds lines to an error about other sources."""

SetsByUrl = Mapping[str, ArchiveSet | SoundSet]
FailuresByUrl = dict[str, str]
"""The error message of each set that cannot be used."""


def convert_archives(
    patterns: Sequence[str],
    archives_directory: Store,
    run_tasks: RunTasksFn,
    known_sets: SetsByUrl = ARCHIVE_SETS,
) -> tuple[dict[str, str], FailuresByUrl]:
    """Download and convert each `archive://` set in `patterns` that has no output file yet.

    Returns:
        The output file of each converted set, and the error of each failed set, both by URL.
    """
    sets, failures = _find_unconverted_sets(patterns, archives_directory, known_sets)
    if not failures:  # Report a mistyped URL before downloading gigabytes.
        missing = _find_missing_archives(sets, archives_directory)
        downloads = {a: ArchiveDownload(a, archives_directory).fetch_missing_parts for a in missing}
        errors = _collect_errors(run_tasks, "Downloading archives", downloads)
        failures = _map_errors_to_sets(sets, errors)
        urls = [url for url in sets if url not in failures]
        tasks = {url: partial(_convert_set, url, sets[url], archives_directory) for url in urls}
        failures |= _collect_errors(run_tasks, "Converting archives", tasks)
    files = {p: _get_output_file(p, archives_directory) for p in patterns if p in known_sets}
    return {url: file.url for url, file in files.items() if file.exists()}, failures


def fetch_sound_sets(
    archives_directory: Store, run_tasks: RunTasksFn, urls: Sequence[str]
) -> dict[str, str]:
    """Return the path of each sound set's subset zip by URL, or raise `InputError`."""
    files, failures = convert_archives(urls, archives_directory, run_tasks, SOUND_SETS)
    if failures:
        lines = [f"  {url}: {cause}" for url, cause in failures.items()]
        remedy = "To skip a set, remove it from augment.noise_folders or impulse_folders."
        raise InputError("\n".join(["Some sound sets cannot be fetched:", *lines, remedy]))
    return files


def check_archive_access(
    patterns: Sequence[str], archives_directory: Store, run_tasks: RunTasksFn
) -> FailuresByUrl:
    """Check that each missing archive is served with its expected size, without downloading it."""
    sets, failures = _find_unconverted_sets(patterns, archives_directory, ARCHIVE_SETS)
    missing = _find_missing_archives(sets, archives_directory)
    probes = {a: partial(remote.fetch_remote_version, a, ACCESS_CHECK_ATTEMPTS) for a in missing}
    errors = _collect_errors(run_tasks, "Checking archives", probes)
    return failures | _map_errors_to_sets(sets, errors)


def _find_unconverted_sets(
    patterns: Sequence[str], directory: Store, known_sets: SetsByUrl
) -> tuple[SetsByUrl, FailuresByUrl]:
    """Apply the environment overrides on the driver, so that worker nodes need no variables."""
    sets, failures = {}, {}
    for url in (pattern for pattern in patterns if pattern.startswith(ARCHIVE_SCHEME)):
        if url not in known_sets:
            failures[url] = f"There is no {url}. {format_suggestion(url, known_sets)}"
        elif not _get_output_file(url, directory).exists():
            try:
                sets[url] = known_sets[url].apply_environment_overrides()
            except InputError as error:
                failures[url] = str(error)
    return sets, failures


def _find_missing_archives(sets: SetsByUrl, directory: Store) -> list[Archive]:
    archives = dict.fromkeys(archive for s in sets.values() for archive in s.archives)
    return [a for a in archives if not ArchiveDownload(a, directory).is_complete()]


def _collect_errors[Key](
    run_tasks: RunTasksFn, title: str, tasks: Mapping[Key, Callable[[], object]]
) -> dict[Key, str]:
    guarded = [partial(capture_input_error, task) for task in tasks.values()]
    outcomes = zip(tasks, run_tasks(title, guarded) if tasks else [], strict=True)
    return {key: str(result) for key, result in outcomes if isinstance(result, InputError)}


def _map_errors_to_sets(sets: SetsByUrl, errors: Mapping[Archive, str]) -> FailuresByUrl:
    causes = {url: [errors[a] for a in s.archives if a in errors] for url, s in sets.items()}
    return {url: messages[0] for url, messages in causes.items() if messages}


def _get_set_directory(url: str, directory: Store) -> Store:
    return directory / "sets" / url.removeprefix(ARCHIVE_SCHEME)


def _get_output_file(url: str, directory: Store) -> Store:
    name = "sample.zip" if url in SOUND_SETS else "rows.parquet"
    return _get_set_directory(url, directory) / name


def _convert_set(url: str, archive_set: ArchiveSet | SoundSet, directory: Store) -> None:
    remove_partial_files(_get_set_directory(url, directory))
    if isinstance(archive_set, SoundSet):
        write_sound_subset(archive_set, directory, _get_output_file(url, directory))
    else:
        write_archive_shard(archive_set, directory, _get_output_file(url, directory))
