"""A pool's builders: one actor on each node where it holds a GPU, or has lately built."""

import threading
import time
from collections.abc import Collection
from concurrent.futures import FIRST_COMPLETED, Future, ThreadPoolExecutor, wait
from dataclasses import dataclass, field
from typing import Any

from warpsmith.evaluators.order import Order
from warpsmith.workers import actors
from warpsmith.workers.worker import BuildWorker

MOST_UNDER_WAY = 256  # each takes a thread here, which only waits
TRIES = 3
KEEP_SECONDS = 60


@dataclass(eq=False)
class _Builder:
    node: str
    actor: Any
    orders: int = 0
    used: float = field(default_factory=time.monotonic)


class Building:
    """A build only saves time, so one that cannot be had is empty."""

    def __init__(self) -> None:
        self._lock = threading.Lock()
        self._builders: dict[str, _Builder] = {}
        self._places: Collection[str] = ()
        self._closed: Future[str] = Future()
        self._threads = ThreadPoolExecutor(MOST_UNDER_WAY)

    def submit(self, order: Order) -> Future[str]:
        return self._threads.submit(self._build, order)

    def follow(self, held: Collection[str], live: Collection[str], ahead: bool) -> None:
        """With `ahead`, they load while the baseline compiles. A CPU run seldom needs any."""
        with self._lock:
            self._places = set(held) or sorted(live)[:1]
            for node in held if ahead else ():
                self._on(node).used = time.monotonic()
            spare = [
                each
                for each in self._builders.values()
                if each.node not in held and not each.orders
                if each.node not in live or time.monotonic() > each.used + KEEP_SECONDS
            ]
            for each in spare:
                del self._builders[each.node]
        idle = [each.actor for each in spare]
        actors.dismiss(idle, idle)

    def close(self) -> list[Any]:
        """Gives the actors that are left."""
        self._closed.set_result("")
        self._threads.shutdown()
        return [each.actor for each in self._builders.values()]

    def _build(self, order: Order) -> str:
        failed: list[str] = []
        while len(failed) < TRIES and (builder := self._take(failed)):
            answer: Future[str] = builder.actor.build.remote(order).future()
            wait([answer, self._closed], return_when=FIRST_COMPLETED)
            if not answer.done():
                break
            error = answer.exception()
            with self._lock:
                builder.orders, builder.used = builder.orders - 1, time.monotonic()
                if actors.is_death(error) and self._builders.get(builder.node) is builder:
                    del self._builders[builder.node]
            if not error:
                return answer.result()
            failed.append(builder.node)
        return ""

    def _take(self, failed: list[str]) -> _Builder | None:
        def burden(node: str) -> tuple[bool, int]:
            return node in failed, self._builders[node].orders if node in self._builders else 0

        with self._lock:
            if self._closed.done() or not self._places:
                return None
            builder = self._on(min(self._places, key=burden))
            builder.orders += 1
            return builder

    def _on(self, node: str) -> _Builder:
        if node not in self._builders:
            self._builders[node] = _Builder(node, actors.start(BuildWorker, [node]))
        return self._builders[node]
