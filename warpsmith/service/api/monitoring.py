"""The routes that a probe and Prometheus ask."""

from typing import Any

from fastapi import APIRouter, Request, Response
from fastapi.responses import PlainTextResponse
from sqlalchemy import select

from warpsmith.service.api.errors import documented
from warpsmith.service.api.replies import Health
from warpsmith.service.api.routing import Stored
from warpsmith.storage.service_tables import TokenRow

_TEXT: dict[int | str, dict[str, Any]] = {200: {"content": {"text/plain": {}}}}

router = APIRouter(tags=["monitoring"], generate_unique_id_function=lambda route: route.name)


@router.get("/health", responses=documented(400, 503))
def get_health(database: Stored) -> Health:
    """Whether the database answers."""
    with database.reading() as session:
        session.execute(select(TokenRow.id).limit(1))  # without a table, SQLite reads no file
    return Health(status="ok")


@router.get("/metrics", response_class=Response, responses=_TEXT | documented(400, 401, 403, 503))
def get_metrics(request: Request) -> PlainTextResponse:
    """In Prometheus's text format."""
    text = request.app.state.metrics.text()
    return PlainTextResponse(text, media_type="text/plain; version=0.0.4")
