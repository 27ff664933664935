"""Reads a stream of server-sent events as it arrives. This is the client's hot path."""

import json
from collections.abc import Callable
from typing import Any

from warpsmith.serving.load.answer import Answer, CountedBy, token_arrivals

CountTokens = Callable[[str], int]
LONGEST_LINE = 16 << 20
LONGEST_REASON = 300


class BadAnswer(Exception):
    def __init__(self, kind: str, reason: str) -> None:
        super().__init__(reason[:LONGEST_REASON])
        self.kind = kind


class Events:
    def __init__(self, sent: float) -> None:
        self.sent = sent
        self._times: list[float] = []
        self._texts: list[str] = []
        self._usage: dict[str, Any] = {}
        self._finish: str | None = None
        self._is_done = False
        self._rest = b""

    def feed(self, data: bytes, now: float) -> None:
        *lines, self._rest = (self._rest + data).split(b"\n")
        if len(self._rest) > LONGEST_LINE:
            raise BadAnswer("malformed", "An event has no end.")
        for line in lines:
            if line.startswith(b"data:") and (payload := line[5:].strip()):
                try:
                    self._take(payload, now)
                except (ValueError, TypeError, AttributeError, LookupError):
                    raise BadAnswer("malformed", f"Not a completion's chunk: {line!r}") from None

    def answer(self, now: float, max_tokens: int, count: CountTokens | None) -> Answer:
        self.feed(b"\n", now)
        if not (self._finish or (self._is_done and self._texts)):
            raise BadAnswer("cut_off", "The stream ended before the answer did.")
        tokens, counted_by = self._count(max_tokens, count)
        # Tokens without text show only when the answer ends.
        times, lengths = self._times or [now - self.sent], [*map(len, self._texts)] or [1]
        arrivals = token_arrivals(times, lengths, tokens)
        return Answer(self.sent, now, arrivals, counted_by, self._usage.get("prompt_tokens"))

    def _take(self, payload: bytes, now: float) -> None:
        if payload == b"[DONE]":
            self._is_done = True
            return
        event = json.loads(payload.decode(errors="replace"))
        if event.get("error"):
            raise BadAnswer("error_event", error_message(payload))
        if usage := event.get("usage"):
            self._usage = {name: n for name, n in usage.items() if isinstance(n, int) and n > 0}
        if choices := event.get("choices"):
            choice = choices[0]
            self._finish = choice.get("finish_reason") or self._finish
            delta = choice.get("delta") or {}
            if text := (
                choice.get("text")
                or delta.get("content")
                or delta.get("reasoning")
                or delta.get("reasoning_content")
            ):
                self._texts.append(str(text))
                self._times.append(now - self.sent)

    def _count(self, max_tokens: int, count: CountTokens | None) -> tuple[int, CountedBy]:
        if tokens := self._usage.get("completion_tokens"):
            if tokens > 1000 * max_tokens:  # each would take memory
                raise BadAnswer("malformed", f"The usage claims {tokens} of {max_tokens} tokens.")
            return tokens, "usage"
        if self._finish == "length":
            return max_tokens, "length"
        if count:
            return count("".join(self._texts)), "tokenizer"
        return len(self._texts), "events"


def error_message(body: bytes) -> str:
    text = body.decode(errors="replace")
    try:
        return str(json.loads(text)["error"]["message"])
    except (ValueError, TypeError, KeyError):
        return " ".join(text.split())
