"""Prometheus metrics. Labels take only values that the server defines, never a client's."""

import time
from collections.abc import Iterable
from functools import partial
from http import HTTPStatus

from prometheus_client import CollectorRegistry, Counter, Gauge, Histogram, ProcessCollector
from starlette.types import ASGIApp, Message, Receive, Scope, Send

from triveni.jobs.serving.concurrency import ConcurrencyLimit

_LATENCY_BUCKETS_S = (0.05, 0.1, 0.25, 0.5, 1, 2.5, 5, 10, 30, 60, 300)
_BATCH_SIZE_BUCKETS = (1, 2, 4, 8, 16, 32, 64)


class ServerMetrics:
    """The metrics of one application, in a registry of its own."""

    def __init__(self) -> None:
        self.registry = registry = CollectorRegistry()
        ProcessCollector(registry=registry)
        self.responses = Counter(
            "triveni_responses",
            "HTTP responses and WebSocket handshakes.",
            ("route", "status"),
            registry=registry,
        )
        self.response_seconds = Histogram(
            "triveni_response_seconds",
            "Time from the request's headers to the response's.",
            ("route",),
            registry=registry,
            buckets=_LATENCY_BUCKETS_S,
        )
        self.audio_seconds = Counter(
            "triveni_audio_seconds", "Audio transcribed.", ("source",), registry=registry
        )
        self.batch_size = Histogram(
            "triveni_batch_size",
            "Uploads that shared a forward pass.",
            registry=registry,
            buckets=_BATCH_SIZE_BUCKETS,
        )
        self._active = Gauge(
            "triveni_active", "Slots in use, by concurrency limit.", ("limit",), registry=registry
        )

    def track_limits(self, limits: Iterable[ConcurrencyLimit]) -> None:
        for limit in limits:
            self._active.labels(limit.name).set_function(partial(getattr, limit, "active_count"))


class MetricsMiddleware:
    """Counts and times each response."""

    def __init__(self, app: ASGIApp, metrics: ServerMetrics) -> None:
        self._app, self._metrics = app, metrics

    async def __call__(self, scope: Scope, receive: Receive, send: Send) -> None:
        start = time.perf_counter()

        def record_response(status: int) -> None:
            route = getattr(scope.get("route"), "path", "none")
            self._metrics.responses.labels(route, int(status)).inc()
            self._metrics.response_seconds.labels(route).observe(time.perf_counter() - start)

        async def send_and_record(message: Message) -> None:
            if message["type"].endswith("http.response.start"):
                record_response(message["status"])
            elif message["type"] == "websocket.accept":
                record_response(HTTPStatus.SWITCHING_PROTOCOLS)
            await send(message)

        try:
            await self._app(scope, receive, send_and_record)
        except Exception:  # Starlette sends this response from outside every middleware.
            record_response(HTTPStatus.INTERNAL_SERVER_ERROR)
            raise
