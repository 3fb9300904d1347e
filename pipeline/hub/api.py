"""A client for dataset repositories on the Hugging Face Hub: pin, list, and read byte ranges.

`huggingface_hub` makes a rate-limited resolve call for every range, does not validate the response,
and stops retrying after 23 s. Here one resolve call serves a whole file, and retries last 15
minutes. Errors cross process boundaries, so none contains the token, a signed URL or a response.
"""

import json
import logging
import re
import time
import uuid
from collections.abc import Callable, Iterator, Sequence
from contextlib import closing, contextmanager
from dataclasses import dataclass
from functools import partial
from typing import Any
from urllib.parse import quote

import httpx2

from triveni import backoff
from triveni.backoff import Backoff, TransientError
from triveni.errors import InputError, TriveniError
from triveni.pipeline.hub.location import HubLocation, build_hub_url, is_hub_url
from triveni.pipeline.hub.rate_limiter import RateLimiter, RequestKind
from triveni.pipeline.hub.responses import (
    SignedUrlError,
    make_response_error,
    parse_rate_limit_quota,
)
from triveni.pipeline.hub.token import get_authorization_header

_PROGRESS_BYTES = 64 * 1024
"""An attempt that receives this many bytes counts as progress, and resets the backoff."""
_MAX_REDIRECTS = 5
_PARSE_ERRORS = (
    ArithmeticError,
    AttributeError,
    LookupError,
    RecursionError,
    TypeError,
    ValueError,
)


@dataclass(frozen=True, slots=True)
class RemoteFile:
    """A file in a repository listing. `content_id` is its LFS SHA-256, or else its Git blob id."""

    path: str
    size: int
    content_id: str


