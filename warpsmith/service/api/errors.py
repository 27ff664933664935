"""The one shape of an error, which is that of the other servers too."""

from collections.abc import Mapping
from inspect import isawaitable
from typing import Any, cast

from fastapi import FastAPI, Request, Response
from fastapi.exceptions import RequestValidationError
from pydantic import Field
from starlette.exceptions import HTTPException

from warpsmith.errors import BadInput, Conflict, InfraError, UnknownName
from warpsmith.serving.access import Refusal, error_response, invalid
from warpsmith.value import Value

RETRY_SECONDS = 5
_NOT_JSON = "The body must be one JSON object. Send it with `Content-Type: application/json`."
_KINDS = {
    UnknownName: (404, "not_found"),
    Conflict: (409, "conflict"),
    BadInput: (422, "invalid"),
}
_MEANINGS = {
    400: "The Host header is none of the service's names.",
    401: "The token is missing, unknown or revoked.",
    403: "The token may only read, or another site sent the request.",
    404: "There is no such thing.",
    409: "Its present state does not allow this.",
    413: "The request is too large.",
    422: "The request is not valid.",
    503: "The database does not answer.",
}


class Problem(Value, frozen=True):
    message: str = Field(description="The cause and the cure, for people.")
    type: str
    param: str | None = Field(description="The field at fault.")
    code: str | None = Field(description="For programs, such as `not_found` or `conflict`.")


class Error(Value, frozen=True):
    error: Problem


def documented(*statuses: int) -> dict[int | str, dict[str, Any]]:
    return {status: {"model": Error, "description": _MEANINGS[status]} for status in statuses}


def is_for_programs(request: Request) -> bool:
    path = request.scope["path"]
    return path in ("/api", "/health", "/metrics", "/openapi.json") or path.startswith("/api/")


def response_to(error: Exception) -> Response:
    if isinstance(error, RequestValidationError):
        return _invalid(error.errors()[0])
    if isinstance(error, HTTPException):
        if error.status_code == 400:  # FastAPI's word for JSON that is too deep, or not UTF-8
            return error_response(422, _NOT_JSON, code="invalid")
        code = {404: "not_found", 405: "wrong_method"}.get(error.status_code)
        message = f"{error.detail}. /openapi.json lists the routes."
        return error_response(error.status_code, message, code=code, headers=error.headers)
    if isinstance(error, Refusal):
        challenge = {"WWW-Authenticate": "Bearer"} if error.status == 401 else None
        return error_response(error.status, str(error), error.param, error.code, challenge)
    for kind, (status, code) in _KINDS.items():
        if isinstance(error, kind):
            return error_response(status, str(error), code=code)
    if isinstance(error, InfraError):  # whose own message names the database's host
        message = "The service's database does not answer. Try again, or read the service's log."
        retry = {"Retry-After": str(RETRY_SECONDS)}
        return error_response(503, message, code="unavailable", headers=retry)
    return error_response(500, "The service failed. Its log says why.", code="failed")


def answer_errors(app: FastAPI) -> None:
    """The handlers that the app has by now are kept for its pages."""
    app.state.error_pages = dict(app.exception_handlers)
    for kind in {HTTPException, RequestValidationError, *app.exception_handlers}:
        app.add_exception_handler(kind, answer_to)


async def answer_to(request: Request, error: Exception) -> Response:
    if not isinstance(error, BadInput | HTTPException | RequestValidationError):
        request.state.failure = error  # for the log
    pages = {} if is_for_programs(request) else getattr(request.app.state, "error_pages", {})
    page = next((pages[kind] for kind in type(error).__mro__ if kind in pages), None)
    if page is None:
        if isinstance(error, HTTPException) and error.status_code == 405:
            error.headers = {"Allow": _allowed(request)}
        return response_to(error)
    response = page(request, error)
    return cast(Response, await response if isawaitable(response) else response)


def _invalid(fault: Mapping[str, Any]) -> Response:
    field = fault["loc"][1:]  # after "body", "path" or "query"
    if fault["type"] == "json_invalid" or not (field or fault["type"] == "value_error"):
        return error_response(422, _NOT_JSON, code="invalid")
    found = invalid([{**fault, "loc": field}])
    return error_response(422, str(found).removeprefix("The request: "), found.param, "invalid")


def _allowed(request: Request) -> str:
    """Starlette would name the methods of only one of the path's routes."""
    path = getattr(request.scope.get("route"), "path", None)
    return ", ".join(request.app.openapi()["paths"].get(path, ["get"])).upper()
