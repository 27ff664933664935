"""The one port in front of the replicas.

Serve's own HTTP proxy reads a body of any size before a key is checked, answers a replica's death
with plain text, and does not try another. This one uses only Serve's router.
"""

import asyncio
from collections.abc import Iterable, Iterator
from contextlib import suppress
from typing import Any

from prometheus_client import CONTENT_TYPE_LATEST, generate_latest
from prometheus_client.core import GaugeMetricFamily, Metric
from prometheus_client.parser import text_string_to_metric_families
from prometheus_client.registry import Collector
from ray.exceptions import RayError
from ray.serve.exceptions import RayServeException
from starlette.requests import Request
from starlette.responses import Response
from starlette.types import Message, Receive, Scope, Send

from warpsmith.errors import EngineFailed
from warpsmith.serving.access import response_to

ATTEMPTS = 3
WAIT_SECONDS = 10  # for a replica to begin, which a live one does at once
PASSED_ON = ("type", "asgi", "http_version", "method", "scheme", "path", "query_string")
PRIVATE_HEADERS = (b"authorization", b"cookie")


class Proxy:
    def __init__(self, handle: Any) -> None:
        self._handle, self._streaming = handle, handle.options(stream=True)

    async def __call__(self, scope: Scope, receive: Receive, send: Send) -> None:
        if scope["type"] != "http":
            return
        if (scope["method"], scope["path"]) == ("GET", "/metrics"):
            return await (await self._metrics())(scope, receive, send)
        body = await Request(scope, receive).body()
        relaying = asyncio.ensure_future(self._relay(scope, body, receive, send))
        leaving = asyncio.ensure_future(receive())  # after the body, only that can come
        try:
            await asyncio.wait([relaying, leaving], return_when=asyncio.FIRST_COMPLETED)
        finally:
            relaying.cancel()
            leaving.cancel()
        if relaying.done() and not relaying.cancelled():
            relaying.result()

    async def _relay(self, scope: Scope, body: bytes, receive: Receive, send: Send) -> None:
        """A request changes nothing, so it may be repeated until the client has heard of it."""
        asked = {name: scope[name] for name in PASSED_ON}
        asked["headers"] = [each for each in scope["headers"] if each[0] not in PRIVATE_HEADERS]
        reply = _Reply(send)
        for _ in range(ATTEMPTS):
            answer = self._streaming.answer.remote(asked, body)
            try:
                await asyncio.wait_for(anext(answer), WAIT_SECONDS)
                async for news in answer:
                    await reply.pass_on(news)
                return
            except TimeoutError:
                break
            except (RayError, RayServeException):
                if reply.has_begun:
                    return await reply.break_off()
            finally:
                if not reply.has_ended:
                    answer.cancel()
        await response_to(EngineFailed("No replica is ready. Try again."))(scope, receive, send)

    async def _metrics(self) -> Response:
        results: list[Any] = []
        with suppress(TimeoutError, RayError, RayServeException):
            asked = self._handle.broadcast("metrics")
            results = await asked.results_async(timeout_s=WAIT_SECONDS, return_exceptions=True)
        texts: dict[str, str] = dict(each for each in results if isinstance(each, tuple))
        return Response(generate_latest(_Labelled(texts)), media_type=CONTENT_TYPE_LATEST)


class _Reply:
    """Holds back the headers until the first token, so that a request in a queue can move."""

    def __init__(self, send: Send) -> None:
        self.has_begun = self.has_ended = False
        self._send = send
        self._start: Message = {}

    async def pass_on(self, news: Iterable[Message]) -> None:
        for message in news:
            if message["type"] == "http.response.start":
                self._start = message
                continue
            if not self.has_begun:
                self.has_begun = True
                await self._send(self._start)
            self.has_ended = not message.get("more_body")
            await self._send(message)

    async def break_off(self) -> None:
        """Only a stream has a middle."""
        if not self.has_ended:
            error = response_to(EngineFailed("The replica ended during this answer. Try again."))
            events = b"data: %s\n\ndata: [DONE]\n\n" % bytes(error.body)
            await self.pass_on([{"type": "http.response.body", "body": events}])


class _Labelled(Collector):
    """The metrics of all replicas. Without a label, a counter would jump between them."""

    def __init__(self, texts: dict[str, str]) -> None:
        self._texts = texts

    def collect(self) -> Iterator[Metric]:
        yield GaugeMetricFamily("warpsmith_replicas", "Those that are ready.", len(self._texts))
        families: dict[str, Metric] = {}
        for replica, text in self._texts.items():
            for each in text_string_to_metric_families(text):
                empty = Metric(each.name, each.documentation, each.type)
                families.setdefault(each.name, empty).samples += [
                    sample._replace(labels={**sample.labels, "replica": replica})
                    for sample in each.samples
                ]
        yield from families.values()
