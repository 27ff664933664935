"""What the endpoints serve, and what their gates decided."""

from fastapi import APIRouter, Request, Response

from warpsmith.errors import UnknownName
from warpsmith.service.dashboard.paging import ROWS, Cursor, by_key, by_position
from warpsmith.service.dashboard.rendering import TheDatabase, page
from warpsmith.storage.deployments import list_deployments
from warpsmith.storage.endpoints import list_endpoints
from warpsmith.storage.traffic import recent_traffic

MOST_SHAPES = 12

router = APIRouter()


@router.get("/endpoints")
def endpoints(request: Request, database: TheDatabase, start: Cursor = None) -> Response:
    return page(request, "endpoints.html", endpoints=by_position(list_endpoints(database), start))


@router.get("/endpoint")
def endpoint(
    request: Request, database: TheDatabase, name: str, device: str, before: Cursor = None
) -> Response:
    """Its name is no part of the path, since nothing keeps a slash out of it."""
    same = (e for e in list_endpoints(database) if (e.name, e.device_kind) == (name, device))
    if not (found := next(same, None)):
        raise UnknownName(f"There is no endpoint {name!r} on {device!r}. Their page lists them.")
    decisions = list(list_deployments(database, name, device, before, ROWS + 1).items())
    traffic = recent_traffic(database, name, device)
    return page(
        request,
        "endpoint.html",
        endpoint=found,
        decisions=by_key(decisions, lambda each: each[0]),
        shapes=[(shape.split(), steps) for shape, steps in traffic.most_common(MOST_SHAPES)],
        steps=traffic.total(),
        more_shapes=max(len(traffic) - MOST_SHAPES, 0),
    )
