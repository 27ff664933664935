"""Speaks to a service over HTTP. It needs neither torch nor the service's own packages."""

import json
import os
import time
from collections.abc import Callable, Mapping
from typing import TypeVar
from urllib.parse import quote

import httpx
from pydantic import ValidationError

from warpsmith.errors import BadInput, ServiceFailed, UnknownName
from warpsmith.service.api.replies import Event, Events, JobWithFailure, Reply

URL, TOKEN = "WARPSMITH_URL", "WARPSMITH_TOKEN"
USUAL_URL = "http://127.0.0.1:8080"
TIMEOUT = httpx.Timeout(60, connect=10)  # a write may wait 30 s for SQLite
POLL_SECONDS = 0.5
PATIENCE_SECONDS = 600  # for a service that restarts, perhaps with a new image
_LOOPBACK = ("127.0.0.1", "::1", "localhost")

Answer = TypeVar("Answer", bound=Reply)


class Client:
    def __init__(self) -> None:
        url, token = _url(), os.environ.get(TOKEN, "").strip()
        if not (token.isascii() and token.isprintable()):
            raise BadInput(f"{TOKEN} holds more than a token. Set it to the text that starts ws_.")
        self.url = str(url).rstrip("/")
        try:
            self._http = httpx.Client(
                base_url=url,
                headers={"Authorization": f"Bearer {token}"} if token else {},
                timeout=TIMEOUT,
                trust_env=url.host not in _LOOPBACK,  # a proxy must not be given a local token
            )
        except (OSError, ValueError, ImportError, httpx.InvalidURL) as error:
            raise BadInput(
                f"Cannot connect as the environment says: {error}. Check HTTPS_PROXY, ALL_PROXY "
                "and SSL_CERT_FILE."
            ) from None

    def close(self) -> None:
        self._http.close()

    def get(self, kind: type[Answer], *path: object, **query: str | int | None) -> Answer:
        given = {name: _utf8(value) for name, value in query.items() if value is not None}
        return self._read(kind, self._request("GET", path, query=given))

    def send(
        self,
        kind: type[Answer],
        *path: object,
        body: Mapping[str, object] | None = None,
        method: str = "POST",
    ) -> Answer:
        return self._read(kind, self._request(method, path, body=body))

    def delete(self, *path: object) -> None:
        if self._request("DELETE", path).status_code != httpx.codes.NO_CONTENT:
            raise self._is_no_service("something else")

    def follow(
        self, number: int, show: Callable[[Event], None], note: Callable[[str], None]
    ) -> JobWithFailure:
        """Shows each event once, until the job has ended. It waits for a service that restarts."""
        job = self.get(JobWithFailure, "jobs", number)
        after, told, last_answer = 0, "", time.monotonic()
        while True:
            try:
                # After the job, so that an ended one's last events are not missed.
                while events := self.get(Events, "jobs", number, "events", after=after).events:
                    for event in events:
                        show(event)
                    after = events[-1].id
                if job.ended:
                    return job
                state, last_answer = job.reason if job.is_unserved else "", time.monotonic()
                if state and state != told:
                    note(state)
                told = state
                time.sleep(POLL_SECONDS)
                job = self.get(JobWithFailure, "jobs", number)
            except ServiceFailed:
                if time.monotonic() - last_answer > PATIENCE_SECONDS:
                    raise
                if told != (state := f"{self.url} does not answer. Waiting for it."):
                    note(told := state)
                time.sleep(POLL_SECONDS)

    def _request(
        self,
        method: str,
        path: tuple[object, ...],
        query: Mapping[str, str] | None = None,
        body: Mapping[str, object] | None = None,
    ) -> httpx.Response:
        try:
            response = self._http.request(
                method,
                "/".join(["api", *map(_segment, path)]),
                params=query,
                content=None if body is None else json.dumps(body),
                headers={} if body is None else {"Content-Type": "application/json"},
            )
        except httpx.HTTPError as error:
            cause = str(error).rstrip(".") or type(error).__name__
            if method == "GET" or isinstance(error, httpx.ConnectError | httpx.ConnectTimeout):
                cure = f"Start `warpsmith service`, or set {URL} to its address."
            else:
                cure = "It may have done what was asked, so look before you ask again."
            raise ServiceFailed(f"No answer came from {self.url}: {cause}. {cure}") from None
        if response.is_success:
            return response
        try:
            message = str(response.json()["error"]["message"])
        except (ValueError, LookupError, TypeError):
            raise self._is_no_service(f"{response.status_code} {response.reason_phrase}") from None
        raise (BadInput if response.is_client_error else ServiceFailed)(message)

    def _read(self, kind: type[Answer], response: httpx.Response) -> Answer:
        try:
            return kind.model_validate_json(response.content, extra="ignore")  # a newer one's
        except ValidationError:
            raise self._is_no_service("something else") from None

    def _is_no_service(self, answer: str) -> ServiceFailed:
        return ServiceFailed(
            f"{self.url} answered with {answer}, and not as warpsmith's service does. "
            f"Check {URL}, and any proxy in between."
        )


def _url() -> httpx.URL:
    try:
        url = httpx.URL(os.environ.get(URL, "").strip() or USUAL_URL)
        is_plain = not (url.userinfo or url.query or url.fragment) and 0 < (url.port or 1) < 2**16
        if url.scheme in ("http", "https") and url.host.encode("idna") and is_plain:
            return url
    except (httpx.InvalidURL, UnicodeError):
        pass
    raise BadInput(f"{URL} must be like {USUAL_URL}, without a password. The token is {TOKEN}.")


def _utf8(value: object) -> str:
    return str(value).encode(errors="replace").decode()


def _segment(value: object) -> str:
    """However they are escaped, a slash or dots would lead to another route."""
    if "/" in (text := _utf8(value)) or not text.strip("."):
        raise UnknownName(f"Nothing is named {text!r}. A name has letters, and no slash.")
    return quote(text, safe="")
