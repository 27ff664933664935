"""Cuts every list into pages."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import Annotated, Generic, TypeVar

from fastapi import Path, Query

from warpsmith.storage.work import LARGEST_NUMBER

T = TypeVar("T")

ROWS = 25
Number = Annotated[int, Path(ge=0, le=LARGEST_NUMBER)]
Cursor = Annotated[int | None, Query(ge=0, le=LARGEST_NUMBER)]


@dataclass(frozen=True)
class Page(Generic[T]):
    rows: Sequence[T]
    parameter: str
    following: int | None
    """The parameter's value for the next page, if there is one."""


def by_key(found: Sequence[T], key: Callable[[T], int], size: int = ROWS) -> Page[T]:
    """Of a history, read with a limit of one more than `size`. A late page costs as the first."""
    return Page(found[:size], "before", key(found[size - 1]) if len(found) > size else None)


def by_position(everything: Sequence[T], start: int | None, size: int = ROWS) -> Page[T]:
    """Of a list that does not grow with the history."""
    end = (start or 0) + size
    return Page(everything[start:end], "start", end if len(everything) > end else None)
