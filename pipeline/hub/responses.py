"""Interpret the Hub's status codes, error headers and rate limit headers."""

import re

import httpx2

from triveni.backoff import TransientError, is_transient_status
from triveni.errors import InputError
from triveni.pipeline.hub.location import HubLocation, build_hub_url, is_hub_url
from triveni.pipeline.hub.rate_limiter import RateLimitQuota
from triveni.pipeline.hub.token import ACCESS_TOKEN_REMEDY, has_expiring_token

_MAX_RESET_S = 15 * 60
_MAX_MESSAGE_CHARS = 300
_SECRET_PATTERN = re.compile(r"\bhf_[\w.-]{8,}|(?<=\?)\S+=\S+")


class SignedUrlError(TransientError):
    """The CDN rejected a signed URL: it has expired, or the CDN has a transient fault."""

    def __init__(self, reason: str, host: str) -> None:
        super().__init__(reason)
        self.host = host


def parse_rate_limit_quota(response: httpx2.Response) -> RateLimitQuota | None:
    """Parse `RateLimit` and `Retry-After`. Return None for an error response that has neither.

    The Hub rounds the reset time to whole seconds, so one second is added.
    """
    match = re.search(r"\br=(\d+)\s*;\s*t=(\d+)", response.headers.get("RateLimit", ""))
    remaining, reset_s = (int(match[1]), int(match[2]) + 1) if match else (None, 0)
    retry_after = response.headers.get("Retry-After", "")
    if remaining != 0 and response.is_error and retry_after.isdecimal():
        remaining, reset_s = 0, int(retry_after)
    elif remaining != 0 and response.status_code == 429:
        remaining, reset_s = 0, 1
    if remaining is None:
        return None if response.is_error else RateLimitQuota()
    return RateLimitQuota(remaining, min(reset_s, _MAX_RESET_S))


def make_response_error(response: httpx2.Response, location: HubLocation) -> Exception:
    """Return the exception for an error response: a `TransientError` if a retry may succeed."""
    status, reason = response.status_code, _describe_status(response)
    if is_transient_status(status):
        quota = parse_rate_limit_quota(response)
        wait_s = quota.reset_s if quota and not quota.remaining_requests else 0
        return TransientError(reason, wait_s)
    if not is_hub_url(response.url) and status != 402 and "Range" in response.request.headers:
        return SignedUrlError(reason, response.url.host)
    remedy = _format_remedy(status, response.headers.get("X-Error-Code"), location)
    return InputError(f"Cannot read {location} ({reason}). {remedy}")


def _describe_status(response: httpx2.Response) -> str:
    """Format the status and `X-Error-Message`, without tokens, queries or control characters."""
    message = _SECRET_PATTERN.sub("***", response.headers.get("X-Error-Message", ""))
    message = "".join(filter(str.isprintable, message))[:_MAX_MESSAGE_CHARS].rstrip(". ")
    return f"HTTP {response.status_code}" + (f": {message}" if message else "")


def _format_remedy(status: int, error_code: str | None, location: HubLocation) -> str:
    page = build_hub_url(f"datasets/{location.repo}").copy_with(userinfo=b"")
    if status == 401 and has_expiring_token():
        return f"This node's OAuth token has probably expired. {ACCESS_TOKEN_REMEDY}"
    if error_code == "GatedRepo":
        return (
            f"The repository is gated: accept its terms at {page}, "
            "and set HF_TOKEN on every node to a token of that account."
        )
    if error_code == "RevisionNotFound":
        return f"The repository has no revision {location.revision!r}: see its history at {page}."
    if error_code == "EntryNotFound":
        return f"The repository has no {location.path!r}: see its files at {page}."
    if status == 402:
        return "The account's download quota is exceeded: wait for its reset, or upgrade the plan."
    return "Check the repository's name, and that HF_TOKEN holds a valid token that may read it."
