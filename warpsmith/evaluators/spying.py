"""Finds the objects that a call uses, where their library keeps no record of that."""

from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any


@contextmanager
def receivers(kind: type, method: str) -> Iterator[list[Any]]:
    """A list that gains each object on which the method is called, once."""
    original = getattr(kind, method)
    found: list[Any] = []

    def noting(self: object, /, *args: Any, **kwargs: Any) -> Any:
        if not any(each is self for each in found):
            found.append(self)
        return original(self, *args, **kwargs)

    setattr(kind, method, noting)
    try:
        yield found
    finally:
        setattr(kind, method, original)
