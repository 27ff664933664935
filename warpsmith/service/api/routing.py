"""What all routes share: their parameters, their encoding and their documented errors."""

import json
from collections.abc import Sequence
from typing import Annotated, Any, Protocol, TypeVar

from fastapi import APIRouter, Depends, Path, Query, Request
from fastapi.responses import JSONResponse

from warpsmith.service.api.errors import documented
from warpsmith.storage.database import Database
from warpsmith.storage.work import LARGEST_NUMBER

LONGEST_PAGE = 500
LONGEST_NAME = 200  # a context's; a hint for a longer one would take long to find


async def _database(request: Request) -> Database:
    database: Database = request.app.state.database
    return database


async def _author(request: Request) -> str:
    """`Access` lets no write through without a token."""
    return str(request.state.token.name)


Stored = Annotated[Database, Depends(_database)]
Author = Annotated[str, Depends(_author)]
Number = Annotated[int, Path(ge=1, le=LARGEST_NUMBER)]
Name = Annotated[str, Path(max_length=LONGEST_NAME)]
NameFilter = Annotated[str | None, Query(max_length=LONGEST_NAME)]
Limit = Annotated[int, Query(ge=1, le=LONGEST_PAGE)]
Before = Annotated[
    int | None, Query(ge=1, le=LARGEST_NUMBER, description="The `next` of the previous page.")
]


class AnyTextResponse(JSONResponse):
    def render(self, content: Any) -> bytes:
        """A candidate's output may hold half of a surrogate pair, which UTF-8 cannot."""
        return json.dumps(content, ensure_ascii=False, allow_nan=False).encode(errors="replace")


def new_router(subject: str) -> APIRouter:
    return APIRouter(
        prefix=f"/api/{subject}",
        tags=[subject],
        responses=documented(400, 401, 403, 413, 422, 503),
        default_response_class=AnyTextResponse,
        generate_unique_id_function=lambda route: route.name,
    )


class Numbered(Protocol):
    @property
    def id(self) -> int: ...


Item = TypeVar("Item", bound=Numbered)


def page_of(found: Sequence[Item], limit: int) -> tuple[Sequence[Item], int | None]:
    """From up to one more than the limit: the page, and where the next one starts."""
    return found[:limit], found[limit - 1].id if len(found) > limit else None
