"""Errors in the format of OpenAI's API, from which its clients raise typed exceptions."""

from http import HTTPStatus
from typing import Any

from starlette.exceptions import HTTPException
from starlette.requests import HTTPConnection
from starlette.responses import JSONResponse

_ERROR_TYPE_BY_STATUS: dict[int, str] = {
    HTTPStatus.TOO_MANY_REQUESTS: "rate_limit_error",
    HTTPStatus.INTERNAL_SERVER_ERROR: "server_error",
}
_HEADERS_BY_STATUS: dict[int, dict[str, str]] = {
    HTTPStatus.UNAUTHORIZED: {"WWW-Authenticate": "Bearer"},
    HTTPStatus.TOO_MANY_REQUESTS: {"Retry-After": "1"},
}


class ApiError(Exception):
    """An error for the client. `code` is stable, and `param` names the request field at fault."""

    def __init__(self, status: int, code: str, message: str, param: str | None = None) -> None:
        super().__init__(message)
        self.status, self.code, self.param = status, code, param

    def to_record(self) -> dict[str, Any]:
        error_type = _ERROR_TYPE_BY_STATUS.get(self.status, "invalid_request_error")
        fields = {"message": str(self), "type": error_type, "param": self.param, "code": self.code}
        return {"error": fields}

    def to_response(self) -> JSONResponse:
        """Return an HTTP response, which can also reject a WebSocket handshake."""
        return JSONResponse(self.to_record(), self.status, _HEADERS_BY_STATUS.get(self.status))


class InvalidParameterError(ApiError):
    def __init__(self, param: str, message: str) -> None:
        super().__init__(HTTPStatus.BAD_REQUEST, "invalid_value", message, param)


class SizeLimitError(ApiError):
    """The request is too large, so a retry would fail too."""

    def __init__(self, code: str, message: str) -> None:
        super().__init__(HTTPStatus.REQUEST_ENTITY_TOO_LARGE, code, message)


class CapacityError(ApiError):
    """The server has no free slot, or has reclaimed this client's. A retry may succeed."""

    def __init__(self, code: str, message: str) -> None:
        super().__init__(HTTPStatus.TOO_MANY_REQUESTS, code, message)


def to_api_error(error: Exception) -> ApiError:
    """Convert any exception. The message of an unexpected one is not revealed to the client."""
    if isinstance(error, ApiError):
        return error
    if isinstance(error, HTTPException):
        return ApiError(error.status_code, HTTPStatus(error.status_code).name.lower(), error.detail)
    message = "The server failed to process the request. Its log has the traceback."
    return ApiError(HTTPStatus.INTERNAL_SERVER_ERROR, "internal_error", message)


async def handle_exception(_: HTTPConnection, error: Exception) -> JSONResponse:
    return to_api_error(error).to_response()
