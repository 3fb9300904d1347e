"""Receive a multipart form within the size and time limits.

The file is held in memory up to 1 MiB, and beyond that in an unlinked temporary file.
"""

from collections.abc import AsyncGenerator
from contextlib import aclosing
from http import HTTPStatus

from starlette.datastructures import FormData
from starlette.formparsers import MultiPartException, MultiPartParser
from starlette.requests import Request

from triveni.jobs.serving.concurrency import enforce_timeout
from triveni.jobs.serving.errors import ApiError, SizeLimitError
from triveni.jobs.serving.settings import Limits

MAX_FORM_FIELDS = 2000


async def receive_form(request: Request, limits: Limits) -> FormData:
    """Return the form, which the caller must close."""
    if not request.headers.get("content-type", "").lower().startswith("multipart/form-data"):
        message = "The Content-Type must be multipart/form-data."
        raise ApiError(HTTPStatus.BAD_REQUEST, "invalid_form", message)
    _check_size(int(request.headers.get("content-length", 0)), limits)
    async with (
        enforce_timeout("upload_timeout", limits.upload_timeout),
        aclosing(_receive_body(request, limits)) as body,
    ):
        parser = MultiPartParser(
            request.headers,
            body,
            max_files=1,
            max_fields=MAX_FORM_FIELDS,
            max_part_size=limits.max_upload_bytes,
        )
        try:
            return await parser.parse()
        except MultiPartException as error:
            if error.message.startswith("Too many"):
                raise SizeLimitError("too_many_fields", error.message) from None
            raise ApiError(HTTPStatus.BAD_REQUEST, "invalid_form", error.message) from None


async def _receive_body(request: Request, limits: Limits) -> AsyncGenerator[bytes]:
    """Count the bytes too, because a chunked request has no Content-Length."""
    byte_count = 0
    async with aclosing(request.stream()) as chunks:
        while True:
            async with enforce_timeout("idle_timeout", limits.idle_timeout):
                if not (chunk := await anext(chunks)):
                    return
            _check_size(byte_count := byte_count + len(chunk), limits)
            yield chunk


def _check_size(byte_count: int, limits: Limits) -> None:
    if byte_count > limits.max_upload_bytes:
        message = f"The request exceeds --max-upload-mb={limits.max_upload_mb:g}."
        raise SizeLimitError("upload_too_large", message)
