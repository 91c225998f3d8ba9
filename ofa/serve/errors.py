"""Failures in the shape that OpenAI's clients expect."""

from __future__ import annotations

import logging
import traceback
from typing import Any

import pydantic
from starlette.responses import JSONResponse

from ofa.common.errors import ImagesRefusedError, ModelError, OfaError
from ofa.model.backend import BadRequestError, ContextFullError

log = logging.getLogger(__name__)

_ERROR_TYPES = {401: "authentication_error", 403: "permission_error", 429: "rate_limit_error"}


class ApiError(OfaError):
    """A failed request, with its HTTP status and a body in OpenAI's format."""

    def __init__(self, status: int, message: str, code: str | None = None, param: str | None = None) -> None:
        super().__init__(message)
        self.status = status
        kind = _ERROR_TYPES.get(status, "invalid_request_error" if status < 500 else "server_error")
        self.body: dict[str, Any] = {"error": {"message": message, "type": kind, "param": param, "code": code}}

    def response(self) -> JSONResponse:
        return JSONResponse(self.body, self.status, {"WWW-Authenticate": "Bearer"} if self.status == 401 else None)


def as_api_error(error: Exception) -> ApiError:
    """Translate any exception to an ApiError. An unexpected one is also printed and logged."""
    match error:
        case ApiError():
            return error
        case ContextFullError():
            advice = "Shorten the messages, or start the server with a larger OFA_NUM_CTX."
            message = f"The request exceeds the context window of the model. {advice}"
            return ApiError(400, message, "context_length_exceeded", "messages")
        case BadRequestError() | ImagesRefusedError():
            return ApiError(400, str(error))
        case ModelError():
            return ApiError(503, str(error), "model_unavailable")
        case OfaError():
            return ApiError(500, str(error))
    log.error("A request failed unexpectedly", exc_info=error)
    traceback.print_exception(error)
    return ApiError(500, "ofa failed on this request. The server's output has the details.")


def parse_body[T: pydantic.BaseModel](schema: type[T], body: bytes) -> T:
    """Parse a JSON body, or raise a 400 that names the first invalid field."""
    try:
        return schema.model_validate_json(body)
    except pydantic.ValidationError as error:
        problem = error.errors()[0]
        field = ".".join(map(str, problem["loc"]))
        reason = problem["msg"].removeprefix("Value error, ").rstrip(".")
        raise ApiError(400, f"{field or 'The body'}: {reason}.", param=field or None) from None
