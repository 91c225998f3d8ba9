"""Failures in the shape that OpenAI's clients expect."""

from __future__ import annotations

import traceback
from typing import Any

import pydantic
from starlette.responses import JSONResponse

from ofa.common.errors import ImagesRefusedError, ModelError, OfaError
from ofa.model.backend import BadRequestError, ContextFullError

_TYPES = {401: "authentication_error", 403: "permission_error", 429: "rate_limit_error"}


class ApiError(OfaError):
    def __init__(self, status: int, message: str, code: str | None = None, param: str | None = None) -> None:
        super().__init__(message)
        self.status = status
        kind = _TYPES.get(status, "invalid_request_error" if status < 500 else "server_error")
        self.body: dict[str, Any] = {"error": {"message": message, "type": kind, "param": param, "code": code}}

    def response(self) -> JSONResponse:
        return JSONResponse(self.body, self.status, {"WWW-Authenticate": "Bearer"} if self.status == 401 else None)


def as_api_error(error: Exception) -> ApiError:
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
    traceback.print_exception(error)
    return ApiError(500, "ofa failed on this request. The server's output has the details.")


def parse_body[T: pydantic.BaseModel](form: type[T], body: bytes) -> T:
    try:
        return form.model_validate_json(body)
    except pydantic.ValidationError as error:
        problem = error.errors()[0]
        place = ".".join(map(str, problem["loc"]))
        reason = problem["msg"].removeprefix("Value error, ").rstrip(".")
        raise ApiError(400, f"{place or 'The body'}: {reason}.", param=place or None) from None
