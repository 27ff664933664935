"""The OpenAPI document. It leaves out the dashboard, whose pages may change."""

from collections.abc import Sequence
from importlib.metadata import version
from typing import Any

from fastapi import APIRouter
from fastapi.openapi.utils import get_openapi

_SCHEME = {
    "type": "http",
    "scheme": "bearer",
    "description": "From `warpsmith tokens add`. Every write needs one with the scope `write`. "
    "A read needs one unless the service can only be reached from its own machine.",
}


def description_of(routers: Sequence[APIRouter]) -> dict[str, Any]:
    document = get_openapi(
        title="warpsmith",
        summary="Jobs and schedules that search for faster kernels, and the releases they make.",
        version=version("warpsmith"),
        routes=[route for router in routers for route in router.routes],
    )
    document["components"]["securitySchemes"] = {"token": _SCHEME}
    document["security"] = [{"token": []}]
    document["paths"]["/health"]["get"]["security"] = []
    return document
