"""Reads a chat API's answer, whether it came over HTTP or in a batch's results."""

import math
import os
import re
from contextlib import suppress
from typing import Any

from warpsmith.storage.exchange import CHARACTERS_PER_TOKEN, Messages, Reply, characters_in
from warpsmith.storage.plan import Plan

MAX_ERROR_CHARACTERS = 300
# No tokenizer packs a brief this tightly, so the server has dropped part of it, as Ollama does.
TRUNCATED_CHARACTERS_PER_TOKEN = 7
SHORTEST_SECRET = 8  # stand-ins for a key, such as "none" and "EMPTY", also occur in code
_BUSY = (408, 409, 429)
_OVERFLOW = re.compile(
    r"context[ _](length|size|window)|maximum (model|context)|max_model_len|"
    r"(prompt|input) is too long|too many (input )?tokens|request too large",
    re.IGNORECASE,
)
_FILTERED = re.compile(r"invalid_prompt|content_(filter|policy)|moderation|flagged", re.IGNORECASE)


class Refusal(Exception):
    """An answer that holds no completion."""

    def __init__(self, status: int, body: object) -> None:
        error = body.get("error") or body if isinstance(body, dict) else body
        code = error.get("code") if isinstance(error, dict) else None
        # OpenRouter has sent 200 by the time that the model's host fails.
        self.status = code if status == 200 and isinstance(code, int) else status
        self._text = str(error)
        self._is_error = error is not body
        super().__init__(quoted(_words(error)).rstrip("."))

    @property
    def is_overflow(self) -> bool:
        if self.status == 200 and not self._is_error:  # the words may be the model's own
            return False
        if self.status == 429:  # a rate limit speaks of too many tokens too, and it passes
            return "request too large" in self._text.lower()
        return self.status == 413 or bool(_OVERFLOW.search(self._text))

    @property
    def is_filtered(self) -> bool:
        """It concerns this one request, so the others can go on."""
        return self.status in (400, 403) and bool(_FILTERED.search(self._text))

    @property
    def is_passing(self) -> bool:
        if "insufficient_quota" in self._text:
            return False
        return self.status in _BUSY or self.status >= 500 or (self.status == 200 and self._is_error)

    @property
    def names_max_tokens(self) -> bool:
        return self.status in (400, 422) and "max_tokens" in self._text


def request_body(plan: Plan, messages: Messages) -> dict[str, Any]:
    """Without sampling parameters or `n`, which reasoning models and many servers refuse."""
    limit = {str(plan.limit_field): plan.max_tokens} if plan.max_tokens else {}
    return {"model": plan.model, "messages": list(messages), **limit}


def reply_in(status: int, body: Any, model: str, messages: Messages) -> Reply:
    """Raises Refusal, unless the answer is a completion or finds fault with this request alone."""
    with suppress(LookupError, TypeError, AttributeError):
        choice = body["choices"][0]
        if choice.get("error"):
            body = choice
        elif status == 200:
            return _reply(choice, body.get("usage"), model, messages)
    refusal = Refusal(status, body)
    if refusal.is_overflow:
        return Reply(model=model, text=str(refusal), overflow="refused")
    if refusal.is_filtered:
        return Reply(model=model, text=str(refusal), is_filtered=True)
    raise refusal


def quoted(words: object) -> str:
    return " ".join(_storable(str(words)).split())[:MAX_ERROR_CHARACTERS]


def api_key() -> str:
    return os.environ.get("OPENAI_API_KEY", "").strip()


def _reply(choice: Any, usage: Any, model: str, messages: Messages) -> Reply:
    message, sent = choice["message"], characters_in(messages)
    text = message.get("content") or ""
    if not isinstance(text, str):  # a list of parts, of which reasoning is one kind
        text = "".join(part["text"] for part in text if part.get("type") == "text")
    thought = str(message.get("reasoning") or message.get("reasoning_content") or "")
    prompt, completion, cost = (
        _amount(usage, name) for name in ("prompt_tokens", "completion_tokens", "cost")
    )
    is_truncated = prompt and prompt * TRUNCATED_CHARACTERS_PER_TOKEN < sent
    return Reply(
        model=model,
        text=_storable(text),
        cut_off=choice.get("finish_reason") == "length" or not text,
        overflow="truncated" if is_truncated else None,
        prompt_tokens=int(prompt or sent / CHARACTERS_PER_TOKEN),
        completion_tokens=int(completion or len(text + thought) / CHARACTERS_PER_TOKEN),
        is_estimated=not prompt or completion is None,
        cost=cost,
    )


def _words(error: object) -> object:
    """An error's message with its code, in place of the whole object."""
    if not isinstance(error, dict) or not (message := error.get("message") or error.get("detail")):
        return error
    # OpenRouter's own message says only that the model's host failed.
    details = [error.get("code"), error.get("metadata")]
    notes = [str(detail) for detail in details if detail and not isinstance(detail, int)]
    return f"{message} ({', '.join(notes)})" if notes else message


def _amount(usage: Any, name: str) -> float | None:
    with suppress(LookupError, TypeError, ValueError, OverflowError):
        if 0 <= (value := float(usage[name])) < math.inf:
            return value
    return None


def _storable(text: str) -> str:
    """Without the key, which a server may echo, and without what a database would refuse."""
    if len(key := api_key()) >= SHORTEST_SECRET:
        text = text.replace(key, "[key]")
    return text.replace("\0", "").encode(errors="replace").decode()
