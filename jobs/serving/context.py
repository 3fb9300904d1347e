"""The state that the endpoints of one application share."""

import time
from typing import Annotated

from anyio import CapacityLimiter
from fastapi import Depends
from starlette.requests import HTTPConnection

from triveni.jobs.serving.concurrency import ConcurrencyLimit
from triveni.jobs.serving.metrics import ServerMetrics
from triveni.jobs.serving.scheduler import Scheduler
from triveni.jobs.serving.settings import Limits
from triveni.model.inference.recogniser import Recogniser

PREPROCESSING_THREADS = 2


class ServerContext:
    def __init__(self, recogniser: Recogniser, limits: Limits) -> None:
        self.recogniser, self.limits = recogniser, limits
        self.start_time = time.time()
        self.metrics = ServerMetrics()
        self.scheduler = Scheduler(recogniser, self.metrics)
        self.thread_limiter = CapacityLimiter(PREPROCESSING_THREADS)
        """Bounds the threads that decode uploads and tokenize hot words."""
        self.requests = ConcurrencyLimit("requests", limits.max_requests)
        self.long_requests = ConcurrencyLimit("long_requests", limits.max_long_requests)
        self.streams = ConcurrencyLimit("streams", limits.max_streams)
        self.metrics.track_limits([self.requests, self.long_requests, self.streams])


async def _get_context(connection: HTTPConnection) -> ServerContext:
    context: ServerContext = connection.app.state.context
    return context


Context = Annotated[ServerContext, Depends(_get_context)]
