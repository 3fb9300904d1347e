"""A mock Hugging Face Hub on loopback, with a second port as its CDN.

    python -m tests.support.hub org/repo=DIRECTORY ...

prints the URL for HF_ENDPOINT, and serves the directories as datasets until SIGTERM.
"""

import argparse
import hashlib
import json
import random
import re
import signal
import tempfile
import threading
import time
from collections import Counter
from dataclasses import dataclass, field, replace
from email.message import Message
from pathlib import Path, PurePosixPath
from typing import Literal, Self
from urllib.parse import parse_qsl, unquote, urlencode, urlsplit

from tests.support.loopback_server import HttpResponse, LoopbackServer

RequestKind = Literal["api", "resolve", "cdn"]
_BodyFault = Literal["truncate", "stall", "throttle", "corrupt"]
Fault = int | _BodyFault | Literal["expired", "ignore_range", "shift_range"]

_REPO_PATTERN = r"(?P<repo>[^/]+/[^/]+)"
_API_PATTERN = re.compile(
    rf"/api/(?P<kind>dataset|model)s/{_REPO_PATTERN}"
    r"(?:/(?P<verb>revision|tree|auth-check)(?:/(?P<revision>[^/]+)(?:/(?P<path>.+))?)?)?"
)
_RESOLVE_PATTERN = re.compile(
    rf"/(?:(?P<kind>dataset)s/)?{_REPO_PATTERN}/(?P<verb>resolve)/(?P<revision>[^/]+)/(?P<path>.+)"
)
_LFS_SUFFIXES = {".parquet", ".safetensors", ".bin", ".model"}
_IMMEDIATE_FAULTS: dict[RequestKind, list[Fault]] = {
    "api": [429, 500, 502, 503, "truncate"],
    "resolve": [429, 500, 502, 503, "expired"],
    "cdn": [429, 500, 502, 503, "truncate", "ignore_range"],
}


@dataclass(frozen=True)
class RecordedRequest:
    """A request that the mock Hub or its CDN received, and the outcome."""

    kind: RequestKind
    port: int
    method: str
    path: str
    byte_range: tuple[int, int] | None  # Start and stop, as in a slice.
    status: int
    bytes_sent: int
    had_token: bool


@dataclass(frozen=True)
class ServedFile:
    """A local file with the metadata that the Hub reports for it."""

    path: Path
    size: int
    sha256: str

    @classmethod
    def from_path(cls, path: Path) -> Self:
        with path.open("rb") as file:
            sha256 = hashlib.file_digest(file, "sha256").hexdigest()
        return cls(path, path.stat().st_size, sha256)

    @property
    def oid(self) -> str:
        return hashlib.sha1(self.sha256.encode()).hexdigest()

    @property
    def is_lfs(self) -> bool:
        return self.path.suffix in _LFS_SUFFIXES


@dataclass
class _Repo:
    gated: bool = False
    main: str = ""
    commits: dict[str, dict[str, ServedFile]] = field(default_factory=dict)


@dataclass
class _Injection:
    fault: Fault
    request_kind: RequestKind
    path: str
    skip_count: int
    fault_count: int


