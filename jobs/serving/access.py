"""Check the `Host`, `Origin` and API key of every request and WebSocket handshake.

Any web page can make its visitor's browser connect to a loopback port. The `Origin` check rejects
such a request, and the `Host` check rejects one that DNS rebinding has made same-origin.
"""

import base64
import hashlib
import hmac
import ipaddress
import re
from collections.abc import Collection
from http import HTTPStatus

from starlette.requests import HTTPConnection
from starlette.types import ASGIApp, Receive, Scope, Send

from triveni.jobs.serving.errors import ApiError
from triveni.jobs.serving.settings import AccessPolicy

KEY_SUBPROTOCOL_PREFIX = "bearer."
"""A browser cannot set WebSocket headers, so it offers the base64url key as a subprotocol."""

_HOST_HEADER_PATTERN = re.compile(r"(?:\[(?P<ipv6>[\da-f:.]+)\]|(?P<name>[\w.-]+))(?::\d+)?")


class AccessMiddleware:
    """Rejects what `policy` does not allow. `public_paths` need no API key."""

    def __init__(self, app: ASGIApp, policy: AccessPolicy, public_paths: Collection[str]) -> None:
        self._app, self._policy, self._public_paths = app, policy, public_paths
        self._allowed_hosts = {"localhost", *map(str.lower, policy.allowed_hosts)}

    async def __call__(self, scope: Scope, receive: Receive, send: Send) -> None:
        app = self._app
        if scope["type"] != "lifespan":
            connection = HTTPConnection(scope)
            try:
                self._check_host(connection)
                self._check_origin(connection)
                self._check_api_key(connection)
            except ApiError as error:
                app = error.to_response()
        await app(scope, receive, send)

    def _check_host(self, connection: HTTPConnection) -> None:
        match = _HOST_HEADER_PATTERN.fullmatch(connection.headers.get("host", "").lower())
        host = (match["ipv6"] or match["name"]) if match else ""
        if host not in self._allowed_hosts and not _is_ip_address(host):
            message = f"The Host {host!r} is not allowed. Start the server with --allow-host."
            raise ApiError(HTTPStatus.FORBIDDEN, "host_not_allowed", message)

    def _check_origin(self, connection: HTTPConnection) -> None:
        origin, host = connection.headers.get("origin"), connection.headers["host"]
        if origin not in (None, f"http://{host}", f"https://{host}", *self._policy.allowed_origins):
            message = f"The Origin {origin!r} is not allowed. Start the server with --allow-origin."
            raise ApiError(HTTPStatus.FORBIDDEN, "origin_not_allowed", message)

    def _check_api_key(self, connection: HTTPConnection) -> None:
        path = connection.scope["path"].removeprefix(connection.scope.get("root_path", ""))
        if self._policy.api_key is None or path in self._public_paths:
            return
        # Digests have equal lengths, so the comparison does not reveal the key's length either.
        expected = hashlib.sha256(self._policy.api_key.encode()).digest()
        if not hmac.compare_digest(hashlib.sha256(_get_api_key(connection)).digest(), expected):
            message = "The API key is missing or incorrect. Send `Authorization: Bearer KEY`."
            raise ApiError(HTTPStatus.UNAUTHORIZED, "invalid_api_key", message)


def _get_api_key(connection: HTTPConnection) -> bytes:
    """Return the key that the client sent, or empty bytes."""
    scheme, _, key = connection.headers.get("authorization", "").partition(" ")
    if scheme.lower() == "bearer":
        return key.strip().encode()
    for subprotocol in connection.scope.get("subprotocols", ()):
        if subprotocol.startswith(KEY_SUBPROTOCOL_PREFIX):
            try:
                encoded_key = subprotocol.removeprefix(KEY_SUBPROTOCOL_PREFIX)
                return base64.urlsafe_b64decode(f"{encoded_key}==")
            except ValueError:
                break
    return b""


def _is_ip_address(host: str) -> bool:
    try:
        ipaddress.ip_address(host)
    except ValueError:
        return False
    return True
