"""The requests of one `map`, from when they are known until they are answered."""

import math
import threading
import time
from collections import deque
from collections.abc import Callable, Iterable, Iterator
from concurrent.futures import Future
from dataclasses import dataclass
from queue import SimpleQueue
from typing import Any

from warpsmith.errors import WarpsmithError
from warpsmith.evaluators.evaluation import Evaluation
from warpsmith.workers import actors
from warpsmith.workers.doubt import needs_second_opinion
from warpsmith.workers.hold import Hold
from warpsmith.workers.holdings import Holdings

MOST_LOSSES = 3  # of workers that were at one request


@dataclass(eq=False)
class _Errand:
    position: int
    request: Callable[[Any], object]
    sent: float = 0.0
    node: str = ""
    """Where it was last."""
    losses: int = 0
    first_opinion: Evaluation | None = None


class Batch:
    def __init__(self, holdings: Holdings, may_lose_nodes: bool) -> None:
        self._holdings = holdings
        self._may_lose_nodes = may_lose_nodes
        self._new: deque[_Errand] = deque()
        self._again: list[_Errand] = []
        self._running: set[_Errand] = set()
        self._seconds, self._answered = 0.0, 0
        self._is_all_known = self._is_over = False
        self._news: SimpleQueue[tuple[_Errand, Future[Any]] | Exception | None] = SimpleQueue()

    def answers(self, requests: Iterable[Callable[[Any], object]]) -> Iterator[tuple[int, Any]]:
        """A request is sent only from here, so a caller who stops reading starts no more."""
        threading.Thread(target=self._read, args=[requests], daemon=True).start()
        try:
            while not self._is_all_known or self._new or self._again or self._running:
                self._send_all()
                news = self._news.get()
                if isinstance(news, Exception):
                    raise news
                if news:
                    yield from self._settle(*news)
        finally:
            self._is_over = True

    def wants(self) -> int:
        """As many devices as would each have work for as long as a worker takes to start."""
        running, now = tuple(self._running), time.monotonic()
        count = len(self._new) + len(self._again) + len(running)
        typical = max([self._seconds / (self._answered or 1), *(now - e.sent for e in running)])
        worthwhile = math.ceil(count * typical / (self._holdings.start_seconds or math.inf))
        return max(1, min(count, worthwhile))

    def wake(self, failure: Exception | None = None) -> None:
        self._news.put(failure)

    def _read(self, requests: Iterable[Callable[[Any], object]]) -> None:
        """In a thread, since the next request may wait for its build."""
        try:
            for position, request in enumerate(requests):
                if self._is_over:
                    return
                self._new.append(_Errand(position, request))
                self.wake()
        except Exception as error:
            self.wake(error)
        else:
            self._is_all_known = True
            self.wake()

    def _send_all(self) -> None:
        for errand in list(self._again):
            if hold := self._holdings.take(shunned=errand.node):
                self._again.remove(errand)
                self._send(errand, hold)
        while self._new and (hold := self._holdings.take()):
            self._send(self._new.popleft(), hold)

    def _send(self, errand: _Errand, hold: Hold) -> None:
        errand.sent, errand.node = time.monotonic(), hold.node
        self._running.add(errand)
        hold.send(errand.request, lambda answer: self._news.put((errand, answer)))

    def _settle(self, errand: _Errand, done: Future[Any]) -> Iterator[tuple[int, Any]]:
        self._running.remove(errand)
        if error := done.exception():
            if not actors.is_death(error):
                raise actors.failure("A worker failed", error) from error
            errand.losses += 1
            if errand.losses == MOST_LOSSES:
                raise actors.failure(f"{MOST_LOSSES} workers died at one request", error) from error
            self._holdings.check_the_idle()
            self._again.append(errand)
            return
        answer = done.result()
        if isinstance(answer, WarpsmithError):
            raise answer
        self._seconds += time.monotonic() - errand.sent
        self._answered += 1
        if errand.first_opinion:
            yield errand.position, answer.after(errand.first_opinion)
        elif self._may_lose_nodes and needs_second_opinion(answer):
            errand.first_opinion = answer
            self._again.append(errand)
        else:
            yield errand.position, answer
