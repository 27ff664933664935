"""The service's HTTP side: the API and the dashboard, behind one guard."""

from fastapi import FastAPI

from warpsmith.service.access import Access
from warpsmith.service.api.errors import answer_errors
from warpsmith.service.sites import Site
from warpsmith.storage.database import Database


def create_app(database: Database, host: str) -> FastAPI:
    """`host` is the address that it will listen on."""
    # The pages of FastAPI's docs would load scripts from another host.
    app = FastAPI(title="warpsmith", docs_url=None, redoc_url=None, redirect_slashes=False)
    app.state.database = database

    @app.get("/health")
    def health() -> dict[str, str]:
        return {"status": "ok"}

    answer_errors(app)
    app.add_middleware(Access, database=database, site=Site(host))
    return app
