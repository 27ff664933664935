"""The time that one run has taken, over all the processes that worked on it."""

import math
import time
from collections.abc import Iterator
from contextlib import contextmanager


class Paused(Exception):
    """The command's time limit has come. Its runs can be resumed."""


class Clock:
    def __init__(
        self, spent: float = 0, budget: float | None = None, deadline: float = math.inf
    ) -> None:
        """`deadline` is a reading of time.monotonic()."""
        self._spent = spent
        self._budget = math.inf if budget is None else budget
        self._deadline = deadline
        self._since: float | None = None

    @property
    def seconds(self) -> float:
        return self._spent + (0 if self._since is None else time.monotonic() - self._since)

    @property
    def is_spent(self) -> bool:
        return self.seconds >= self._budget

    @property
    def left(self) -> float:
        """Until the budget is spent, or the deadline comes."""
        return max(0.0, min(self._budget - self.seconds, self._deadline - time.monotonic()))

    def check_deadline(self) -> None:
        if time.monotonic() >= self._deadline:
            raise Paused

    @contextmanager
    def running(self) -> Iterator[None]:
        self._since = time.monotonic()
        try:
            yield
        finally:
            self._spent, self._since = self.seconds, None
