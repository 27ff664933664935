"""The service's HTTP side: the API and the dashboard, behind one guard."""

from functools import cache

from fastapi import FastAPI

from warpsmith.service.access import Access
from warpsmith.service.api import approvals, jobs, monitoring, releases, runs, schedules, workers
from warpsmith.service.api.description import description_of
from warpsmith.service.api.errors import answer_errors
from warpsmith.service.dashboard import add_dashboard
from warpsmith.service.metrics import Metrics
from warpsmith.service.request_log import RequestLog
from warpsmith.service.sites import Site
from warpsmith.storage.database import Database

_ROUTERS = [
    each.router for each in (jobs, schedules, approvals, releases, runs, workers, monitoring)
]


def create_app(database: Database, host: str) -> FastAPI:
    """`host` is the address that it will listen on."""
    # The pages of FastAPI's docs would load scripts from another host.
    app = FastAPI(docs_url=None, redoc_url=None, redirect_slashes=False)
    app.state.database, app.state.metrics = database, Metrics(database)
    vars(app)["openapi"] = cache(lambda: description_of(_ROUTERS))
    for router in _ROUTERS:
        app.include_router(router)
    add_dashboard(app, database)
    answer_errors(app)
    app.add_middleware(Access, database=database, site=Site(host))
    app.add_middleware(RequestLog, metrics=app.state.metrics)
    return app
