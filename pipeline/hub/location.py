"""Parse `hf://datasets/` URIs, and build URLs on the Hub endpoint."""

import os
import re
from dataclasses import dataclass
from typing import Self
from urllib.parse import quote, unquote

import httpx2

from triveni.errors import InputError

_URI_PATTERN = re.compile(
    r"hf://datasets/(?P<repo>[\w.-]+/[\w.-]+)"
    r"(?:@(?P<revision>refs/(?:convert|pr)/[^/]+|[^/]+))?(?:/(?P<path>.*))?"
)


@dataclass(frozen=True, slots=True)
class HubLocation:
    """A path in a dataset repository, written `hf://datasets/org/repo[@revision]/path`."""

    repo: str
    revision: str
    path: str

    @classmethod
    def from_uri(cls, uri: str) -> Self:
        """Parse `uri`, whose revision defaults to `main`. Raise `InputError` if it is malformed."""
        if not (match := _URI_PATTERN.fullmatch(uri)):
            raise InputError(f"{uri} is not of the form hf://datasets/org/repo[@revision]/path.")
        return cls(match["repo"], unquote(match["revision"] or "main"), match["path"] or "")

    def __str__(self) -> str:
        return f"hf://datasets/{self.repo}@{quote(self.revision, safe='')}/{self.path}"


def build_hub_url(path: str = "") -> httpx2.URL:
    """Return the URL of `path` under `HF_ENDPOINT`, which defaults to huggingface.co."""
    endpoint = os.environ.get("HF_ENDPOINT") or "https://huggingface.co"
    if not endpoint.startswith(("http://", "https://")):
        raise InputError("HF_ENDPOINT must start with https:// or http://.")
    return httpx2.URL(f"{endpoint.rstrip('/')}/{path}")


def is_hub_url(url: httpx2.URL) -> bool:
    """Return whether `url` has the endpoint's origin, and so may receive the token."""
    endpoint = build_hub_url()
    return (url.scheme, url.netloc) == (endpoint.scheme, endpoint.netloc)
