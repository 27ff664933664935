"""From a request to its generations. Text becomes tokens beside the event loop, never in it."""

import asyncio
from concurrent.futures import ThreadPoolExecutor

from warpsmith.errors import Overloaded
from warpsmith.serving.access import Refusal
from warpsmith.serving.client import EngineClient
from warpsmith.serving.messages import Generation
from warpsmith.serving.protocol.requests import ChatRequest, CompletionRequest
from warpsmith.serving.protocol.vocabulary import Vocabulary

COMPLETION_TOKENS = 16  # OpenAI's default
LONG_BYTES = 1 << 16  # some 30 ms of tokenizing


class Prompts:
    def __init__(self, engine: EngineClient, vocabulary: Vocabulary) -> None:
        self._vocabulary, self._context = vocabulary, engine.limits.max_context
        self._places = engine.settings.max_batch + engine.settings.max_queue
        self._pending = 0
        # Long requests wait only for each other, and one at a time takes memory.
        self._for_short, self._for_long = ThreadPoolExecutor(2), ThreadPoolExecutor(1)

    async def generations(
        self, request: ChatRequest | CompletionRequest, size: int
    ) -> list[Generation]:
        """In the order of the choices. `size` is the request's, in bytes."""
        if self._pending >= self._places:
            raise Overloaded("The queue is full. Try again later.")
        pool = self._for_long if size > LONG_BYTES else self._for_short
        self._pending += 1
        try:
            return await asyncio.wrap_future(pool.submit(self._generations, request))
        finally:
            self._pending -= 1

    def _generations(self, request: ChatRequest | CompletionRequest) -> list[Generation]:
        prompts: list[str | list[int]]
        if isinstance(request, ChatRequest):
            prompts = [self._vocabulary.render([each.for_template() for each in request.messages])]
            most, usual = request.max_completion_tokens or request.max_tokens, self._context
            logprobs = request.top_logprobs if request.logprobs else None
        else:
            prompts, logprobs = request.prompts, request.logprobs
            most, usual = request.max_tokens, COMPLETION_TOKENS
        if (count := len(prompts) * request.n) > self._places:  # trying again would not help
            message = f"This asks for {count} answers, and the server takes {self._places} at once."
            raise Refusal(f"{message} Split the request.", param="n" if request.n > 1 else "prompt")
        generations = []
        for prompt in prompts:
            ids = self._ids(prompt, most, isinstance(request, ChatRequest))
            generations += [
                Generation(
                    ids,
                    most or min(usual, self._context - len(ids)),
                    request.temperature,
                    request.top_p,
                    None if request.seed is None else request.seed + choice,
                    logprobs,
                    request.ignore_eos,
                )
                for choice in range(request.n)
            ]
        return generations

    def _ids(self, prompt: str | list[int], most: int | None, is_chat: bool) -> tuple[int, ...]:
        room = self._context - (most or 1)
        ids = self._vocabulary.encode(prompt, room, is_chat) if isinstance(prompt, str) else prompt
        if isinstance(ids, list) and len(ids) <= room:
            return tuple(ids)
        raise Refusal(
            f"This model's maximum context length is {self._context} tokens, and the request has "
            f"{ids if isinstance(ids, int) else len(ids)} of prompt and {most or 'at least 1'} of "
            "answer. Shorten either.",
            param="messages" if is_chat else "prompt",
            code="context_length_exceeded",
        )