class StandInHub:
    """A mock Hub server, used as a context manager. Its attributes may be changed while it runs.

    Attributes:
        failure_rate: The fraction of requests that fail, each in a way that needs no timeout.
        rate_limit: The quota of API requests, and separately of resolves, in each `window_s`.
        is_down: While it is set, every request gets a 503.
    """

    token = "hf_stand_in_token"  # The only token that may read gated repositories.

    def __init__(
        self,
        *,
        page_size: int = 1000,
        latency_s: float = 0,
        failure_rate: float = 0,
        seed: int = 0,
        rate_limit: int | None = None,
        window_s: int = 300,
    ) -> None:
        self.page_size = page_size
        self.latency_s = latency_s
        self.failure_rate = failure_rate
        self.rate_limit = rate_limit
        self.window_s = window_s
        self.is_down = False
        self.clock = time.time
        self.signed_url_lifetime_s = 3600.0
        self.rate_limit_wait_s = 0
        self.requests: list[RecordedRequest] = []
        self._repos: dict[tuple[str, str], _Repo] = {}
        self._signed_urls: dict[str, tuple[ServedFile, float]] = {}
        self._injections: list[_Injection] = []
        self._rng = random.Random(seed)
        self._request_counts = Counter[tuple[RequestKind, float]]()
        self._lock = threading.Lock()

    def __enter__(self) -> Self:
        self._hub = LoopbackServer(lambda *request: self.handle_request(self._hub, *request))
        self._cdn = LoopbackServer(lambda *request: self.handle_request(self._cdn, *request))
        self.url = self.next_page_url = self._hub.url
        # A private cache, because a mock file in the user's cache would shadow the real one.
        self._home = tempfile.TemporaryDirectory(ignore_cleanup_errors=True)
        self.env = {
            "HF_HUB_CACHE": f"{self._home.name}/hub",
            "HF_TOKEN_PATH": f"{self._home.name}/token",
            "HF_ENDPOINT": self.url,
            "HF_HUB_DISABLE_TELEMETRY": "1",
            "HF_HUB_DISABLE_XET": "1",
        }
        return self

    def __exit__(self, *exception: object) -> None:
        self._hub.server_close()
        self._cdn.server_close()
        self._home.cleanup()

    def add_repo(
        self,
        repo_id: str,
        directory: str | Path,
        *,
        commit: str | None = None,
        gated: bool = False,
        repo_type: Literal["dataset", "model"] = "dataset",
    ) -> str:
        """Serve `directory`, without copying it, as the head of `main`, and return the commit."""
        paths = sorted(path for path in Path(directory).rglob("*") if path.is_file())
        files = {
            path.relative_to(directory).as_posix(): ServedFile.from_path(path) for path in paths
        }
        contents = json.dumps({name: file.sha256 for name, file in files.items()})
        commit = commit or hashlib.sha1(contents.encode()).hexdigest()
        state = self._repos.setdefault((repo_type, repo_id), _Repo())
        state.commits[commit] = files
        state.main, state.gated = commit, gated
        return commit

    def inject_fault(
        self,
        fault: Fault,
        *,
        request_kind: RequestKind = "cdn",
        path: str = "",
        skip_count: int = 0,
        fault_count: int = 1,
    ) -> None:
        """Apply `fault` to `fault_count` matching requests, after skipping `skip_count` of them.

        A request matches if it has `request_kind` and its path contains `path`. An integer fault is
        an HTTP status. "truncate" and "stall" stop halfway through the body, "corrupt" inverts its
        middle byte, and "throttle" sends it slowly. "expired" redirects to an expired signed URL,
        "ignore_range" sends the whole file, and "shift_range" sends the range one byte earlier.
        """
        request_kind = "resolve" if fault == "expired" else request_kind
        self._injections.append(_Injection(fault, request_kind, path, skip_count, fault_count))

    def expire_signed_urls(self) -> None:
        """Make the CDN reject every signed URL that has been issued."""
        with self._lock:
            self._signed_urls = {key: (file, 0) for key, (file, _) in self._signed_urls.items()}

    def get_requests(self, kind: RequestKind) -> list[RecordedRequest]:
        """Return the recorded requests of `kind`, in order."""
        return [request for request in self.requests if request.kind == kind]

    def handle_request(
        self, server: LoopbackServer, method: str, target: str, headers: Message
    ) -> HttpResponse:
        """Route, record and respond to a request, applying the rate limit and any fault."""
        time.sleep(self.latency_s)
        url = urlsplit(target)
        path, query = unquote(url.path), dict(parse_qsl(url.query))
        kind: RequestKind = (
            "cdn" if server is self._cdn else "resolve" if "/resolve/" in path else "api"
        )
        fault = self._take_fault(kind, path)
        requested_range = byte_range = parse_range_header(headers.get("Range", ""))
        if byte_range and fault in ("ignore_range", "shift_range"):
            byte_range = None if fault == "ignore_range" else (byte_range[0] - 1, byte_range[1] - 1)

        is_allowed, limit_headers = self._consume_quota(kind)
        if self.is_down or not is_allowed:
            response = HttpResponse(503 if self.is_down else 429)
        elif isinstance(fault, int):
            response = self._create_fault_response(fault)
        elif kind == "cdn":
            file, expiry = self._signed_urls.get(query.get("Signature", ""), (None, 0))
            is_valid = file and self.clock() < expiry
            response = create_file_response(file, byte_range) if is_valid else HttpResponse(403)
        else:
            response = self._route_request(
                url.path, query, headers.get("Authorization"), byte_range, fault
            )
        response = apply_fault(replace(response, headers=limit_headers | response.headers), fault)

        bytes_sent = len(response.body) if method == "GET" else 0
        port, had_token = server.server_port, "Authorization" in headers
        self.requests.append(
            RecordedRequest(
                kind, port, method, path, requested_range, response.status, bytes_sent, had_token
            )
        )
        return response

    def _take_fault(self, kind: RequestKind, path: str) -> Fault | None:
        with self._lock:
            for injection in self._injections:
                if (
                    injection.fault_count
                    and injection.request_kind == kind
                    and injection.path in path
                ):
                    injection.skip_count -= 1
                    if injection.skip_count < 0:
                        injection.fault_count -= 1
                        return injection.fault
            if self._rng.random() < self.failure_rate:
                return self._rng.choice(_IMMEDIATE_FAULTS[kind])
        return None

    def _consume_quota(self, kind: RequestKind) -> tuple[bool, dict[str, str]]:
        """Return whether the quota admits this request, and the rate limit headers."""
        if self.rate_limit is None or kind == "cdn" or self.is_down:
            return True, {}
        with self._lock:
            window, elapsed_s = divmod(self.clock(), self.window_s)
            self._request_counts[kind, window] += 1
            remaining = self.rate_limit - self._request_counts[kind, window]
        name = "api" if kind == "api" else "resolvers"
        return remaining >= 0, {
            "RateLimit": f'"{name}";r={max(remaining, 0)};t={int(self.window_s - elapsed_s)}',
            "RateLimit-Policy": f'"fixed window";"{name}";q={self.rate_limit};w={self.window_s}',
        }

    def _create_fault_response(self, status: int) -> HttpResponse:
        if status == 429:
            return HttpResponse(429, {"RateLimit": f'"resolvers";r=0;t={self.rate_limit_wait_s}'})
        if status == 503:
            return HttpResponse(503, {"Retry-After": str(self.rate_limit_wait_s)})
        return (
            _create_error_response(402, "EgressLimitReached")
            if status == 402
            else HttpResponse(status)
        )

    def _route_request(
        self,
        raw_path: str,
        query: dict[str, str],
        authorization: str | None,
        byte_range: tuple[int, int] | None,
        fault: Fault | None,
    ) -> HttpResponse:
        if not (route := _API_PATTERN.fullmatch(raw_path) or _RESOLVE_PATTERN.fullmatch(raw_path)):
            return HttpResponse(404)
        if not (repo := self._repos.get((route["kind"] or "model", route["repo"]))):
            return _create_error_response(404 if authorization else 401, "RepoNotFound")
        revision, path = unquote(route["revision"] or "main"), unquote(route["path"] or "")
        commit = repo.main if revision == "main" else revision
        if (files := repo.commits.get(commit)) is None:
            return _create_error_response(404, "RevisionNotFound")
        is_denied = repo.gated and authorization != f"Bearer {self.token}"

        match route["verb"]:
            case "auth-check" | "resolve" if is_denied:
                return _create_error_response(403 if authorization else 401, "GatedRepo")
            case "auth-check":
                return HttpResponse(200, body=b"OK")
            case "resolve" if path not in files:
                return _create_error_response(404, "EntryNotFound", {"X-Repo-Commit": commit})
            case "resolve":
                response = self._resolve_file(
                    raw_path, files[path], byte_range, expired=fault == "expired"
                )
                return replace(response, headers=response.headers | {"X-Repo-Commit": commit})
            case "tree":
                recursive = query.get("recursive", "").lower() == "true"
                entries = _list_tree(files, path, recursive=recursive, masked=is_denied)
                if path and not entries:
                    return _create_error_response(404, "EntryNotFound")
                return self._create_page_response(entries, raw_path, query)
            case _:
                siblings = [{"rfilename": name} for name in files]
                return _create_json_response(
                    {"id": route["repo"], "sha": commit, "siblings": siblings}
                )

    def _resolve_file(
        self, raw_path: str, file: ServedFile, byte_range: tuple[int, int] | None, *, expired: bool
    ) -> HttpResponse:
        if not file.is_lfs:
            return create_file_response(file, byte_range)
        with self._lock:
            signature = f"signed-{len(self._signed_urls)}"
            expiry = 0 if expired else self.clock() + self.signed_url_lifetime_s
            self._signed_urls[signature] = file, expiry
        headers = {
            "Location": f"{self._cdn.url}{raw_path}?Signature={signature}",
            "X-Linked-Etag": f'"{file.sha256}"',
            "X-Linked-Size": str(file.size),
        }
        return HttpResponse(302, headers)

    def _create_page_response(
        self, entries: list[dict], raw_path: str, query: dict[str, str]
    ) -> HttpResponse:
        start = int(query.get("cursor", 0))
        stop = start + self.page_size
        response = _create_json_response(entries[start:stop])
        if stop < len(entries):
            next_query = urlencode(query | {"cursor": stop})
            response.headers["Link"] = f'<{self.next_page_url}{raw_path}?{next_query}>; rel="next"'
        return response


