"""The two shapes of an answer on the wire, whole and in events."""

import time
import uuid
from abc import ABC, abstractmethod
from typing import Any, ClassVar

from pydantic_core import to_json

from warpsmith.serving.protocol.answer import Piece, Scored
from warpsmith.serving.protocol.vocabulary import Vocabulary

Json = dict[str, Any]


class Format(ABC):
    """For one request."""

    prefix: ClassVar[str]
    whole_object: ClassVar[str]
    event_object: ClassVar[str]

    def __init__(
        self, model: str, vocabulary: Vocabulary, has_logprobs: bool, has_usage: bool
    ) -> None:
        self._vocabulary, self._has_logprobs = vocabulary, has_logprobs
        identity = f"{self.prefix}-{uuid.uuid4().hex}"
        self._head = {"id": identity, "created": int(time.time()), "model": model}
        self._event_head = self._head | {"object": self.event_object}
        self._event_head |= {"usage": None} if has_usage else {}

    def whole(self, answers: list[Piece], usage: Json) -> bytes:
        choices = [self._choice(n, each, self._text(each.text)) for n, each in enumerate(answers)]
        rest = {"object": self.whole_object, "choices": choices, "usage": usage}
        return to_json(self._head | rest)

    def event(self, index: int, piece: Piece, is_first: bool) -> bytes:
        choice = self._choice(index, piece, self._delta(piece.text, is_first))
        return framed(to_json({**self._event_head, "choices": [choice]}))

    def usage_event(self, usage: Json) -> bytes:
        return framed(to_json(self._event_head | {"choices": [], "usage": usage}))

    def _choice(self, index: int, piece: Piece, text: Json) -> Json:
        logprobs = self._logprobs(piece.scored) if self._has_logprobs else None
        return {"index": index, **text, "logprobs": logprobs, "finish_reason": piece.finish}

    def _name(self, token: int, is_first: bool) -> str:
        data = self._vocabulary.bytes_of(token, is_first)
        try:
            return data.decode() or self._vocabulary.special.get(token, "")
        except UnicodeDecodeError:
            return "bytes:" + "".join(f"\\x{byte:02x}" for byte in data)

    @abstractmethod
    def _text(self, text: str) -> Json: ...

    @abstractmethod
    def _delta(self, text: str, is_first: bool) -> Json: ...

    @abstractmethod
    def _logprobs(self, scored: list[Scored]) -> Json: ...


def framed(data: bytes) -> bytes:
    if not data.isascii():  # clients that use str.splitlines would break a line at these
        for character in "\x85\u2028\u2029":
            data = data.replace(character.encode(), b"\\u%04x" % ord(character))
    return b"data: %b\n\n" % data


class CompletionFormat(Format):
    prefix, whole_object, event_object = "cmpl", "text_completion", "text_completion"

    def _text(self, text: str) -> Json:
        return {"text": text}

    def _delta(self, text: str, is_first: bool) -> Json:
        return {"text": text}

    def _logprobs(self, scored: list[Scored]) -> Json:
        return {
            "tokens": [self._name(each.token.id, each.is_first) for each in scored],
            "token_logprobs": [each.token.logprob for each in scored],
            "top_logprobs": list(map(self._likeliest, scored)),
            "text_offset": [each.start for each in scored],
        }

    def _likeliest(self, scored: Scored) -> Json:
        """With the chosen token always. Of two that read the same, the likelier stays."""
        token, named = scored.token, dict[str, Any]()
        for each, logprob in (*token.likeliest, (token.id, token.logprob)):
            named.setdefault(self._name(each, scored.is_first), logprob)
        return named


class ChatFormat(Format):
    prefix, whole_object, event_object = "chatcmpl", "chat.completion", "chat.completion.chunk"

    def _text(self, text: str) -> Json:
        return {"message": {"role": "assistant", "content": text, "refusal": None}}

    def _delta(self, text: str, is_first: bool) -> Json:
        return {"delta": {"role": "assistant", "content": text} if is_first else {"content": text}}

    def _logprobs(self, scored: list[Scored]) -> Json:
        content = [
            self._entry(token.id, token.logprob, is_first)
            | {"top_logprobs": [self._entry(*pair, is_first) for pair in token.likeliest]}
            for token, is_first, *_ in scored
        ]
        return {"content": content, "refusal": None}

    def _entry(self, token: int, logprob: float | None, is_first: bool) -> Json:
        data = list(self._vocabulary.bytes_of(token, is_first)) or None
        return {"token": self._name(token, is_first), "logprob": logprob, "bytes": data}
