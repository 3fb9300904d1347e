"""An HTTP server on loopback whose responses can be truncated, stalled or throttled."""

import socket
import sys
import threading
import time
from collections.abc import Callable
from contextlib import suppress
from dataclasses import dataclass, field
from email.message import Message
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer


@dataclass
class HttpResponse:
    """A response for `LoopbackServer` to send."""

    status: int
    headers: dict[str, str] = field(default_factory=dict)
    body: bytes = b""
    stall: bool = False  # After the body, send nothing until the client disconnects.
    throttle: bool = False  # Send the body at 100 bytes per second.


class LoopbackServer(ThreadingHTTPServer):
    """Serves `request_handler(method, target, headers)` on a free port until it is closed."""

    request_queue_size = 128

    def __init__(self, request_handler: Callable[[str, str, Message], HttpResponse]) -> None:
        super().__init__(("127.0.0.1", 0), _Handler)
        self.request_handler = request_handler
        self.url = f"http://127.0.0.1:{self.server_port}"
        self.connections: set[socket.socket] = set()
        threading.Thread(target=self.serve_forever, args=(0.01,), daemon=True).start()

    def server_close(self) -> None:
        self.shutdown()
        super().server_close()
        for connection in list(self.connections):
            with suppress(OSError):
                connection.shutdown(socket.SHUT_RDWR)

    def handle_error(self, request, client_address) -> None:
        if not isinstance(sys.exception(), ConnectionError):
            super().handle_error(request, client_address)


class _Handler(BaseHTTPRequestHandler):
    server: LoopbackServer
    protocol_version = "HTTP/1.1"
    disable_nagle_algorithm = True

    def handle(self) -> None:
        self.server.connections.add(self.connection)
        try:
            super().handle()
        finally:
            self.server.connections.discard(self.connection)

    def do_GET(self) -> None:
        response = self.server.request_handler(self.command, self.path, self.headers)
        headers = {"Content-Length": str(len(response.body))} | response.headers
        self.send_response(response.status)
        for name, value in headers.items():
            self.send_header(name, value)
        self.end_headers()
        if self.command == "GET" and response.throttle:
            for byte in response.body:
                self.wfile.write(bytes([byte]))
                time.sleep(0.01)
        elif self.command == "GET":
            self.wfile.write(response.body)
            if response.stall:
                self.rfile.read()
            if len(response.body) < int(headers["Content-Length"]):
                self.close_connection = True

    do_HEAD = do_GET

    def log_message(self, format, *args) -> None:
        pass