class HubClient:
    """A thread-safe Hub client. `HF_ENDPOINT` and the token are read for each request.

    Methods raise `InputError` on a permanent HTTP error, and `TriveniError` when retries time out.

    Args:
        rate_limiter: Defaults to a new instance that is not shared.
        timeout_s: The socket timeout. A response body may take twice as long in total, after which
            the remainder of its range is requested again.
        sleep: Called with the seconds to wait for a quota or a retry.
    """

    def __init__(
        self,
        rate_limiter: RateLimiter | None = None,
        *,
        timeout_s: float = 30,
        sleep: Callable[[float], None] = backoff.sleep_in_slices,
    ) -> None:
        logging.getLogger("httpx2").setLevel(logging.WARNING)  # At INFO it logs signed URLs.
        self._http = httpx2.Client(timeout=timeout_s, headers={"User-Agent": "triveni"})
        self._rate_limiter = rate_limiter or RateLimiter()
        self._timeout_s = timeout_s
        self._sleep = sleep

    def pin_revision(self, location: HubLocation) -> HubLocation:
        """Return `location` with its revision resolved to a commit hash."""
        path = f"api/datasets/{location.repo}/revision/{quote(location.revision, safe='')}"
        url = build_hub_url(path).copy_set_param("expand", "sha")
        get_page = partial(self._get_json, location, url, _parse_commit)
        commit, _ = self._call_with_retries(get_page, location)
        return HubLocation(location.repo, commit, location.path)

    def list_files(self, directory: HubLocation, *, recursive: bool) -> Iterator[RemoteFile]:
        """Yield the files in `directory`, following pagination."""
        tree = f"api/datasets/{directory.repo}/tree/{quote(directory.revision, safe='')}"
        first_page = build_hub_url(f"{tree}/{quote(directory.path, safe='')}".rstrip("/"))
        url: httpx2.URL | None = first_page.copy_set_param("recursive", recursive)
        while url:
            get_page = partial(self._get_json, directory, url, _parse_files)
            files, url = self._call_with_retries(get_page, directory)
            yield from files

    def read_range(self, file: HubLocation, start: int, stop: int) -> bytes:
        """Return the bytes of `file` in `[start, stop)`."""
        chunks: list[bytes] = []
        rejected_url = None

        def read_remaining() -> bytes:
            nonlocal rejected_url
            url = self._resolve_signed_url(file, rejected_url)
            try:
                return self._get_range(file, url, start, stop, chunks)
            except SignedUrlError:
                is_first_rejection, rejected_url = rejected_url is None, url
                if not is_first_rejection:
                    raise
            return read_remaining()  # A signed URL expires routinely: renew it with no wait.

        return self._call_with_retries(read_remaining, file, received=chunks)

    def _get_json[T](
        self, location: HubLocation, url: httpx2.URL, parse: Callable[[Any], T]
    ) -> tuple[T, httpx2.URL | None]:
        """Return the parsed page at `url`, and the URL of the next page."""
        with self._open_response("GET", location, url) as response:
            body = b"".join(self._iterate_body(response))
        try:
            page, next_link = parse(json.loads(body)), response.links.get("next")
            return page, response.url.join(next_link["url"]) if next_link else None
        except (*_PARSE_ERRORS, httpx2.InvalidURL):
            raise TransientError("a malformed JSON response") from None

    def _resolve_signed_url(self, file: HubLocation, rejected_url: str | None) -> str:
        """Return a signed URL other than `rejected_url`. Concurrent callers share one request."""
        revision = quote(file.revision, safe="")
        url = build_hub_url(f"datasets/{file.repo}/resolve/{revision}/{quote(file.path)}")
        while (permit := self._rate_limiter.claim_signed_url(str(url), rejected_url)).wait_s:
            self._sleep(permit.wait_s)
        if signed_url := permit.signed_url:
            return signed_url
        try:
            with self._open_response("HEAD", file, url, has_slot=True) as response:
                signed_url = str(
                    response.next_request.url if response.next_request else response.url
                )
            return signed_url
        finally:
            self._rate_limiter.publish_signed_url(str(url), signed_url)

    def _get_range(
        self, file: HubLocation, signed_url: str, start: int, stop: int, chunks: list[bytes]
    ) -> bytes:
        """Request the part of the range that `chunks` does not yet hold, and return all of it."""
        if (position := start + _count_bytes(chunks)) < stop:
            byte_range = f"{position}-{stop - 1}"
            headers = {"Range": f"bytes={byte_range}", "Accept-Encoding": "identity"}
            with self._open_response("GET", file, httpx2.URL(signed_url), headers) as response:
                content_range = response.headers.get("Content-Range", "")
                if response.status_code != 206 or not content_range.startswith(
                    f"bytes {byte_range}/"
                ):
                    raise TransientError(f"HTTP {response.status_code} with the wrong byte range")
                for chunk in self._iterate_body(response):
                    chunks.append(chunk)
                    if (position := position + len(chunk)) > stop:
                        break
        if position != stop:
            chunks.clear()  # The body was complete but had the wrong length, so discard it all.
            raise TransientError("a response whose length differs from the range")
        return b"".join(chunks)

    def _iterate_body(self, response: httpx2.Response) -> Iterator[bytes]:
        # Not `read`: a response is freed only by the cycle collector, and would keep the body.
        deadline = time.monotonic() + 2 * self._timeout_s
        for chunk in response.iter_bytes():
            yield chunk
            if time.monotonic() > deadline:
                raise TransientError("a response body timeout")

    @contextmanager
    def _open_response(
        self,
        method: str,
        location: HubLocation,
        url: httpx2.URL,
        headers: dict[str, str] | None = None,
        *,
        has_slot: bool = False,
    ) -> Iterator[httpx2.Response]:
        """Yield a successful response with an unread body. HEAD stops at an external redirect."""
        for _ in range(1 + _MAX_REDIRECTS):
            authorization = get_authorization_header() if is_hub_url(url) else {}
            request = self._http.build_request(method, url, headers=(headers or {}) | authorization)
            kind = _get_request_kind(url)
            while not has_slot and (wait_s := self._rate_limiter.acquire_request_slot(kind)):
                self._sleep(wait_s)
            with closing(self._send_request(kind, request)) as response:
                if response.is_error:
                    raise make_response_error(response, location)
                redirect = response.next_request
                if not redirect or (method == "HEAD" and not is_hub_url(redirect.url)):
                    yield response
                    return
                url, has_slot = redirect.url, False
        raise TransientError("a redirect loop")

    def _send_request(self, kind: RequestKind, request: httpx2.Request) -> httpx2.Response:
        status, quota = None, None
        try:
            response = self._http.send(request, stream=True)
            status, quota = response.status_code, parse_rate_limit_quota(response)
            return response
        finally:
            self._rate_limiter.record_response(kind, status, quota)

    def _call_with_retries[T](
        self, attempt: Callable[[], T], location: HubLocation, received: Sequence[bytes] = ()
    ) -> T:
        """Retry `attempt` with backoff. Growth of `received`, its output buffer, is progress."""
        retries, retry_id = Backoff(), None
        try:
            while True:
                bytes_before, rejecting_host = _count_bytes(received), None
                try:
                    return attempt()
                except TransientError as error:
                    reason, retry_after_s = str(error), error.retry_after_s
                    rejecting_host = error.host if isinstance(error, SignedUrlError) else None
                except httpx2.RequestError as error:
                    # The exception's text may quote the request.
                    reason, retry_after_s = type(error).__name__, 0
                if _count_bytes(received) - bytes_before >= _PROGRESS_BYTES:
                    retries = Backoff()
                # Raised outside `except`, so that the caught error is not its `__context__`.
                if retries.is_exhausted:
                    raise _make_timeout_error(
                        location, reason, retries.total_wait_s, rejecting_host
                    )
                wait_s = retries.record_failure(location, reason)
                retry_id = retry_id or uuid.uuid4().hex
                max_duration_s = wait_s + 4 * self._timeout_s  # The wait and the next attempt.
                self._rate_limiter.begin_retry(retry_id, f"{location}: {reason}", max_duration_s)
                self._sleep(wait_s)
                # The rate limiter enforces the remainder of `retry_after_s`.
                retries.total_wait_s += max(retry_after_s - wait_s, 0)
        finally:
            if retry_id:
                self._rate_limiter.end_retries(retry_id)


