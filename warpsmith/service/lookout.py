"""Keeps track of the devices, in a child, so that the service loads neither torch nor Ray."""

import math
import time
from functools import partial
from multiprocessing import Pipe
from multiprocessing.connection import Connection

from warpsmith.errors import WarpsmithError
from warpsmith.evaluators.offer import Offer
from warpsmith.service.child import Child

LOOK_SECONDS = 5
SILENT_SECONDS = 120  # a new node may take most of that to load torch


class Lookout:
    def __init__(self) -> None:
        self.offers: tuple[Offer, ...] = ()
        self.problem = "The service is still looking for its devices."
        self._child: Child | None = None
        self._ended = -math.inf

    def update(self) -> None:
        if self._child:
            self._listen(self._child)
        elif time.monotonic() - self._ended > LOOK_SECONDS:
            self._news, theirs = Pipe(duplex=False)
            with theirs:
                until = time.monotonic() + SILENT_SECONDS
                self._child = Child(partial(_look, theirs), until, {"child": "lookout"})

    def close(self) -> None:
        if self._child:
            self._child.close()
            self._news.close()
            self._child, self._ended = None, time.monotonic()

    def _listen(self, child: Child) -> None:
        try:
            while self._news.poll():
                self.offers, self.problem = self._news.recv()
                child.extend(time.monotonic() + SILENT_SECONDS)
        except EOFError:
            self.offers = ()
            self.problem = self.problem or "The service has lost touch with its devices."
            self.close()


def _look(news: Connection) -> None:
    from warpsmith.workers.offers import watch_offers

    try:
        for offers in watch_offers():
            news.send((tuple(offers), ""))
            time.sleep(LOOK_SECONDS)
    except WarpsmithError as error:
        news.send(((), str(error)))
