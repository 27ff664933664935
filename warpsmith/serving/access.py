"""What every server has in front of its routes: API keys, a size limit, and OpenAI's errors."""

import hashlib
import hmac
import os
from collections import deque
from collections.abc import Mapping, Sequence
from typing import Any

from fastapi import FastAPI, Request
from fastapi.exceptions import RequestValidationError
from fastapi.responses import JSONResponse
from starlette.datastructures import Headers
from starlette.exceptions import HTTPException
from starlette.types import ASGIApp, Message, Receive, Scope, Send

from warpsmith.errors import BadInput, Overloaded, UnknownName, WarpsmithError

KEYS = "WARPSMITH_API_KEYS"
OPEN_PATHS = ("/health",)
MOST_BYTES = 8 << 20  # a context of 128,000 tokens takes about 1 MB, as text or as ids
RETRY_SECONDS = 1
LONGEST_MESSAGE = 1000  # one may quote what the client sent


class Refusal(BadInput):
    """Bad input that has a status, a parameter or a code of its own."""

    def __init__(
        self, message: str, status: int = 400, param: str | None = None, code: str | None = None
    ) -> None:
        super().__init__(message)
        self.status, self.param, self.code = status, param, code


def error_response(
    status: int,
    message: str,
    param: str | None = None,
    code: str | None = None,
    headers: Mapping[str, str] | None = None,
) -> JSONResponse:
    kind = "rate_limit_error" if status == 429 else "invalid_request_error"
    error = {
        "message": _sendable(message),
        "type": "server_error" if status >= 500 else kind,
        "param": param and _sendable(param),
        "code": code,
    }
    return JSONResponse({"error": error}, status, headers)


def _sendable(text: str) -> str:
    return text[:LONGEST_MESSAGE].encode(errors="replace").decode()


def response_to(error: Exception) -> JSONResponse:
    if isinstance(error, Refusal):
        return error_response(error.status, str(error), error.param, error.code)
    if isinstance(error, Overloaded):
        retry = {"Retry-After": str(RETRY_SECONDS)}
        return error_response(429, str(error), code="rate_limit_exceeded", headers=retry)
    if isinstance(error, BadInput):
        return error_response(404 if isinstance(error, UnknownName) else 400, str(error))
    if isinstance(error, WarpsmithError):
        return error_response(503, str(error))
    return error_response(500, "The server failed. Its output says why.")


def api_keys() -> list[str]:
    text = os.environ.get(KEYS, "")
    keys = [key.strip() for key in text.split(",") if key.strip()]
    if text and not keys:  # as "$FIRST,$SECOND" gives when neither is set
        raise BadInput(f"{KEYS} is set and holds no key. Give keys between commas, or unset it.")
    return keys


class Access:
    """Pure ASGI, so that responses stream and routes see their clients leave."""

    def __init__(self, app: ASGIApp, keys: Sequence[str], most_bytes: int = MOST_BYTES) -> None:
        self._app, self._most_bytes = app, most_bytes
        # Digests are of one length, so the time of a comparison does not tell a key's.
        self._digests = [hashlib.sha256(os.fsencode(key)).digest() for key in keys]

    async def __call__(self, scope: Scope, receive: Receive, send: Send) -> None:
        if scope["type"] != "http":
            return await self._app(scope, receive, send)
        headers = Headers(scope=scope)
        if scope["path"] not in OPEN_PATHS and not self._is_known(headers):
            message = f"Send one of the server's {KEYS}, as `Authorization: Bearer KEY`."
            challenge = {"WWW-Authenticate": "Bearer"}
            refusal = error_response(401, message, code="invalid_api_key", headers=challenge)
            return await refusal(scope, receive, send)
        try:
            parts = await self._read_body(headers, receive)
        except Refusal as error:
            return await response_to(error)(scope, receive, send)

        async def receive_again() -> Message:
            return parts.popleft() if parts else await receive()

        if parts[-1]["type"] == "http.request":  # or else the client has left
            await self._app(scope, receive_again, send)

    def _is_known(self, headers: Headers) -> bool:
        scheme, _, key = headers.get("authorization", "").partition(" ")
        digest = hashlib.sha256(key.strip().encode("latin-1")).digest()
        matches = sum(hmac.compare_digest(digest, each) for each in self._digests)
        return not self._digests or (scheme.lower() == "bearer" and matches > 0)

    async def _read_body(self, headers: Headers, receive: Receive) -> deque[Message]:
        """A chunked body announces no length, so it is counted before any route sees it."""
        announced, size, parts = int(headers.get("content-length", 0)), 0, deque[Message]()
        while max(announced, size) <= self._most_bytes:
            if parts and not parts[-1].get("more_body"):
                return parts
            parts.append(await receive())
            size += len(parts[-1].get("body", b""))
        message = f"A request may have up to {self._most_bytes:,} bytes. Send a smaller one."
        raise Refusal(message, 413, code="request_too_large")


def guarded_app(title: str, most_bytes: int = MOST_BYTES) -> FastAPI:
    """One without routes. Whatever they raise is answered with an error body."""
    # The pages of FastAPI's docs would load scripts from another host.
    app = FastAPI(title=title, docs_url=None, redoc_url=None, redirect_slashes=False)
    app.add_middleware(Access, keys=api_keys(), most_bytes=most_bytes)
    for kind in (HTTPException, RequestValidationError, WarpsmithError, Exception):
        app.add_exception_handler(kind, _answer)
    return app


def invalid(errors: Sequence[Any]) -> Refusal:
    """From pydantic's errors, without the values that they quote."""
    param = ".".join(map(str, errors[0]["loc"]))
    return Refusal(f"{param or 'The request'}: {sentence_of(errors[0])}", param=param or None)


def sentence_of(fault: Any) -> str:
    """The message of one of pydantic's errors."""
    message: str = fault["msg"].removeprefix("Value error, ").rstrip(".")
    return message if message.endswith("?") else f"{message}."


async def _answer(request: Request, error: Exception) -> JSONResponse:
    if isinstance(error, HTTPException):
        asked = f"{request.method} {request.scope['path']}"
        hint = f": {asked}. /openapi.json lists the routes." * (error.status_code in (404, 405))
        return error_response(error.status_code, f"{error.detail}{hint}", headers=error.headers)
    if isinstance(error, RequestValidationError):
        return response_to(invalid(error.errors()))
    return response_to(error)
