"""A model behind an OpenAI-compatible chat API."""

import os
import random
from collections.abc import Callable, Mapping
from contextlib import suppress
from email.utils import parsedate_to_datetime
from time import sleep, time
from typing import Any

import openai

from warpsmith.agent.provider.completion import Refusal, api_key, quoted, reply_in
from warpsmith.errors import BadInput, MissingKey, ProviderFailed
from warpsmith.storage.exchange import Reply

REPLY_SECONDS = 900  # a reasoning model may think for many minutes
GREETING_SECONDS = 10
RETRIES = 5
FIRST_PAUSE_SECONDS = 1.0
LONGEST_PAUSE_SECONDS = 600  # a provider that asks for more has failed

Body = dict[str, Any]


class Chat:
    """Threads may share one."""

    def __init__(self, note: Callable[[str], None] = lambda _: None) -> None:
        self._note = note
        self._failed_models: set[str] = set()
        self._refuse_max_tokens: set[str] = set()
        self._overflowed: set[str] = set()
        key, url = api_key(), os.environ.get("OPENAI_BASE_URL", "").strip()
        if not key and not url:
            raise MissingKey(
                "--model needs a provider. Set OPENAI_API_KEY, or OPENAI_BASE_URL for a server of "
                "your own, or write the requests to a file with --batch. Without --model, the "
                "search uses the library."
            )
        if url and not url.startswith(("http://", "https://")):
            raise BadInput(
                "OPENAI_BASE_URL must start with http:// or https://, and often ends in /v1."
            )
        if not (key.isascii() and key.isprintable()):
            raise MissingKey("OPENAI_API_KEY holds characters that no key has. Copy it again.")
        try:
            self._client = openai.OpenAI(
                api_key=key or "none",  # the client insists on one; local servers do not
                base_url=url or "https://api.openai.com/v1",
                timeout=REPLY_SECONDS,
                max_retries=0,  # its own would retry a spent quota, and miss an error in a 200
            )
        except Exception as error:  # its HTTP library's errors are not part of its interface
            raise BadInput(
                f"OPENAI_BASE_URL is not a URL ({quoted(error)}). Correct it."
            ) from error
        self.url = quoted(self._client.base_url.copy_with(username=None, password=None, query=None))

    def greet(self) -> None:
        """Finds a wrong address or key before minutes are spent on the baseline."""
        try:
            self._client.with_options(timeout=GREETING_SECONDS).models.with_raw_response.list()
        except openai.APIConnectionError as error:
            raise self._unreachable(error) from error
        except openai.APIStatusError as error:
            # Not every server lists its models, and a key may be limited to chat.
            if error.status_code == 401 and "scope" not in error.message.lower():
                raise self._bad_key() from error

    def ask(self, body: Body, fallback: str | None = None) -> Reply:
        """Once a model has failed, its fallback is asked."""
        model = body["model"]
        if not (fallback and model in self._failed_models):
            try:
                return self._insist(body)
            except ProviderFailed as error:
                if not fallback:
                    raise
                if model not in self._failed_models:
                    self._failed_models.add(model)
                    self._note(f"{error} Going on with {fallback}.")
        return self._insist({**body, "model": fallback})

    def _insist(self, body: Body) -> Reply:
        model, tries = body["model"], 0
        while True:
            if model in self._refuse_max_tokens:
                body = {
                    k.replace("max_tokens", "max_completion_tokens"): v for k, v in body.items()
                }
            pause = FIRST_PAUSE_SECONDS * 2**tries * random.uniform(0.5, 1)
            try:
                status, headers, answer = self._post(body)
                return self._noted(reply_in(status, answer, model, body["messages"]))
            except openai.APIConnectionError as error:
                failure = self._unreachable(error)
            except Refusal as refusal:
                if refusal.names_max_tokens and "max_tokens" in body:
                    self._refuse_max_tokens.add(model)
                    continue
                if refusal.status == 401:
                    raise self._bad_key() from None
                failure = ProviderFailed(
                    f"{self.url} answered {refusal.status} for the model {model!r}, with no chat "
                    f"completion: {refusal}. {_cure(refusal.status)}"
                )
                if not refusal.is_passing:
                    raise failure from None
                pause = _asked_pause(headers) or pause
            if tries == RETRIES or pause > LONGEST_PAUSE_SECONDS:
                raise failure
            sleep(pause)
            tries += 1

    def _noted(self, reply: Reply) -> Reply:
        """Once for each model, since a shorter brief makes for worse kernels."""
        if reply.overflow and reply.model not in self._overflowed:
            self._overflowed.add(reply.model)
            cause = reply.text if reply.overflow == "refused" else "the server dropped part of it"
            self._note(
                f"A request was too long for {reply.model}: {cause}. Later ones will say less, "
                "so give the model a larger context window if you can."
            )
        return reply

    def _post(self, body: Body) -> tuple[int, Mapping[str, str], Any]:
        completions = self._client.chat.completions.with_raw_response
        try:
            response = completions.create(
                model=body["model"], messages=body["messages"], extra_body=body
            ).http_response
        except openai.APIStatusError as error:
            response = error.response
        try:
            return response.status_code, response.headers, response.json()
        except ValueError:
            return response.status_code, response.headers, response.text

    def _bad_key(self) -> MissingKey:
        problem = "refused the key" if api_key() else "needs a key"
        return MissingKey(f"{self.url} {problem}. Set OPENAI_API_KEY to a valid one.")

    def _unreachable(self, error: Exception) -> ProviderFailed:
        return ProviderFailed(
            f"Cannot reach {self.url}: {quoted(error.__cause__ or error)}. "
            "Start the server, or correct OPENAI_BASE_URL."
        )


def _cure(status: int) -> str:
    if status in (404, 405):
        return "Check the model's name, and OPENAI_BASE_URL, which often ends in /v1."
    return "Check the model's name, your credit and the provider."


def _asked_pause(headers: Mapping[str, str]) -> float | None:
    """`Retry-After` is a number of seconds, or a date."""
    with suppress(KeyError, ValueError):
        return max(0.0, float(headers["retry-after-ms"]) / 1000)
    with suppress(KeyError, ValueError):
        return max(0.0, float(headers["retry-after"]))
    with suppress(KeyError, ValueError):
        return max(0.0, parsedate_to_datetime(headers["retry-after"]).timestamp() - time())
    return None
