"""`warpsmith serve-ops`. Nothing at the top may import torch."""

from typing import Annotated

import typer
from typer import Argument, Option

from warpsmith.terminal.options import Device, Host, Pins, Port, pins_in
from warpsmith.terminal.reporting import reported, require_extra


def serve_ops(
    names: Annotated[
        list[str] | None, Argument(help="Contexts' names. By default, all that have a release.")
    ] = None,
    device: Device = None,
    host: Host = "127.0.0.1",
    port: Port = 8000,
    pin: Pins = None,
    max_size: Annotated[int, Option(min=1, metavar="MIB", help="Of one request.")] = 256,
    max_memory: Annotated[
        int, Option(min=1, metavar="MIB", help="That PyTorch may allocate for one request.")
    ] = 4096,
    max_seconds: Annotated[
        int, Option(min=1, max=86400, help="That PyTorch may take for one request.")
    ] = 60,
    max_requests: Annotated[int, Option(min=1, help="At a time. Others get status 429.")] = 32,
) -> None:
    """Serve releases over HTTP, with tensors in and out as safetensors."""
    with reported(as_json=False):
        require_extra("serving", "fastapi", "uvicorn", "safetensors")
        pins = pins_in(pin)
        from warpsmith.serving.op_endpoint import app
        from warpsmith.serving.op_endpoint.limits import MEBIBYTE, Limits
        from warpsmith.terminal.console import printable

        def note(text: str) -> None:
            typer.echo(printable(text), err=True)

        limits = Limits(
            request_bytes=max_size * MEBIBYTE,
            memory_bytes=max_memory * MEBIBYTE,
            seconds=max_seconds,
            requests=max_requests,
        )
        app.serve_ops(names or (), pins, device, limits, host, port, note)
