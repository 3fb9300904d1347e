"""Assemble the ASGI application."""

from fastapi import FastAPI
from starlette.exceptions import HTTPException
from starlette.middleware import Middleware
from starlette.middleware.cors import CORSMiddleware

from triveni.jobs.serving import page, status, streams, transcriptions
from triveni.jobs.serving.access import AccessMiddleware
from triveni.jobs.serving.context import ServerContext
from triveni.jobs.serving.errors import ApiError, handle_exception
from triveni.jobs.serving.metrics import MetricsMiddleware
from triveni.jobs.serving.settings import AccessPolicy, Limits
from triveni.model.inference.recogniser import Recogniser

PUBLIC_PATHS = frozenset({status.HEALTH_PATH, *page.FILE_BY_PATH})
"""They need no API key, and reveal nothing about the model or its clients."""


def create_app(recogniser: Recogniser, limits: Limits, policy: AccessPolicy) -> FastAPI:
    """Return the application. `recogniser.decoding` is the default for each request."""
    context = ServerContext(recogniser, limits)
    app = FastAPI(
        openapi_url=None,  # FastAPI's documentation pages load scripts from a CDN.
        telemetry={"tracing": False, "metrics": False, "logs": False, "auto_configure": False},
        exception_handlers=dict.fromkeys((ApiError, HTTPException, Exception), handle_exception),
        middleware=[
            Middleware(MetricsMiddleware, context.metrics),
            # Outside the access checks, because a preflight request has no API key.
            Middleware(
                CORSMiddleware,
                allow_origins=policy.allowed_origins,
                allow_methods=("GET", "POST"),
                allow_headers=("*",),
            ),
            Middleware(AccessMiddleware, policy, PUBLIC_PATHS),
        ],
    )
    app.state.context = context
    for module in (transcriptions, streams, status, page):
        app.include_router(module.router)
    return app
