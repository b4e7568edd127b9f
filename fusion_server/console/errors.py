"""How the API answers when something is wrong: a status, and `detail` as a sentence."""

from collections.abc import Callable, Coroutine
from typing import Any

from fastapi import Request, Response
from fastapi.exceptions import RequestValidationError
from fastapi.responses import JSONResponse

from common.errors import InputError, ViewfuseError
from fusion_server.console.access.logins import NoSuchLoginError
from fusion_server.console.schemas import Schema
from fusion_server.store.records import NoPictureError, NotFoundError

_STATUSES: dict[type[Exception], int] = {
    NotFoundError: 404,
    NoSuchLoginError: 404,
    InputError: 400,
    NoPictureError: 409,
}


class Failure(Schema):
    """The body of every error response."""

    detail: str
    """The cause and the remedy, as a sentence."""


DESCRIBED: dict[int | str, dict[str, Any]] = {
    "4XX": {"model": Failure, "description": "The request is refused."},
    "503": {"model": Failure, "description": "The disk or the scoring thread has a fault."},
}


async def _refusal(_request: Request, error: Exception) -> Response:
    status = next((s for kind, s in _STATUSES.items() if isinstance(error, kind)), 503)
    return _failure(status, str(error))


async def _invalid(_request: Request, invalid: RequestValidationError) -> Response:
    # FastAPI's own answer repeats the input, which may be a password.
    error = invalid.errors()[0]
    place = ".".join(map(str, error["loc"][1:])) or error["loc"][0]
    if error["type"] in ("json_invalid", "model_attributes_type"):
        return _failure(400, "Send a JSON object, with `Content-Type: application/json`.")
    return _failure(400, f"{place}: {error['msg'].removeprefix('Value error, ').rstrip('.')}.")


def _failure(status: int, detail: str) -> Response:
    # JSON can carry halves of surrogate pairs, which UTF-8 cannot.
    return JSONResponse({"detail": detail.encode(errors="replace").decode()}, status)


HANDLERS: dict[int | type[Exception], Callable[[Request, Any], Coroutine[Any, Any, Response]]] = {
    ViewfuseError: _refusal,
    RequestValidationError: _invalid,
}
