"""One device that a pool holds or has asked for, and the worker on it."""

import math
import time
from collections.abc import Callable, Collection
from concurrent.futures import Future
from functools import partial
from typing import Any

from warpsmith.errors import WarpsmithError
from warpsmith.evaluators.device import Device
from warpsmith.workers import actors
from warpsmith.workers.group import Group
from warpsmith.workers.worker import Worker


class Hold:
    """Ray runs the callbacks on its own thread, so they must neither block nor call Ray."""

    def __init__(
        self, group: Group, nodes: Collection[str], changed: Callable[["Hold"], None]
    ) -> None:
        self.asked_of = frozenset(nodes)
        self.node = ""
        """Empty until Ray has given it a device."""
        self.start_seconds = 0.0
        self.is_ready = False
        """Whether the pool has accepted its device."""
        self.is_busy = False
        self.is_leaving = False
        self.is_lost = False
        self.used = -math.inf
        """When it last answered a request. Infinite while it is at one."""
        self.idle_since = time.monotonic()
        self._changed = changed
        self.actor = actors.start(Worker, nodes, group.grace_seconds, **group.resources)
        self.actor.node.remote().future().add_done_callback(self._placed)
        self.loaded: Future[Device | WarpsmithError] = self.actor.load.remote(group.type).future()
        self.loaded.add_done_callback(self._loaded)

    @property
    def is_idle(self) -> bool:
        return self.is_ready and not (self.is_busy or self.is_lost)

    @property
    def stays(self) -> bool:
        return not (self.is_leaving or self.is_lost)

    def send(
        self, request: Callable[[Any], object], deliver: Callable[[Future[Any]], None]
    ) -> None:
        """The caller has marked it busy. It is free again by the time of the delivery."""
        try:
            answer: Future[Any] = self.actor.answer.remote(request).future()
        except BaseException:
            self.is_busy = False
            raise
        self.used = math.inf
        answer.add_done_callback(partial(self._answered, deliver))

    def ping(self) -> None:
        """It is busy until it proves to be alive."""
        self.is_busy = True
        self.actor.node.remote().future().add_done_callback(self._pinged)

    def _placed(self, node: Future[str]) -> None:
        self.idle_since = time.monotonic()
        if not node.exception():
            self.node = node.result()
        self._changed(self)

    def _loaded(self, _: Future[Any]) -> None:
        now = time.monotonic()
        self.start_seconds, self.idle_since = now - self.idle_since, now
        self._changed(self)

    def _answered(self, deliver: Callable[[Future[Any]], None], answer: Future[Any]) -> None:
        self.used = self.idle_since = time.monotonic()
        self._free(answer)
        deliver(answer)
        self._changed(self)

    def _pinged(self, answer: Future[Any]) -> None:
        self._free(answer)
        self._changed(self)

    def _free(self, answer: Future[Any]) -> None:
        self.is_lost = actors.is_death(answer.exception())
        self.is_busy = False
