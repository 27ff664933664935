from typing import Protocol

from warpsmith.storage.records import Attempt


class Progress(Protocol):
    """Where a search says what it is doing."""

    def doing(self, activity: str) -> None: ...

    def note(self, text: str) -> None: ...

    def judged(self, attempt: Attempt) -> None: ...