def _list_tree(
    files: dict[str, ServedFile], directory: str, *, recursive: bool, masked: bool
) -> list[dict]:
    entries: dict[PurePosixPath, dict] = {}
    for name, file in files.items():
        path = PurePosixPath(name)
        for parent in path.parents:
            entries[parent] = {"type": "directory", "path": str(parent), "oid": "0" * 40}
        entries[path] = {"type": "file", "path": name, "size": file.size, "oid": file.oid}
        if file.is_lfs:
            sha256 = "*" * 64 if masked else file.sha256
            entries[path]["lfs"] = {"oid": sha256, "size": file.size, "pointerSize": 134}
    depth = None if recursive else 1
    return [e for path, e in entries.items() if PurePosixPath(directory) in path.parents[:depth]]


def parse_range_header(header: str) -> tuple[int, int] | None:
    """Return the `(start, stop)` of a `Range` header, or None if it has no single range."""
    if match := re.fullmatch(r"bytes=(\d+)-(\d*)", header):
        return int(match[1]), int(match[2] or 2**62) + 1
    return None


def create_file_response(file: ServedFile, byte_range: tuple[int, int] | None) -> HttpResponse:
    """Return a 200, 206 or 416 response for `byte_range` of `file`."""
    headers = {"ETag": f'"{file.oid}"', "Accept-Ranges": "bytes"}
    if byte_range is None:
        return HttpResponse(200, headers, file.path.read_bytes())
    start, stop = byte_range[0], min(byte_range[1], file.size)
    if start >= stop:
        return HttpResponse(416, {"Content-Range": f"bytes */{file.size}"})
    with file.path.open("rb") as source:
        source.seek(start)
        body = source.read(stop - start)
    return HttpResponse(
        206, headers | {"Content-Range": f"bytes {start}-{stop - 1}/{file.size}"}, body
    )


