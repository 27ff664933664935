from collections.abc import Iterator
from typing import Protocol

from warpsmith.agent.history import History
from warpsmith.evaluators.evaluation import Entry
from warpsmith.storage.records import Attempt

Proposal = Entry | Attempt
"""Something to judge, or a reply that has its verdict already because it holds no code."""


class Proposer(Protocol):
    def rounds(self, history: History) -> Iterator[list[Proposal]]:
        """Each round is judged, and in the history, before the next is asked for."""
