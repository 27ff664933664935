"""Sends one streamed request. By aiohttp, which parses HTTP in C and so keeps up with a GPU."""

from collections.abc import AsyncIterator, Callable, Iterator
from contextlib import asynccontextmanager
from time import perf_counter
from typing import Any
from urllib.parse import urlsplit

import aiohttp
from pydantic import SecretStr

from warpsmith.errors import BadInput, MissingKey, ProviderFailed
from warpsmith.serving.load.answer import Answer, Failure
from warpsmith.serving.load.events import BadAnswer, CountTokens, Events, error_message
from warpsmith.serving.load.prompts import Prompt
from warpsmith.value import Value

IDLE_SECONDS = 1  # well under a server's own, so that no request meets a closing connection
LONGEST_ERROR = 1 << 16


class Requests(Value, frozen=True):
    url: str
    key: SecretStr | None = None
    model: str | None = None
    """By default, the first that the server lists."""
    chat: bool = False
    max_tokens: int = 128
    temperature: float | None = None
    ignore_eos: bool = True
    timeout: float = 300


class Sender:
    def __init__(
        self,
        session: aiohttp.ClientSession,
        requests: Requests,
        prompts: Iterator[Prompt],
        count: CountTokens | None,
    ) -> None:
        self._session = session
        self._requests = requests
        self._prompts = prompts
        self._count = count
        self._base = base_url(requests.url)
        self._url = f"{self._base}/{'chat/' if requests.chat else ''}completions"
        self._fields: dict[str, Any] = {
            "model": requests.model,
            "max_tokens": requests.max_tokens,
            "stream": True,
            "stream_options": {"include_usage": True},
        }
        if requests.temperature is not None:
            self._fields["temperature"] = requests.temperature
        if requests.ignore_eos:
            self._fields["ignore_eos"] = True

    async def send(self) -> Answer | Failure:
        prompt = next(self._prompts)
        messages = [{"role": "user", "content": prompt}]
        body = self._fields | (
            {"messages": messages} if self._requests.chat else {"prompt": prompt}
        )
        events = Events(perf_counter())
        try:
            async with self._session.post(self._url, json=body, allow_redirects=False) as response:
                await _require_success(response)
                if response.content_type != "text/event-stream":
                    raise BadAnswer("malformed", f"It sent {response.content_type}, not a stream.")
                while data := await response.content.readany():
                    events.feed(data, perf_counter())
            return events.answer(perf_counter(), self._requests.max_tokens, self._count)
        except (BadAnswer, TimeoutError, aiohttp.ClientError) as error:
            return self._failure(events.sent, error)

    async def warm_up(self, note: Callable[[str], None]) -> None:
        """One request that is not measured. It also finds the fields that this server takes."""
        self._fields["model"] = self._fields["model"] or await self._first_model()
        while isinstance(result := await self.send(), Failure):
            refused = [
                name
                for name in ("ignore_eos", "stream_options")
                if name in self._fields and name in result.reason
            ]
            if result.kind not in ("http_400", "http_422"):
                raise self._error(result)
            if refused:
                del self._fields[refused[0]]
                note(f"The server refuses {refused[0]}, so requests go without it.")
            elif "max_tokens" in self._fields and "max_completion_tokens" in result.reason:
                self._fields["max_completion_tokens"] = self._fields.pop("max_tokens")
            else:
                raise self._error(result)

    async def _first_model(self) -> str:
        try:
            async with self._session.get(f"{self._base}/models", allow_redirects=False) as response:
                await _require_success(response)
                return str((await response.json(content_type=None))["data"][0]["id"])
        except (BadAnswer, TimeoutError, aiohttp.ClientError) as error:
            if (failure := self._failure(0, error)).kind != "http_404":
                raise self._error(failure) from None
        except (ValueError, TypeError, LookupError):
            pass
        raise BadInput(f"{self._base}/models lists no model. Check the URL, or give --model.")

    def _failure(self, sent: float, error: Exception) -> Failure:
        if isinstance(error, BadAnswer):
            kind, reason = error.kind, str(error)
        elif isinstance(error, TimeoutError):
            kind, reason = "timeout", f"No whole answer came in {self._requests.timeout:g} s."
        else:
            kind = "cut_off" if isinstance(error, aiohttp.ClientPayloadError) else "connection"
            reason = str(error)
        if key := self._requests.key:  # some servers quote it
            reason = reason.replace(key.get_secret_value(), "***")
        return Failure(sent, perf_counter(), kind, reason)

    def _error(self, failure: Failure) -> BadInput | ProviderFailed:
        cause = f"The first request to {self._base} failed ({failure.kind}): {failure.reason}"
        cause = cause.rstrip(".")
        if failure.kind in ("http_401", "http_403"):
            return MissingKey(f"{cause}. Name the variable that holds its key with --key-from.")
        if failure.kind.startswith(("http_3", "http_4")) and failure.kind != "http_429":
            return BadInput(f"{cause}. Check the URL, --model, --chat and the lengths.")
        return ProviderFailed(f"{cause}. Check that the server is running and ready.")


async def _require_success(response: aiohttp.ClientResponse) -> None:
    if response.status != 200:
        body = b""
        while len(body) < LONGEST_ERROR and (data := await response.content.readany()):
            body += data
        raise BadAnswer(f"http_{response.status}", error_message(body) or str(response.reason))


def base_url(url: str) -> str:
    """As the `openai` client takes it. A bare host gets /v1."""
    try:
        parts = urlsplit(url)
        is_valid = parts.scheme in ("http", "https") and parts.hostname and parts.port != 0
    except ValueError:
        is_valid = False
    if not is_valid or parts.username or parts.password or parts.query or parts.fragment:
        raise BadInput("The URL must be like http://127.0.0.1:8000/v1, with no login or query.")
    path = parts.path.rstrip("/").removesuffix("/chat/completions").removesuffix("/completions")
    return parts._replace(path=path or "/v1").geturl()


@asynccontextmanager
async def open_sender(
    requests: Requests,
    prompts: Iterator[Prompt],
    note: Callable[[str], None],
    count: CountTokens | None = None,
) -> AsyncIterator[Sender]:
    headers = {"Accept-Encoding": "identity"}  # a compressor would hold tokens back
    if requests.key:
        headers["Authorization"] = f"Bearer {requests.key.get_secret_value()}"
    async with aiohttp.ClientSession(
        connector=aiohttp.TCPConnector(limit=0, keepalive_timeout=IDLE_SECONDS),
        timeout=aiohttp.ClientTimeout(total=requests.timeout),
        headers=headers,
    ) as session:
        sender = Sender(session, requests, prompts, count)
        await sender.warm_up(note)
        yield sender