def apply_fault(response: HttpResponse, fault: Fault | None) -> HttpResponse:
    """Return `response` with a body fault applied. Other faults leave it unchanged."""
    middle = len(response.body) // 2
    if fault == "corrupt":
        body = bytearray(response.body)
        body[middle] ^= 0xFF
        return replace(response, body=bytes(body))
    if fault in ("truncate", "stall"):
        headers = response.headers | {"Content-Length": str(len(response.body))}
        return HttpResponse(
            response.status, headers, response.body[:middle], stall=fault == "stall"
        )
    return replace(response, throttle=fault == "throttle")


def _create_json_response(value: object) -> HttpResponse:
    return HttpResponse(200, {"Content-Type": "application/json"}, json.dumps(value).encode())


def _create_error_response(
    status: int, code: str, headers: dict[str, str] | None = None
) -> HttpResponse:
    return HttpResponse(status, {"X-Error-Code": code} | (headers or {}))


def main() -> None:
    parser = argparse.ArgumentParser(description="Serve directories as Hub datasets.")
    parser.add_argument("repos", nargs="+", metavar="org/repo=DIRECTORY")
    parser.add_argument("--latency-s", type=float, default=0)
    parser.add_argument("--failure-rate", type=float, default=0)
    arguments = parser.parse_args()
    stop_signals = {signal.SIGTERM, signal.SIGINT}
    signal.pthread_sigmask(signal.SIG_BLOCK, stop_signals)
    with StandInHub(latency_s=arguments.latency_s, failure_rate=arguments.failure_rate) as hub:
        for pair in arguments.repos:
            repo, _, directory = pair.partition("=")
            if not directory or not Path(directory).is_dir():
                parser.error(f"{pair} is not org/repo=DIRECTORY with an existing directory")
            hub.add_repo(repo, directory)
        print(hub.url, flush=True)
        signal.sigwait(stop_signals)


if __name__ == "__main__":
    main()
