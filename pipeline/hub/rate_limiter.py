"""State shared by a job's Hub clients: request quotas, signed URLs and the reasons for waiting.

No method blocks: a caller gets a duration to sleep, and calls again. Every lease expires, so a
dead caller cannot block the others, and losing this state only costs repeated requests.
"""

import math
import threading
import time
from collections import Counter, OrderedDict, defaultdict
from collections.abc import Callable
from dataclasses import dataclass
from typing import Literal, NamedTuple

RequestKind = Literal["api", "resolve", "download"]
"""The Hub has a separate quota for each kind."""

MAX_CACHED_SIGNED_URLS = 16_384
LEASE_TIMEOUT_S = 5
"""How long other callers wait for an in-flight request before they repeat it."""
_POLL_INTERVAL_S = 0.05
_MAX_SLEEP_S = 10


class RateLimitQuota(NamedTuple):
    """The requests that remain according to a response, and the seconds until the quota resets."""

    remaining_requests: float = math.inf
    reset_s: float = 300


class RequestPermit(NamedTuple):
    """A cached signed URL, or a duration to sleep. With neither, the caller resolves the URL."""

    wait_s: float = 0
    signed_url: str | None = None


@dataclass
class _QuotaWindow:
    """A rate limit window. It admits one request, whose response gives the remaining quota."""

    ends_at: float = -math.inf
    remaining: float = 1
    is_known: bool = False


@dataclass
class _SignedUrlEntry:
    url: str | None = None
    claimed_until: float = -math.inf


class RateLimiter:
    """A thread-safe, non-blocking rate limiter with an LRU cache of signed URLs."""

    def __init__(self, clock: Callable[[], float] = time.monotonic) -> None:
        self._clock = clock
        self._lock = threading.RLock()
        self._windows = defaultdict[RequestKind, _QuotaWindow](_QuotaWindow)
        self._url_cache = OrderedDict[str, _SignedUrlEntry]()
        self._wait_reasons: dict[str, tuple[float, str]] = {}
        self._counts = Counter[str]()

    def acquire_request_slot(self, kind: RequestKind) -> float:
        """Consume one request of the quota and return 0, or return the seconds to sleep."""
        with self._lock:
            now = self._clock()
            if now >= self._windows[kind].ends_at:
                self._windows[kind] = _QuotaWindow(now + LEASE_TIMEOUT_S)
            window = self._windows[kind]
            if window.remaining >= 1:
                window.remaining -= 1
                self._counts["requests"] += 1
                return 0
            if not window.is_known:
                return _POLL_INTERVAL_S
            wait_s = window.ends_at - now
            reason = f"the Hub allows no more {kind} requests for {wait_s:.0f} s"
            self._record_wait(kind, reason, wait_s)
            return min(wait_s, _MAX_SLEEP_S)

    def record_response(
        self, kind: RequestKind, status_code: int | None, quota: RateLimitQuota | None
    ) -> None:
        """Update the quota. Responses arrive in any order, so a window keeps the minimum."""
        with self._lock:
            self._counts["rate_limited"] += status_code == 429
            window = self._windows[kind]
            if quota:
                ends_at = self._clock() + quota.reset_s
                remaining = quota.remaining_requests
                if not window.is_known or not remaining:
                    self._windows[kind] = _QuotaWindow(ends_at, remaining, is_known=True)
                elif window.remaining:
                    window.remaining = min(window.remaining, remaining)
                    window.ends_at = min(window.ends_at, ends_at)
            elif not window.is_known:
                window.remaining = 1

    def claim_signed_url(self, file_url: str, rejected_url: str | None) -> RequestPermit:
        """Return a cached URL other than `rejected_url`, a wait, or the lease to resolve one.

        The lease includes a request slot, and its holder must call `publish_signed_url`.
        """
        with self._lock:
            entry = self._get_url_entry(file_url)
            if entry.url not in (None, rejected_url):
                return RequestPermit(signed_url=entry.url)
            entry.url = None
            if self._clock() < entry.claimed_until:
                return RequestPermit(_POLL_INTERVAL_S)
            if not (wait_s := self.acquire_request_slot("resolve")):
                entry.claimed_until = self._clock() + LEASE_TIMEOUT_S
            return RequestPermit(wait_s)

    def publish_signed_url(self, file_url: str, signed_url: str | None) -> None:
        """Release the lease on `file_url`, and cache `signed_url` unless it is None."""
        with self._lock:
            entry = self._get_url_entry(file_url)
            entry.url, entry.claimed_until = signed_url or entry.url, -math.inf

    def begin_retry(self, retry_id: str, reason: str, max_duration_s: float) -> None:
        """Count a retry, and report its `reason` until `end_retries` or `max_duration_s`."""
        with self._lock:
            self._counts["retries"] += 1
            self._record_wait(retry_id, reason, max_duration_s)

    def end_retries(self, retry_id: str) -> None:
        """Stop reporting the wait reason of `retry_id`."""
        with self._lock:
            self._wait_reasons.pop(retry_id, None)

    def get_wait_reason(self) -> str | None:
        """Return the most recent reason for which a client is still waiting, if any."""
        with self._lock:
            self._remove_expired_waits()
            return next((reason for _, reason in reversed(self._wait_reasons.values())), None)

    def collect_statistics(self) -> tuple[str | None, Counter[str]]:
        """Return the current wait reason and the counters, and reset the counters."""
        with self._lock:
            counts, self._counts = self._counts, Counter()
            return self.get_wait_reason(), counts

    def _get_url_entry(self, file_url: str) -> _SignedUrlEntry:
        entry = self._url_cache.setdefault(file_url, _SignedUrlEntry())
        self._url_cache.move_to_end(file_url)
        if len(self._url_cache) > MAX_CACHED_SIGNED_URLS:
            self._url_cache.popitem(last=False)
        return entry

    def _record_wait(self, key: str, reason: str, max_duration_s: float) -> None:
        self._remove_expired_waits()
        self._wait_reasons[key] = self._clock() + max_duration_s, reason

    def _remove_expired_waits(self) -> None:
        now = self._clock()
        self._wait_reasons = {k: v for k, v in self._wait_reasons.items() if v[0] > now}
