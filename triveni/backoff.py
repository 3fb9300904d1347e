"""Classification of transient server errors, and exponential backoff between retries."""

import logging
import math
import random
import re
import time
from dataclasses import dataclass

logger = logging.getLogger(__name__)

RETRY_TIMEOUT_S = 15 * 60
"""The total wait after which consecutive failures become an error."""
RETRY_LOG_PATTERN = re.compile(r".*; trying again in \d+ s")
"""Matches the message that `Backoff.record_failure` logs."""

_INITIAL_WAIT_S = 0.5
_MAX_WAIT_S = 60


class TransientError(Exception):
    """A server or network failure that a retry may resolve.

    Args:
        reason: A noun phrase that other messages embed, such as "HTTP 503".
        retry_after_s: The delay that the server requests before the next attempt.
    """

    def __init__(self, reason: str, retry_after_s: float = 0) -> None:
        super().__init__(reason)
        self.retry_after_s = retry_after_s


def is_transient_status(status_code: int) -> bool:
    """Return whether an HTTP status is worth a retry: 408, 429 or any 5xx."""
    return status_code in (408, 429) or status_code >= 500


def sleep_in_slices(duration_s: float) -> None:
    """Sleep in slices of at most 1 s, so that the watchdog does not detect a blocked thread."""
    slice_count = math.ceil(duration_s)
    for _ in range(slice_count):
        time.sleep(duration_s / slice_count)


@dataclass
class Backoff:
    """Exponential backoff with jitter. Create a new instance after any progress."""

    failure_count: int = 0
    total_wait_s: float = 0

    @property
    def is_exhausted(self) -> bool:
        """Whether the total wait has reached `RETRY_TIMEOUT_S`."""
        return self.total_wait_s >= RETRY_TIMEOUT_S

    def record_failure(self, subject: object, reason: object, min_wait_s: float = 0) -> float:
        """Count and log a failure, and return the seconds to wait: at least `min_wait_s`."""
        wait_s = min(_INITIAL_WAIT_S * 2**self.failure_count, _MAX_WAIT_S)
        wait_s = max(wait_s * random.SystemRandom().uniform(1, 1.5), min_wait_s)
        self.failure_count += 1
        self.total_wait_s += wait_s
        logger.warning("%s: %s; trying again in %.0f s", subject, reason, wait_s)
        return wait_s