def _make_timeout_error(
    location: HubLocation, reason: str, waited_s: float, rejecting_host: str | None
) -> TriveniError:
    problem = (
        f"Cannot read {location}: still {reason} after {waited_s / 60:.0f} minutes of retries."
    )
    if rejecting_host:
        return InputError(
            f"{problem} {rejecting_host} rejects new signed URLs. "
            "Check that no proxy or firewall blocks that host."
        )
    return TriveniError(
        f"{problem} Check the connection to {build_hub_url().host}, then run the command again."
    )


def _get_request_kind(url: httpx2.URL) -> RequestKind:
    if not is_hub_url(url):
        return "download"
    return "api" if url.path.startswith(build_hub_url("api/datasets/").path) else "resolve"


def _count_bytes(chunks: Sequence[bytes]) -> int:
    return sum(map(len, chunks))


def _parse_commit(page: Any) -> str:
    if not page["sha"].isalnum():
        raise ValueError("not a commit")
    return str(page["sha"])


def _parse_files(page: Any) -> list[RemoteFile]:
    entries = (entry for entry in page if entry["type"] == "file")
    return [RemoteFile(str(e["path"]), int(e["size"]), _parse_content_id(e)) for e in entries]


def _parse_content_id(entry: dict[str, Any]) -> str:
    sha256 = (entry.get("lfs") or {}).get("oid", "")  # A gated repository may mask it.
    return sha256 if re.fullmatch(r"[0-9a-f]{64}", sha256) else entry["oid"]
