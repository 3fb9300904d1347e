"""Translate the error that ends a command into a message and an exit status."""

import contextlib
import os
import sys
from collections.abc import Iterator
from typing import TextIO

from triveni.errors import InputError, RunInterruptedError, TriveniError
from triveni.storage.filesystems import DISK_FULL_ERRNOS, DISK_FULL_REMEDY, DiskFullError

KEYBOARD_INTERRUPT_STATUS = 130
"""Typer's exit status after a `KeyboardInterrupt`."""


@contextlib.contextmanager
def exit_on_failure() -> Iterator[None]:
    """Print an expected error's message and exit with its status. Any other error propagates."""
    try:
        try:
            yield
        except SystemExit as exit_request:
            if exit_request.code == KEYBOARD_INTERRUPT_STATUS:
                sys.exit(RunInterruptedError.exit_status)
            print(end="", flush=True)  # Surface the failure of a buffered write.
            raise
    except Exception as error:
        if not (failure := _translate_error(error)):
            raise
        with _discard_output_on_error(sys.stdout):
            print(end="", flush=True)
        with _discard_output_on_error(sys.stderr):
            if message := str(failure):
                print(message, file=sys.stderr, flush=True)
        sys.exit(failure.exit_status)


def _translate_error(error: Exception) -> TriveniError | None:
    if isinstance(error, TriveniError) and not isinstance(error, InputError):
        return error
    if disk_full_error := _find_disk_full_error(error):
        return disk_full_error
    if isinstance(error, InputError):
        return error
    if isinstance(error, BrokenPipeError):  # The reader has exited, as `head` does.
        return TriveniError()
    if isinstance(error, OSError) and error.filename:
        return InputError(f"Cannot use {error.filename}: {error.strerror}. Check the path.")
    return None


def _find_disk_full_error(error: BaseException | None) -> TriveniError | None:
    """Search the exception chain, because a caller may have reported the error as bad input."""
    while error:
        if isinstance(error, DiskFullError):
            return error
        if isinstance(error, OSError) and error.errno in DISK_FULL_ERRNOS:
            target = error.filename or "the output"
            return DiskFullError(f"Cannot write {target}: {error.strerror}. {DISK_FULL_REMEDY}")
        error = error.__cause__ or error.__context__
    return None


@contextlib.contextmanager
def _discard_output_on_error(stream: TextIO) -> Iterator[None]:
    """Python would flush the stream again at exit, print a traceback and exit with status 120."""
    try:
        yield
    except OSError:
        os.dup2(os.open(os.devnull, os.O_WRONLY), stream.fileno())
