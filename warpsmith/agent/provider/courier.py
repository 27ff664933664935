"""Carries requests to the provider in the background, while the device judges earlier replies."""

from collections.abc import Callable
from contextlib import suppress
from queue import Empty, SimpleQueue
from threading import Semaphore, Thread
from typing import TYPE_CHECKING

from warpsmith.agent.provider.completion import request_body
from warpsmith.storage.database import Database
from warpsmith.storage.exchange import Request
from warpsmith.storage.mail import deliver
from warpsmith.storage.plan import Plan

if TYPE_CHECKING:
    from warpsmith.agent.provider.chat import Chat

MAX_CALLS = 16  # at one time, over all the runs of a bench


class Courier:
    def __init__(self, database: Database, note: Callable[[str], None]) -> None:
        self.error: Exception | None = None
        """After one, nothing more is sent. The calls under way still deliver."""
        self._database = database
        self._note = note
        self._chat: Chat | None = None
        self._sent: set[str] = set()
        self._under_way = 0
        self._ended: SimpleQueue[None] = SimpleQueue()
        self._slots = Semaphore(MAX_CALLS)

    def prepare(self, plan: Plan) -> None:
        if plan.model and not plan.batch and not self._chat:
            # Imported here, because the client takes a second to load and other runs need none.
            from warpsmith.agent.provider.chat import Chat

            self._chat = Chat(self._note)
            self._chat.greet()

    def send(self, request: Request, plan: Plan) -> None:
        if not plan.batch and request.key not in self._sent:
            self._sent.add(request.key)
            self._under_way += 1
            # A daemon, so that Ctrl-C does not wait for a model that is still thinking.
            Thread(target=self._carry, args=(request, plan), daemon=True).start()

    @property
    def is_busy(self) -> bool:
        """Whether a call is under way, or has ended since the last wait."""
        return self._under_way > 0

    def wait(self, seconds: float) -> None:
        """Until a call has ended, or the time is up."""
        with suppress(Empty):
            while self._under_way:
                self._ended.get(timeout=seconds)
                self._under_way, seconds = self._under_way - 1, 0

    def _carry(self, request: Request, plan: Plan) -> None:
        assert self._chat is not None
        try:
            with self._slots:
                if not self.error:
                    body = request_body(plan, request.messages)
                    reply = self._chat.ask(body, plan.fallback_model)
                    deliver(self._database, request.key, reply)
        except Exception as error:  # the main thread reports it
            self.error = self.error or error
        finally:
            self._ended.put(None)
