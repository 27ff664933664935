"""One request for completions, from its body to its last byte or its client's leaving."""

import asyncio
import time
from contextlib import ExitStack, closing
from dataclasses import dataclass

from starlette.responses import Response
from starlette.types import Receive, Scope, Send

from warpsmith.errors import BadInput, Overloaded, WarpsmithError
from warpsmith.serving.access import Refusal, response_to
from warpsmith.serving.client import EngineClient, Stream
from warpsmith.serving.protocol.answer import Answer, Piece, Stops
from warpsmith.serving.protocol.formats import ChatFormat, CompletionFormat, Format, framed
from warpsmith.serving.protocol.metrics import Metrics
from warpsmith.serving.protocol.prompts import Prompts
from warpsmith.serving.protocol.requests import ChatRequest, CompletionRequest
from warpsmith.serving.protocol.vocabulary import Vocabulary

EVENT_HEADERS = [
    (b"content-type", b"text/event-stream; charset=utf-8"),
    (b"cache-control", b"no-cache"),
    (b"x-accel-buffering", b"no"),  # for nginx
]


@dataclass(frozen=True)
class Model:
    name: str
    engine: EngineClient
    vocabulary: Vocabulary
    prompts: Prompts
    metrics: Metrics

    def require_name(self, asked: str) -> None:
        if asked != self.name:
            message = f"This server has only the model {self.name}, and not {asked}."
            raise Refusal(message, 404, "model", "model_not_found")


class Exchange(Response):
    """Starlette's own responses notice a client's leaving only while they stream."""

    def __init__(
        self, model: Model, kind: type[ChatRequest | CompletionRequest], body: bytes
    ) -> None:
        super().__init__()
        self._model, self._kind, self._asked = model, kind, body
        self._arrival = time.perf_counter()
        self._outcome = "cancelled"
        self._is_streaming = self._has_a_token = False

    async def __call__(self, scope: Scope, receive: Receive, send: Send) -> None:
        self._send = send
        work = asyncio.create_task(self._respond(scope, receive))
        leaving = asyncio.create_task(_until_gone(receive))
        leaving.add_done_callback(lambda _: self._outcome == "cancelled" and work.cancel())
        try:
            await asyncio.wait([work])
        finally:
            work.cancel()
            leaving.cancel()
        if not work.cancelled():
            work.result()

    async def _respond(self, scope: Scope, receive: Receive) -> None:
        metrics = self._model.metrics
        try:
            last, self._outcome = await self._generate(), "completed"
            metrics.duration.observe(time.perf_counter() - self._arrival)
            response = Response(last, media_type="application/json")
        except WarpsmithError as error:
            self._outcome = _outcome_of(error)
            response = response_to(error)
            last = framed(bytes(response.body))
        except Exception:
            self._outcome = "failed"
            raise
        finally:
            metrics.requests[self._outcome].inc()
        if self._is_streaming:
            await self._send({"type": "http.response.body", "body": last + framed(b"[DONE]")})
        else:
            await response(scope, receive, self._send)

    async def _generate(self) -> bytes:
        """What is left to send. No stream starts before the engine has taken every generation."""
        model, request = self._model, self._kind.parse(self._asked)
        model.require_name(request.model)
        generations = await model.prompts.generations(request, len(self._asked))
        vocabulary, stops = model.vocabulary, Stops(request.stops)
        is_chat = isinstance(request, ChatRequest)
        self._format: Format = (ChatFormat if is_chat else CompletionFormat)(
            model.name, vocabulary, generations[0].logprobs is not None, request.wants_usage
        )
        # A completion goes on from its prompt, so its first word keeps its space.
        answers = [
            Answer(vocabulary, stops, is_chat or all(n in vocabulary.special for n in each.prompt))
            for each in generations
        ]
        prompted = sum(len(each.prompt) for each in generations[:: request.n])
        with ExitStack() as stack:
            streams = [stack.enter_context(closing(model.engine.submit(g))) for g in generations]
            model.metrics.prompt_tokens.inc(prompted)
            if request.stream:
                self._is_streaming = True
                start = {"type": "http.response.start", "status": 200, "headers": EVENT_HEADERS}
                await self._send(start)
            wholes = await self._follow_all(streams, answers)
        answered = sum(each.tokens for each in answers)
        usage = {"prompt_tokens": prompted, "completion_tokens": answered}
        usage["total_tokens"] = prompted + answered
        if not request.stream:
            return self._format.whole(wholes, usage)
        return self._format.usage_event(usage) if request.wants_usage else b""

    async def _follow_all(self, streams: list[Stream], answers: list[Answer]) -> list[Piece]:
        try:
            async with asyncio.TaskGroup() as group:
                pairs = enumerate(zip(streams, answers, strict=True))
                tasks = [group.create_task(self._follow(index, *pair)) for index, pair in pairs]
        except ExceptionGroup as errors:
            raise errors.exceptions[0] from None
        return [each.result() for each in tasks]

    async def _follow(self, index: int, stream: Stream, answer: Answer) -> Piece:
        """Sends each piece if the client wants a stream, and otherwise gathers them."""
        metrics, texts, scored = self._model.metrics, [], []
        while True:
            before = answer.tokens
            piece = answer.take(await anext(stream))
            metrics.completion_tokens.inc(answer.tokens - before)
            if not self._has_a_token:
                self._has_a_token = True
                metrics.first_token.observe(time.perf_counter() - self._arrival)
            if piece.finish:
                stream.close()  # after a stop string, the engine would go on
            if self._is_streaming:
                event = self._format.event(index, piece, is_first=not before)
                await self._send({"type": "http.response.body", "body": event, "more_body": True})
            else:
                texts.append(piece.text)
                scored += piece.scored
            if piece.finish:
                return Piece("".join(texts), scored, piece.finish)


async def _until_gone(receive: Receive) -> None:
    while (await receive())["type"] != "http.disconnect":
        continue


def _outcome_of(error: WarpsmithError) -> str:
    if isinstance(error, Overloaded):
        return "overloaded"
    return "invalid" if isinstance(error, BadInput) else "failed"
