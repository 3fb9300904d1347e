"""Run the application on uvicorn."""

import ipaddress
import logging
import os
import signal
import socket
from collections.abc import Callable
from contextlib import suppress

import uvicorn
from starlette.types import ASGIApp

from triveni.errors import InputError
from triveni.jobs.serving.app import create_app
from triveni.jobs.serving.settings import API_KEY_VARIABLE, AccessPolicy, Limits
from triveni.jobs.serving.streams import MAX_MESSAGE_BYTES
from triveni.model.inference.recogniser import Recogniser

SHUTDOWN_TIMEOUT_S = 30

_logger = logging.getLogger(__name__)


def run_server(
    load_recogniser: Callable[[], Recogniser],
    host: str,
    port: int,
    limits: Limits,
    policy: AccessPolicy,
) -> None:
    """Serve until SIGINT or SIGTERM. The address is checked before the model is loaded."""
    with open_listener(host, port, policy) as listener:
        server = create_server(create_app(load_recogniser(), limits, policy))
        # uvicorn raises the signal again after its graceful shutdown.
        signal.signal(signal.SIGTERM, signal.default_int_handler)
        with suppress(KeyboardInterrupt):
            _logger.info("Serving on %s. Press Ctrl-C to stop.", get_listener_url(listener))
            server.run([listener])


def open_listener(host: str, port: int, policy: AccessPolicy) -> socket.socket:
    """Listen on `host`, an IP address or `localhost`. Only loopback is allowed without a key."""
    try:
        address = ipaddress.ip_address("127.0.0.1" if host == "localhost" else host)
    except ValueError:
        raise InputError(f"--host takes an IP address or localhost, not {host!r}.") from None
    if not address.is_loopback and policy.api_key is None:
        raise InputError(
            f"--host {host} is not a loopback address, so it requires an API key. "
            f"Set {API_KEY_VARIABLE}, or pass --api-key-file."
        )
    family = socket.AF_INET6 if address.version == 6 else socket.AF_INET
    try:
        listener = socket.create_server((str(address), port), family=family)
    except OSError as error:
        raise InputError(
            f"Cannot listen on --host {host} --port {port}: {os.strerror(error.errno or 0)}."
        ) from None
    # Connections inherit it. asyncio sets it only on sockets that name their protocol.
    listener.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)
    return listener


def get_listener_url(listener: socket.socket) -> str:
    host, port, *_ = listener.getsockname()
    return f"http://[{host}]:{port}" if ":" in host else f"http://{host}:{port}"


def create_server(app: ASGIApp) -> uvicorn.Server:
    config = uvicorn.Config(
        app,
        # The INFO level and the access log have query strings, which may contain a prompt.
        log_level="warning",
        access_log=False,
        server_header=False,
        timeout_graceful_shutdown=SHUTDOWN_TIMEOUT_S,
        ws_max_size=4 * MAX_MESSAGE_BYTES,  # Higher, so that the application reports its limit.
        ws_per_message_deflate=False,
        ws_ping_interval=None,  # Backpressure delays a pong. The idle timeout detects a dead peer.
    )
    return uvicorn.Server(config)
