"""A static file server on loopback that mocks an archive publisher's server."""

from dataclasses import dataclass
from email.message import Message
from pathlib import Path
from typing import Self
from urllib.parse import unquote, urlsplit

from tests.support.hub import (
    Fault,
    ServedFile,
    apply_fault,
    create_file_response,
    parse_range_header,
)
from tests.support.loopback_server import HttpResponse, LoopbackServer

URL_PREFIX = "/mirror/"


@dataclass(frozen=True)
class FileRequest:
    """A request that `FileServer` received, and the outcome."""

    path: str
    byte_range: tuple[int, int] | None  # Start and stop, as in a slice.
    status: int
    bytes_sent: int
    headers: dict[str, str]


class FileServer:
    """Serves the current content of `directory` under `url`."""

    def __init__(self, directory: Path) -> None:
        self.directory = directory
        self.requests: list[FileRequest] = []
        self.hidden_paths: set[str] = set()  # Paths that contain one of these return 404.
        self.faults: list[
            Fault | None
        ] = []  # One per upcoming request; see `StandInHub.inject_fault`.

    def __enter__(self) -> Self:
        self._server = LoopbackServer(self._handle_request)
        self.url = self._server.url + URL_PREFIX.rstrip("/")
        return self

    def __exit__(self, *exception: object) -> None:
        self._server.server_close()

    def _handle_request(self, method: str, target: str, headers: Message) -> HttpResponse:
        path = unquote(urlsplit(target).path).removeprefix(URL_PREFIX)
        file = (self.directory / path).resolve()
        fault = self.faults.pop(0) if self.faults else None
        byte_range = parse_range_header(headers.get("Range", ""))
        is_served = file.is_relative_to(self.directory.resolve()) and file.is_file()
        if isinstance(fault, int):
            response = HttpResponse(fault)
        elif not is_served or any(part in path for part in self.hidden_paths):
            response = HttpResponse(404)
        else:
            served_range = None if fault == "ignore_range" else byte_range
            response = create_file_response(ServedFile.from_path(file), served_range)
            response = apply_fault(response, fault)
        bytes_sent = len(response.body) if method == "GET" else 0
        self.requests.append(
            FileRequest(path, byte_range, response.status, bytes_sent, dict(headers))
        )
        return response
