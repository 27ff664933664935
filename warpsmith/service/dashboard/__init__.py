"""The pages. They are drawn on the server, and load nothing from other sites."""

from pathlib import Path

from fastapi import FastAPI
from fastapi.exceptions import RequestValidationError
from starlette.exceptions import HTTPException
from starlette.staticfiles import StaticFiles

from warpsmith.errors import WarpsmithError
from warpsmith.service.dashboard.errors import error_page
from warpsmith.service.dashboard.pages import (
    approvals,
    endpoints,
    jobs,
    ops,
    overview,
    runs,
    schedules,
    sign_in,
    workers,
)
from warpsmith.service.dashboard.rendering import compile_templates
from warpsmith.storage.database import Database

__all__ = ["add_dashboard", "error_page"]


def add_dashboard(app: FastAPI, database: Database) -> None:
    """The app's middleware must check access, and set `request.state.token`."""
    app.state.database = database
    compile_templates()
    for module in (overview, ops, runs, jobs, schedules, approvals, workers, endpoints, sign_in):
        app.include_router(module.router, include_in_schema=False)
    app.mount("/static", StaticFiles(directory=Path(__file__).parent / "static"))
    for kind in (HTTPException, RequestValidationError, WarpsmithError, Exception):
        app.add_exception_handler(kind, error_page)
