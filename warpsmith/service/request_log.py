"""Logs and counts each request once."""

import logging
import re
import time

from starlette.types import ASGIApp, Message, Receive, Scope, Send

from warpsmith.service.metrics import Metrics
from warpsmith.storage.tokens import PREFIX

LONGEST_PATH = 300
CLIENT_LEFT = 499  # as nginx has it
_SECRET = re.compile(f"{PREFIX}[0-9a-f]{{16,}}")  # pasted where a name belongs
_log = logging.getLogger(__name__)


class RequestLog:
    def __init__(self, app: ASGIApp, metrics: Metrics) -> None:
        self._app, self._metrics = app, metrics

    async def __call__(self, scope: Scope, receive: Receive, send: Send) -> None:
        if scope["type"] != "http":
            return await self._app(scope, receive, send)
        start, status = time.perf_counter(), CLIENT_LEFT
        state = scope.setdefault("state", {})

        async def send_and_note(message: Message) -> None:
            nonlocal status
            status = message.get("status", status)
            await send(message)

        try:
            await self._app(scope, receive, send_and_note)
        finally:
            seconds, failure = time.perf_counter() - start, state.get("failure")
            # The template, since paths have no end. A refused request has reached no route.
            route = getattr(scope.get("route"), "path", "none")
            self._metrics.count(scope["method"], route, status, seconds)
            path = _SECRET.sub(f"{PREFIX}...", scope["path"])[:LONGEST_PATH]
            fields = {
                "method": scope["method"],
                "path": path,
                "status": status,
                "seconds": round(seconds, 4),
                "token": state.get("token") and state["token"].name,
                "client": (scope.get("client") or [None])[0],
                **({"error": str(failure)} if failure else {}),
            }
            _log.log(
                logging.ERROR if failure else logging.INFO,
                "A request was answered.",
                extra=fields,
                exc_info=failure if status == 500 else None,
            )
