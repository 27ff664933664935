"""Turns a template into a response."""

import re
from typing import Annotated

from fastapi import Depends, Request, Response
from fastapi.responses import HTMLResponse, RedirectResponse
from jinja2 import Environment, PackageLoader, StrictUndefined

from warpsmith.context.context import label
from warpsmith.service.dashboard import formats, links
from warpsmith.storage.approvals import count_waiting
from warpsmith.storage.cron import in_words
from warpsmith.storage.database import Database

# What a browser would drop, or obey by reordering the text. Either would let code look other than
# it runs. Half of a surrogate pair cannot be sent at all.
_UNSEEN = re.compile(
    "[\0-\x08\x0b\x0c\x0e-\x1f\x7f-\x9f\u061c\u200b\u200e\u200f\u2028-\u202e\u2060-\u2069\ufeff"
    "\ud800-\udfff]"
)

_TEMPLATES = Environment(
    loader=PackageLoader(__package__),
    autoescape=True,
    undefined=StrictUndefined,
    trim_blocks=True,
    lstrip_blocks=True,
    auto_reload=False,
)
_TEMPLATES.filters |= {each.__name__: each for each in (*formats.FILTERS, label, in_words)}
_TEMPLATES.globals["links"] = links


def compile_templates() -> None:
    """Or each page's first visitor would wait a tenth of a second for it."""
    for name in _TEMPLATES.list_templates():
        _TEMPLATES.get_template(name)


async def _database(request: Request) -> Database:
    database: Database = request.app.state.database
    return database


TheDatabase = Annotated[Database, Depends(_database)]


def page(request: Request, template: str, status: int = 200, /, **values: object) -> Response:
    waiting = count_waiting(request.app.state.database)
    return bare_page(request, template, status, **values, waiting=waiting)


def bare_page(request: Request, template: str, status: int, /, **values: object) -> Response:
    """Without what the navigation reads from the database."""
    token = getattr(request.state, "token", None)  # the guard itself may be what failed
    shared = {"token": token, "can_write": can_write(request), "waiting": 0}
    html = _TEMPLATES.get_template(template).render(shared | values, request=request)
    return HTMLResponse(_UNSEEN.sub(lambda found: f"\\u{ord(found[0]):04x}", html), status)


def can_write(request: Request) -> bool:
    token = getattr(request.state, "token", None)
    return token is not None and token.scope == "write"


def author(request: Request) -> str:
    return str(request.state.token.name)


def see(address: str) -> Response:
    return RedirectResponse(address, 303)
