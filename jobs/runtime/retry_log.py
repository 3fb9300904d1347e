"""Forward the retry messages of all of a job's processes to the run's log."""

import contextlib
from collections.abc import Callable, Iterator
from typing import Any

from triveni import backoff
from triveni.jobs.runtime.log_handler import attach_log_handler

_HANDLER_NAME = "triveni_retry_log"


@contextlib.contextmanager
def forward_retries(write_log: Callable[[str], None]) -> Iterator[None]:
    """Pass each retry message of the driver or of a worker to `write_log`.

    Workers log to standard error, which Ray already streams to the driver and prints.
    """
    # `triveni status` imports this module, and needs no Ray.
    from ray._private.ray_logging import global_worker_stdstream_dispatcher

    def forward_worker_lines(batch: dict[str, Any]) -> None:
        for line in filter(backoff.RETRY_LOG_PATTERN.fullmatch, batch["lines"]):
            write_log(line)

    global_worker_stdstream_dispatcher.add_handler(_HANDLER_NAME, forward_worker_lines)
    try:
        with attach_log_handler(write_log, backoff.__name__):
            yield
    finally:
        global_worker_stdstream_dispatcher.remove_handler(_HANDLER_NAME)
