import hashlib
from typing import Annotated, Literal

from pydantic import BeforeValidator, JsonValue

from warpsmith.context.text import shown
from warpsmith.value import Value

Config = dict[str, JsonValue]
"""Keyword arguments for a candidate's run()."""

Origin = Literal["user", "release", "library", "model", "baseline"]


class Candidate(Value, frozen=True):
    """One Python file that defines run(*inputs)."""

    name: Annotated[str, BeforeValidator(shown)]
    source: str
    origin: Origin
    parent: str | None = None
    """The digest of the candidate that this one set out to improve."""
    round: int = 0
    """Of the request that it answers."""

    @property
    def digest(self) -> str:
        return hashlib.sha256(self.source.encode()).hexdigest()[:16]
