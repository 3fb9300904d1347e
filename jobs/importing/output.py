"""Stage the output of an import, so that an interrupted attempt never blocks the next."""

import contextlib
import shutil
import signal
import threading
from collections.abc import Iterator
from pathlib import Path

import filelock

from triveni.errors import InputError, RunInterruptedError
from triveni.storage.filesystems import translate_storage_errors
from triveni.storage.store import Store

RECIPE_FILE, DROPPED_ROWS_FILE, WORK_DIRECTORY_NAME = "recipe.yaml", "dropped.csv", ".unfinished"
_LOCK_FILE, _JOURNAL_FILE, _STAGING_DIRECTORY = "lock", "published.json", "staged"


def is_output_directory(directory: Path) -> bool:
    """Return whether `directory` contains a completed import."""
    return (directory / DROPPED_ROWS_FILE).is_file() and (directory / RECIPE_FILE).is_file()


@contextlib.contextmanager
def stage_output(output_directory: Path) -> Iterator[Path]:
    """Yield a staging directory, whose content moves to `output_directory` on success."""
    work_directory = output_directory / WORK_DIRECTORY_NAME
    with _translate_signals(), translate_storage_errors("write", str(output_directory)):
        is_new = not output_directory.exists()
        if not work_directory.exists():
            _require_empty_directory(output_directory)
        work_directory.mkdir(parents=True, exist_ok=True)
        with _acquire_lock(work_directory):
            try:
                _roll_back_output(work_directory)
                _require_empty_directory(output_directory)
                (work_directory / _STAGING_DIRECTORY).mkdir()
                yield work_directory / _STAGING_DIRECTORY
                _commit_output(work_directory)
            finally:
                _roll_back_output(work_directory)
                shutil.rmtree(work_directory, ignore_errors=True)
                if is_new and not any(output_directory.iterdir()):
                    output_directory.rmdir()


def _require_empty_directory(directory: Path) -> None:
    if directory.exists() and any(path.name != WORK_DIRECTORY_NAME for path in directory.iterdir()):
        raise InputError(f"{directory} is not empty. Delete it, or give --out a new directory.")


def _acquire_lock(work_directory: Path) -> contextlib.AbstractContextManager[object]:
    """Acquire an exclusive file lock, which the operating system releases if the process dies."""
    try:
        return filelock.FileLock(work_directory / _LOCK_FILE).acquire(blocking=False)
    except filelock.Timeout:
        raise InputError(
            f"Another import is writing to {work_directory.parent}. Wait for it to finish, or "
            "give --out a new directory."
        ) from None


def _commit_output(work_directory: Path) -> None:
    """Move the staged files, which the journal lists. Moving the recipe, last, is the commit."""
    paths = (work_directory / _STAGING_DIRECTORY).iterdir()
    staged = sorted(paths, key=lambda path: path.name == RECIPE_FILE)
    Store(str(work_directory / _JOURNAL_FILE)).write_json([path.name for path in staged])
    for path in staged:
        path.rename(work_directory.parent / path.name)


def _roll_back_output(work_directory: Path) -> None:
    """Delete whatever an uncommitted import wrote."""
    journal, output_directory = Store(str(work_directory / _JOURNAL_FILE)), work_directory.parent
    if journal.exists() and not (output_directory / RECIPE_FILE).exists():
        names = journal.read_json()
        for path in (path for path in output_directory.iterdir() if path.name in names):
            Store(str(path)).remove_path()
    for path in (path for path in work_directory.iterdir() if path.name != _LOCK_FILE):
        Store(str(path)).remove_path()


@contextlib.contextmanager
def _translate_signals() -> Iterator[None]:
    """Unwind the stack on SIGTERM as on SIGINT, and raise RunInterruptedError for both."""
    with contextlib.ExitStack() as stack:
        if threading.current_thread() is threading.main_thread():
            previous_handler = signal.signal(signal.SIGTERM, signal.default_int_handler)
            stack.callback(signal.signal, signal.SIGTERM, previous_handler)
        try:
            yield
        except KeyboardInterrupt:
            message = "The import was interrupted. Run the same command again."
            raise RunInterruptedError(message) from None
