"""HTTP range downloads of archives. This client is separate from the Hub's and sends no token."""

import re
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass

import httpx2

from triveni.backoff import (
    RETRY_TIMEOUT_S,
    Backoff,
    TransientError,
    is_transient_status,
    sleep_in_slices,
)
from triveni.errors import InputError
from triveni.pipeline.archives.archive import CHECKSUMS_ENV_VAR, MIRROR_ENV_VAR, Archive

TIMEOUT_S = 30
_MIRROR_REMEDY = f"set {MIRROR_ENV_VAR} to a server that has a copy"
REPLACED_FILE_REMEDY = (
    f"If its publisher has replaced it, give the new values in {CHECKSUMS_ENV_VAR}."
)


@dataclass(frozen=True)
class RemoteVersion:
    """Identifies one version of a remote file, so that a resumed download never mixes two."""

    size: int
    stamp: str
    """The expected SHA-256 if it is known, or else the `Last-Modified` or `ETag` header."""


def fetch_remote_version(archive: Archive, max_attempts: int | None = None) -> RemoteVersion:
    """Read the archive's version from the headers of a one-byte GET, as some servers reject HEAD.

    Raises:
        InputError: The size is unexpected, the server rejects the request, or retries run out.
    """
    backoff = Backoff()
    while True:
        try:
            with _open_range(archive, "0-0") as (_, _, version):
                break
        except TransientError as error:
            _wait_before_retry(archive, error, backoff, max_attempts)
    if archive.size not in (None, version.size):
        raise InputError(
            f"{archive} has {version.size:,} bytes, not the expected {archive.size:,}. "
            + REPLACED_FILE_REMEDY
        )
    return version


def stream_archive_bytes(
    archive: Archive, version: RemoteVersion, start_offset: int
) -> Iterator[bytes]:
    """Yield the archive's bytes from `start_offset` on, reconnecting after transient errors."""
    backoff = Backoff()
    while start_offset < version.size:
        try:
            request = _open_range(archive, f"{start_offset}-", is_probed=True)
            with request as (response, offset, served_version):
                if served_version != version:
                    raise TransientError("a file that has changed since the download began")
                if offset > start_offset:
                    raise TransientError("a response with the wrong byte range")
                for chunk in response.iter_raw():
                    # A server that ignores ranges resends bytes that were already yielded.
                    new_bytes = chunk[max(start_offset - offset, 0) : version.size - offset]
                    offset += len(chunk)
                    if new_bytes:
                        start_offset, backoff = start_offset + len(new_bytes), Backoff()
                        yield new_bytes
                    if start_offset == version.size:
                        return
            raise TransientError("a truncated response")
        except TransientError as error:
            _wait_before_retry(archive, error, backoff)


@contextmanager
def _open_range(
    archive: Archive, byte_range: str, *, is_probed: bool = False
) -> Iterator[tuple[httpx2.Response, int, RemoteVersion]]:
    """Yield a successful response with an unread body, the body's offset and the file's version.

    With `is_probed`, the server has just served the file, so a 403 is a transient CDN fault.
    """
    headers = {
        "Range": f"bytes={byte_range}",
        "Accept-Encoding": "identity",
        "User-Agent": "triveni",
    }
    try:
        with httpx2.stream(
            "GET", archive.download_url, headers=headers, timeout=TIMEOUT_S, follow_redirects=True
        ) as response:
            status = response.status_code
            if is_transient_status(status) or (is_probed and status == 403):
                retry_after = response.headers.get("Retry-After", "")
                wait_s = min(float(retry_after), RETRY_TIMEOUT_S) if retry_after.isdecimal() else 0
                raise TransientError(f"HTTP {status}", wait_s)
            if status not in (200, 206):
                raise InputError(
                    f"{archive} returned HTTP {status}. Check the URL, or {_MIRROR_REMEDY}."
                )
            offset, size = _parse_body_range(response)
            # Replicas of a file agree on its date more often than on its ETag.
            validator = response.headers.get("Last-Modified") or response.headers.get("ETag", "")
            yield response, offset, RemoteVersion(size, archive.sha256 or validator)
    except httpx2.InvalidURL:
        raise InputError(f"{archive} is not a valid URL. Correct {MIRROR_ENV_VAR}.") from None
    except httpx2.RequestError as error:
        raise TransientError(type(error).__name__) from None


def _parse_body_range(response: httpx2.Response) -> tuple[int, int]:
    length, content_range = (
        response.headers.get(f"Content-{name}", "") for name in ("Length", "Range")
    )
    if response.status_code == 200 and length.isdecimal():
        return 0, int(length)
    if match := re.fullmatch(r"bytes (\d+)-\d+/(\d+)", content_range):
        return int(match[1]), int(match[2])
    raise TransientError("a response without the file's size")


def _wait_before_retry(
    archive: Archive, error: TransientError, backoff: Backoff, max_attempts: int | None = None
) -> None:
    attempts = backoff.failure_count + 1
    if backoff.is_exhausted or attempts == max_attempts:
        raise InputError(
            f"{archive} still fails with {error} after {attempts} attempts. "
            f"Check the connection and run the command again, or {_MIRROR_REMEDY}."
        ) from None
    sleep_in_slices(backoff.record_failure(archive, error, error.retry_after_s))
