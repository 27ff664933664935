"""`warpsmith service`. Nothing at the top may import torch."""

from typing import Annotated

import typer

from warpsmith.terminal.options import Host, Port
from warpsmith.terminal.reporting import reported, require_extra


def service(
    host: Host = "127.0.0.1",
    port: Port = 8080,
    jobs: Annotated[
        int | None,
        typer.Option(min=0, max=256, help="Jobs at a time. Default: 1, or 4 on a cluster."),
    ] = None,
) -> None:
    """Run the dashboard, the HTTP API, the queued jobs and the schedules."""
    with reported(as_json=False):
        needed = ("fastapi", "uvicorn", "prometheus_client", "cronsim", "python_multipart")
        require_extra("service", *needed)
        from warpsmith.service.service import run_service

        run_service(host, port, jobs, lambda text: typer.echo(text, err=True))
