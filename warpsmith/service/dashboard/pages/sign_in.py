"""Trades a token for a cookie."""

from typing import Annotated

from fastapi import APIRouter, Form, Query, Request, Response

from warpsmith.service import access
from warpsmith.service.dashboard.links import on_this_site
from warpsmith.service.dashboard.rendering import TheDatabase, bare_page, see

router = APIRouter()


@router.get("/sign-in")
def form(request: Request, following: Annotated[str, Query(alias="next")] = "/") -> Response:
    """Strangers see it, so it shows nothing from the database."""
    return bare_page(request, "sign_in.html", 200, following=on_this_site(following), failed=False)


@router.post("/sign-in")
def sign_in(
    request: Request,
    database: TheDatabase,
    secret: Annotated[str, Form(alias="token")] = "",
    following: Annotated[str, Form(alias="next")] = "/",
) -> Response:
    response = see(following := on_this_site(following))
    if access.sign_in(request, response, database, secret.strip()):
        return response
    return bare_page(request, "sign_in.html", 422, following=following, failed=True)


@router.post("/sign-out")
def sign_out(request: Request, database: TheDatabase) -> Response:
    access.sign_out(request, response := see("/sign-in"), database)
    return response
