"""A model behind an OpenAI-compatible chat API."""

import os
from collections.abc import Iterator, Sequence
from contextlib import contextmanager, suppress
from typing import Any

import openai

from warpsmith.errors import BadInput, MissingKey, ProviderFailed
from warpsmith.storage.records import Reply

REPLY_SECONDS = 900  # a reasoning model may think for many minutes
GREETING_SECONDS = 10
RETRIES = 4
MAX_ERROR_CHARACTERS = 300


class Chat:
    def __init__(self, model: str, max_tokens: int | None = None) -> None:
        self.model = model
        self._limit = {"max_tokens": max_tokens} if max_tokens else {}
        self._key = os.environ.get("OPENAI_API_KEY", "").strip()
        url = os.environ.get("OPENAI_BASE_URL", "").strip()
        if not self._key and not url:
            raise MissingKey(
                "--model needs a provider. Set OPENAI_API_KEY, or OPENAI_BASE_URL for a server of "
                "your own. Without --model, the search uses the library."
            )
        if url and not url.startswith(("http://", "https://")):
            raise BadInput(
                "OPENAI_BASE_URL must start with http:// or https://, and often ends in /v1."
            )
        if not (self._key.isascii() and self._key.isprintable()):
            raise MissingKey("OPENAI_API_KEY holds characters that no key has. Copy it again.")
        try:
            self._client = openai.OpenAI(
                api_key=self._key or "none",  # the client insists on one; local servers do not
                base_url=url or "https://api.openai.com/v1",
                timeout=REPLY_SECONDS,
                max_retries=RETRIES,
            )
        except Exception as error:  # its HTTP library's errors are not part of its interface
            raise BadInput(f"OPENAI_BASE_URL is not a URL ({error}). Correct it.") from error
        self.url = str(self._client.base_url.copy_with(username=None, password=None))

    def greet(self) -> None:
        """Finds a wrong address or key before minutes are spent on the baseline."""
        client = self._client.with_options(timeout=GREETING_SECONDS, max_retries=0)
        with self._explained():
            try:
                client.models.with_raw_response.list()
            except openai.APIStatusError as error:
                # Not every server lists its models, and a key may be limited to chat.
                if error.status_code == 401 and "scope" not in error.message.lower():
                    raise

    def ask(self, messages: Sequence[dict[str, str]]) -> Reply:
        with self._explained():
            try:
                body = self._request(messages)
            except openai.BadRequestError as error:
                if "max_tokens" not in self._limit or "max_tokens" not in error.message:
                    raise
                self._limit = {"max_completion_tokens": self._limit["max_tokens"]}
                body = self._request(messages)
        with suppress(LookupError, TypeError, AttributeError, ValueError):
            choice, usage = body["choices"][0], body.get("usage") or {}
            text = choice["message"].get("content") or ""
            return Reply(
                model=self.model,
                messages=tuple(messages),
                text=text.replace("\0", "").encode(errors="replace").decode(),
                cut_off=choice.get("finish_reason") == "length",
                prompt_tokens=usage.get("prompt_tokens"),
                completion_tokens=usage.get("completion_tokens"),
            )
        raise ProviderFailed(
            f"{self.url} answered with no chat completion: {self._quoted(body)}. "
            "Check OPENAI_BASE_URL and --model."
        )

    def _request(self, messages: Any) -> Any:
        options: dict[str, Any] = dict(self._limit)
        completions = self._client.chat.completions.with_raw_response
        response = completions.create(model=self.model, messages=messages, **options).http_response
        try:
            return response.json()
        except ValueError:
            return response.text

    @contextmanager
    def _explained(self) -> Iterator[None]:
        try:
            yield
        except openai.AuthenticationError as error:
            problem = "refused the key" if self._key else "needs a key"
            raise MissingKey(f"{self.url} {problem}. Set OPENAI_API_KEY to a valid one.") from error
        except openai.APIConnectionError as error:
            raise ProviderFailed(
                f"Cannot reach {self.url}: {self._quoted(error.__cause__ or error)}. "
                "Start the server, or correct OPENAI_BASE_URL."
            ) from error
        except openai.APIStatusError as error:
            raise ProviderFailed(
                f"{self.url} answered {error.status_code} for the model {self.model!r}: "
                f"{self._quoted(error.body or error.message)}. Check --model and the provider."
            ) from error

    def _quoted(self, words: object) -> str:
        text = " ".join(str(words).split())
        return (text.replace(self._key, "[key]") if self._key else text)[:MAX_ERROR_CHARACTERS]
