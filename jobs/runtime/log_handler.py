"""Route log messages to a callback, such as the writer of a run's log file."""

import contextlib
import logging
from collections.abc import Callable, Iterator

JOBS_LOGGER_NAME = "triveni.jobs"


class CallbackHandler(logging.Handler):
    """Passes the message of each record to `callback`, whose exceptions propagate."""

    def __init__(self, callback: Callable[[str], object]) -> None:
        super().__init__()
        self._callback = callback

    def emit(self, record: logging.LogRecord) -> None:
        self._callback(record.getMessage())


@contextlib.contextmanager
def attach_log_handler(
    callback: Callable[[str], object], logger_name: str = JOBS_LOGGER_NAME
) -> Iterator[None]:
    """Enable the INFO level of `logger_name`, and pass its messages to `callback` until exit."""
    logger = logging.getLogger(logger_name)
    logger.setLevel(logging.INFO)
    logger.addHandler(handler := CallbackHandler(callback))
    try:
        yield
    finally:
        logger.removeHandler(handler)
